"""Adopts a table that Trailhouse did not create. Its rows become the job's baseline load."""

from functools import partial

from trailhouse.config import Job
from trailhouse.core.enums import Action
from trailhouse.core.errors import WarehouseError
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.task import FunctionTask, LoadPlan
from trailhouse.state import file_manifest
from trailhouse.warehouse import actions, audit
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.table import JobTable


def plan_adoption(context: JobContext, job: Job, table: JobTable) -> LoadPlan:
    """Yield the baseline load of the unmanaged `table`. Existing `audit_sid` values are preserved."""
    if table.has_audit_sid:
        audit.skip_existing_audit_sids(context.warehouse, table.current)
    yield FunctionTask(partial(_adopt_rows, job))


def _adopt_rows(job: Job, load: Load) -> None:
    if load.table.has_audit_sid:
        file_manifest.import_adopted_files(load.warehouse, load.name, load.table.current)
    elif not job.adopt:
        raise WarehouseError(
            f"{load.warehouse.label} has a table {load.name} with no audit_sid column. Use --adopt, or adopt: true, to "
            "add Trailhouse's columns to it and keep its rows as a first load, or choose another name."
        )
    actions.record_action(load, Action.ADOPT)
    row_count = load.table.adopt_rows(load.audit_sid)
    load.counts.rows_read = row_count
    load.counts.rows_loaded = row_count
    load.counts.inserted = row_count
    load.notes.append(f"took over the table {load.name}, with its {row_count:,} rows")
