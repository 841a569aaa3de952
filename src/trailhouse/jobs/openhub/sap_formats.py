"""Normalizes the SAP value formats that the common parsers do not know: 20240131, 00000000, 235959 and 0012.50-."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.conversion.casts import convert_to_text, trim_to_null
from trailhouse.conversion.datetimes import DateParseOptions, parse_timestamps
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.core.spool import Spool
from trailhouse.core.string_arrays import nullify_unselected, to_numpy_mask
from trailhouse.state.delta_log import ColumnRoles

# A batch keeps the original values of a normalized column under the column's name with this prefix.
_ORIGINAL_PREFIX = "_original "
_ZERO_DATE = "00000000"
_DATE_PATTERN = rf"^({_ZERO_DATE}|(19|20|21|99)\d{{6}})$"
_TRAILING_MINUS_PATTERN = r"^[1-9]\d*-$"
_DATE_NAME_PATTERN = re.compile("dat|day")
# Most columns fail a pattern within their first values, which saves matching the rest.
_SAMPLE_SIZE = 16

type _Normalizer = Callable[[pa.StringArray], pa.StringArray]


@dataclass(frozen=True)
class _DetectedFormats:
    """The columns whose values are all dates, all zero dates, and all integers with a trailing minus sign."""

    date_columns: set[str]
    zero_date_columns: set[str]
    negative_columns: set[str]


@contextmanager
def normalize_stream(
    stream: RecordStream, declared_types: Mapping[str, ColumnType], stored_schema: pa.Schema | None, roles: ColumnRoles
) -> Iterator[RecordStream]:
    """Yield `stream` with its values in standard formats. `restore_original_values` reverses this for a batch."""
    known_types = {field.name: field.type for field in stored_schema or () if not pa.types.is_null(field.type)}
    known_types |= {name: column_type.type for name, column_type in declared_types.items()}
    untyped_columns = [
        name
        for name, column_type in stream.types.items()
        if column_type == column_types.UNKNOWN and name not in known_types and name not in roles.key_figures
    ]
    batches = iter(stream.batches)
    with Spool() as spool:
        formats = _detect_formats(batches, spool, untyped_columns)
        types = stream.types | _choose_types(formats, roles)
        normalizers: dict[str, _Normalizer] = {}
        for name, column_type in types.items():
            if name in formats.zero_date_columns and column_type == column_types.UNKNOWN:
                normalizers[name] = _nullify_zero_dates
            elif normalizer := _choose_normalizer(known_types.get(name, column_type.type), name in roles.key_figures):
                normalizers[name] = normalizer
        normalized_batches = (_normalize_batch(batch, normalizers) for batch in chain(spool, batches))
        yield replace(stream, types=types, batches=normalized_batches)


def restore_original_values(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return a batch of a normalized stream as the source sent it."""
    # The original values follow the normalized ones, and so replace them.
    names = (name.removeprefix(_ORIGINAL_PREFIX) for name in batch.schema.names)
    return pa.record_batch(dict(zip(names, batch.columns, strict=True)))


def _detect_formats(batches: Iterator[pa.RecordBatch], spool: Spool, columns: Collection[str]) -> _DetectedFormats:
    """Move `batches` to `spool` for as long as one of `columns` may still have an SAP format."""
    date_candidates = set(columns)
    negative_candidates = set(columns)
    columns_with_values = set()
    columns_with_dates = set()
    while date_candidates or negative_candidates:
        batch = next(batches, None)
        if batch is None:
            break
        spool.add_batch(batch)
        for name in date_candidates | negative_candidates:
            texts = trim_to_null(convert_to_text(batch[name], errors="replace")).drop_null()
            if not len(texts):
                continue
            columns_with_values.add(name)
            if name in negative_candidates and not _all_match(texts, _TRAILING_MINUS_PATTERN):
                negative_candidates.remove(name)
            if name not in date_candidates or not _all_match(texts, _DATE_PATTERN):
                date_candidates.discard(name)
                continue
            dates = pc.unique(texts.filter(pc.not_equal(texts, _ZERO_DATE)))
            if len(dates):
                columns_with_dates.add(name)
                if parse_timestamps(dates, DateParseOptions()).null_count:
                    date_candidates.remove(name)
    date_columns = date_candidates & columns_with_values
    return _DetectedFormats(date_columns, date_columns - columns_with_dates, negative_candidates & columns_with_values)


def _all_match(texts: pa.StringArray, pattern: str) -> bool:
    return all(to_numpy_mask(pc.match_substring_regex(part, pattern)).all() for part in (texts[:_SAMPLE_SIZE], texts))


def _choose_types(formats: _DetectedFormats, roles: ColumnRoles) -> dict[str, ColumnType]:
    types = dict.fromkeys(formats.negative_columns, column_types.ANY_NUMBER)
    for name in formats.date_columns:
        # Document numbers can all look like dates so far, and a key column must not reject the first that does not.
        if name in roles.lookup_columns and not _DATE_NAME_PATTERN.search(name):
            types[name] = ColumnType(column_types.TEXT)
        elif name not in formats.zero_date_columns:
            types[name] = ColumnType(pa.date32(), can_widen=True)
    return types


def _choose_normalizer(data_type: pa.DataType, is_key_figure: bool) -> _Normalizer | None:
    if column_types.is_date_or_timestamp(data_type):
        return _nullify_zero_dates
    if pa.types.is_time(data_type):
        return _insert_time_separators
    # In any other integer column, leading zeros are more likely to be part of a code.
    if is_key_figure or (pa.types.is_decimal(data_type) and data_type.scale):
        return _strip_leading_zeros
    return None


def _normalize_batch(batch: pa.RecordBatch, normalizers: Mapping[str, _Normalizer]) -> pa.RecordBatch:
    for name, normalize in normalizers.items():
        original_values = batch[name]
        if not pa.types.is_string(original_values.type):
            continue
        normalized_values = normalize(original_values)
        if normalized_values is not original_values:
            batch = batch.set_column(batch.schema.get_field_index(name), name, normalized_values)
            batch = batch.append_column(_ORIGINAL_PREFIX + name, original_values)
    return batch


def _nullify_zero_dates(texts: pa.StringArray) -> pa.StringArray:
    zero_mask = to_numpy_mask(pc.equal(pc.ascii_ltrim(texts, "0 .-:/"), ""))
    return nullify_unselected(texts, ~zero_mask) if zero_mask.any() else texts


def _insert_time_separators(texts: pa.StringArray) -> pa.StringArray:
    return pc.replace_substring_regex(texts, r"^ *(\d\d)(\d\d)(\d\d) *$", r"\1:\2:\3")


def _strip_leading_zeros(texts: pa.StringArray) -> pa.StringArray:
    padded_mask = to_numpy_mask(pc.starts_with(pc.ascii_ltrim(texts, " +-"), "0"))
    if not padded_mask.any():
        return texts
    stripped_texts = pc.replace_substring_regex(texts.filter(padded_mask), r"^( *[+-]?)0+(\d)", r"\1\2")
    return pc.replace_with_mask(texts, padded_mask, stripped_texts)
