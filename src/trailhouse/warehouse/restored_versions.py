"""The repository of the metadata table `restored`.

A row that an undo restores is a new version. The table maps it to its root, the original version that it copies
directly or through earlier undos, so that the load that wrote the root can be undone too.
"""

from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse.table import JobTable


def build_versions_query(warehouse: Warehouse, job: str, table: str) -> str:
    """Return a query for all columns of `table`, the current or past versions of `job`, and each version's `_root`."""
    return f"""
        SELECT v.*, coalesce(r.root, v._row_id) AS _root
        FROM {table} v LEFT JOIN {warehouse.names.restored} r ON r.job = {quote_literal(job)} AND r._row_id = v._row_id
    """


def record_roots(warehouse: Warehouse, job: str, roots_query: str) -> None:
    """Store the rows of `roots_query`: the `_row_id` of each restored version, followed by that of its root."""
    warehouse.execute(f"""
        INSERT INTO {warehouse.names.restored} (job, _row_id, root)
        SELECT {quote_literal(job)}, roots.* FROM ({roots_query}) roots
    """)


def delete_orphans(warehouse: Warehouse, table: JobTable) -> None:
    """Delete the entries of the versions of `table` that no longer exist."""
    warehouse.execute(
        f"""
        DELETE FROM {warehouse.names.restored} r WHERE job = $1
          AND NOT EXISTS (SELECT 1 FROM {table.current} v WHERE v._row_id = r._row_id)
          AND NOT EXISTS (SELECT 1 FROM {table.past} v WHERE v._row_id = r._row_id)
        """,
        table.name,
    )
