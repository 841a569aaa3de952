"""The result of the pipeline for one source batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trailhouse.conversion.plan import ConvertedBatch, RecordError
from trailhouse.conversion.record_stream import ERROR_COLUMN, POSITION_COLUMN
from trailhouse.core.string_arrays import Mask, to_numpy_mask


class RowStatus(IntEnum):
    """The outcome for one source record. FILTERED and ERASED records both count in `rows_filtered`."""

    ACCEPTED = 0
    FILTERED = 1
    ERASED = 2
    REJECTED = 3


@dataclass(frozen=True)
class ProcessedBatch[DetailsT]:
    """A source batch after conversion, validation and filtering.

    Attributes:
        source_batch: All records as the source sent them, including excluded columns.
        rows: All records after conversion, in the pipeline's `schema`. A value that did not convert is NULL.
        accepted_rows: The ACCEPTED records of `rows`.
        statuses: The `RowStatus` of each record.
        errors: The first error of each REJECTED record, by row index.
        details: The result of `RecordRules.validate_batch`.
        rejects: One row of REJECT_SCHEMA for each REJECTED record, in row order, or None if there is none.
    """

    source_batch: pa.RecordBatch
    rows: pa.RecordBatch
    accepted_rows: pa.RecordBatch
    statuses: NDArray[np.int8]
    errors: dict[int, RecordError]
    details: DetailsT
    rejects: pa.RecordBatch | None = None

    @property
    def row_count(self) -> int:
        return len(self.statuses)

    @property
    def positions(self) -> pa.Int64Array:
        """The line number or row number of each record in its source."""
        return self.source_batch[POSITION_COLUMN]

    @property
    def accepted_mask(self) -> Mask:
        return np.equal(self.statuses, RowStatus.ACCEPTED.value)

    @property
    def rejected_mask(self) -> Mask:
        return np.equal(self.statuses, RowStatus.REJECTED.value)

    @property
    def filtered_mask(self) -> Mask:
        """The records that are FILTERED or ERASED."""
        return ~(self.accepted_mask | self.rejected_mask)

    def find_unreadable_keys(self, key: Sequence[str]) -> Mask:
        """Return the mask of the REJECTED records whose `key` could not be read."""
        return self.rejected_mask & find_unreadable_keys(ConvertedBatch(self.source_batch, self.rows, self.errors), key)


def find_unreadable_keys(batch: ConvertedBatch, key: Sequence[str]) -> Mask:
    """Return the mask of the records that could not be split into columns, or whose `key` did not convert."""
    unreadable_mask = np.zeros(batch.rows.num_rows, np.bool_)
    if not batch.errors:
        return unreadable_mask
    if ERROR_COLUMN in batch.source_batch.schema.names:
        unreadable_mask |= to_numpy_mask(batch.source_batch[ERROR_COLUMN].is_valid())
    for name in key:
        has_source_value = to_numpy_mask(batch.source_batch[name].is_valid())
        unreadable_mask |= has_source_value & to_numpy_mask(batch.rows[name].is_null())
    return unreadable_mask


def find_null_keys(rows: pa.RecordBatch, key: Sequence[str]) -> Mask:
    """Return the mask of the `rows` in which every column of `key` is NULL. An empty `key` selects no row."""
    if not key or not all(rows[name].null_count for name in key):
        return np.zeros(rows.num_rows, np.bool_)
    null_mask: Mask = np.logical_and.reduce([to_numpy_mask(rows[name].is_null()) for name in key])
    return null_mask


def filter_rows(rows: pa.RecordBatch, mask: Mask) -> pa.RecordBatch:
    """Return the `rows` that `mask` selects. If it selects all of them, nothing is copied."""
    return rows if mask.all() else rows.filter(mask)
