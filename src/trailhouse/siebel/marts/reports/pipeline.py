"""The pipeline report: each record's stage, probability and revenue at a point in time.

It queries the trail directly, which takes one sort. Querying `T_durations` would take three.
"""

import pyarrow as pa
lazy import pyarrow.compute as pc

from trailhouse.core import arrow_sql, column_types
from trailhouse.core.identifiers import quote_identifiers
from trailhouse.core.rows import Rows
from trailhouse.siebel.marts import events
from trailhouse.siebel.marts.reports.context import ReportContext
from trailhouse.siebel.marts.reports.trail_profile import AuditedField
from trailhouse.siebel.marts.sql_casts import build_number_cast

_DEFAULT_MEASURE_FIELDS = {
    "probability": ("SUM_WIN_PROB", "Primary Revenue Win Probability", "Rep %", "WIN_PROB", "Probability"),
    "revenue": ("SUM_REVN_AMT", "Primary Revenue Amount", "REVN_AMT", "Revenue"),
}


def report_pipeline(context: ReportContext) -> Rows:
    """Return one row per record that existed at `as_of` and has any of the three values, highest revenue first."""
    as_of = context.resolve_as_of()
    fields = _resolve_fields(context)
    changes = context.executor.stage_query(_build_changes_query(context, fields, as_of))
    # A field's value comes from its last change up to `as_of`, or else from the old value of its first change.
    change_numbers = ", ".join(
        f"""coalesce(
            max(change_number) FILTER (WHERE is_{role} AND is_past), min(change_number) FILTER (WHERE is_{role})
        ) AS {role}_number"""
        for role in fields
    )
    value_joins = " ".join(
        f"""LEFT JOIN (SELECT * FROM ordered_changes WHERE is_{role}) {role}
            ON {role}.record_id = r.record_id AND {role}.change_number = {role}_number
            AND (last_delete = 0 OR ({role}.is_past AND {role}_number > last_delete))"""
        for role in fields
    )
    rows = context.executor.run_query(f"""
        WITH ordered_changes AS MATERIALIZED (
            SELECT *, operation_dt <= {as_of} AS is_past,
                   CASE WHEN operation_dt <= {as_of} THEN operation_dt END AS set_at,
                   row_number() OVER (
                       PARTITION BY record_id ORDER BY {events.build_event_order(context.table)}
                   ) AS change_number
            FROM {changes} changes
        ), records AS (
            SELECT record_id, {change_numbers},
                   coalesce(max(change_number) FILTER (WHERE is_delete AND is_past), 0) AS last_delete
            FROM ordered_changes GROUP BY record_id
            HAVING NOT bool_or(change_number = 1 AND is_create IS TRUE AND NOT is_past)
        )
        SELECT r.record_id, coalesce(stage_labels.label, stage.value) AS stage, stage.set_at AS stage_set_at,
               {build_number_cast("probability.value")} AS probability, {build_number_cast("revenue.value")} AS revenue
        FROM records r {value_joins}
        {context.build_label_joins(stage_labels="stage.value")}
        WHERE coalesce(stage.value, probability.value, revenue.value) IS NOT NULL
            AND {context.build_time_range_condition("stage.set_at")}
        ORDER BY 5 DESC NULLS LAST, r.record_id COLLATE "C"
    """)
    schema = pa.schema(
        column.with_type(_find_minimal_decimal(rows, column.name)) if column.name in _DEFAULT_MEASURE_FIELDS else column
        for column in rows.schema
    )
    return Rows(schema, (batch.cast(schema) for batch in rows.batches()))


def compute_stage_totals(rows: Rows) -> Rows:
    """Return the record count and revenue of each stage in the pipeline report `rows`, highest revenue first."""
    with arrow_sql.register_batches(rows.schema, rows.batches()) as connection:
        totals = connection.sql("""
            SELECT stage, count(*) AS records, sum(revenue) AS revenue FROM _batches
            GROUP BY stage ORDER BY 3 DESC, 2 DESC, 1
        """).to_arrow_table()
    return Rows(totals.schema, totals.to_batches())


def _resolve_fields(context: ReportContext) -> dict[str, AuditedField | None]:
    """Return the fields for the roles stage, probability and revenue."""
    fields: dict[str, AuditedField | None] = {"stage": context.field}
    for role, default_names in _DEFAULT_MEASURE_FIELDS.items():
        fields[role] = context.find_field(getattr(context.parameters, role), default_names, f"--{role}")
        if fields[role] is None:
            context.notes.append(f"No default field for the {role} is audited. Name one with --{role}.")
    return fields


def _build_changes_query(context: ReportContext, fields: dict[str, AuditedField | None], as_of: str) -> str:
    """Return a query for the changes of `fields`, all deletes, and the creates after `as_of`."""
    conditions = {role: field.condition if field else "false" for role, field in fields.items()}
    trail = context.table.current
    if any(field and field.table for field in fields.values()):
        trail = events.build_field_table_source(trail, context.buscomp_condition)
    return f"""
        SELECT record_id, {", ".join(f"{condition} AS is_{role}" for role, condition in conditions.items())},
               {events.IS_CREATE_SQL} AS is_create, {events.IS_DELETE_SQL} AS is_delete,
               CASE WHEN operation_dt <= {as_of} THEN new_value ELSE old_value END AS value,
               {quote_identifiers(events.get_ordering_columns(context.table))}, field_position
        FROM {trail}
        WHERE {context.buscomp_condition} AND operation_dt IS NOT NULL AND (
            {" OR ".join(conditions.values())} OR {events.IS_DELETE_SQL}
            OR ({events.IS_CREATE_SQL} AND operation_dt > {as_of})
        )
    """


def _find_minimal_decimal(rows: Rows, column: str) -> pa.DataType:
    """Return the decimal type with the smallest scale that holds all values of `column`."""
    scale = 0
    for batch in rows.batches():
        values = batch[column]
        while pc.any(pc.not_equal(pc.round(values, scale, "towards_zero"), values)).as_py():
            scale += 1
    return pa.decimal128(column_types.MAX_DIGITS, scale)
