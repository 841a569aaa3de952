"""Runs a table's rows through the pipeline, and builds an entry of the row hash index for each."""

from collections.abc import Collection, Iterator
from typing import override

import numpy as np
import pyarrow as pa

from trailhouse.conversion.plan import ConvertedBatch, SchemaInferenceRetry
from trailhouse.core.progress import Progress
from trailhouse.core.spool import Spool
from trailhouse.jobs.tables.nanoseconds import find_nanosecond_columns
from trailhouse.pipeline import ProcessedBatch, RecordRules, RowPipeline, record_rejects
from trailhouse.state.row_hash_index import EntryState, RowHashIndex
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.version_writer import VersionWriter

type _ChecksumValues = list[pa.Array]


class TableRules(RecordRules[_ChecksumValues]):
    """A batch's details are its checksum columns. Nanoseconds in one of `unsplit_columns` restart the load."""

    def __init__(self, index: RowHashIndex, unsplit_columns: Collection[str]) -> None:
        super().__init__(index.key)
        self._checksum_columns = index.checksum_columns
        self._unsplit_columns = unsplit_columns

    @override
    def validate_batch(self, batch: ConvertedBatch) -> _ChecksumValues:
        source_batch = batch.source_batch
        if batch.errors and find_nanosecond_columns(source_batch.filter(~batch.valid_mask), self._unsplit_columns):
            raise SchemaInferenceRetry
        return [source_batch[name].cast(type_) for name, type_ in self._checksum_columns.items()]


class EntryBuilder:
    """`entries` and `has_unreadable_keys` are complete once the result of `process_rows` is consumed."""

    def __init__(self, load: Load, pipeline: RowPipeline, rules: TableRules, index: RowHashIndex) -> None:
        self.row_schema = pipeline.schema
        self.entry_schema = index.build_entry_schema(pipeline.schema)
        self.entries = Spool()
        self.has_unreadable_keys = False
        self._load = load
        self._pipeline = pipeline
        self._rules = rules
        self._key = index.key

    def process_rows(
        self, writer: VersionWriter, progress: Progress, known_digests: Collection[int]
    ) -> Iterator[pa.RecordBatch]:
        """Yield the accepted rows, for `writer` to number. A reject in `known_digests` is not recorded again."""
        load = self._load
        for batch in self._pipeline.process_batches(self._rules, load.counts, progress=progress, job_name=load.name):
            identity = self._build_identity(batch, writer.next_row_id)
            states = self._compute_states(batch)
            digests = self._record_rejects(batch, known_digests)
            columns = [*identity, states, digests, *batch.details]
            self.entries.add_batch(pa.record_batch(columns, schema=self.entry_schema))
            yield batch.accepted_rows

    def _build_identity(self, batch: ProcessedBatch[_ChecksumValues], first_row_id: int) -> list[pa.Array]:
        if self._key:
            return [batch.rows[name] for name in self._key]
        accepted_mask = batch.accepted_mask
        return [pa.array(first_row_id - 1 + np.cumsum(accepted_mask), mask=~accepted_mask)]

    def _compute_states(self, batch: ProcessedBatch[_ChecksumValues]) -> pa.Int16Array:
        states = np.full(batch.row_count, EntryState.LOADED, np.int16)
        if batch.accepted_rows.num_rows < batch.row_count:
            unreadable_mask = batch.find_unreadable_keys(self._key) if self._key else batch.rejected_mask
            states[batch.filtered_mask] = EntryState.FILTERED
            states[batch.rejected_mask] = EntryState.REJECTED
            states[unreadable_mask] = EntryState.KEY_UNREADABLE
            self.has_unreadable_keys |= bool(unreadable_mask.any())
        return pa.array(states)

    def _record_rejects(self, batch: ProcessedBatch[_ChecksumValues], known_digests: Collection[int]) -> pa.Int64Array:
        """Record the new rejects of `batch`, and return each row's reject digest, or NULL."""
        if batch.rejects is None:
            return pa.nulls(batch.row_count, pa.int64())
        reject_digests = batch.rejects["digest"].to_pylist()
        is_new = np.array([digest not in known_digests for digest in reject_digests], np.bool_)
        record_rejects(self._load, batch.rejects, is_new)
        digests = np.zeros(batch.row_count, np.int64)
        digests[batch.rejected_mask] = reject_digests
        return pa.array(digests, mask=~batch.rejected_mask)
