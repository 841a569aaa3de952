"""The steps before and after the dedup index classifies audit rows, for both a table and a dataset."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trailhouse.conversion.plan import RecordError
from trailhouse.conversion.record_stream import POSITION_COLUMN, format_rows_as_json
from trailhouse.jobs.siebel.columns import AUDIT_LOG, AUDIT_ROW_ID
from trailhouse.jobs.siebel.trail import TrailBatch
from trailhouse.pipeline import (
    RejectSink,
    compute_reject_digest,
    record_late_rejects,
    record_rejects,
    recount_as_unchanged,
)
from trailhouse.state import dedup_index
from trailhouse.state.dedup_index import DuplicateStatus
from trailhouse.warehouse.rejects import build_reject_batch

# The column that links an accepted or rejected row to its dedup candidate.
RECORD_NUMBER = "_record_number"
_REUSED_ID_REASON = (
    "this ROW_ID is already loaded for another RECORD_ID or OPERATION_DT. If the source was restored from a backup and "
    "now reuses its ids, load it under a new job name"
)


@dataclass
class CandidateCollector:
    """A writer of dedup candidates, numbered from `next_number`, and of the rejects that await classification."""

    write_candidates: Callable[[pa.RecordBatch], None]
    write_rejects: Callable[[pa.RecordBatch], None]
    next_number: int = 0

    def collect_batch(self, batch: TrailBatch) -> pa.RecordBatch:
        """Write the candidates and rejects of `batch`. Return its accepted rows with their positions and numbers."""
        fingerprints = batch.details.fingerprints
        assert fingerprints is not None
        rows = batch.accepted_rows
        positions = batch.positions
        accepted_fingerprints = fingerprints
        if rows.num_rows < batch.row_count:
            positions = positions.filter(batch.accepted_mask)
            accepted_fingerprints = fingerprints.filter(batch.accepted_mask)
        numbers = self._add_candidates(rows[AUDIT_ROW_ID], accepted_fingerprints, pa.nulls(rows.num_rows, pa.int64()))
        if batch.rejects is not None:
            row_ids = pc.fill_null(batch.rejects["source_key"], "")
            digests = pa.array([compute_reject_digest(raw) for raw in batch.rejects["raw"].to_pylist()], pa.int64())
            reject_numbers = self._add_candidates(row_ids, fingerprints.filter(batch.rejected_mask), digests)
            self.write_rejects(batch.rejects.append_column(RECORD_NUMBER, reject_numbers))
        return rows.append_column(POSITION_COLUMN, positions).append_column(RECORD_NUMBER, numbers)

    def _add_candidates(self, row_ids: pa.Array, fingerprints: pa.Array, digests: pa.Array) -> pa.Int64Array:
        numbers = pa.array(np.arange(self.next_number, self.next_number + len(row_ids)))
        self.next_number += len(row_ids)
        self.write_candidates(
            pa.record_batch([numbers, row_ids, fingerprints, digests], schema=dedup_index.CANDIDATE_SCHEMA)
        )
        return numbers


@dataclass(frozen=True)
class DuplicateResolver:
    """The dedup `statuses` of the records from `first_number` on, and the `sink` for their counts and rejects."""

    sink: RejectSink
    statuses: NDArray[np.int8]
    first_number: int = 0

    def get_statuses(self, rows: pa.RecordBatch) -> NDArray[np.int8]:
        statuses: NDArray[np.int8] = self.statuses[rows[RECORD_NUMBER].to_numpy() - self.first_number]
        return statuses

    def record_new_rejects(self, rejects: pa.RecordBatch) -> None:
        """Record those of the collected `rejects` that no earlier load has recorded."""
        is_new = self.get_statuses(rejects) == DuplicateStatus.NEW
        record_rejects(self.sink, rejects.drop_columns(RECORD_NUMBER), is_new)

    def select_new_rows(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Return the accepted `rows` that are new. Count duplicates as unchanged, and reject reused ids."""
        statuses = self.get_statuses(rows)
        is_new = statuses == DuplicateStatus.NEW
        if is_new.all():
            return rows
        recount_as_unchanged(self.sink.counts, int(np.count_nonzero(statuses == DuplicateStatus.KNOWN)))
        record_late_rejects(self.sink, _build_reused_id_rejects(rows.filter(statuses == DuplicateStatus.REUSED_ID)))
        return rows.filter(is_new)


def _build_reused_id_rejects(rows: pa.RecordBatch) -> pa.RecordBatch:
    row_ids = rows[AUDIT_ROW_ID].to_pylist()
    records = format_rows_as_json(rows)
    errors = [RecordError("reused_id", f"ROW_ID {row_id}: {_REUSED_ID_REASON}") for row_id in row_ids]
    raw_records = rows[AUDIT_LOG].to_pylist() if AUDIT_LOG in rows.schema.names else records
    return build_reject_batch(rows[POSITION_COLUMN], errors, raw_records, row_ids, records)
