"""Resets a job's position, so that it reads its source again."""

from typing import Any

from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.registry import find_kind
from trailhouse.state import file_manifest
from trailhouse.warehouse import audit, feed_requests, jobs
from trailhouse.warehouse.job_state import JobState
from trailhouse.warehouse.table import JobTable


def reset_position(state: JobState) -> None:
    """Make the next load read the entire source."""
    state.settings = None


def resync_job(warehouse: Warehouse, name: str, stored_state: dict[str, Any], *, reread_files: bool) -> None:
    """Make job `name` read its entire source. Without `reread_files`, files are only compared by content."""
    state = JobState.model_validate(stored_state)
    reset_position(state)
    with warehouse.transaction():
        jobs.save_job_state(warehouse, name, state.model_dump(mode="json"))
        file_manifest.clear_signatures(warehouse, name)
        if reread_files:
            file_manifest.schedule_reread(warehouse, name)


def recreate_dropped_table(warehouse: Warehouse, table: JobTable) -> None:
    """Recreate a `table` that a user dropped, and reset its job's state so that the job fills it again."""
    assert table.metadata is not None
    kind = find_kind(table.metadata.kind)
    with warehouse.transaction():
        table.recreate_table()
        feed_requests.expire_requests(warehouse, table.name, *audit.allocate_audit_sid(warehouse, reserve=True))
        # Adoption can add manifest entries to a job of any kind.
        file_manifest.FileManifestStore().reset_state(warehouse, table.name)
        if kind:
            for store in kind.state_stores:
                store.reset_state(warehouse, table.name)
        jobs.save_job_state(warehouse, table.name, {})
