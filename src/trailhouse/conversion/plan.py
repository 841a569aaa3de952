"""Chooses the warehouse type of each column of a stream, and converts the stream's batches to those types."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.conversion import column_profiler
from trailhouse.conversion.casts import ConversionTarget, convert_canonical_text, convert_column, convert_to_text
from trailhouse.conversion.column_profiler import ColumnProfile, Finding
from trailhouse.conversion.record_stream import ERROR_COLUMN, POSITION_COLUMN, RecordStream
from trailhouse.conversion.type_inference import infer_conversion_targets
from trailhouse.core import column_types
from trailhouse.core.batches import map_in_parallel
from trailhouse.core.column_types import ColumnType
from trailhouse.core.errors import BusyError, SourceError, UsageError, WarehouseError
from trailhouse.core.identifiers import resolve_column_name
from trailhouse.core.spool import Spool
from trailhouse.core.string_arrays import Mask, get_string_buffers, nullify_unselected, to_numpy_mask

MAX_QUOTED_CHARACTERS = 80
INFERENCE_SAMPLE_BYTES = 8 << 20


class SchemaInferenceRetry(Exception):
    """An assumption from the first rows was wrong. The load is rolled back and repeated with `infer_from_all_rows`."""


@dataclass(frozen=True)
class RecordError:
    """Why a record is rejected. `code` is the error's category, and `offset` its position in the reject's raw text."""

    code: str
    reason: str
    offset: int | None = None


@dataclass(frozen=True)
class ConvertedBatch:
    """A batch before and after conversion, and the first error of each invalid record, by row index."""

    source_batch: pa.RecordBatch
    rows: pa.RecordBatch
    errors: dict[int, RecordError]

    @property
    def valid_mask(self) -> Mask:
        """The records that have no error."""
        valid_mask = np.ones(self.rows.num_rows, np.bool_)
        valid_mask[list(self.errors)] = False
        return valid_mask

    def add_errors(self, mask: Mask, error: RecordError) -> None:
        """Give `error` to each record in `mask` that has no error yet."""
        for row_index in np.flatnonzero(mask).tolist():
            self.errors.setdefault(row_index, error)


@dataclass(frozen=True)
class ConversionPlan:
    """How to convert the batches of `stream`.

    Attributes:
        targets: The target of each output column. A column without any value has the null type, and is omitted if it
            has no name either.
        batches: The batches to convert. Use these instead of `stream.batches`, which planning may have consumed.
        verify_inference: If types were inferred from a sample, a function that raises `SchemaInferenceRetry` for a
            batch that contradicts them, and returns the columns that it converted as a side effect.
        redacted_columns: The columns whose values must not be quoted in an error.
    """

    stream: RecordStream
    targets: dict[str, ConversionTarget]
    batches: Iterable[pa.RecordBatch]
    supports_nul: bool
    verify_inference: Callable[[pa.RecordBatch], dict[str, pa.Array]] | None = None
    redacted_columns: frozenset[str] = frozenset()

    @property
    def schema(self) -> pa.Schema:
        return pa.schema({name: target.type for name, target in self.targets.items()})

    def get_inferred_options(self) -> dict[str, str]:
        """Return the inferred `decimal` and `date_format` that a few records, read alone, might not reveal."""
        options = {}
        targets = self.targets.values()
        if {target.decimal_separator for target in targets if column_types.is_number(target.type)} == {","}:
            options["decimal"] = ","
        date_orders = {target.date_options.order for target in targets} - {None}
        if len(date_orders) == 1:
            options["date_format"] = "DD/MM/YYYY" if date_orders == {"day first"} else "MM/DD/YYYY"
        return options

    def convert_batch(self, batch: pa.RecordBatch) -> ConvertedBatch:
        """Convert `batch`. A value that does not fit its target becomes NULL, and gives its record an error."""
        errors = _read_shape_errors(batch)
        converted_columns = self.verify_inference(batch) if self.verify_inference else {}
        columns = []
        for name, target in self.targets.items():
            values = converted_columns.get(name)
            if values is None:
                values = self._convert_column(name, batch[name], errors)
            if target.type == column_types.TEXT and not self.supports_nul:
                values = self._reject_nul_characters(name, values, errors)
            columns.append(values)
        return ConvertedBatch(batch, pa.record_batch(columns, schema=self.schema), errors)

    def find_errors(self, batch: pa.RecordBatch, columns: Iterable[str]) -> dict[int, RecordError]:
        """Return the errors that `batch` would have if only `columns` were converted."""
        targets = {name: self.targets[name] for name in columns}
        return replace(self, targets=targets, verify_inference=None).convert_batch(batch).errors

    def _convert_column(self, name: str, source_values: pa.Array, errors: dict[int, RecordError]) -> pa.Array:
        target = self.targets[name]
        if self.stream.is_utf8 and target.type == source_values.type == column_types.TEXT and not target.max_length:
            return source_values
        values, invalid_mask = convert_column(source_values, target)
        if invalid_mask is not None:
            row_indexes = np.flatnonzero(invalid_mask)
            texts = convert_to_text(source_values.take(row_indexes), errors="backslashreplace").to_pylist()
            for row_index, text in zip(row_indexes.tolist(), texts, strict=True):
                errors.setdefault(row_index, self._build_type_error(name, text))
        return values

    def _reject_nul_characters(self, name: str, values: pa.StringArray, errors: dict[int, RecordError]) -> pa.Array:
        text_bytes = get_string_buffers(values)[0]
        if text_bytes.all():
            return values
        nul_mask = to_numpy_mask(pc.match_substring(values, "\0"))
        reason = (
            f"column {self.stream.source_names[name]} holds U+0000, which this warehouse cannot store in text. Remove "
            "it, or declare the column as bytea"
        )
        for row_index in np.flatnonzero(nul_mask).tolist():
            errors.setdefault(row_index, RecordError("type", reason))
        return nullify_unselected(values, ~nul_mask)

    def _build_type_error(self, name: str, text: str) -> RecordError:
        target = self.targets[name]
        if name in self.redacted_columns:
            quoted_value = "the excluded value"
        else:
            quoted_value = repr(text if len(text) <= MAX_QUOTED_CHARACTERS else f"{text[:MAX_QUOTED_CHARACTERS]}...")
        subject = f"column {self.stream.source_names[name]}: {quoted_value}"
        if target.type == column_types.TEXT and (target.max_length is None or len(text) <= target.max_length):
            return RecordError("type", f"{subject} is not UTF-8. Correct it at the source")

        sql_type = f"varchar({target.max_length})" if target.max_length else column_types.format_sql_type(target.type)
        advice = ""
        if column_profiler.is_null_marker(text.strip()):
            advice = "list it in null if it means no value, "
        elif column_types.is_date_or_timestamp(target.type):
            advice = "give its format in date_format, "
        reason = f"{subject} does not fit {sql_type}. Correct it, {advice}or set another type in columns"
        return RecordError("type", reason)


def parse_declared_types(columns: Mapping[str, str], known_columns: Collection[str]) -> dict[str, ColumnType]:
    """Return the types in a job's `columns` setting by warehouse name. Each must be one of `known_columns`."""
    return {
        resolve_column_name(name, known_columns, "columns"): column_types.parse_type(type_name)
        for name, type_name in columns.items()
    }


@contextmanager
def plan_conversion(
    stream: RecordStream,
    declared_types: Mapping[str, ColumnType],
    stored_schema: pa.Schema | None,
    *,
    supports_nul: bool = True,
    infer_from_all_rows: bool = True,
) -> Iterator[ConversionPlan]:
    """Plan the conversion of `stream`, spooling the batches that must be read to infer types and formats.

    Without `infer_from_all_rows`, only the first INFERENCE_SAMPLE_BYTES are read. The caller must then convert every
    batch, which raises `SchemaInferenceRetry` for one that would have led to another plan.
    """
    initial_types = {
        name: declared_types.get(name) or _merge_with_stored_type(name, source_type, stored_schema)
        for name, source_type in stream.types.items()
    }
    profiler = _StreamProfiler(stream, initial_types)
    if not profiler.profiles:
        yield ConversionPlan(stream, profiler.infer_targets(), stream.batches, supports_nul)
        return

    batches = iter(stream.batches)
    with Spool() as spool:
        sample_targets = None
        if not infer_from_all_rows and profiler.profile_batches(_take_sample(batches), spool) >= INFERENCE_SAMPLE_BYTES:
            sample_targets = profiler.fix_sample_targets()
        if sample_targets is None:
            profiler.profile_batches(batches, spool)
            yield ConversionPlan(stream, profiler.infer_targets(), spool, supports_nul)
            return
        try:
            yield ConversionPlan(stream, sample_targets, chain(spool, batches), supports_nul, profiler.verify_batch)
        except BusyError:
            raise
        except UsageError, WarehouseError:
            # A filter or a table may refuse the types of the sample, and yet accept those of all rows.
            raise SchemaInferenceRetry from None


class _StreamProfiler:
    """The profiles of the columns whose type or format depends on their values."""

    def __init__(self, stream: RecordStream, initial_types: Mapping[str, ColumnType]) -> None:
        self._stream = stream
        self._initial_types = initial_types
        self.profiles = {
            name: ColumnProfile()
            for name, initial_type in initial_types.items()
            if _needs_profile(stream, name, initial_type)
        }
        self._sample_targets: dict[str, ConversionTarget] = {}
        self._last_spooled_position = 0
        self._merge_lock = threading.Lock()

    def profile_batches(self, batches: Iterable[pa.RecordBatch], spool: Spool) -> int:
        """Profile `batches`, add them to `spool`, and return their size in bytes."""

        def profile_batch(batch: pa.RecordBatch) -> tuple[pa.RecordBatch, dict[str, ColumnProfile]]:
            return batch, self._profile_columns(batch, self._list_undecided_columns())

        byte_count = 0
        for batch, profiles in map_in_parallel(profile_batch, batches):
            spool.add_batch(batch)
            self._merge_profiles(profiles)
            byte_count += batch.nbytes
            if batch.num_rows:
                self._last_spooled_position = batch[POSITION_COLUMN][-1].as_py()
        return byte_count

    def infer_targets(self) -> dict[str, ConversionTarget]:
        """Return the targets for the values so far. Raise `SourceError` if a format is ambiguous."""
        options = self._stream.parse_options
        inferred_targets = infer_conversion_targets(self._stream, self._initial_types, self.profiles)
        targets = {}
        for name, initial_type in self._initial_types.items():
            if name in inferred_targets:
                targets[name] = inferred_targets[name]
            elif name not in self.profiles:
                targets[name] = ConversionTarget(
                    initial_type.type, initial_type.max_length, options.decimal_separator or ".", options.date_options
                )
        return targets

    def fix_sample_targets(self) -> dict[str, ConversionTarget] | None:
        """Set and return the targets that `verify_batch` expects, or return None if a format is still ambiguous."""
        try:
            self._sample_targets = self.infer_targets()
        except SourceError:
            return None
        return self._sample_targets

    def verify_batch(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        """Raise `SchemaInferenceRetry` if `batch` changes the targets. Return the columns converted on the way."""
        if not batch.num_rows or batch[POSITION_COLUMN][0].as_py() <= self._last_spooled_position:
            return {}
        converted_columns = {}
        columns_to_profile = []
        for name in self._list_undecided_columns():
            if batch[name].null_count == batch.num_rows:
                continue
            # Values in canonical form that fit their target cannot contradict it, and need no profile.
            target = self._sample_targets.get(name)
            values = convert_canonical_text(batch[name], target) if target else None
            if values is None:
                columns_to_profile.append(name)
            else:
                converted_columns[name] = values
        if columns_to_profile:
            profiles = self._profile_columns(batch, columns_to_profile)
            with self._merge_lock:
                self._merge_profiles(profiles)
                self._require_sample_targets()
        return converted_columns

    def _require_sample_targets(self) -> None:
        try:
            targets = self.infer_targets()
        except SourceError:
            raise SchemaInferenceRetry from None
        if targets != self._sample_targets:
            raise SchemaInferenceRetry

    def _list_undecided_columns(self) -> list[str]:
        """Return the profiled columns, except those that are already known to be text."""
        return [name for name, profile in self.profiles.items() if Finding.TEXT not in profile.findings]

    def _profile_columns(self, batch: pa.RecordBatch, names: Iterable[str]) -> dict[str, ColumnProfile]:
        date_options = self._stream.parse_options.date_options
        positions = batch[POSITION_COLUMN]
        return {
            name: column_profiler.profile_column(batch[name], positions, self._initial_types[name].type, date_options)
            for name in names
        }

    def _merge_profiles(self, profiles: Mapping[str, ColumnProfile]) -> None:
        for name, profile in profiles.items():
            self.profiles[name].merge(profile)


def _read_shape_errors(batch: pa.RecordBatch) -> dict[int, RecordError]:
    """Return the errors of the records that the reader could not split into columns."""
    if ERROR_COLUMN not in batch.schema.names or batch[ERROR_COLUMN].null_count == batch.num_rows:
        return {}
    row_indexes = np.flatnonzero(to_numpy_mask(batch[ERROR_COLUMN].is_valid()))
    reasons = batch[ERROR_COLUMN].take(row_indexes).to_pylist()
    return {index: RecordError("shape", reason) for index, reason in zip(row_indexes.tolist(), reasons, strict=True)}


def _take_sample(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    byte_count = 0
    for batch in batches:
        yield batch
        byte_count += batch.nbytes
        if byte_count >= INFERENCE_SAMPLE_BYTES:
            return


def _merge_with_stored_type(name: str, source_type: ColumnType, stored_schema: pa.Schema | None) -> ColumnType:
    """Return the stored type of column `name`, widened to hold `source_type` if both are of one family."""
    # `Schema.names` builds a list, which would make this quadratic in the number of columns.
    index = -1 if stored_schema is None else stored_schema.get_field_index(name)
    if stored_schema is None or index < 0:
        return source_type
    stored_type = stored_schema.field(index).type
    return replace(source_type, type=column_types.widen_type(stored_type, source_type.type) or stored_type)


def _needs_profile(stream: RecordStream, name: str, initial_type: ColumnType) -> bool:
    if initial_type == column_types.UNKNOWN:
        return True
    has_format = column_types.is_number(initial_type.type) or column_types.is_date_or_timestamp(initial_type.type)
    is_from_text = stream.types[name].can_widen or stream.types[name].type == column_types.TEXT
    return has_format and (initial_type.can_widen or (stream.is_complete and is_from_text))
