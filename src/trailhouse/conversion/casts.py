"""Conversion of a column to a warehouse type. A value is either converted exactly or marked invalid."""

import json
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.conversion import datetimes, numbers
from trailhouse.conversion.datetimes import DateParseOptions
from trailhouse.conversion.fast_casts import cast_canonical_text
from trailhouse.core import column_types
from trailhouse.core.string_arrays import Mask, get_string_buffers, nullify_unselected, to_numpy_mask

_TRUE_LITERALS = pa.array(["true", "t", "yes", "y", "1"])
_FALSE_LITERALS = pa.array(["false", "f", "no", "n", "0"])


@dataclass(frozen=True)
class ConversionTarget:
    """A column's warehouse type, and the options for parsing its text."""

    type: pa.DataType
    max_length: int | None = None
    decimal_separator: str = "."
    date_options: DateParseOptions = DateParseOptions()  # noqa: RUF009


def convert_column(values: pa.Array, target: ConversionTarget) -> tuple[pa.Array, Mask | None]:
    """Convert `values` to `target.type`. Return the result and the mask of invalid values, or None if all are valid.

    A value is invalid if the type cannot hold it exactly. It is NULL in the result.
    """
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if values.null_count == len(values):
        return pa.nulls(len(values), target.type), None
    result = convert_canonical_text(values, target)
    if result is not None:
        return result, None
    if target.type == column_types.TEXT:
        result = convert_to_text(values)
        if target.max_length is not None:
            too_long_mask = to_numpy_mask(pc.greater(pc.utf8_length(result), target.max_length))
            result = nullify_unselected(result, ~too_long_mask)
    else:
        result = _cast_within_family(values, target.type)
    if result is None:
        # The locale options apply only to the source's own text, not to typed values that are formatted here.
        parse_target = target if pa.types.is_string(values.type) else ConversionTarget(target.type)
        values = trim_to_null(convert_to_text(values, errors="replace"))
        result = _parse_text(values, parse_target)
    if result.null_count == values.null_count:
        return result, None
    return result, to_numpy_mask(pc.and_(result.is_null(), values.is_valid()))


def convert_canonical_text(values: pa.Array, target: ConversionTarget) -> pa.Array | None:
    """Convert `values` to `target.type` if all are text in canonical SQL format. Otherwise return None."""
    if column_types.is_date_or_timestamp(target.type):
        has_custom_format = bool(target.date_options.format)
    else:
        has_custom_format = target.decimal_separator != "."
    if has_custom_format or not pa.types.is_string(values.type):
        return None
    return cast_canonical_text(values, target.type)


def convert_to_text(values: pa.Array, errors: str = "strict") -> pa.StringArray:
    """Format `values` of any type as text, without loss.

    `errors` is the codec error handler for invalid UTF-8. With "strict", such a value becomes NULL.
    """
    if pa.types.is_dictionary(values.type):
        return convert_to_text(values.dictionary_decode(), errors)
    if pa.types.is_nested(values.type) or isinstance(values.type, pa.BaseExtensionType):
        return pa.array(map(_format_nested_value, values.to_pylist()), column_types.TEXT)
    if pa.types.is_timestamp(values.type):
        return _format_timestamps(values)
    with suppress(pa.ArrowInvalid):
        text = values.cast(column_types.TEXT)
        data, _ = get_string_buffers(text)
        if len(data) and data.max() >= 0x80:  # ASCII needs no validation.
            text.validate(full=True)
        return text
    return pa.array([_decode_utf8(value, errors) for value in values.cast(pa.binary()).to_pylist()], column_types.TEXT)


def trim_to_null(text: pa.StringArray) -> pa.StringArray:
    """Trim ASCII whitespace from the values of `text`, and replace empty values with NULL."""
    data, offsets = get_string_buffers(text)
    nonempty_mask = offsets[1:] != offsets[:-1]
    # Checking the first and last bytes avoids a copy when there is nothing to trim.
    edge_offsets = np.concatenate([offsets[:-1][nonempty_mask], offsets[1:][nonempty_mask] - 1])
    if len(edge_offsets) and data[edge_offsets].min() <= ord(" "):
        return _nullify_empty(pc.ascii_trim_whitespace(text))
    empty_count = len(text) - np.count_nonzero(nonempty_mask)
    return text if empty_count == text.null_count else _nullify_empty(text)


def _nullify_empty(text: pa.StringArray) -> pa.StringArray:
    return nullify_unselected(text, to_numpy_mask(pc.not_equal(text, "")))


def _cast_within_family(values: pa.Array, target_type: pa.DataType) -> pa.Array | None:
    """Apply Arrow's checked cast if it is exact for these types. Return None if it is not, or if any value fails."""
    if values.type == target_type:
        return values
    source_type = column_types.to_warehouse_type(values.type)
    if target_type == pa.binary():
        return (values if source_type == target_type else convert_to_text(values)).cast(target_type)
    are_timestamps = pa.types.is_timestamp(values.type) and pa.types.is_timestamp(target_type)
    if are_timestamps or column_types.widen_type(target_type, source_type) == target_type:
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return values.cast(target_type)
    return None


def _parse_text(text: pa.StringArray, target: ConversionTarget) -> pa.Array:
    if column_types.is_exact_number(target.type):
        return numbers.parse_exact_numbers(text, target.type, target.decimal_separator)
    if pa.types.is_floating(target.type):
        return numbers.parse_floats(text, target.type, target.decimal_separator)
    if column_types.is_date_or_timestamp(target.type):
        return datetimes.parse_dates_or_timestamps(text, target.type, target.date_options)
    if pa.types.is_time(target.type):
        return datetimes.parse_times_of_day(text)
    return _parse_booleans(text)


def _parse_booleans(text: pa.StringArray) -> pa.BooleanArray:
    lowercase = pc.ascii_lower(text)
    is_true = pc.is_in(lowercase, _TRUE_LITERALS)
    return nullify_unselected(is_true, to_numpy_mask(pc.or_(is_true, pc.is_in(lowercase, _FALSE_LITERALS))))


def _format_timestamps(timestamps: pa.Array) -> pa.StringArray:
    """Format `timestamps` as SQL does: without trailing fractional zeros, and in UTC if they have a time zone."""
    text = timestamps.cast(pa.timestamp(timestamps.type.unit)).cast(column_types.TEXT)
    if timestamps.type.unit != "s":
        text = pc.ascii_rtrim(pc.ascii_rtrim(text, "0"), ".")
    return pc.binary_join_element_wise(text, "+00", "") if timestamps.type.tz else text


def _format_nested_value(value: object) -> str | None:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str)
    return None if value is None else str(value)


def _decode_utf8(value: bytes | None, errors: str) -> str | None:
    try:
        return None if value is None else value.decode(errors=errors)
    except UnicodeDecodeError:
        return None
