"""The repository of the metadata table `jobs`, which has one row for each job that has loaded into a table."""

import json
from collections.abc import Mapping
from typing import Any

from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse.table import JobTable
from trailhouse.warehouse.table_metadata import TableMetadata


def read_stored_job(warehouse: Warehouse, name: str) -> tuple[JobTable, dict[str, Any]]:
    """Return the table of job `name`, and the state that its last load stored."""
    rows = warehouse.fetch_all(
        f"SELECT table_metadata, state, column_map, source_identity FROM {warehouse.names.jobs} WHERE job = $1", name
    )
    if not rows:
        return JobTable(warehouse, name, None), {}
    metadata, state, column_map, source_identity = rows[0]
    table = JobTable(
        warehouse, name, TableMetadata.from_json(metadata), json.loads(column_map or "{}"), source_identity
    )
    return table, json.loads(state)


def list_table_metadata(warehouse: Warehouse) -> dict[str, TableMetadata]:
    """Return the table metadata of every stored job, by job name."""
    rows = warehouse.fetch_all(f"SELECT job, table_metadata FROM {warehouse.names.jobs}")
    return {job: TableMetadata.from_json(metadata) for job, metadata in rows}


def list_stored_jobs(warehouse: Warehouse) -> set[str]:
    """Return the names of the stored jobs, including the tables that `trailhouse load` created without a project."""
    return {name for (name,) in warehouse.fetch_all(f"SELECT job FROM {warehouse.names.jobs}")}


def save_job(warehouse: Warehouse, table: JobTable, state: Mapping[str, Any], *, is_new: bool) -> None:
    """Store the metadata, column map and source identity of `table`, and the job's `state`."""
    assert table.metadata is not None
    row = {
        "job": table.name,
        "table_metadata": table.metadata.to_json(),
        "state": json.dumps(state),
        "column_map": json.dumps(table.column_map),
        "source_identity": table.source_identity,
    }
    if is_new:
        warehouse.insert_row(warehouse.names.jobs, row)
        return
    warehouse.execute(
        f"""
        UPDATE {warehouse.names.jobs} SET table_metadata = $2, state = $3, column_map = $4, source_identity = $5
        WHERE job = $1
        """,
        *row.values(),
    )


def save_job_state(warehouse: Warehouse, name: str, state: Mapping[str, Any]) -> None:
    """Replace the state of job `name` outside a load. Do nothing if the job is not stored."""
    warehouse.execute(f"UPDATE {warehouse.names.jobs} SET state = $2 WHERE job = $1", name, json.dumps(state))
