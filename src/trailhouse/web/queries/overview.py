"""The health of each job, and the totals of recent loads."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from enum import IntEnum, auto

from trailhouse.config import Job
from trailhouse.core.enums import LoadStatus
from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse.actions import build_regular_loads_query
from trailhouse.warehouse.rejects import build_open_condition
from trailhouse.web.queries.common import get_current_time, get_data_version
from trailhouse.web.queries.pagination import Page, Row, paginate_list

_TREND_LOAD_COUNT = 30
_IS_COMMITTED = f"status <> '{LoadStatus.FAILED}'"


class JobHealth(IntEnum):
    """The condition of a job. The overview sorts jobs in this order."""

    FAILED = auto()
    HAS_REJECTS = auto()
    NEVER_RUN = auto()
    HEALTHY = auto()


@dataclass(frozen=True)
class JobSummary:
    """A row of the overview's table.

    Attributes:
        kind: None for a table that is not in the project file.
        last_load: A row of `loads`, with the job's `last_success_at` and `last_change_at`.
        trend: The status and row counts of the job's latest loads, oldest first.
    """

    name: str
    kind: str | None
    last_load: Row | None
    open_reject_count: int
    trend: Sequence[Row] = ()

    @property
    def health(self) -> JobHealth:
        if self.last_load is None:
            return JobHealth.NEVER_RUN
        if self.last_load["status"] == LoadStatus.FAILED:
            return JobHealth.FAILED
        return JobHealth.HAS_REJECTS if self.open_reject_count else JobHealth.HEALTHY


@dataclass(frozen=True)
class Overview:
    """The data of the Overview page. `totals` covers the loads that started on or after `totals_since`."""

    now: datetime
    jobs: Page[JobSummary]
    totals_since: date
    totals: Row
    data_version: int


def get_overview(warehouse: Warehouse, jobs: Mapping[str, Job], page_number: int = 1) -> Overview:
    """Return the overview of the project's `jobs`, and of any other job that has loads."""
    now = get_current_time(warehouse)
    last_loads = _query_last_loads(warehouse)
    reject_counts = _count_open_rejects(warehouse)
    summaries = [
        JobSummary(name, jobs[name].kind if name in jobs else None, last_loads.get(name), reject_counts.get(name, 0))
        for name in dict.fromkeys([*jobs, *sorted(last_loads)])
    ]
    page = paginate_list(sorted(summaries, key=lambda summary: summary.health), page_number)
    trends = _query_trends(warehouse, [summary.name for summary in page.rows])
    page = replace(page, rows=[replace(summary, trend=trends[summary.name]) for summary in page.rows])
    yesterday = now.date() - timedelta(days=1)
    return Overview(now, page, yesterday, _query_totals(warehouse, yesterday), get_data_version(warehouse))


def _query_last_loads(warehouse: Warehouse) -> dict[str, Row]:
    rows = warehouse.stream_query(f"""
        SELECT l.*, last_success_at, last_change_at FROM (
            SELECT max(audit_sid) AS audit_sid,
                   max(started_at) FILTER (WHERE {_IS_COMMITTED}) AS last_success_at,
                   max(started_at) FILTER (WHERE {_IS_COMMITTED} AND inserted + updated + deleted > 0) AS last_change_at
            FROM ({build_regular_loads_query(warehouse)}) regular_loads WHERE job IS NOT NULL GROUP BY job
        ) latest JOIN {warehouse.names.loads} l ON l.audit_sid = latest.audit_sid
    """)
    return {row["job"]: row for row in rows}


def _count_open_rejects(warehouse: Warehouse) -> dict[str, int]:
    query = f"SELECT job, count(*) FROM {warehouse.names.rejects} WHERE {build_open_condition(warehouse)} GROUP BY job"
    return dict(warehouse.fetch_all(query))


def _query_trends(warehouse: Warehouse, job_names: Sequence[str]) -> dict[str, list[Row]]:
    job_literals = ", ".join(map(quote_literal, job_names)) or "NULL"
    rows = warehouse.stream_query(f"""
        SELECT * FROM (
            SELECT job, audit_sid, status, coalesce(rows_loaded, 0) AS rows_loaded, rows_rejected,
                   row_number() OVER (PARTITION BY job ORDER BY audit_sid DESC) AS recency_rank
            FROM ({build_regular_loads_query(warehouse)}) regular_loads WHERE job IN ({job_literals})
        ) ranked_loads WHERE recency_rank <= {_TREND_LOAD_COUNT} ORDER BY audit_sid
    """)
    trends = defaultdict(list)
    for row in rows:
        trends[row["job"]].append(row)
    return trends


def _query_totals(warehouse: Warehouse, since: date) -> Row:
    [totals] = warehouse.stream_query(f"""
        SELECT count(*) AS load_count,
               count(*) FILTER (WHERE status = '{LoadStatus.FAILED}') AS failed_count,
               CAST(coalesce(sum(rows_loaded) FILTER (WHERE {_IS_COMMITTED}), 0) AS bigint) AS rows_loaded,
               CAST(coalesce(sum(rows_rejected) FILTER (WHERE {_IS_COMMITTED}), 0) AS bigint) AS rows_rejected
        FROM {warehouse.names.loads} WHERE started_at >= DATE '{since}'
    """)
    return totals
