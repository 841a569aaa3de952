"""Rows of a job's table that no load wrote, because a user inserted or duplicated them."""

from collections.abc import Sequence

from trailhouse.core.identifiers import quote_identifiers
from trailhouse.core.rows import Rows
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse import keys
from trailhouse.warehouse.staging import stage_query
from trailhouse.warehouse.table import JobTable


def remove_unmanaged_rows(
    warehouse: Warehouse, table: JobTable, key: Sequence[str], reported_columns: Sequence[str]
) -> list[Rows]:
    """Leave one row for each `_row_id` and each `key`. The others were never versions, so they are not kept as history.

    Return the removed rows, each as one column `key` that describes its `reported_columns`.
    """
    removed_rows = []
    unnumbered_rows = f"{table.current} t WHERE _row_id IS NULL"
    if warehouse.fetch_all(f"SELECT 1 FROM {unnumbered_rows} LIMIT 1"):
        removed_rows.append(_describe_rows(warehouse, reported_columns, unnumbered_rows))
        warehouse.delete_rows(table.current, "_row_id IS NULL")
    for unique_columns in (["_row_id"], key):
        if unique_columns and keys.find_duplicate_key(warehouse, unique_columns, table.current):
            removed_rows.append(_remove_duplicates(warehouse, table, unique_columns, reported_columns))
    return removed_rows


def _remove_duplicates(
    warehouse: Warehouse, table: JobTable, unique_columns: Sequence[str], reported_columns: Sequence[str]
) -> Rows:
    unique_list = quote_identifiers(unique_columns)
    key_match = keys.build_key_match(warehouse, unique_columns, "t", "d", table.current)
    duplicate_keys = f"SELECT {unique_list} FROM {table.current} GROUP BY {unique_list} HAVING count(*) > 1"
    is_duplicate = f"EXISTS (SELECT 1 FROM ({duplicate_keys}) d WHERE {key_match})"
    query = f"""
        SELECT *, row_number() OVER (PARTITION BY {unique_list} ORDER BY _row_id) AS _copy_number
        FROM {table.current} t WHERE {is_duplicate}
    """
    columns = quote_identifiers([*table.columns, "_row_id", "audit_sid", "_replaces"])
    with stage_query(warehouse, "duplicates", query) as duplicates:
        # No condition distinguishes equal rows, so all copies are deleted and the first is inserted again.
        warehouse.delete_rows(table.current, is_duplicate, alias="t")
        warehouse.execute(f"""
            INSERT INTO {table.current} ({columns}) {warehouse.override_identity_clause}
            SELECT {columns} FROM {duplicates.name} WHERE _copy_number = 1
        """)
        return _describe_rows(warehouse, reported_columns, f"{duplicates.name} t WHERE _copy_number > 1")


def _describe_rows(warehouse: Warehouse, columns: Sequence[str], from_clause: str) -> Rows:
    return warehouse.stream_query(f'SELECT {keys.build_key_description(columns, "t")} AS "key" FROM {from_clause}')
