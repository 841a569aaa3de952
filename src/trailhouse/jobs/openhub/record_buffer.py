"""Holds the records of a load between its passes, and finds those that the job has not seen before."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trailhouse.conversion.plan import RecordError
from trailhouse.conversion.record_stream import POSITION_COLUMN, format_rows_as_json
from trailhouse.core import column_types
from trailhouse.core.errors import UsageError
from trailhouse.core.spool import Spool
from trailhouse.core.string_arrays import Mask, to_numpy_mask
from trailhouse.jobs.openhub import sort_keys
from trailhouse.jobs.openhub.control_columns import ControlColumns
from trailhouse.jobs.openhub.modes import Effects
from trailhouse.jobs.openhub.netting import EVENT_FIELDS
from trailhouse.jobs.openhub.rules import DeltaDetails
from trailhouse.pipeline import (
    ProcessedBatch,
    RowPipeline,
    RowStatus,
    compute_reject_digest,
    filter_rows,
    record_late_rejects,
    record_rejects,
    recount_as_unchanged,
)
from trailhouse.state import dedup_index
from trailhouse.state.dedup_index import DuplicateStatus
from trailhouse.state.delta_log import Effect
from trailhouse.warehouse.load import Load

_REUSED_ID_ERROR = RecordError(
    "reused_id",
    "a record with this request, package and number but another key is already loaded. If the source was restored "
    "and now reuses its numbers, load it under a new job name",
)


class RecordBuffer:
    """The spooled records of one load. A record is identified by its index in the load, in the column `_n`.

    Call `add_batch` for all batches, then `classify_duplicates`, then consume `iterate_events`. The spools are closed
    with `stack`.

    Attributes:
        image_mask: The records, by index, to write to the table as they are. `iterate_events` selects all new images.
    """

    def __init__(self, load: Load, pipeline: RowPipeline, controls: ControlColumns, stack: ExitStack) -> None:
        self._load = load
        self._pipeline = pipeline
        self._controls = controls
        self.valid_records = stack.enter_context(Spool())
        self._rejects = stack.enter_context(Spool())
        self._dedup_entries = stack.enter_context(Spool())
        self._request_ids: dict[str, None] = {}
        self._duplicate_statuses: NDArray[np.int8] = np.zeros(0, np.int8)
        self.image_mask: Mask = np.zeros(0, np.bool_)

    @property
    def record_count(self) -> int:
        return self._dedup_entries.num_rows

    @property
    def request_ids(self) -> list[str]:
        """The requests of the valid records in read order, if records are ordered by request."""
        return list(self._request_ids)

    def add_batch(self, batch: ProcessedBatch[DeltaDetails]) -> None:
        details = batch.details
        indexes = pa.array(np.arange(self.record_count, self.record_count + batch.row_count))
        # An entry with a digest does not count as applied. A filtered record gets the digest 0, so that it can still
        # be applied under another filter.
        digests = np.zeros(batch.row_count, np.int64)
        if batch.rejects is not None:
            digests[batch.rejected_mask] = [compute_reject_digest(raw) for raw in batch.rejects["raw"].to_pylist()]
            self._rejects.add_batch(batch.rejects.append_column("_n", indexes.filter(batch.rejected_mask)))
        entries = [indexes, details.ids, details.key_fingerprints, pa.array(digests, mask=batch.accepted_mask)]
        self._dedup_entries.add_batch(pa.record_batch(entries, schema=dedup_index.CANDIDATE_SCHEMA))

        columns = dict(zip(batch.rows.schema.names, batch.rows.columns, strict=True))
        columns |= {
            "_n": indexes,
            POSITION_COLUMN: batch.positions,
            "_order": details.sort_keys,
            "_effect": pa.array(_compute_final_effects(batch)),
            "_is_accepted": pa.array(batch.accepted_mask),
        }
        if self._controls.is_ordered_by_request:
            columns["_request"] = details.request_ids.dictionary_encode()
            self._request_ids |= dict.fromkeys(pc.unique(details.request_ids.filter(details.valid_mask)).to_pylist())
        self.valid_records.add_batch(filter_rows(pa.record_batch(columns), details.valid_mask))

    def classify_duplicates(self) -> None:
        """Look up and register all records in the dedup index, and record the rejects that are new."""
        load = self._load
        entries: Iterator[pa.RecordBatch] = iter(self._dedup_entries)
        if self._controls.request and not self._controls.record_number:
            copy_numbers = dedup_index.number_duplicates(load.warehouse, self._dedup_entries, self.record_count)
            entries = (_append_copy_numbers(batch, copy_numbers) for batch in entries)
        self._duplicate_statuses = dedup_index.classify_duplicates(
            load.warehouse, load.name, load.audit_sid, entries, self.record_count, None
        ).statuses
        self.image_mask = np.zeros(self.record_count, np.bool_)
        for rejects in self._rejects:
            is_new = self._duplicate_statuses[rejects["_n"].to_numpy()] == DuplicateStatus.NEW
            record_rejects(load, rejects.drop_columns("_n"), is_new)

    def iterate_events(self, columns: Sequence[str], request_prefixes: Mapping[str, str]) -> Iterator[pa.RecordBatch]:
        """Yield the new records that have an effect, as `columns` and EVENT_FIELDS, and recount the other records."""
        for records in self.valid_records:
            indexes = records["_n"].to_numpy()
            effects = records["_effect"].to_numpy()
            statuses = self._duplicate_statuses[indexes]
            self._recount_duplicates(records, statuses)
            is_new = statuses == DuplicateStatus.NEW
            if not self._controls.roles.key_figures:
                self._refuse_additions(records, is_new & (effects == Effect.ADD))
            self.image_mask[indexes] = is_new & (effects == Effect.SET)
            events = filter_rows(records, is_new & (effects != Effect.NONE))
            event_values = [events["_effect"], self._build_unique_sort_keys(events, request_prefixes), events["_n"]]
            yield pa.record_batch([*events.select(columns).columns, *event_values], [*columns, *EVENT_FIELDS.names])

    def _recount_duplicates(self, records: pa.RecordBatch, statuses: NDArray[np.int8]) -> None:
        is_known = to_numpy_mask(records["_is_accepted"]) & (statuses == DuplicateStatus.KNOWN)
        recount_as_unchanged(self._load.counts, int(np.count_nonzero(is_known)))
        has_reused_id = statuses == DuplicateStatus.REUSED_ID
        if has_reused_id.any():
            # The source text is gone by now, so the converted record takes its place.
            rows = records.filter(has_reused_id)
            errors = [_REUSED_ID_ERROR] * rows.num_rows
            raw_records = format_rows_as_json(rows)
            rejects = self._pipeline.build_rejects(rows, errors, raw_fragments=raw_records, with_record_json=True)
            record_late_rejects(self._load, rejects)

    def _refuse_additions(self, records: pa.RecordBatch, additive_mask: Mask) -> None:
        if additive_mask.any():
            stream = self._pipeline.stream
            position = records[POSITION_COLUMN][int(additive_mask.argmax())]
            raise UsageError(
                f"{stream.name}, {stream.position_unit} {position}: this record is additive (A), so its values are "
                "differences. Set key_figures to the columns to add."
            )

    def _build_unique_sort_keys(self, events: pa.RecordBatch, request_prefixes: Mapping[str, str]) -> pa.StringArray:
        # Ties are broken by the load and then by the record's index, so that the record that was read later is newer.
        load_suffix = sort_keys.encode_integers(pa.array([str(self._load.audit_sid)]))[0].as_py()
        parts = [events["_order"], load_suffix, sort_keys.encode_integers(events["_n"].cast(column_types.TEXT))]
        if request_prefixes:
            requests = events["_request"]
            prefixes = [request_prefixes.get(request_id) for request_id in requests.dictionary.to_pylist()]
            parts.insert(0, pa.array(prefixes, column_types.TEXT).take(requests.indices))
        return sort_keys.join_strings(parts)


def _compute_final_effects(batch: ProcessedBatch[DeltaDetails]) -> Effects:
    """Return the effect of each record, given its status. An image that fails the filter deletes its row."""
    effects = batch.details.effects.copy()
    is_filtered_image = (batch.statuses == RowStatus.FILTERED) & (effects == Effect.SET)
    effects[batch.filtered_mask] = Effect.NONE
    effects[is_filtered_image] = Effect.DELETE
    return effects


def _append_copy_numbers(entries: pa.RecordBatch, copy_numbers: NDArray[np.int32]) -> pa.RecordBatch:
    """Give identical records distinct ids, so that all are applied. The id of the first copy stays as it is."""
    numbers = copy_numbers[entries["n"].to_numpy()]
    numbered_ids = sort_keys.join_strings([entries["id"], pa.array(numbers).cast(column_types.TEXT)], "/")
    ids = pc.if_else(numbers > 0, numbered_ids, entries["id"])
    return entries.set_column(entries.schema.get_field_index("id"), "id", ids)
