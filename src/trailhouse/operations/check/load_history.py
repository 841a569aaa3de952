"""Checks the recorded loads and fetches for failures, inactive jobs and lagging consumers.

Each check uses one query for all jobs.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from pathlib import Path

from trailhouse.config import Job
from trailhouse.core.enums import LoadStatus
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.feed.consumer_status import list_backlogs
from trailhouse.jobs.check import Finding
from trailhouse.warehouse.actions import build_regular_loads_query
from trailhouse.warehouse.feed_fetches import list_unresolved_failures

_SECONDS_PER_UNIT = {"d": 86_400, "h": 3600, "m": 60}


def check_load_history(
    warehouse: Warehouse, project_directory: Path, jobs: Mapping[str, Job], lag: timedelta
) -> list[Finding]:
    [(now,)] = warehouse.fetch_all("SELECT timezone('UTC', now())")
    findings = [
        *_check_failed_loads(warehouse, project_directory, jobs),
        *_check_activity(warehouse, jobs, now),
        *_check_backlogs(warehouse, now, lag),
        *_check_consumer_failures(warehouse),
    ]
    return [finding for finding in findings if finding.job in jobs]


def check_never_loaded(name: str, job: Job) -> Iterator[Finding]:
    """Report `job`, which has no successful load, if it sets `expect_every`."""
    if job.expect_every is not None:
        problem = f"It has never loaded anything, and expect_every is {_format_duration(job.expect_every)}."
        yield Finding.from_code(name, "not_run", problem, f"Schedule trailhouse run {name}, and see that it succeeds.")


def _check_failed_loads(warehouse: Warehouse, project_directory: Path, jobs: Mapping[str, Job]) -> Iterator[Finding]:
    """Report a job's last load if it failed, and each failed file that still exists, since later files load anyway."""
    failed_loads = warehouse.fetch_all(f"""
        SELECT failed.job, failed.audit_sid, failed.file, failed.error, latest.is_last_of_job
        FROM (
            SELECT max(audit_sid) AS audit_sid,
                   max(audit_sid) = max(max(audit_sid)) OVER (PARTITION BY job) AS is_last_of_job
            FROM ({build_regular_loads_query(warehouse)}) regular_loads
            GROUP BY job, file
        ) latest
        JOIN {warehouse.names.loads} failed ON failed.audit_sid = latest.audit_sid
        WHERE failed.status = '{LoadStatus.FAILED}'
        ORDER BY failed.audit_sid
    """)
    for name, audit_sid, file, error, is_last_of_job in failed_loads:
        if not file and name in jobs and jobs[name].file_patterns:
            continue  # This was a refused maintenance operation, which no run would clear.
        if is_last_of_job or (file and (project_directory / file).exists()):
            subject = f"Load {audit_sid} of {file}" if file else f"Load {audit_sid}"
            problem = f"{subject} failed: {error or 'no reason is recorded.'}"
            yield Finding.from_code(name, "load_failed", problem, f"Fix the cause, then: trailhouse run {name}")


def _check_activity(warehouse: Warehouse, jobs: Mapping[str, Job], now: datetime) -> Iterator[Finding]:
    # A table read that finds no change is also a load. It shows that the job runs, but not that data arrives.
    rows = warehouse.fetch_all(f"""
        SELECT job, max(started_at), coalesce(
            max(started_at) FILTER (WHERE file IS NOT NULL OR inserted + updated + deleted > 0), min(started_at)
        )
        FROM ({build_regular_loads_query(warehouse)}) regular_loads
        WHERE status <> '{LoadStatus.FAILED}'
        GROUP BY job
    """)
    idle_times = {name: (now - last_run_at, now - last_data_at) for name, last_run_at, last_data_at in rows}
    for name, job in jobs.items():
        if name in idle_times:
            yield from _check_idle_times(name, job, *idle_times[name])
        else:
            yield from check_never_loaded(name, job)


def _check_idle_times(name: str, job: Job, since_run: timedelta, since_data: timedelta) -> Iterator[Finding]:
    if job.expect_every is None:
        return
    expectation = f"expect_every is {_format_duration(job.expect_every)}"
    if job.source_name and since_run > job.expect_every:
        problem = f"It has not run with success for {_format_duration(since_run)}, and {expectation}."
        yield Finding.from_code(name, "not_run", problem, f"Check the scheduler that starts trailhouse run {name}.")
    elif since_data > job.expect_every:
        if job.source_name:
            symptom = "It runs, but has found no change"
            advice = "Check that the source is still written to, or raise expect_every."
        else:
            symptom = "No new file has been loaded"
            advice = "Check the sender and the scheduler, or raise expect_every."
        problem = f"{symptom} for {_format_duration(since_data)}, and {expectation}."
        yield Finding.from_code(name, "silent", problem, advice)


def _check_backlogs(warehouse: Warehouse, now: datetime, lag: timedelta) -> Iterator[Finding]:
    for backlog in list_backlogs(warehouse):
        consumer = backlog.consumer
        age = now - backlog.oldest_loaded_at
        if backlog.expired_sid is not None:
            problem = f"Consumer {consumer} has not acknowledged request {backlog.expired_sid}, which has expired."
            advice = "Have it start again, by a pull with --snapshot."
            yield Finding.from_code(backlog.job, "consumer_expired", problem, advice)
        elif age > lag:
            problem = (
                f"Consumer {consumer} is {_format_duration(age)} behind. "
                f"Requests not acknowledged: {backlog.request_count:,}."
            )
            advice = f"Have it pull and acknowledge, or remove it with: trailhouse feed remove-consumer {consumer}"
            yield Finding.from_code(backlog.job, "consumer_lags", problem, advice)


def _check_consumer_failures(warehouse: Warehouse) -> Iterator[Finding]:
    for failure in list_unresolved_failures(warehouse):
        reason = failure.message or "it gave no reason."
        problem = f"Consumer {failure.consumer} reported a failure at request {failure.audit_sid}: {reason}"
        advice = "Have its owner fix the cause, then pull and acknowledge."
        yield Finding.from_code(failure.job, "consumer_failed", problem, advice)


def _format_duration(duration: timedelta) -> str:
    """Format `duration` in the syntax of the project file, in the largest unit up to days that it reaches."""
    seconds = duration.total_seconds()
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= unit_seconds:
            return f"{round(seconds / unit_seconds, 1):g}{unit}"
    return f"{round(seconds, 1):g}s"
