"""Tracks which file owns each row of a keyed `file` job.

Files are ordered by their first loads, and the owner is the last file that contained the row's key. That is usually the
file that wrote the row. A file that repeats a row unchanged writes no version, so its ownership is recorded here.
"""

from typing import override

from trailhouse.core.enums import Action
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.state.file_manifest import build_file_order_query
from trailhouse.state.store import StateStore, UndoneLoad
from trailhouse.warehouse import actions
from trailhouse.warehouse.load import Load


class RowOwnership:
    """The ownership records of the job of `load`. In the conditions, `t` is a row of the job's table.

    A record holds the row's `_row_id`, the `audit_sid` of the load that repeated it, and the `first_sid` of its file.
    """

    def __init__(self, load: Load) -> None:
        self._load = load
        self._warehouse = load.warehouse
        self._table = _get_table_name(load.warehouse, load.name)

    def create_table(self) -> None:
        self._warehouse.execute(
            f"CREATE TABLE IF NOT EXISTS {self._table} (_row_id bigint, first_sid bigint, audit_sid bigint)"
        )

    def create_index(self) -> None:
        self._warehouse.create_index(self._table, ["_row_id"])

    def build_replaceable_condition(self, first_sid: int) -> str:
        """Return a condition that `t` is not owned by a file whose first load is after `first_sid`."""
        files = build_file_order_query(self._warehouse, self._load.name)
        return f"""
            t.audit_sid NOT IN (SELECT audit_sid FROM ({files}) f WHERE first_audit_sid > {first_sid})
            AND NOT EXISTS (SELECT 1 FROM {self._table} o WHERE o._row_id = t._row_id AND o.first_sid > {first_sid})
        """

    def build_untouched_since_condition(self, audit_sid: int) -> str:
        """Return a condition that neither load `audit_sid` nor a later one has written or repeated `t`."""
        return f"""
            t.audit_sid < {audit_sid}
            AND NOT EXISTS (SELECT 1 FROM {self._table} o WHERE o._row_id = t._row_id AND o.audit_sid >= {audit_sid})
        """

    def take_ownership(self, first_sid: int, row_ids_query: str) -> None:
        """Assign the rows that `row_ids_query` selects to the file of `first_sid`, unless a later file owns them."""
        self._warehouse.delete_rows(self._table, f"first_sid <= {first_sid} AND _row_id IN ({row_ids_query})")
        self._warehouse.execute(f"""
            INSERT INTO {self._table} SELECT _row_id, {first_sid}, {self._load.audit_sid} FROM ({row_ids_query}) r
            WHERE NOT EXISTS (SELECT 1 FROM {self._table} o WHERE o._row_id = r._row_id)
        """)


class RowOwnershipStore(StateStore):
    """The maintenance of the ownership records."""

    table_suffixes = ("claims",)
    compact_after = (Action.PRUNE,)

    @override
    def build_conflict_queries(self, load: Load, audit_sid: int, row_ids_query: str) -> list[str]:
        """Select the later loads that repeated one of the rows."""
        if not _has_table(load):
            return []
        query = f"""
            SELECT audit_sid FROM {_get_table_name(load.warehouse, load.name)}
            WHERE audit_sid > {audit_sid} AND audit_sid NOT IN ({actions.build_canceled_loads_query(load.warehouse)})
              AND _row_id IN ({row_ids_query})
        """
        return [query]

    @override
    def undo_load(self, load: Load, undone: UndoneLoad) -> None:
        """Give each restored row the owner of the version that it copies."""
        if not (load.table.metadata and load.table.metadata.key):
            return
        RowOwnership(load).create_table()
        table = _get_table_name(load.warehouse, load.name)
        load.warehouse.delete_rows(table, f"audit_sid = {undone.audit_sid}")
        load.warehouse.execute(f"""
            INSERT INTO {table}
            SELECT r._new, greatest(f.first_audit_sid, o.first_sid), coalesce(o.audit_sid, r.audit_sid)
            FROM ({undone.restored_rows_query}) r
            LEFT JOIN ({build_file_order_query(load.warehouse, load.name)}) f ON f.audit_sid = r.audit_sid
            LEFT JOIN {table} o ON o._row_id = r._old
        """)

    @override
    def prune_history(self, load: Load, through_audit_sid: int) -> None:
        """Delete the records of the versions that have been pruned."""
        if load.table.was_dropped or not _has_table(load):
            return
        is_pruned = " AND ".join(
            f"NOT EXISTS (SELECT 1 FROM {versions} v WHERE v._row_id = o._row_id)"
            for versions in (load.table.current, load.table.past)
        )
        load.warehouse.delete_rows(_get_table_name(load.warehouse, load.name), is_pruned, alias="o")

    @override
    def reset_state(self, warehouse: Warehouse, job: str) -> None:
        warehouse.execute(f"DROP TABLE IF EXISTS {_get_table_name(warehouse, job)}")


def _get_table_name(warehouse: Warehouse, job: str) -> str:
    return warehouse.names.qualify_job_table(job, "claims")


def _has_table(load: Load) -> bool:
    return load.warehouse.get_job_table_schema(load.name, "claims") is not None
