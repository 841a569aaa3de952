"""The row pipeline's input and rules for S_AUDIT_ITEM."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.conversion.datetimes import split_nanoseconds
from trailhouse.conversion.plan import ConvertedBatch, RecordError
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.column_types import TEXT, TIMESTAMP, UNKNOWN, ColumnType
from trailhouse.core.string_arrays import Mask, to_numpy_mask
from trailhouse.jobs.siebel import columns
from trailhouse.jobs.siebel.columns import AUDIT_LOG, AUDIT_ROW_ID, get_column_or_nulls, to_trail_name
from trailhouse.jobs.siebel.fields import decode_row_logs, unpack_fields
from trailhouse.pipeline import PipelineSettings, ProcessedBatch, RecordRules, RowFilter, filter_rows
from trailhouse.siebel.decoder import DecodedLogs, compute_fingerprints

# The timestamp column to which each `_ns` column belongs.
_NANOSECOND_COLUMNS = {f"{name}_ns": name for name in columns.TIMESTAMP_COLUMNS}
_ROW_INDEX = pa.field("_row_index", pa.int64())
_MISSING_ID = RecordError("no_key", "the record has no ROW_ID. Export it again with one")
_UNSUPPORTED_NANOSECONDS = RecordError(
    "type", "a time is finer than a microsecond. To keep that part, decode with nanoseconds=True"
)


def adapt_trail_input(stream: RecordStream, settings: PipelineSettings) -> tuple[RecordStream, PipelineSettings]:
    """Return `stream` and `settings` with the column names and types of a trail, as arguments for the pipeline."""
    selected_columns = columns.select_trail_columns(stream.types, settings.declared_types)
    declared_types = dict.fromkeys(columns.TIMESTAMP_COLUMNS, ColumnType(TIMESTAMP))
    declared_types |= {to_trail_name(name): column_type for name, column_type in settings.declared_types.items()}
    # The star schema and the decoder depend on these types, so the job's `columns` cannot override them.
    declared_types |= {column.name: ColumnType(column.type) for column in columns.OPERATION_SCHEMA}
    declared_types |= dict.fromkeys(columns.ENCODED_COLUMNS, ColumnType(TEXT))
    trail_settings = replace(settings, declared_types=declared_types, infer_from_all_rows=True)
    return _adapt_stream(stream, selected_columns), trail_settings


def _adapt_stream(stream: RecordStream, selected_columns: Sequence[str]) -> RecordStream:
    # An export's unnamed columns are row numbers, or the result of trailing delimiters.
    input_names = {to_trail_name(name): name for name in selected_columns if stream.source_names[name]}
    nanosecond_columns = {
        name: timestamp
        for name, timestamp in _NANOSECOND_COLUMNS.items()
        if timestamp in input_names and name not in input_names
    }
    types = {}
    source_names = {}
    for name, input_name in input_names.items():
        types[name] = stream.types[input_name]
        source_names[name] = stream.source_names[input_name]
        # Custom columns stay text, because an inferred type could cause a later audit row to be rejected.
        if types[name] == UNKNOWN and name not in columns.NUMBER_COLUMNS:
            types[name] = ColumnType(TEXT)
    for name in nanosecond_columns:
        types[name] = ColumnType(pa.int16())
        source_names[name] = name

    def adapt_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = {name: batch[input_name] for name, input_name in input_names.items()}
        for name, timestamp in nanosecond_columns.items():
            arrays[timestamp], arrays[name] = split_nanoseconds(arrays[timestamp])
        internal_arrays = {name: batch[name] for name in batch.schema.names if name.startswith("_")}
        return pa.record_batch(arrays | internal_arrays)

    date_options = replace(stream.parse_options.date_options, allow_two_digit_years=True)
    return replace(
        stream,
        types=types,
        source_names=source_names,
        batches=map(adapt_batch, stream.batches),
        parse_options=replace(stream.parse_options, date_options=date_options),
    )


@dataclass(frozen=True)
class TrailDetails:
    """The results of validating a batch of audit rows.

    Attributes:
        decoded: The decoded logs of all rows, if the rules have `keep_fields`.
        fingerprints: The hash of each row's OPERATION_DT and RECORD_ID, if the rules have `deduplicate`.
    """

    decoded: DecodedLogs | None
    fingerprints: pa.Int64Array | None


type TrailBatch = ProcessedBatch[TrailDetails]


def get_accepted_logs(batch: TrailBatch) -> DecodedLogs | None:
    """Return the decoded logs of `batch.accepted_rows`, or None if they must be decoded again."""
    return batch.details.decoded if batch.accepted_rows.num_rows == batch.row_count else None


class TrailRules(RecordRules[TrailDetails]):
    """The rules for the audit rows of one pipeline, whose schema is `row_schema`.

    Args:
        deduplicate: Whether the rows go to the dedup index, which needs a ROW_ID and a fingerprint.
        keep_fields: Whether to keep the fields that validation decodes. That saves a pass, but uses more memory.
        buscomps: The business components to accept. By default, all are accepted.
        allow_nanoseconds: If false, a row with a time finer than a microsecond is rejected.
    """

    stores_record_json = True

    def __init__(
        self,
        row_schema: pa.Schema,
        *,
        deduplicate: bool = False,
        keep_fields: bool = False,
        buscomps: Sequence[str] = (),
        allow_nanoseconds: bool = True,
    ) -> None:
        super().__init__(["record_id"])
        self._deduplicate = deduplicate
        self._keep_fields = keep_fields
        self._buscomps = buscomps
        self._allow_nanoseconds = allow_nanoseconds
        replaced_columns = {*columns.OPERATION_SCHEMA.names, *columns.ENCODED_COLUMNS}
        extra_columns = [column for column in row_schema if column.name not in replaced_columns]
        self.field_schema_with_nanoseconds = pa.schema([*columns.BASE_SCHEMA, *extra_columns])
        self._unused_nanosecond_columns = set(_NANOSECOND_COLUMNS)

    @property
    def field_schema(self) -> pa.Schema:
        """The schema of the unpacked rows. It includes an `_ns` column once a validated batch has a value in it."""
        schema = self.field_schema_with_nanoseconds
        return pa.schema(column for column in schema if column.name not in self._unused_nanosecond_columns)

    @override
    def validate_batch(self, batch: ConvertedBatch) -> TrailDetails:
        rows = batch.rows
        fingerprints = None
        if self._deduplicate:
            batch.add_errors(~to_numpy_mask(pc.not_equal(rows[AUDIT_ROW_ID], "")), _MISSING_ID)
            fingerprints = pa.array(compute_fingerprints(rows["operation_dt"].view(pa.int64()), rows["record_id"]))
        decoded = decode_row_logs(rows, emit_fields=self._keep_fields)
        for row_index, error in decoded.errors.items():
            batch.errors.setdefault(row_index, RecordError(error.code, error.reason, error.offset))
        self._validate_nanoseconds(batch)
        _prefix_errors_with_ids(batch)
        return TrailDetails(decoded if self._keep_fields else None, fingerprints)

    @override
    def find_out_of_scope_rows(self, batch: ConvertedBatch, details: TrailDetails) -> Mask | None:
        if not self._buscomps:
            return None
        buscomp_names = batch.rows["buscomp_name"]
        is_selected = to_numpy_mask(pc.is_in(pc.utf8_lower(buscomp_names), pc.utf8_lower(pa.array(self._buscomps))))
        # An invalid row without a readable business component may belong to a selected one, so it is rejected.
        is_unreadable = ~batch.valid_mask & to_numpy_mask(buscomp_names.is_null())
        return ~(is_selected | is_unreadable)

    @override
    def apply_filter(
        self, batch: ConvertedBatch, details: TrailDetails, row_filter: RowFilter, candidates: Mask
    ) -> Mask:
        """Return the mask of the rows of which at least one field passes `row_filter`."""
        indexed_rows = batch.rows.append_column(_ROW_INDEX, pa.array(np.arange(batch.rows.num_rows)))
        passing_mask = np.zeros_like(candidates)
        for fields in unpack_fields(filter_rows(indexed_rows, candidates), self.field_schema.append(_ROW_INDEX)):
            passing_mask[fields[_ROW_INDEX.name].filter(row_filter.compute_mask(fields)).to_numpy()] = True
        return passing_mask

    @override
    def get_raw_fragments(self, batch: TrailBatch, row_indexes: list[int]) -> list[str | None]:
        """Return the log for each error that has an offset, because the offset refers to the log."""
        logs = get_column_or_nulls(batch.rows, AUDIT_LOG).take(row_indexes).to_pylist()
        return [
            None if batch.errors[row_index].offset is None else log
            for row_index, log in zip(row_indexes, logs, strict=True)
        ]

    @override
    def get_source_keys(self, batch: TrailBatch, row_indexes: list[int]) -> list[str | None]:
        return _get_row_ids(batch.rows, row_indexes)

    def _validate_nanoseconds(self, batch: ConvertedBatch) -> None:
        for name in _NANOSECOND_COLUMNS.keys() & set(batch.rows.schema.names):
            nanoseconds = batch.rows[name]
            if nanoseconds.null_count == len(nanoseconds):
                continue
            if self._allow_nanoseconds:
                self._unused_nanosecond_columns.discard(name)
            else:
                batch.add_errors(to_numpy_mask(nanoseconds.is_valid()), _UNSUPPORTED_NANOSECONDS)


def _prefix_errors_with_ids(batch: ConvertedBatch) -> None:
    row_indexes = list(batch.errors)
    if not row_indexes:
        return
    for row_index, row_id in zip(row_indexes, _get_row_ids(batch.rows, row_indexes), strict=True):
        if row_id:
            error = batch.errors[row_index]
            batch.errors[row_index] = replace(error, reason=f"ROW_ID {row_id}: {error.reason}")


def _get_row_ids(rows: pa.RecordBatch, row_indexes: list[int]) -> list[str | None]:
    row_ids: list[str | None] = get_column_or_nulls(rows, AUDIT_ROW_ID).take(row_indexes).to_pylist()
    return row_ids
