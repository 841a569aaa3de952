"""Keeps `rows_read = rows_loaded + rows_unchanged + rows_filtered + rows_rejected` true during a load.

The pipeline counts an accepted record as loaded. A kind that classifies duplicates later moves it to another count with
these functions. A rejected record is counted when `record_rejects` receives it.
"""

from typing import Protocol

import numpy as np
import pyarrow as pa

from trailhouse.core.results import Counts
from trailhouse.core.string_arrays import Mask
from trailhouse.pipeline.batch import ProcessedBatch


class RejectSink(Protocol):
    """The receiver of rejects, such as a `Load`."""

    @property
    def counts(self) -> Counts: ...

    def add_rejects(self, batch: pa.RecordBatch) -> None:
        """Keep `batch`, and add it to `counts.rows_rejected`."""


def count_batch[DetailsT](counts: Counts, batch: ProcessedBatch[DetailsT]) -> None:
    """Add `batch` to `rows_read`, `rows_loaded` and `rows_filtered`."""
    accepted_count = batch.accepted_rows.num_rows
    counts.rows_read += batch.row_count
    counts.rows_loaded += accepted_count
    counts.rows_filtered += batch.row_count - accepted_count - len(batch.errors)


def recount_as_unchanged(counts: Counts, record_count: int) -> None:
    """Count `record_count` accepted records as unchanged instead of loaded."""
    counts.rows_loaded -= record_count
    counts.rows_unchanged += record_count


def recount_unwritten_rows(counts: Counts) -> None:
    """Count as unchanged every accepted record that caused neither an insert nor an update."""
    recount_as_unchanged(counts, counts.rows_loaded - counts.inserted - counts.updated)


def record_rejects(sink: RejectSink, rejects: pa.RecordBatch | None, is_new: Mask | None = None) -> None:
    """Add `rejects` to `sink`. Those outside the mask `is_new` are already recorded, and count as unchanged."""
    if rejects is None:
        return
    if is_new is not None:
        sink.counts.rows_unchanged += int(np.count_nonzero(~is_new))
        rejects = rejects.filter(is_new)
    sink.add_rejects(rejects)


def record_late_rejects(sink: RejectSink, rejects: pa.RecordBatch) -> None:
    """Add `rejects` to `sink` for records that the pipeline had accepted, and so counted as loaded."""
    sink.counts.rows_loaded -= rejects.num_rows
    sink.add_rejects(rejects)
