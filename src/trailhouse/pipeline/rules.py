"""The hooks through which a job kind tells the pipeline what its records mean."""

from collections.abc import Sequence
from typing import cast

import pyarrow as pa

from trailhouse.conversion.plan import ConvertedBatch
from trailhouse.conversion.record_stream import format_source_keys
from trailhouse.core.string_arrays import Mask
from trailhouse.pipeline.batch import ProcessedBatch
from trailhouse.pipeline.row_filter import RowFilter


class RecordRules[DetailsT = None]:
    """The rules for a record that is simply one row. A kind overrides only the hooks in which its records differ.

    The hooks are listed in the order of their calls. All but the last two run in worker threads, for several batches
    at once. `DetailsT` is whatever a kind computes during validation and needs again later, such as decoded logs.

    Attributes:
        key: The columns that identify a record. They give a reject its `source_key`.
        stores_record_json: Whether a reject also stores its record as a JSON object, in `rejects.record`.
    """

    stores_record_json = False

    def __init__(self, key: Sequence[str] = ()) -> None:
        self.key = key

    def restore_source_batch(self, source_batch: pa.RecordBatch) -> pa.RecordBatch:
        """Undo any rewriting of the stream's values, so that validators and rejects see what the source sent."""
        return source_batch

    def find_key_only_rows(self, source_batch: pa.RecordBatch) -> tuple[Mask, Sequence[str]] | None:
        """Return the mask of the records, such as deletes, that need only some columns, and those columns.

        A value in another column that does not convert is no error for such a record. This hook is only called for a
        batch that has conversion errors.
        """
        return None

    def validate_batch(self, batch: ConvertedBatch) -> DetailsT:
        """Add the kind's own errors to `batch.errors`, and return the batch's details."""
        return cast("DetailsT", None)

    def find_out_of_scope_rows(self, batch: ConvertedBatch, details: DetailsT) -> Mask | None:
        """Return the mask of the records that the job does not want. They are FILTERED even if they have an error."""
        return None

    def apply_filter(self, batch: ConvertedBatch, details: DetailsT, row_filter: RowFilter, candidates: Mask) -> Mask:
        """Return the mask of the records that pass the job's `filter`. It is only read for the `candidates`."""
        return row_filter.compute_mask(batch.rows)

    def find_multi_key_rows(self, batch: ConvertedBatch, details: DetailsT) -> Mask | None:
        """Return the mask of the records that apply to many keys, and so stay in effect when one key is erased."""
        return None

    def validate_accepted_rows(self, batch: ConvertedBatch, details: DetailsT, accepted_mask: Mask) -> None:
        """Add errors to `batch.errors` that only matter for a record that is written: one in `accepted_mask`."""

    def get_raw_fragments(self, batch: ProcessedBatch[DetailsT], row_indexes: list[int]) -> list[str | None]:
        """Return, for each rejected record, the part of it to store as `raw`, or None to store the entire record."""
        return [None] * len(row_indexes)

    def get_source_keys(self, batch: ProcessedBatch[DetailsT], row_indexes: list[int]) -> Sequence[str | None] | None:
        """Return the `source_key` of each rejected record, or None if records have no key."""
        if not self.key:
            return None
        return format_source_keys(batch.source_batch.select(self.key).take(row_indexes), self.key)
