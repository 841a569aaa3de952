"""Deletes old past versions and rejects, and expires old feed requests.

Current rows are kept, and so is everything that makes loads exactly-once: job positions, row hash indexes, dedup
indexes and the file manifest.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from trailhouse.config import Config
from trailhouse.config.values import NO_LIMIT
from trailhouse.core.enums import Action
from trailhouse.core.errors import TrailhouseError, UsageError, WarehouseError, require_job
from trailhouse.core.progress import ignore_progress
from trailhouse.core.results import LoadResult, Run
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.failures import build_failure_result
from trailhouse.operations.maintenance import run_maintenance_load
from trailhouse.operations.state_stores import compact_job_tables, list_state_stores
from trailhouse.runtime.runner import Runner
from trailhouse.warehouse import (
    actions,
    feed_fetches,
    feed_requests,
    migrations,
    open_warehouse,
    rejects,
    restored_versions,
    subscriptions,
)
from trailhouse.warehouse.datasets import require_warehouse_table
from trailhouse.warehouse.jobs import list_stored_jobs
from trailhouse.warehouse.load import Load

# A position before every request, including those that an adopted table inherited from another loader.
_NO_REQUEST = -NO_LIMIT
_MIN_CUTOFF = datetime(1000, 1, 1)


@dataclass(frozen=True)
class _PrunePlan:
    """What to prune from one job: its history up to `through_audit_sid`, and its rejects from before `cutoff`."""

    job: str
    cutoff: datetime
    through_audit_sid: int
    consumer_warnings: Sequence[str]


def prune_jobs(
    config: Config,
    project_directory: Path,
    jobs: Sequence[str],
    keep: timedelta,
    *,
    force: bool = False,
    approve: Callable[[list[str]], None] = lambda _: None,
) -> Run:
    """Prune the history older than `keep` from `jobs`, or from all stored jobs, and compact the warehouse.

    `approve` first receives a description of the plan, and can raise an exception to cancel it. With `force`, requests
    that a consumer has not acknowledged expire too.
    """
    with open_warehouse(config, project_directory, write=False) as warehouse:
        cutoff = compute_cutoff(warehouse, keep)
        plans = [_plan_prune(warehouse, job, cutoff, force) for job in _select_jobs(warehouse, config, jobs)]
        summaries = {plan.job: _summarize_plan(warehouse, plan) for plan in plans}
    approve(_describe_plans(plans, summaries, cutoff))
    with Runner(config, project_directory, lambda _: False, ignore_progress) as runner:
        results = tuple(_run_plan(runner, config, plan, force) for plan in plans if summaries[plan.job])
    job_names = tuple(plan.job for plan in plans)
    try:
        compact_job_tables(config, project_directory, job_names, Action.PRUNE)
    except WarehouseError as error:
        failures = "".join(f" Pruning {result.job} failed: {result.error}" for result in results if result.error)
        raise type(error)(f"The space is not reclaimed until prune is run again. {error}{failures}") from None
    return Run(job_names, results)


def compute_cutoff(warehouse: Warehouse, keep: timedelta) -> datetime:
    """Return the UTC time that is `keep` before the warehouse's current time."""
    migrations.require_initialized(warehouse)
    if keep < timedelta():
        raise UsageError("keep cannot be negative. Give a duration such as 400d.")
    now: datetime = warehouse.fetch_all("SELECT timezone('UTC', now())")[0][0]
    return now - min(keep, now - _MIN_CUTOFF)


def _select_jobs(warehouse: Warehouse, config: Config, requested_jobs: Sequence[str]) -> list[str]:
    """Return the stored jobs among `requested_jobs`, or all stored jobs if none is requested."""
    stored_jobs = list_stored_jobs(warehouse)
    if not requested_jobs:
        return sorted(stored_jobs)
    names = [name.lower() for name in requested_jobs]
    for name in names:
        require_job(name, {*stored_jobs, *config.jobs})
    for name in names:
        require_warehouse_table(warehouse, name)
    return sorted(stored_jobs.intersection(names))


def _plan_prune(warehouse: Warehouse, job: str, cutoff: datetime, force: bool) -> _PrunePlan:
    last_old_sid = feed_requests.find_last_request_before(warehouse, job, cutoff)
    if last_old_sid is None:
        return _PrunePlan(job, cutoff, _NO_REQUEST, [])
    through_audit_sid = last_old_sid
    warnings = []
    for consumer in subscriptions.list_job_consumers(warehouse, job):
        position = feed_fetches.get_consumer_position(warehouse, consumer, job)
        if position is None:
            position = _NO_REQUEST
        if position >= last_old_sid:
            continue
        if force:
            consequence = "it will need a snapshot"
        else:
            consequence = "those are kept unless you add --force"
            through_audit_sid = min(through_audit_sid, position)
        warnings.append(f"consumer {consumer} has not acknowledged requests up to {last_old_sid}, so {consequence}")
    return _PrunePlan(job, cutoff, through_audit_sid, warnings)


def _summarize_plan(warehouse: Warehouse, plan: _PrunePlan) -> str | None:
    """Return the counts of what `plan` drops as text, or None if it drops nothing."""
    past_table = warehouse.names.qualify_job_table(plan.job, "past")
    [(version_count,)] = warehouse.fetch_all(
        f"SELECT count(*) FROM {past_table} WHERE _closed_sid <= {plan.through_audit_sid}"
    )
    request_count = feed_requests.count_published_through(warehouse, plan.job, plan.through_audit_sid)
    reject_count, open_count = rejects.count_prunable_rejects(warehouse, plan.job, plan.cutoff)
    if not (version_count or request_count or reject_count):
        return None
    summary = f"{version_count:,} past versions, {request_count:,} requests and {reject_count:,} rejects"
    return f"{summary} ({open_count:,} still open)" if open_count else summary


def _describe_plans(plans: Sequence[_PrunePlan], summaries: dict[str, str | None], cutoff: datetime) -> list[str]:
    cutoff_text = f"{cutoff:%Y-%m-%d %H:%M:%S} UTC"
    if any(summaries.values()):
        lines = [f"History from before {cutoff_text} will be permanently deleted."]
    else:
        lines = [f"Nothing from before {cutoff_text} can be deleted."]
    for plan in plans:
        if summary := summaries[plan.job]:
            lines.append(f"{plan.job}: will drop {summary}.")
        lines.extend(f"{plan.job}: {warning}." for warning in plan.consumer_warnings)
    lines.append("The warehouse will be compacted.")
    return lines


def _run_plan(runner: Runner, config: Config, plan: _PrunePlan, force: bool) -> LoadResult:
    """Run `plan` as a load. Return a failure as a result, so that it does not stop the other jobs."""
    try:
        run = run_maintenance_load(runner, plan.job, config.jobs.get(plan.job), partial(_apply_plan, plan, force))
    except TrailhouseError as error:
        return build_failure_result(plan.job, error)
    return run.loads[0]


def _apply_plan(approved_plan: _PrunePlan, force: bool, load: Load) -> None:
    warehouse = load.warehouse
    # Never drop more than was approved, but drop less if a consumer has subscribed since then.
    current_plan = _plan_prune(warehouse, load.name, approved_plan.cutoff, force)
    through_audit_sid = min(approved_plan.through_audit_sid, current_plan.through_audit_sid)
    summary = _summarize_plan(warehouse, replace(approved_plan, through_audit_sid=through_audit_sid))
    load.notes.append(f"dropped {summary or 'nothing'}")

    warehouse.delete_rows(load.table.past, f"_closed_sid <= {through_audit_sid}")
    rejects.prune_rejects(warehouse, load.name, approved_plan.cutoff)
    feed_requests.expire_through(warehouse, load.name, through_audit_sid)
    for store in list_state_stores(load.table.metadata):
        store.prune_history(load, through_audit_sid)
    if not load.table.was_dropped:
        restored_versions.delete_orphans(warehouse, load.table)
    actions.record_action(load, Action.PRUNE, None if through_audit_sid == _NO_REQUEST else through_audit_sid)
