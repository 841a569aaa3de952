"""The write task, which unpacks a segment's new records into a Parquet file, and writes their ids and rejects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from trailhouse.core.batches import coalesce_batches
from trailhouse.core.column_types import TEXT
from trailhouse.core.results import Counts
from trailhouse.jobs.siebel.columns import AUDIT_ROW_ID
from trailhouse.jobs.siebel.dataset import deduplication
from trailhouse.jobs.siebel.dataset.read_tasks import Segment
from trailhouse.jobs.siebel.dataset.schema import build_file_schema, conform_batch
from trailhouse.jobs.siebel.dataset.store import DatasetStore
from trailhouse.jobs.siebel.dataset.workers import Batches
from trailhouse.jobs.siebel.deduplication import RECORD_NUMBER, DuplicateResolver
from trailhouse.jobs.siebel.fields import unpack_fields
from trailhouse.jobs.siebel.temp_database import open_temp_database
from trailhouse.pipeline import RowFilter, recount_as_unchanged
from trailhouse.state import dedup_index
from trailhouse.state.dedup_index import DuplicateStatus
from trailhouse.warehouse.datasets import Chunk
from trailhouse.warehouse.rejects import REJECT_SCHEMA

# Each file numbers its rows in a range of its own, because no task knows the row counts of the others.
ROW_IDS_PER_FILE = 1 << 32
_HIGH_CARDINALITY_COLUMNS = (
    AUDIT_ROW_ID, "record_id", "old_value", "new_value", "operation_dt", "db_last_upd", "item_iden_num", "_row_id",
)  # fmt: skip


@dataclass(frozen=True)
class WriteRequest:
    """A `segment` to write for load `audit_sid`, with the `field_schema` and `row_filter` of its read."""

    segment: Segment
    field_schema: pa.Schema
    row_filter: RowFilter | None
    audit_sid: int
    first_row_id: int


@dataclass(frozen=True)
class WriteResult:
    """The result of a write task.

    Attributes:
        chunk: The chunk to commit, or None if all records were duplicates.
        count_changes: The amounts to add to the counts of the segment's read, some of which are negative.
        rejects_file: The work file with the new rejects.
        resolved_ids: The ids of the loaded records that an earlier load had rejected.
    """

    chunk: Chunk | None
    count_changes: Counts
    rejects_file: str
    resolved_ids: list[str]


@dataclass
class _RejectFile:
    """A RejectSink that writes to a work file."""

    writer: pa.ipc.RecordBatchStreamWriter
    counts: Counts = field(default_factory=Counts)

    def add_rejects(self, batch: pa.RecordBatch) -> None:
        self.counts.rows_rejected += batch.num_rows
        self.writer.write_batch(batch)


@dataclass(frozen=True)
class SegmentWriter:
    """The write task for a dataset with the columns `dataset_schema`."""

    store: DatasetStore
    dataset_schema: pa.Schema
    filter_scope: int | None

    def write_segment(self, requests: Sequence[WriteRequest], request_index: int, batches: Batches) -> WriteResult:
        """Write one of `requests`. `batches` are the results of DuplicateClassifier for its segment."""
        request = requests[request_index]
        segment = request.segment
        batches_by_schema = deduplication.group_batches_by_schema(batches)
        status_table, loaded_positions, resolved_ids = (
            pa.Table.from_batches(batches_by_schema[schema], schema)
            for schema in (
                deduplication.STATUS_SCHEMA,
                deduplication.LOADED_POSITION_SCHEMA,
                deduplication.RESOLVED_ID_SCHEMA,
            )
        )
        statuses = np.full(segment.record_count, DuplicateStatus.NEW, np.int8)
        statuses[status_table["n"].to_numpy() - segment.first_number] = status_table["status"].to_numpy()
        loaded_keys = np.sort(_build_field_keys(segment, loaded_positions["n"], loaded_positions["field_position"]))

        with self.store.create_batch_file("rejects", REJECT_SCHEMA) as (rejects_file, rejects_writer):
            sink = _RejectFile(rejects_writer)
            resolver = DuplicateResolver(sink, statuses, segment.first_number)
            for rejects in self.store.read_batch_file(segment.rejected_file):
                resolver.record_new_rejects(rejects)
            new_rows = map(resolver.select_new_rows, self.store.read_batch_file(segment.accepted_file))
            staged_file = self._write_parquet_file(_unpack_new_fields(request, new_rows, loaded_keys, sink.counts))

        chunk = None
        entry_count = int(np.count_nonzero(statuses != DuplicateStatus.KNOWN))
        if entry_count:
            index_file = self._write_index_file(request, status_table)
            data_file = f"{request.audit_sid:08}-{request_index:05}-{staged_file[:8]}.parquet" if staged_file else None
            chunk = Chunk(request.audit_sid, entry_count, index_file, self.filter_scope, data_file, staged_file)
        return WriteResult(chunk, sink.counts, rejects_file, resolved_ids["id"].to_pylist())

    def rewrite_chunk(self, chunk: Chunk) -> Chunk:
        """Stage a replacement, in `dataset_schema`, for the published file of `chunk`."""
        assert chunk.data_file is not None
        batches = self.store.read_parquet_file(self.store.get_output_path(chunk.data_file))
        return replace(chunk, staged_file=self._write_parquet_file(batches))

    def _write_parquet_file(self, batches: Batches) -> str | None:
        """Write `batches` to a work file and return its name, or return None if they have no rows."""
        schema = build_file_schema(self.dataset_schema)
        row_groups = coalesce_batches(conform_batch(batch, schema) for batch in batches if batch.num_rows)
        first_row_group = next(row_groups, None)
        if first_row_group is None:
            return None
        options = {
            "use_dictionary": [name for name in schema.names if name not in _HIGH_CARDINALITY_COLUMNS],
            "column_encoding": {"_row_id": "DELTA_BINARY_PACKED"},
            # Statistics help a reader only for columns that correlate with the trail's order, which text does not.
            "write_statistics": [column.name for column in schema if column.type != TEXT],
        }
        with (
            self.store.create_work_file("staged", durable=True) as (name, file),
            pq.ParquetWriter(file, schema, compression="zstd", **options) as writer,
        ):
            for row_group in chain([first_row_group], row_groups):
                writer.write_batch(row_group)
        return name

    def _write_index_file(self, request: WriteRequest, status_table: pa.Table) -> str:
        candidates = pa.Table.from_batches(self.store.read_batch_file(request.segment.candidates_file))
        query = dedup_index.build_entries_query("candidates", "duplicates", self.filter_scope, request.audit_sid)
        with (
            open_temp_database() as connection,
            self.store.create_batch_file("seen", deduplication.INDEX_SCHEMA, durable=True) as (name, writer),
        ):
            connection.register("candidates", candidates)
            connection.register("duplicates", status_table)
            for entries in connection.sql(query).to_arrow_reader():
                writer.write_batch(entries)
        return name


def _unpack_new_fields(
    request: WriteRequest, new_rows: Batches, loaded_keys: NDArray[np.int64], counts: Counts
) -> Iterator[pa.RecordBatch]:
    """Yield the fields of `new_rows` that pass the filter and are not among the sorted `loaded_keys`."""
    segment = request.segment
    schema = request.field_schema.append(pa.field(RECORD_NUMBER, pa.int64()))
    is_written = np.zeros(segment.record_count, np.bool_)
    new_count = 0
    for rows in new_rows:
        new_count += rows.num_rows
        for fields in unpack_fields(rows, schema):
            if request.row_filter:
                fields = fields.filter(request.row_filter.compute_mask(fields))
            if len(loaded_keys):
                keys = _build_field_keys(segment, fields[RECORD_NUMBER], fields["field_position"])
                is_absent = np.searchsorted(loaded_keys, keys, "left") == np.searchsorted(loaded_keys, keys, "right")
                fields = fields.filter(is_absent)
            is_written[fields[RECORD_NUMBER].to_numpy() - segment.first_number] = True
            row_ids = pa.array(np.arange(fields.num_rows) + (request.first_row_id + counts.inserted))
            audit_sids = pa.repeat(request.audit_sid, fields.num_rows)
            counts.inserted += fields.num_rows
            yield fields.append_column("_row_id", row_ids).append_column("audit_sid", audit_sids)
    recount_as_unchanged(counts, new_count - int(np.count_nonzero(is_written)))


def _build_field_keys(segment: Segment, record_numbers: pa.Array, field_positions: pa.Array) -> NDArray[np.int64]:
    """Return an integer for each field that is unique within `segment`."""
    keys: NDArray[np.int64] = (record_numbers.to_numpy() - segment.first_number) << 32 | field_positions.to_numpy()
    return keys
