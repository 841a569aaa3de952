"""Parsing of dates and times from text, in the formats that exports commonly use.

The patterns match shapes (see `ValueShapes`), in which every digit is 9. A match gives the offset of every field, so
NumPy can then parse all values of that shape at once.
"""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trailhouse.core.column_types import TIMESTAMP, TIMESTAMPTZ
from trailhouse.core.string_arrays import (
    Mask,
    ValueShapes,
    compute_shapes,
    get_string_buffers,
    nullify_unselected,
    to_numpy_mask,
)

type DateOrder = Literal["day first", "month first"]

_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:3]: number for number, name in enumerate(_MONTH_NAMES, 1)}
_MONTH_NAME = f"(?P<month_name>{'|'.join(f'{name}|{name[:3]}' for name in _MONTH_NAMES)}|sept)"
_YEAR = "(?P<year>9999|99)"
_ZONE = r"(?P<zone>z|utc|gmt|(?P<zone_sign>[+-])(?P<zone_hour>99)(?::?(?P<zone_minute>99))?)"
_TIME = (
    r"(?P<hour>99?)(?::(?P<minute>99)|\.(?P<dotted_minute>99)(?=\.99))"
    r"(?:[:.](?P<second>99)(?:[.,:](?P<fraction>9{1,12}))?)?"
    r"(?: ?(?P<meridiem>[ap]m))?"
)
_OPTIONAL_TIME_SUFFIX = rf"(?:(?:[t:-]|,? +){_TIME}(?: ?{_ZONE})?)?"
_BUILTIN_DATE_PATTERNS = [
    re.compile(date_pattern + _OPTIONAL_TIME_SUFFIX, re.IGNORECASE | re.ASCII)
    for date_pattern in (
        r"(?P<year>9999)(?P<separator>[-/.])(?P<month>99?)(?P=separator)(?P<day>99?)",
        rf"(?P<day>99?)\.(?P<month>99?)\.{_YEAR}",
        rf"(?P<day_or_month>99?)(?P<separator>[-/])(?P<month_or_day>99?)(?P=separator){_YEAR}",
        rf"(?P<day>99?)[-/ ]?{_MONTH_NAME}[-/ ]?{_YEAR}",
        rf"{_MONTH_NAME} +(?P<day>99?),? {_YEAR}",
    )
]
_COMPACT_DATE_PATTERN = re.compile(
    "(?P<year>9999)(?P<month>99)(?P<day>99)(?:(?P<hour>99)(?P<minute>99)(?P<second>99))?"
)
_TIME_PATTERN = re.compile(_TIME, re.IGNORECASE | re.ASCII)
_ISO_PATTERN = re.compile(r"9999-99-99([ T]99:99:99(\.9{1,6})?)?")
_PATTERNS_BY_DIRECTIVE = {
    "Y": "(?P<year>9999)",
    "y": "(?P<year>99)",
    "m": "(?P<month>99?)",
    "d": "(?P<day>99?)",
    "b": _MONTH_NAME,
    "B": _MONTH_NAME,
    "H": "(?P<hour>99?)",
    "I": "(?P<hour>99?)",
    "M": "(?P<minute>99)",
    "S": "(?P<second>99)",
    "f": "(?P<fraction>9{1,12})",
    "p": "(?P<meridiem>[ap]m)",
    "z": _ZONE,
}
_DIRECTIVES_BY_SQL_TOKEN = {"YYYY": "%Y", "YY": "%y", "RR": "%y", "MON": "%b", "MMM": "%b", "MM": "%m", "DD": "%d"}
_MIN_NANOSECOND_TIMESTAMP_LENGTH = len("1/1/24 1:00:00.1234567")
_MICROSECONDS_PER_DAY = 86_400_000_000


@dataclass(frozen=True)
class DateParseOptions:
    """The options that resolve an ambiguous date. `allow_two_digit_years` reads 00 to 68 as 2000 to 2068."""

    format: str | None = None
    order: DateOrder | None = None
    allow_two_digit_years: bool = False


def compile_date_format(date_format: str) -> re.Pattern[str]:
    """Compile `date_format`, such as %d/%m/%Y or DD/MM/YYYY, to a shape pattern. Raise ValueError if it is invalid."""
    if "%" not in date_format:
        token_pattern = "|".join(_DIRECTIVES_BY_SQL_TOKEN)
        date_format = re.sub(token_pattern, lambda token: _DIRECTIVES_BY_SQL_TOKEN[token[0]], date_format.upper())
    directives = set(re.findall("%(.)", date_format))
    has_year_month_day = all(directives & set(alternatives) for alternatives in ("Yy", "mbB", "d"))
    if not has_year_month_day or not directives <= set(_PATTERNS_BY_DIRECTIVE):
        supported = ", ".join(f"%{directive}" for directive in _PATTERNS_BY_DIRECTIVE)
        raise ValueError(f"give the day, month and year, such as %d/%m/%Y, with only {supported}")
    pattern = re.sub(
        "%(.)|.", lambda token: _PATTERNS_BY_DIRECTIVE[token[1]] if token[1] else re.escape(token[0]), date_format
    )
    if not directives & set("HI"):
        pattern += _OPTIONAL_TIME_SUFFIX
    try:
        return re.compile(pattern, re.IGNORECASE | re.ASCII)
    except re.error:
        raise ValueError("specify each field of the date only once") from None


@lru_cache(maxsize=4096)
def match_date_shape(shape: str, date_format: str | None = None) -> re.Match[str] | None:
    """Match `shape` against `date_format`, and then against the built-in date formats."""
    patterns = [compile_date_format(date_format), *_BUILTIN_DATE_PATTERNS] if date_format else _BUILTIN_DATE_PATTERNS
    if not shape.isascii():
        return None
    shape = shape.replace("0", "9")
    return next(filter(None, (pattern.fullmatch(shape) for pattern in patterns)), None)


def match_time_shape(shape: str) -> re.Match[str] | None:
    return _TIME_PATTERN.fullmatch(shape.replace("0", "9"))


def get_match_group(match: re.Match[str] | None, name: str) -> str:
    """Return the group `name` of `match`, or an empty string if there is no such match or group."""
    return (match and match.groupdict().get(name)) or ""


def has_ambiguous_century(match: re.Match[str]) -> bool:
    """Return whether `match` has a two-digit year that the user's `date_format` does not declare."""
    return len(match["year"]) == 2 and match.re in _BUILTIN_DATE_PATTERNS


def parse_timestamps(
    text: pa.StringArray, options: DateParseOptions, shapes: ValueShapes | None = None
) -> pa.TimestampArray:
    """Parse `text` as timestamps, converting any with a zone to UTC. An invalid or ambiguous value becomes NULL.

    Pass `shapes` if they have already been computed for `text`.
    """
    shapes = shapes or compute_shapes(text)
    matches = {
        shape: match_date_shape(shape, options.format) or _COMPACT_DATE_PATTERN.fullmatch(shape)
        for shape in shapes.distinct_shapes
    }
    if not options.format and all(_ISO_PATTERN.fullmatch(shape) for shape, match in matches.items() if match):
        iso_text = text
        if not all(matches.values()):
            iso_text = nullify_unselected(text, shapes.broadcast_flags([*map(bool, matches.values())]))
        with suppress(pa.ArrowInvalid):  # One invalid date fails Arrow's cast; the general parser handles it.
            return iso_text.cast(TIMESTAMP)
    return _parse_microseconds(text, shapes, matches, options).view(TIMESTAMP)


def parse_dates_or_timestamps(text: pa.StringArray, target_type: pa.DataType, options: DateParseOptions) -> pa.Array:
    """Parse `text` as dates or timestamps. A value that `target_type` cannot hold exactly becomes NULL."""
    timestamps = parse_timestamps(text, options)
    if target_type in (TIMESTAMP, TIMESTAMPTZ):
        return timestamps.view(target_type)
    dates = timestamps.cast(target_type)
    return nullify_unselected(dates, to_numpy_mask(pc.equal(dates.cast(TIMESTAMP), timestamps)))


def parse_times_of_day(text: pa.StringArray) -> pa.Time64Array:
    shapes = compute_shapes(text)
    matches = {shape: match_time_shape(shape) for shape in shapes.distinct_shapes}
    return _parse_microseconds(text, shapes, matches, DateParseOptions()).view(pa.time64("us"))


def split_nanoseconds(values: pa.Array) -> tuple[pa.Array, pa.Int16Array]:
    """Return timestamp or text `values` truncated to microseconds, and the remaining nanoseconds, with NULL for 0."""
    nanoseconds = pa.nulls(len(values), pa.int16())
    if pa.types.is_timestamp(values.type) and values.type.unit == "ns":
        truncated = pc.floor_temporal(values, unit="microsecond")
        nanoseconds = pc.subtract(values, truncated).cast(pa.int64()).cast(pa.int16())
        values = truncated
    elif pa.types.is_string(values.type):
        max_length = pc.max(pc.binary_length(values)).as_py() or 0
        if max_length >= _MIN_NANOSECOND_TIMESTAMP_LENGTH:
            extra_digits = pc.extract_regex(values, r"[:.]\d\d[.,]\d{6}(?P<digits>\d{1,3})\b").flatten()[0]
            nanoseconds = pc.ascii_rpad(extra_digits, 3, "0").cast(pa.int16())
            if extra_digits.null_count < len(extra_digits):
                values = pc.replace_substring_regex(values, r"([:.]\d\d[.,]\d{6})(\d{1,3})\b", r"\1")
    return values, nullify_unselected(nanoseconds, to_numpy_mask(pc.not_equal(nanoseconds, 0)))


def _parse_microseconds(
    text: pa.StringArray, shapes: ValueShapes, matches: Mapping[str, re.Match[str] | None], options: DateParseOptions
) -> pa.Int64Array:
    """Return the microseconds since the epoch, or since midnight for a value that has no date."""
    data, offsets = get_string_buffers(text)
    microseconds = np.zeros(len(text), np.int64)
    valid_mask = np.zeros(len(text), np.bool_)
    for shape, row_indexes in shapes.group_rows():
        match = matches[shape]
        if not match:
            continue
        # A matrix with one row per value and one column per character.
        digits = np.lib.stride_tricks.sliding_window_view(data, len(shape))[offsets[row_indexes]] - ord("0")
        group_microseconds, group_valid_mask = _parse_time_fields(digits, match)
        if get_match_group(match, "year"):
            days, valid_date_mask = _parse_date_fields(digits, match, options)
            group_microseconds += days * _MICROSECONDS_PER_DAY
            group_valid_mask &= valid_date_mask
        microseconds[row_indexes] = group_microseconds
        valid_mask[row_indexes] = group_valid_mask
    return pa.array(microseconds, mask=~valid_mask)


def _parse_time_fields(digits: NDArray[np.uint8], match: re.Match[str]) -> tuple[NDArray[np.int64], Mask]:
    """Return, for every row of `digits`, the microseconds since midnight UTC and whether the time is valid."""
    hour = _parse_field(digits, match, "hour")
    minute = _parse_field(digits, match, "minute") + _parse_field(digits, match, "dotted_minute")
    second = _parse_field(digits, match, "second")
    valid_mask = (hour < 24) & (minute < 60) & (second < 60)
    if meridiem := get_match_group(match, "meridiem").lower():
        valid_mask &= (hour >= 1) & (hour <= 12)
        hour = hour % 12 + (12 if meridiem == "pm" else 0)

    picoseconds = _parse_field(digits, match, "fraction") * 10 ** (12 - len(get_match_group(match, "fraction")))
    microsecond, remainder = np.divmod(picoseconds, 1_000_000)
    zone_hour = _parse_field(digits, match, "zone_hour")
    zone_minute = _parse_field(digits, match, "zone_minute")
    valid_mask &= (remainder == 0) & (zone_hour < 24) & (zone_minute < 60)
    zone_sign = -1 if get_match_group(match, "zone_sign") == "-" else 1
    offset_minutes = (zone_hour * 60 + zone_minute) * zone_sign
    return ((hour * 60 + minute - offset_minutes) * 60 + second) * 1_000_000 + microsecond, valid_mask


def _parse_date_fields(
    digits: NDArray[np.uint8], match: re.Match[str], options: DateParseOptions
) -> tuple[NDArray[np.int64], Mask]:
    """Return, for every row of `digits`, the days since the epoch and whether the date is valid and unambiguous."""
    year, month, day = (_parse_field(digits, match, name) for name in ("year", "month", "day"))
    valid_mask = np.full(len(digits), options.allow_two_digit_years or not has_ambiguous_century(match))
    if len(match["year"]) == 2:
        year += np.where(year < 69, 2000, 1900)
    if month_name := get_match_group(match, "month_name"):
        month += _MONTH_NUMBERS[month_name[:3].lower()]
    if get_match_group(match, "day_or_month"):
        day = _parse_field(digits, match, "day_or_month")
        month = _parse_field(digits, match, "month_or_day")
        if options.order is None:
            valid_mask &= day == month
        elif options.order == "month first":
            day, month = month, day

    year_month = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    month_start = year_month.astype("datetime64[D]").astype(np.int64)
    next_month_start = (year_month + np.timedelta64(1, "M")).astype("datetime64[D]").astype(np.int64)
    valid_mask &= (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= next_month_start - month_start)
    return month_start + day - 1, valid_mask


def _parse_field(digits: NDArray[np.uint8], match: re.Match[str], name: str) -> NDArray[np.int64]:
    """Return the integer in the columns of `digits` that the group `name` spans, or zeros if it is absent."""
    values = np.zeros(len(digits), np.int64)
    if get_match_group(match, name):
        for column_index in range(*match.span(name)):
            values = values * 10 + digits[:, column_index]
    return values
