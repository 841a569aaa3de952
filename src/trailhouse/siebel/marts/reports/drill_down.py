"""Queries for the records that one row of a report aggregates."""

from trailhouse.core.identifiers import quote_literal
from trailhouse.core.rows import Rows
from trailhouse.siebel.marts.reports.context import ReportContext
from trailhouse.siebel.marts.sql_casts import build_days_between


def list_stage_periods(context: ReportContext, stage: str, next_stage: str | None, only_open: bool) -> Rows:
    """Return the periods in `stage`, longest first. With `next_stage`, return only those that it followed.

    The days of an open period are counted up to the report's `as_of`.
    """
    conditions = [f"stage = {quote_literal(stage)}", context.build_time_range_condition("entered_at")]
    if next_stage is not None:
        conditions.append(f"left_at IS NOT NULL AND next_stage = {quote_literal(next_stage)}")
    if only_open:
        conditions.append("left_at IS NULL")
    return context.executor.run_query(f"""
        SELECT record_id, entered_at, coalesce(logins.label, entered_by) AS entered_by, left_at,
               CASE WHEN left_at IS NOT NULL THEN next_stage END AS next_stage,
               {build_days_between("entered_at", f"coalesce(left_at, {context.resolve_as_of()})")} AS days
        FROM {context.build_periods_source()} {context.build_login_join("entered_by")}
        WHERE {" AND ".join(conditions)}
        ORDER BY 6 DESC NULLS LAST, record_id COLLATE "C", period_order
    """)


def list_user_records(context: ReportContext, user_id: str | None) -> Rows:
    """Return the records that `user_id` changed, most recently changed first."""
    user_condition = "user_id IS NULL" if user_id is None else f"user_id = {quote_literal(user_id)}"
    records = context.executor.stage_query(f"""
        SELECT record_id, user_id, count(*) AS changes, min(operation_dt) AS first_at, max(operation_dt) AS last_at
        FROM {context.table.current}
        WHERE {context.buscomp_condition} AND field_name IS NOT NULL AND {user_condition}
            AND {context.build_time_range_condition("operation_dt")}
        GROUP BY record_id, user_id
    """)
    return context.executor.run_query(f"""
        SELECT record_id, coalesce(logins.label, user_id) AS login, changes, first_at, last_at
        FROM {records} records {context.build_login_join("user_id")}
        ORDER BY last_at DESC NULLS LAST, record_id COLLATE "C"
    """)
