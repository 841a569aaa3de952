"""Runs the load of a maintenance operation, such as undo, erase or prune."""

from collections.abc import Callable

from trailhouse.config import Job
from trailhouse.core.results import Run
from trailhouse.jobs.registry import AD_HOC_KIND, find_kind
from trailhouse.jobs.task import FunctionTask
from trailhouse.runtime.executor import execute_task
from trailhouse.runtime.runner import Runner
from trailhouse.warehouse import datasets
from trailhouse.warehouse.load import Load


def run_maintenance_load(runner: Runner, name: str, job: Job | None, operation: Callable[[Load], None]) -> Run:
    """Call `operation` in a load of job `name`, under its lock. `job` is None if the project does not define it."""

    def apply_operation(load: Load) -> None:
        load.warehouse.plan_for_bulk_joins()
        operation(load)

    with runner.lock_job(name) as context:
        table = datasets.require_warehouse_table(context.warehouse, name)
        if job is None:
            stored_kind = find_kind(table.metadata.kind) if table.metadata else None
            job = Job(kind=(stored_kind or AD_HOC_KIND).name)
        return Run((name,), (execute_task(context, job, FunctionTask(apply_operation)),))
