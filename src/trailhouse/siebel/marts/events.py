"""SQL that interprets the rows of a trail: their order, their effect, and the table of their field."""

from trailhouse.core.column_types import is_number
from trailhouse.siebel.marts.sql_casts import build_number_cast
from trailhouse.warehouse.table import JobTable

# Most operations are Modify, and excluding those first is cheaper than calling lower().
_OPERATION_LIKE = "operation_cd <> 'Modify' AND lower(operation_cd) LIKE"
IS_CREATE_SQL = f"({_OPERATION_LIKE} 'new record%' OR {_OPERATION_LIKE} 'copy record%')"
IS_DELETE_SQL = f"({_OPERATION_LIKE} 'delete%')"
EFFECT_SQL = f"CASE WHEN {IS_CREATE_SQL} THEN 'create' WHEN {IS_DELETE_SQL} THEN 'delete' ELSE 'modify' END"


def build_field_table_source(trail: str, condition: str, derived_query: str | None = None) -> str:
    """Return a FROM item `t` with the rows of `trail` that match `condition`, and the added column `_field_table`.

    Record ids are unique only within a table, and two tables of one business component may have columns of the same
    name. A row without TBL_NAME gets the table of the other changes of its field. Such rows are rare, so a join that
    matches nothing is far cheaper than a window over all rows.

    `condition` must test only the record or the field. With `derived_query`, a query over the matching rows, its
    result is returned instead of them.
    """
    matching_rows = f"{trail} WHERE {condition}"
    # A test of the bare column would be estimated from statistics, which may predate an export without TBL_NAME. The
    # planner would then expect one row and choose a nested loop.
    has_no_table = "coalesce(tbl_name, '') = ''"
    return f"""(
        SELECT t.*, coalesce(nullif(t.tbl_name, ''), inferred.tbl_name) AS _field_table
        FROM ({derived_query or f"SELECT * FROM {matching_rows}"}) t
        LEFT JOIN (
            SELECT buscomp_name, record_id, field_name, min(tbl_name) AS tbl_name
            FROM {matching_rows} AND NOT {has_no_table} AND (record_id, field_name) IN (
                SELECT record_id, field_name FROM {matching_rows} AND {has_no_table}
            )
            GROUP BY buscomp_name, record_id, field_name
        ) inferred ON inferred.record_id = t.record_id AND inferred.field_name = t.field_name
            AND inferred.buscomp_name IS NOT DISTINCT FROM t.buscomp_name
    ) t"""


def get_ordering_columns(table: JobTable) -> list[str]:
    """Return the columns of `table` that order audit rows."""
    candidates = ("operation_dt", "operation_dt_ns", "item_iden_num", "audit_row_id")
    return [name for name in candidates if name in table.columns]


def build_event_order(table: JobTable, direction: str = "ASC") -> str:
    """Return the ORDER BY list that sorts changes chronologically. Changes without a time sort as the oldest."""
    sort_keys = ["coalesce(operation_dt, TIMESTAMP '-infinity')"]
    if "operation_dt_ns" in table.columns:
        sort_keys.append("coalesce(operation_dt_ns, 0)")
    if table.schema and "item_iden_num" in table.columns:
        item_number = "item_iden_num"
        if not is_number(table.schema.field("item_iden_num").type):
            item_number = build_number_cast("ltrim(CAST(item_iden_num AS text), '0')")
        sort_keys.append(f"coalesce({item_number}, 0)")
    # ROW_ID is a base 36 number, so a shorter one is smaller.
    sort_keys += ["length(audit_row_id)", 'audit_row_id COLLATE "C"', "field_position"]
    return ", ".join(f"{sort_key} {direction}" for sort_key in sort_keys)
