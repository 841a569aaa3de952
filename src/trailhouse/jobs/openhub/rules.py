"""The meaning of a delta record for the row pipeline: its effect, id and sort key, and what makes it invalid."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.conversion.plan import MAX_QUOTED_CHARACTERS, ConvertedBatch, RecordError
from trailhouse.conversion.record_stream import POSITION_COLUMN, RecordStream
from trailhouse.core.errors import UsageError
from trailhouse.core.string_arrays import Mask, to_numpy_mask
from trailhouse.jobs.openhub import record_ids, sort_keys
from trailhouse.jobs.openhub.control_columns import ControlColumns
from trailhouse.jobs.openhub.modes import EFFECTS_BY_MODE, UNKNOWN_EFFECT, Effects, compute_effects
from trailhouse.jobs.openhub.sap_formats import restore_original_values
from trailhouse.pipeline import ProcessedBatch, RecordRules, RowFilter, find_filter_columns
from trailhouse.pipeline.batch import find_null_keys
from trailhouse.state.delta_log import Effect


@dataclass(frozen=True)
class DeltaDetails:
    """The control information of each record of a batch.

    Attributes:
        effects: The effect before the filter and erased keys are considered.
        ids: The id for the dedup index, which is empty if it cannot be read.
        sort_keys: The position in the order of records. It excludes the request if `is_ordered_by_request`.
        valid_mask: The records that have no error, whether or not they are filtered.
    """

    effects: Effects
    request_ids: pa.StringArray
    ids: pa.StringArray
    key_fingerprints: pa.Int64Array
    sort_keys: pa.StringArray
    valid_mask: Mask


class DeltaRules(RecordRules[DeltaDetails]):
    """The rules for the records of `stream`. `file_identity` is required if there is no request column."""

    stores_record_json = True

    def __init__(
        self,
        stream: RecordStream,
        controls: ControlColumns,
        file_identity: record_ids.FileIdentity | None,
        *,
        requires_numeric_requests: bool,
    ) -> None:
        super().__init__(controls.roles.key)
        self._stream = stream
        self._controls = controls
        self._file_identity = file_identity
        self._requires_numeric_requests = requires_numeric_requests

    @override
    def restore_source_batch(self, source_batch: pa.RecordBatch) -> pa.RecordBatch:
        return restore_original_values(source_batch)

    @override
    def find_key_only_rows(self, source_batch: pa.RecordBatch) -> tuple[Mask, Sequence[str]]:
        effects = compute_effects(source_batch, self._controls)
        roles = self._controls.roles
        return np.isin(effects, (Effect.NONE, Effect.DELETE, Effect.DELETE_GROUP)), roles.delete_key or roles.key

    @override
    def validate_batch(self, batch: ConvertedBatch) -> DeltaDetails:
        controls = self._controls
        source_batch = batch.source_batch
        effects = self._read_effects(batch)
        numbers = {name: self._read_numbers(batch, name) for name in controls.numbers}
        request_ids = self._read_request_ids(batch, numbers)
        sort_key_parts = [self._read_order_values(batch, name) for name in controls.order_by]
        sort_key_parts += map(sort_keys.encode_integers, numbers.values())
        self._validate_keys(batch, effects)

        id_parts = [request_ids, *(numbers[name] for name in controls.numbers_in_request)]
        if not controls.record_number:
            if self._file_identity:
                positions = self._file_identity.format_positions(source_batch[POSITION_COLUMN])
                id_parts.append(positions)
                sort_key_parts.append(sort_keys.encode_integers(positions))
            else:
                id_parts.append(record_ids.compute_content_hashes(source_batch, controls, effects == Effect.ADD))
        return DeltaDetails(
            effects=effects,
            request_ids=request_ids,
            ids=pc.fill_null(sort_keys.join_strings(id_parts, "/"), ""),
            key_fingerprints=record_ids.compute_key_fingerprints(source_batch, controls),
            # The empty part gives the result its length if there is no other.
            sort_keys=sort_keys.join_strings([pa.repeat("", source_batch.num_rows), *sort_key_parts]),
            valid_mask=batch.valid_mask,
        )

    @override
    def apply_filter(
        self, batch: ConvertedBatch, details: DeltaDetails, row_filter: RowFilter, candidates: Mask
    ) -> Mask:
        """Filter only images and additions, because a delete lacks its values or has them negated."""
        keep_mask: Mask = (details.effects != Effect.SET) | row_filter.compute_mask(batch.rows)
        additive_mask = candidates & (details.effects == Effect.ADD)
        if not additive_mask.any():
            return keep_mask
        filter_columns = find_filter_columns(row_filter.predicate, self._stream.source_names)
        if not filter_columns.isdisjoint(self._controls.roles.key_figures):
            raise UsageError(
                f"The filter {row_filter.predicate} names a key figure, but {self._stream.name} has additive records, "
                "whose key figures are only differences. Filter on other columns, or in a view of the table."
            )
        # An addition may omit the values that have not changed, so NULL passes. Its sum is filtered again later.
        # The line break ends a comment in the predicate.
        lenient_filter = replace(row_filter, predicate=f"({row_filter.predicate}\n) IS NOT FALSE")
        keep_mask &= ~additive_mask | lenient_filter.compute_mask(batch.rows)
        return keep_mask

    @override
    def find_multi_key_rows(self, batch: ConvertedBatch, details: DeltaDetails) -> Mask:
        return np.equal(details.effects, Effect.DELETE_GROUP.value)

    @override
    def get_source_keys(self, batch: ProcessedBatch[DeltaDetails], row_indexes: list[int]) -> list[str | None]:
        return [record_id or None for record_id in batch.details.ids.take(row_indexes).to_pylist()]

    def _read_effects(self, batch: ConvertedBatch) -> Effects:
        effects = compute_effects(batch.source_batch, self._controls)
        if (effects == UNKNOWN_EFFECT).any():
            problem = f"is none of the record modes {' '.join(mode for mode in EFFECTS_BY_MODE if mode)}"
            for name in self._controls.modes:
                unknown_mask = compute_effects(batch.source_batch, self._controls, [name]) == UNKNOWN_EFFECT
                self._add_value_errors(batch, unknown_mask, "mode", name, problem)
        return effects

    def _read_numbers(self, batch: ConvertedBatch, column: str) -> pa.StringArray:
        numbers = sort_keys.normalize_integers(batch.source_batch[column])
        self._add_value_errors(batch, to_numpy_mask(numbers.is_null()), "no_id", column, "is not a whole number")
        return numbers

    def _read_request_ids(self, batch: ConvertedBatch, numbers: Mapping[str, pa.StringArray]) -> pa.StringArray:
        column = self._controls.request
        if column is None:
            assert self._file_identity is not None
            return pa.repeat(self._file_identity.digest, batch.rows.num_rows)
        if column in numbers:
            return numbers[column]
        request_ids = sort_keys.normalize_request_ids(batch.source_batch[column])
        invalid_mask = to_numpy_mask(pc.or_kleene(request_ids.is_null(), pc.match_substring(request_ids, "\0")))
        self._add_value_errors(batch, invalid_mask, "no_id", column, "is not a request id")
        if self._requires_numeric_requests:
            non_numeric_mask = to_numpy_mask(sort_keys.normalize_integers(request_ids).is_null())
            problem = "is not a number as earlier requests are, and order_by is not set"
            self._add_value_errors(batch, non_numeric_mask, "no_id", column, problem)
        # The id of a rejected record is stored too, and PostgreSQL cannot store U+0000.
        return pc.replace_substring(request_ids, "\0", "")

    def _read_order_values(self, batch: ConvertedBatch, column: str) -> pa.StringArray:
        rows = batch.rows if column in batch.rows.schema.names else batch.source_batch
        encoded_values = sort_keys.encode_order_values(rows[column], self._stream.parse_options.date_options)
        problem = "is neither a time nor a non-negative number"
        self._add_value_errors(batch, to_numpy_mask(encoded_values.is_null()), "no_id", column, problem)
        return encoded_values

    def _validate_keys(self, batch: ConvertedBatch, effects: Effects) -> None:
        # A Trailhouse table can have a NULL key, so its feed can too.
        if self._controls.is_feed:
            return
        roles = self._controls.roles
        # An addition also needs its `delete_key`. Otherwise a late one could bring a deleted row back.
        for columns, dependent_effects in (
            (roles.key, (Effect.SET, Effect.ADD, Effect.DELETE)),
            (roles.delete_key, (Effect.DELETE_GROUP, Effect.ADD)),
        ):
            null_mask = find_null_keys(batch.rows, columns)
            if null_mask.any():
                invalid_mask = null_mask & np.isin(effects, dependent_effects)
                self._add_value_errors(batch, invalid_mask, "no_key", columns[0], "is not a valid key")

    def _add_value_errors(self, batch: ConvertedBatch, mask: Mask, code: str, column: str, problem: str) -> None:
        """Give each record in `mask` that has no error yet one that quotes its value in `column`."""
        if not mask.any():
            return
        row_indexes = np.flatnonzero(mask)
        values = sort_keys.convert_to_trimmed_text(batch.source_batch[column].take(row_indexes)).to_pylist()
        source_name = self._stream.source_names[column]
        for row_index, value in zip(row_indexes.tolist(), values, strict=True):
            quoted_value = repr(value[:MAX_QUOTED_CHARACTERS]) if value else "an empty value"
            reason = f"column {source_name}: {quoted_value} {problem}. Correct it at the source"
            batch.errors.setdefault(row_index, RecordError(code, reason))
