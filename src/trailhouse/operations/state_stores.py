"""Finds the state stores of a job's table, and compacts the tables that an operation has deleted from."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from trailhouse.config import Config
from trailhouse.core.enums import Action
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.registry import find_kind
from trailhouse.state.store import StateStore
from trailhouse.warehouse import open_warehouse
from trailhouse.warehouse.jobs import list_table_metadata
from trailhouse.warehouse.table_metadata import TableMetadata


def list_state_stores(metadata: TableMetadata | None) -> Sequence[StateStore]:
    """Return the stores of the kind that last loaded a table. The project file may no longer have its job."""
    kind = find_kind(metadata.kind) if metadata else None
    return kind.state_stores if kind else ()


def compact_job_tables(config: Config, project_directory: Path, jobs: Iterable[str], action: Action) -> None:
    """Compact the tables in which `action` on `jobs` leaves deleted values. The warehouse must not be open."""
    with open_warehouse(config, project_directory, write=True) as warehouse:
        warehouse.compact_tables(_list_tables_to_compact(warehouse, jobs, action))


def _list_tables_to_compact(warehouse: Warehouse, jobs: Iterable[str], action: Action) -> list[str]:
    names = warehouse.names
    metadata_by_job = list_table_metadata(warehouse)
    tables = []
    for job in jobs:
        if action is Action.ERASE:
            tables.append(names.qualify_public(job))
        tables.append(names.qualify_job_table(job, "past"))
        for store in list_state_stores(metadata_by_job.get(job)):
            if action in store.compact_after:
                tables.extend(map(names.qualify_metadata, store.list_tables(job)))
    tables.append(names.rejects)
    if action is Action.ERASE:
        tables.append(names.load_details)
    return tables
