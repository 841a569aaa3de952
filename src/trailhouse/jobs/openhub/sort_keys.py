"""Encodes numbers and times as strings of digits that sort correctly as text, whatever their length and padding."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.conversion.casts import convert_to_text
from trailhouse.conversion.datetimes import DateParseOptions, parse_timestamps
from trailhouse.core import column_types
from trailhouse.core.string_arrays import nullify_unselected, to_numpy_mask

_MAX_DIGITS = 99
_FRACTION_DIGITS = 12
_LENGTH_PREFIXES = pa.array([f"{length:02}" for length in range(_MAX_DIGITS + 1)])
# An integer that was saved as a float. One with more digits may have lost precision.
_INTEGRAL_FLOAT_PATTERN = r"^(\d{1,15})\.0+$"
_DECIMAL_PATTERN = rf"^(?P<integer>\d+)(?:[.,](?P<fraction>\d{{0,{_FRACTION_DIGITS}}})0*)?$"


def convert_to_trimmed_text(values: pa.Array) -> pa.StringArray:
    return pc.ascii_trim_whitespace(convert_to_text(values, errors="backslashreplace"))


def join_strings(parts: Sequence[pa.Array | str], separator: str = "") -> pa.StringArray:
    """Join `parts` element by element. The result is NULL where any part is NULL."""
    return pc.binary_join_element_wise(*parts, separator)


def normalize_integers(values: pa.Array) -> pa.StringArray:
    """Return each non-negative integer of `values` without padding, and NULL for any other value."""
    texts = convert_to_trimmed_text(values)
    if not pc.all(pc.ascii_is_decimal(texts), min_count=0).as_py():
        texts = pc.replace_substring_regex(texts, _INTEGRAL_FLOAT_PATTERN, r"\1")
    digits = pc.ascii_lpad(pc.ascii_ltrim(texts, "0"), 1, "0")
    is_integer = pc.and_(pc.ascii_is_decimal(texts), pc.less_equal(pc.binary_length(digits), _MAX_DIGITS))
    return nullify_unselected(digits, to_numpy_mask(is_integer))


def normalize_request_ids(values: pa.Array) -> pa.StringArray:
    """Return the canonical form of each request id, so that 0042 equals 42, and NULL for an empty one."""
    texts = convert_to_trimmed_text(values)
    nonempty_texts = nullify_unselected(texts, to_numpy_mask(pc.not_equal(texts, "")))
    return pc.coalesce(normalize_integers(texts), nonempty_texts)


def encode_integers(integers: pa.StringArray) -> pa.StringArray:
    """Prefix the normalized `integers` with their lengths, so that they sort as text, even when concatenated."""
    return join_strings([_LENGTH_PREFIXES.take(pc.binary_length(integers)), integers])


def encode_order_values(values: pa.Array, date_options: DateParseOptions) -> pa.StringArray:
    """Encode non-negative decimals, and times as the number YYYYMMDDHHMMSS. Any other value gives NULL."""
    if column_types.is_date_or_timestamp(values.type) or pa.types.is_time(values.type):
        return _encode_decimals(_format_times_as_decimals(values))
    texts = convert_to_trimmed_text(values)
    encoded_numbers = _encode_decimals(texts)
    if encoded_numbers.null_count == texts.null_count:
        return encoded_numbers
    encoded_times = _encode_decimals(_format_times_as_decimals(parse_timestamps(texts, date_options)))
    return pc.coalesce(encoded_numbers, encoded_times)


def _format_times_as_decimals(times: pa.Array) -> pa.StringArray:
    if column_types.is_date_or_timestamp(times.type):
        texts = times.cast(column_types.TIMESTAMP).cast(column_types.TEXT)
    else:
        texts = convert_to_text(times)
    for separator in "-: ":
        texts = pc.replace_substring(texts, separator, "")
    return texts


def _encode_decimals(texts: pa.StringArray) -> pa.StringArray:
    integer_parts, fractions = pc.extract_regex(texts, _DECIMAL_PATTERN).flatten()
    encoded_integers = encode_integers(normalize_integers(integer_parts))
    return join_strings([encoded_integers, pc.ascii_rpad(fractions, _FRACTION_DIGITS, "0")])
