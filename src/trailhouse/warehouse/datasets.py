"""The metadata tables `datasets` and `chunks`, for jobs whose rows are in a Parquet dataset instead of a table."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from typing import Any

import pyarrow as pa

from trailhouse.core.column_types import TEXT
from trailhouse.core.errors import UsageError
from trailhouse.core.identifiers import quote_identifiers, quote_literal
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse.jobs import read_stored_job
from trailhouse.warehouse.table import JobTable

# The stored columns, in the order of the fields of Chunk.
_CHUNK_SCHEMA = pa.schema(
    {
        "audit_sid": pa.int64(),
        "record_count": pa.int64(),
        "index_file": TEXT,
        "filter_scope": pa.int64(),
        "data_file": TEXT,
        "staged_file": TEXT,
    }
)


@dataclass(frozen=True)
class Chunk:
    """A part of the records of a committed load.

    Attributes:
        index_file: The work file with the records' dedup index entries.
        filter_scope: The digest of the load's filter.
        data_file: The dataset's file with the records' rows, or None if they gave no row.
        staged_file: The work file that has yet to be moved to `data_file`, if any.
    """

    audit_sid: int
    record_count: int
    index_file: str
    filter_scope: int | None
    data_file: str | None
    staged_file: str | None


def get_dataset_state(warehouse: Warehouse, job: str) -> dict[str, Any] | None:
    """Return the state of the last load of `job`, or None if it has not loaded into a dataset."""
    rows = warehouse.fetch_all(f"SELECT state FROM {warehouse.names.datasets} WHERE job = $1", job)
    return json.loads(rows[0][0]) if rows else None


def require_warehouse_table(warehouse: Warehouse, job: str) -> JobTable:
    """Return the table of `job`. Raise UsageError if the job's rows are in a dataset."""
    table, _ = read_stored_job(warehouse, job)
    if table.metadata is None and get_dataset_state(warehouse, job) is not None:
        raise UsageError(
            f"The rows of {job} are in the Parquet files of its output, not in the warehouse, so query them there. To "
            "change them, correct the source or the job's filter, remove the files that contain them, and use run "
            "--resync. To load a table instead, give the job a new name."
        )
    return table


def save_dataset_state(warehouse: Warehouse, job: str, state: dict[str, Any], chunks: Sequence[Chunk] = ()) -> None:
    """Replace the state of `job`, and insert or replace `chunks`."""
    warehouse.execute(f"DELETE FROM {warehouse.names.datasets} WHERE job = $1", job)
    warehouse.insert_row(warehouse.names.datasets, {"job": job, "state": json.dumps(state)})
    if not chunks:
        return
    delete_chunks(warehouse, job, chunks)
    schema = _CHUNK_SCHEMA.append(pa.field("job", TEXT))
    rows = [dict(zip(schema.names, [*astuple(chunk), job], strict=True)) for chunk in chunks]
    warehouse.append_batches(warehouse.names.chunks, schema, [pa.RecordBatch.from_pylist(rows, schema)])


def list_chunks(warehouse: Warehouse, job: str) -> list[Chunk]:
    query = f"""
        SELECT {quote_identifiers(_CHUNK_SCHEMA.names)} FROM {warehouse.names.chunks}
        WHERE job = $1 ORDER BY audit_sid, data_file
    """
    return [Chunk(*row) for row in warehouse.fetch_all(query, job)]


def mark_published(warehouse: Warehouse, job: str) -> None:
    """Record that all staged files of `job` have been moved into its dataset."""
    chunks = warehouse.names.chunks
    warehouse.execute(f"UPDATE {chunks} SET staged_file = NULL WHERE job = $1 AND staged_file IS NOT NULL", job)


def delete_chunks(warehouse: Warehouse, job: str, chunks: Iterable[Chunk]) -> None:
    index_files = ", ".join(quote_literal(chunk.index_file) for chunk in chunks)
    warehouse.execute(f"DELETE FROM {warehouse.names.chunks} WHERE job = $1 AND index_file IN ({index_files})", job)
