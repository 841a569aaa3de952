"""Checks that a job can read its source database, by the steps that a run takes before it reads a row."""

from collections.abc import Iterator

from trailhouse.config import Job
from trailhouse.jobs.check import CheckBlocked, Finding, SourceChecker, StoredJobInfo, report_errors_as
from trailhouse.jobs.registry import get_kind
from trailhouse.runtime.connections import SourcePool


def check_source(name: str, job: Job, sources: SourcePool, stored: StoredJobInfo) -> Iterator[Finding]:
    if not job.source_name:
        return
    advice = f"Check source {job.source_name} in the project file, and that its server is up."
    try:
        with (
            report_errors_as(name, "source_connection", advice),
            sources.borrow_connection(job.source_name) as source,
            source.open_snapshot(),
        ):
            yield from get_kind(job.kind).check_source(SourceChecker(name, source, stored), job)
            if not source.has_snapshots and (hint := source.catalog.snapshot_hint):
                problem = (
                    f"{source.error_prefix} provides no snapshot, so a load may contain part of a transaction until "
                    "the next load."
                )
                yield Finding.from_code(name, "no_snapshot", problem, hint)
    except CheckBlocked as blocked:
        yield blocked.finding
