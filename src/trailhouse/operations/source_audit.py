"""Generates the SQL that purges the safely loaded rows of a source's audit tables. It never runs that SQL.

Each job that reads an audit table limits what may be purged from it, so a table is planned for all of its jobs at once.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path
from typing import Any

from trailhouse.config import Config, Job
from trailhouse.core.errors import UsageError, suggest_choice
from trailhouse.engines.base.source import SourceDatabase
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.audit_trail import AuditTrail, PurgeBlocked
from trailhouse.jobs.registry import get_kind, parse_job_state
from trailhouse.operations.prune import compute_cutoff
from trailhouse.operations.source_audit_statement import PurgeStatementBuilder
from trailhouse.runtime.connections import SourcePool
from trailhouse.warehouse import open_warehouse
from trailhouse.warehouse.jobs import read_stored_job


@dataclass(frozen=True)
class Purge:
    """The `statement` that deletes a number of `rows` from a table, or None. `notes` say why it deletes no more."""

    source: str
    table: str
    jobs: tuple[str, ...]
    rows: int
    statement: str | None
    notes: tuple[str, ...]

    def __str__(self) -> str:
        title = f"Source {self.source}, {self.table}, for {', '.join(self.jobs)}: {self.rows:,} rows can go."
        lines = [f"-- {' '.join(comment.split())}" for comment in (title, *self.notes)]
        if self.statement:
            lines.append(f"{self.statement};")
        return "\n".join(lines)


@dataclass(frozen=True)
class _TrailJob:
    """A job, and either its `progress` from `AuditTrail.read_progress`, or why it blocks the purge."""

    name: str
    trail: AuditTrail[Any]
    progress: Any = None
    blocking_reason: str | None = None


def plan_purges(config: Config, project_directory: Path, job_names: Sequence[str], keep: timedelta) -> list[Purge]:
    """Return a purge for each audit table of the jobs `job_names`, or of all jobs if it is empty."""
    trails = {name: trail for name, job in config.jobs.items() if (trail := get_kind(job.kind).get_audit_trail(job))}
    selected_names = _select_jobs(trails, job_names)
    urls = {name: config.sources[trail.source_name] for name, trail in trails.items()}
    selected_urls = {urls[name] for name in selected_names}
    with open_warehouse(config, project_directory, write=False) as warehouse:
        first_kept_day = compute_cutoff(warehouse, keep).date()
        jobs = [
            _read_trail_job(warehouse, name, config.jobs[name], trail)
            for name, trail in trails.items()
            if urls[name] in selected_urls
        ]
    with closing(SourcePool(config, project_directory)) as sources:
        jobs_by_table: dict[object, list[_TrailJob]] = defaultdict(list)
        for job in jobs:
            with sources.borrow_connection(job.trail.source_name) as source, source.open_snapshot():
                jobs_by_table[urls[job.name], source.find_table(job.trail.table_name) or job.name].append(job)
        purges = []
        for table_jobs in jobs_by_table.values():
            if any(job.name in selected_names for job in table_jobs):
                with sources.borrow_connection(table_jobs[0].trail.source_name) as source, source.open_snapshot():
                    purges.append(_plan_purge(source, table_jobs, first_kept_day))
        return purges


def _select_jobs(trails: Mapping[str, object], job_names: Sequence[str]) -> set[str]:
    for name in job_names:
        if name.lower() not in trails:
            raise UsageError(f"{name} is no audit job, nor a siebel job on a table. {suggest_choice(name, trails)}")
    if not trails:
        raise UsageError("The project has no audit job, nor a siebel job on a table, so there is nothing to purge.")
    return {name.lower() for name in job_names or trails}


def _read_trail_job(warehouse: Warehouse, name: str, job: Job, trail: AuditTrail[Any]) -> _TrailJob:
    table, stored_state = read_stored_job(warehouse, name)
    is_loaded = table.metadata is not None and table.metadata.kind == job.kind and not table.was_dropped
    state = parse_job_state(job.kind, stored_state if is_loaded else {})
    if state.settings is None:
        return _TrailJob(name, trail, blocking_reason="it has yet to read this table in full. Run it first")
    if job.filter:
        return _TrailJob(name, trail, blocking_reason="it has a filter, so a row that it has read may not be loaded")
    try:
        return _TrailJob(name, trail, trail.read_progress(warehouse, table, state))
    except PurgeBlocked as blocked:
        return _TrailJob(name, trail, blocking_reason=str(blocked))


def _plan_purge(source: SourceDatabase, jobs: Sequence[_TrailJob], first_kept_day: date) -> Purge:
    trail = jobs[0].trail
    table = source.get_table(trail.table_name)
    builder = PurgeStatementBuilder(source, table, first_kept_day)
    row_count = builder.finalize_conditions() if all(_add_job(builder, source, job) for job in jobs) else 0
    statement = builder.build_statement(row_count) if row_count else None
    notes = tuple(dict.fromkeys(builder.notes))
    return Purge(trail.source_name, table.display_name, tuple(job.name for job in jobs), row_count, statement, notes)


def _add_job(builder: PurgeStatementBuilder, source: SourceDatabase, job: _TrailJob) -> bool:
    """Add the conditions of `job` to `builder`, and return whether any row may still be purged."""
    reason = job.blocking_reason
    if reason is None:
        try:
            consumer = job.trail.create_consumer(source, job.progress)
            builder.add_consumer(job.name, consumer, has_recheck=bool(job.trail.recheck))
            return True
        except PurgeBlocked as blocked:
            reason = str(blocked)
    builder.notes.append(f"Job {job.name} holds back every row: {reason}.")
    return False
