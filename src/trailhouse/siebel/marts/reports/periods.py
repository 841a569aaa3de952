"""The reports on how long a field holds its values. They call a value a stage, whichever the field."""

from trailhouse.core.identifiers import quote_literal
from trailhouse.core.rows import Rows
from trailhouse.siebel.marts.reports.context import ReportContext
from trailhouse.siebel.marts.sql_casts import build_days_between

_MAX_LISTED_NEXT_STAGES = 5
_MAX_LISTED_FINAL_STAGES = 20
_FINAL_STAGE_WORDS = "won|lost|closed|cancell?ed|completed?|done|resolved|rejected|dropped|abandoned"
# A stage also counts as final if less than this fraction of its periods has ended.
_MIN_EXIT_RATIO = 0.1


def _build_percentile(fraction: float) -> str:
    return f"percentile_cont({fraction}) WITHIN GROUP (ORDER BY days)"


def _build_rounding(number: str, sql_type: str = "decimal(12,2)") -> str:
    """Return an expression that rounds `number` half up."""
    # A float can be slightly less than the half that it represents, so it is cast to a precise decimal first.
    return f"CAST(CAST({number} AS decimal(18,11)) AS {sql_type})"


_MEDIAN_DAYS = _build_rounding(_build_percentile(0.5))
_P90_DAYS = _build_rounding(_build_percentile(0.9))


def report_stages(context: ReportContext) -> Rows:
    """Return one row per stage, in the order in which records typically reach the stages."""
    return context.executor.run_query(f"""
        WITH periods AS MATERIALIZED (
            SELECT stage, left_at, days, chain_broken, period_order, next_stage
            FROM {context.build_periods_source()}
            WHERE value IS NOT NULL AND {context.build_time_range_condition("entered_at")}
        ), transitions AS (
            SELECT stage, next_stage, 100.0 * count(*) / sum(count(*)) OVER (PARTITION BY stage) AS percent,
                   row_number() OVER (
                       PARTITION BY stage ORDER BY count(*) DESC, next_stage COLLATE "C"
                   ) AS frequency_rank
            FROM periods WHERE left_at IS NOT NULL GROUP BY stage, next_stage
        ), next_stages AS (
            SELECT stage, string_agg(
                       CASE WHEN frequency_rank > {_MAX_LISTED_NEXT_STAGES} THEN '...'
                            ELSE concat(next_stage, ' ', CAST(floor(percent + 0.5) AS int), '%') END,
                       ', ' ORDER BY frequency_rank
                   ) AS went_next
            FROM transitions WHERE frequency_rank <= {_MAX_LISTED_NEXT_STAGES + 1} GROUP BY stage
        )
        SELECT stage, periods, still_open, broken, median_days, p90_days, went_next
        FROM (
            SELECT stage, count(*) AS periods, count(*) - count(left_at) AS still_open,
                   count(*) FILTER (WHERE chain_broken) AS broken,
                   {_MEDIAN_DAYS} AS median_days, {_P90_DAYS} AS p90_days,
                   count(left_at) < {_MIN_EXIT_RATIO} * count(*) AS is_final, avg(period_order) AS average_order
            FROM periods GROUP BY stage
        ) stage_statistics LEFT JOIN next_stages USING (stage)
        ORDER BY is_final, average_order, stage COLLATE "C"
    """)


def report_flows(context: ReportContext) -> Rows:
    """Return one row per transition from one stage to another, most frequent first."""
    percent = _build_rounding("100.0 * count(*) / sum(count(*)) OVER (PARTITION BY stage)", "decimal(4,1)")
    return context.executor.run_query(f"""
        SELECT stage, next_stage, count(*) AS moves, {percent} AS percent,
               {_MEDIAN_DAYS} AS median_days, {_P90_DAYS} AS p90_days
        FROM {context.build_periods_source()}
        WHERE value IS NOT NULL AND left_at IS NOT NULL AND {context.build_time_range_condition("entered_at")}
        GROUP BY stage, next_stage ORDER BY moves DESC, stage COLLATE "C", next_stage COLLATE "C"
    """)


def report_users(context: ReportContext) -> Rows:
    """Return one row per user. An update's days are those since the record's previous update by any user."""
    # The periods are staged first, so that even with a concurrent load, `activity` includes all of their updates.
    periods = context.build_periods_source()
    activity = context.executor.stage_query(f"""
        SELECT user_id, CAST(sum(changes) AS bigint) AS changes, count(record_id) AS records
        FROM (
            SELECT user_id, record_id, count(*) AS changes FROM {context.table.current}
            WHERE {context.buscomp_condition} AND field_name IS NOT NULL
                AND {context.build_time_range_condition("operation_dt")}
            GROUP BY user_id, record_id
        ) record_activity
        GROUP BY user_id
    """)
    # `activity` may read the job's table, which a CTE of the same name would shadow. No job name starts with `_`.
    return context.executor.run_query(f"""
        WITH _periods AS MATERIALIZED (
            SELECT entered_by, entered_at, is_update, left_by, left_at, deleted, days FROM {periods}
        ), _updates AS (
            SELECT entered_by, count(*) AS updates FROM _periods
            WHERE is_update AND {context.build_time_range_condition("entered_at")}
            GROUP BY entered_by
        ), _durations AS (
            SELECT left_by, {_MEDIAN_DAYS} AS median_days, {_P90_DAYS} AS p90_days FROM _periods
            WHERE NOT deleted AND days IS NOT NULL AND {context.build_time_range_condition("left_at")}
            GROUP BY left_by
        )
        SELECT user_id, coalesce(logins.label, user_id) AS login, changes, records, coalesce(updates, 0) AS updates,
               median_days, p90_days
        FROM {activity} activity
        LEFT JOIN _updates ON entered_by IS NOT DISTINCT FROM user_id
        LEFT JOIN _durations ON left_by IS NOT DISTINCT FROM user_id
        {context.build_login_join("user_id")}
        ORDER BY changes DESC, user_id COLLATE "C"
    """)


def report_stalled(context: ReportContext) -> Rows:
    """Return the records that have been in their stage for longer than the 90th percentile of its ended periods."""
    as_of = context.resolve_as_of()
    if context.parameters.final:
        final_stages = ", ".join(f"lower({quote_literal(stage)})" for stage in context.parameters.final)
        is_final = f"lower(stage) IN ({final_stages})"
    else:
        has_final_name = f"lower(stage) ~ '^(.*[^a-z])?({_FINAL_STAGE_WORDS})([^a-z].*)?$'"
        is_final = f"{has_final_name} OR count(days) < {_MIN_EXIT_RATIO} * count(*)"
    # The periods are expensive to compute, so this query also returns what the notes need: a row with a NULL
    # `entered_at` for each stage that has no stalled record.
    rows = context.executor.run_query(f"""
        WITH periods AS MATERIALIZED (
            SELECT record_id, stage, entered_at, entered_by,
                   left_at IS NULL OR left_at > {as_of} AS is_open,
                   CASE WHEN left_at <= {as_of} AND NOT deleted THEN days END AS days
            FROM {context.build_periods_source()} WHERE value IS NOT NULL AND entered_at <= {as_of}
        ), stages AS (
            SELECT stage, {_build_percentile(0.5)} AS median_days, {_build_percentile(0.9)} AS p90_days,
                   {is_final} OR count(days) = 0 AS is_final
            FROM periods GROUP BY stage
        ), open_periods AS (
            SELECT record_id, stage, entered_at, entered_by, {build_days_between("entered_at", as_of)} AS days
            FROM periods WHERE is_open AND {context.build_time_range_condition("entered_at")}
        )
        SELECT record_id, stages.stage, entered_at, coalesce(logins.label, entered_by) AS entered_by,
               {_build_rounding("days")} AS days, {_build_rounding("median_days")} AS median_days,
               {_build_rounding("p90_days")} AS p90_days, is_final
        FROM stages LEFT JOIN open_periods ON open_periods.stage = stages.stage AND NOT is_final AND days > p90_days
        {context.build_login_join("entered_by")}
        ORDER BY entered_at, record_id COLLATE "C"
    """)
    _add_final_stage_notes(context, rows)
    records = (batch.filter(batch["entered_at"].is_valid()).drop_columns("is_final") for batch in rows.batches())
    return Rows(rows.schema.remove(rows.schema.get_field_index("is_final")), records)


def _add_final_stage_notes(context: ReportContext, rows: Rows) -> None:
    is_final_by_stage = {
        row["stage"]: row["is_final"]
        for batch in rows.batches()
        for row in batch.filter(batch["entered_at"].is_null()).select(["stage", "is_final"]).to_pylist()
    }
    known_stages = {stage.lower() for stage in is_final_by_stage}
    unknown_stages = [stage for stage in context.parameters.final if stage.lower() not in known_stages]
    if unknown_stages:
        context.notes.append(f"--final names {', '.join(unknown_stages)}, which no record had entered by then.")
    final_stages = sorted(stage for stage, is_final in is_final_by_stage.items() if is_final)
    if len(final_stages) > _MAX_LISTED_FINAL_STAGES:
        final_stages = [*final_stages[:_MAX_LISTED_FINAL_STAGES], "..."]
    if final_stages:
        context.notes.append(f"Left out as final, or because no record has moved on yet: {', '.join(final_stages)}.")
