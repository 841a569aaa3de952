"""The steps of one job's run: recovery, adoption, the kind's loads, and the hooks of all kinds."""

from collections.abc import Generator

from trailhouse.config import Job
from trailhouse.core.events import Subscriber
from trailhouse.core.results import LoadResult
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.registry import KINDS, get_kind
from trailhouse.runtime import restart
from trailhouse.runtime.adoption import plan_adoption
from trailhouse.runtime.executor import execute_plan
from trailhouse.runtime.subscribers import LoadLogWriter
from trailhouse.warehouse.jobs import read_stored_job


def run_job(context: JobContext, job: Job, source_identity: str | None) -> Generator[LoadResult]:
    """Run `job` once, and yield the result of each load."""
    kind = get_kind(job.kind)
    subscribers = _create_subscribers(context, job)
    for registered_kind in KINDS.values():
        registered_kind.before_any_job(context.warehouse, context.name)

    table, state = read_stored_job(context.warehouse, context.name)
    if table.was_dropped:
        restart.recreate_dropped_table(context.warehouse, table)
    elif context.resync:
        restart.resync_job(context.warehouse, context.name, state, reread_files=kind.rereads_files_on_resync)

    if table.metadata is None and table.schema is not None and kind.can_adopt_table:
        [baseline] = execute_plan(context, job, plan_adoption(context, job, table), subscribers)
        yield baseline
        if baseline.error:
            return

    yield from execute_plan(context, job, kind.plan_loads(context, job), subscribers, source_identity)

    if not context.warehouse.is_lost:
        for registered_kind in KINDS.values():
            registered_kind.after_any_job(context.warehouse, context.name)


def _create_subscribers(context: JobContext, job: Job) -> list[Subscriber]:
    if not job.log_folder:
        return []
    return [LoadLogWriter(context, context.project_directory / job.log_folder)]
