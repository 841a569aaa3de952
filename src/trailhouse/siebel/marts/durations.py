"""The view `T_durations`: how long each field of each record held each value.

Every window is partitioned by business component, record and field, so that a query's conditions on those columns
are pushed down to the scan.
"""

from trailhouse.core.identifiers import quote_identifiers
from trailhouse.core.table_names import TableNames
from trailhouse.siebel.marts import events
from trailhouse.siebel.marts.lookup_joins import LookupJoins
from trailhouse.siebel.marts.sql_casts import build_days_between
from trailhouse.siebel.marts.view_catalog import ViewDefinition
from trailhouse.warehouse.table import JobTable

# A Delete ends every field of its record, even one that its log omits. The rows added for that sort after the log's.
_LAST_POSITION = 2**31 - 1
_HAS_TIME = "operation_dt IS NOT NULL"


def build_durations_view(names: TableNames, table: JobTable) -> ViewDefinition:
    joins = LookupJoins(names, table.name)
    periods = build_periods_query(table, f"({build_all_field_changes_query(table)})")
    query = f"""
        SELECT buscomp_name, record_id, field_name, value, entered_at, left_at, days, entered_by, left_by, next_value,
               deleted, chain_broken, found_value, period_order, tbl_name,
               coalesce(field_labels.label, field_name) AS field_label,
               coalesce(value_labels.label, value) AS value_label,
               coalesce(next_labels.label, next_value) AS next_label,
               coalesce(entry_logins.label, entered_by) AS entered_by_login,
               coalesce(exit_logins.label, left_by) AS left_by_login
        FROM (SELECT *, _field_table AS tbl_name FROM ({periods}) periods) p
        {joins.build_value_label_join("value_labels", "value")}
        {joins.build_value_label_join("next_labels", "next_value")}
        {joins.build_login_join("entry_logins", "entered_by")}
        {joins.build_login_join("exit_logins", "left_by")}
        {joins.build_field_label_join("p")}
    """
    description = f"One row per period in which a field of {table.name} held one value."
    return ViewDefinition(names.schema, f"{table.name}_durations", description, query)


def build_periods_query(
    table: JobTable, changes: str, field_key: str = "buscomp_name, record_id, field_name, _field_table"
) -> str:
    """Return a query for the periods in the FROM item `changes`, without labels.

    `field_key` lists the columns that identify one field of one record.
    """
    return f"""
        WITH ordered_changes AS (
            SELECT {field_key}, operation_dt, user_id, effect,
                   old_value, CASE WHEN effect <> 'delete' THEN new_value END AS new_value,
                   row_number() OVER by_time AS change_number,
                   -- Saving a field with its current value does not start a period.
                   effect = 'modify' AND old_value IS NOT DISTINCT FROM new_value
                       AND lag(new_value, 1, old_value) OVER by_time IS NOT DISTINCT FROM old_value
                       AND NOT lag(effect = 'delete', 1, false) OVER by_time AS is_no_op
            FROM {changes} changes
            WINDOW by_time AS (PARTITION BY {field_key} ORDER BY {events.build_event_order(table)})
        ), periods AS (
            SELECT {field_key}, change_number * is_after AS period_order,
                   is_after = 1 AND effect = 'delete' AS is_after_delete,
                   is_after = 1 AND effect = 'modify' AND old_value IS DISTINCT FROM new_value AS is_update,
                   CASE is_after WHEN 1 THEN new_value ELSE old_value END AS value,
                   CASE is_after WHEN 1 THEN operation_dt END AS entered_at,
                   CASE is_after WHEN 1 THEN user_id END AS entered_by,
                   lead(operation_dt) OVER by_time AS left_at,
                   lead(user_id) OVER by_time AS left_by,
                   lead(effect = 'delete', 1, false) OVER by_time AS deleted,
                   lead(old_value) OVER by_time AS found_value,
                   lead(new_value) OVER by_time AS next_value
            -- A change gives the period after it. A field's first change also gives the one that predates the trail.
            FROM ordered_changes JOIN (VALUES (0), (1)) sides (is_after)
                ON CASE is_after WHEN 1 THEN NOT is_no_op
                                 ELSE change_number = 1 AND effect <> 'create' AND old_value IS NOT NULL END
            WINDOW by_time AS (PARTITION BY {field_key} ORDER BY change_number * is_after)
        )
        SELECT *, {build_days_between("entered_at", "left_at")} AS days,
               CASE WHEN left_at IS NULL OR (deleted AND found_value IS NULL) THEN false
                    ELSE found_value IS DISTINCT FROM value END AS chain_broken
        FROM periods WHERE NOT is_after_delete
    """


def build_field_changes_query(table: JobTable, buscomp_condition: str, field_condition: str) -> str:
    """Return a query for the changes of one field, and for the other rows of each Delete.

    The field name must occur in only one table. Unlike `build_all_field_changes_query`, this is one scan with no join.
    """
    return f"""
        SELECT record_id, {_list_operation_columns(table)}, {events.EFFECT_SQL} AS effect,
               CASE WHEN {field_condition} THEN field_position ELSE {_LAST_POSITION} END AS field_position,
               CASE WHEN {field_condition} THEN old_value END AS old_value, new_value
        FROM {table.current}
        WHERE {buscomp_condition} AND {_HAS_TIME} AND ({field_condition} OR {events.IS_DELETE_SQL})
    """


def build_all_field_changes_query(table: JobTable, buscomp_condition: str = "true") -> str:
    """Return a query for all changes, with a row added for every field of each deleted record."""
    field_columns = "buscomp_name, record_id, field_name, tbl_name"
    operation_columns = _list_operation_columns(table)
    row_condition = f"{buscomp_condition} AND {_HAS_TIME}"
    field_condition = f"{row_condition} AND field_name IS NOT NULL"
    changes = f"""
        SELECT {field_columns}, {operation_columns}, {events.EFFECT_SQL} AS effect, field_position, old_value, new_value
        FROM {table.current} WHERE {field_condition}
        UNION ALL
        SELECT DISTINCT f.*, {operation_columns}, 'delete', {_LAST_POSITION}, NULL, NULL
        FROM (SELECT {field_columns} FROM {table.current} WHERE {field_condition}) f
        JOIN (
            SELECT DISTINCT buscomp_name, record_id, {operation_columns} FROM {table.current}
            WHERE {row_condition} AND {events.IS_DELETE_SQL}
        ) d ON d.record_id = f.record_id AND d.buscomp_name IS NOT DISTINCT FROM f.buscomp_name
    """
    # `_field_table` is joined last: a planner estimates almost no Deletes, and would join them in a nested loop.
    return f"SELECT * FROM {events.build_field_table_source(table.current, field_condition, changes)}"


def _list_operation_columns(table: JobTable) -> str:
    return quote_identifiers(["user_id", *events.get_ordering_columns(table)])
