"""Inference of column types and parse options from column profiles. Ambiguous values raise SourceError."""

import re
from collections.abc import Mapping
from dataclasses import replace
from enum import StrEnum, auto

import pyarrow as pa

from trailhouse.conversion import datetimes, numbers
from trailhouse.conversion.casts import ConversionTarget
from trailhouse.conversion.column_profiler import EXPANDED_SHAPE_PREFIX, ColumnProfile, Finding, is_boolean_shape
from trailhouse.conversion.datetimes import DateOrder
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.core.errors import SourceError

# Shapes that parse as numbers, but are more often phone numbers or codes such as 12E3.
_SIGNED_CODE_SHAPE = re.compile(r"\+9+|\(9+\)|9+-")
_CODE_SHAPE = re.compile(r"\+9{8,}|9+[eE]9+")

_DATE_ORDERS_BY_FINDING: dict[Finding, DateOrder] = {Finding.DAY_FIRST: "day first", Finding.MONTH_FIRST: "month first"}


class _TypeFamily(StrEnum):
    NUMBER = auto()
    DATE = auto()
    TIME = auto()
    BOOLEAN = auto()
    TEXT = auto()
    EMPTY = auto()


# The families that have only one type.
_TYPES_BY_FAMILY = {
    _TypeFamily.TIME: pa.time64("us"),
    _TypeFamily.BOOLEAN: pa.bool_(),
    _TypeFamily.TEXT: column_types.TEXT,
    _TypeFamily.EMPTY: pa.null(),
}


def infer_conversion_targets(
    stream: RecordStream, required_types: Mapping[str, ColumnType], profiles: Mapping[str, ColumnProfile]
) -> dict[str, ConversionTarget]:
    """Return the target of every column in `profiles`, except one that has neither a name nor a value.

    A column that does not show its decimal separator or date order takes it from the other columns.
    """
    columns = [_ColumnInference(stream, name, required_types[name], profile) for name, profile in profiles.items()]
    stream_separators = {separator for column in columns for separator in column.decimal_separators}
    stream_orders = {order for column in columns for order in column.date_orders}
    return {
        column.name: column.infer_target(stream_separators, stream_orders)
        for column in columns
        if not column.is_unnamed_and_empty()
    }


class _ColumnInference:
    """The inference for one column. `decimal_separators` and `date_orders` are those that its own values show."""

    def __init__(self, stream: RecordStream, name: str, required_type: ColumnType, profile: ColumnProfile) -> None:
        self.name = name
        self._stream = stream
        self._options = stream.parse_options
        self._required_type = required_type
        self._profile = profile
        self._family = self._infer_family()
        is_marked_as_string = name in self._options.string_columns and required_type == column_types.UNKNOWN
        if is_marked_as_string and self._family in (_TypeFamily.NUMBER, _TypeFamily.BOOLEAN):
            self._family = _TypeFamily.TEXT
        self.decimal_separators = _find_decimal_separators(profile) if self._family == _TypeFamily.NUMBER else set()
        self.date_orders = _find_date_orders(profile) if self._family == _TypeFamily.DATE else set()

    def is_unnamed_and_empty(self) -> bool:
        """Return whether this column is only the result of a delimiter at the end of every row."""
        return (
            self._required_type == column_types.UNKNOWN
            and not self._profile.shape_counts
            and self._profile.findings <= {Finding.BLANK}
            and not self._stream.source_names[self.name]
        )

    def infer_target(self, stream_separators: set[str], stream_orders: set[DateOrder]) -> ConversionTarget:
        if Finding.NULL_MARKER in self._profile.findings and self._family != _TypeFamily.TEXT:
            _, marker = self._profile.examples[Finding.NULL_MARKER]
            raise self._build_ambiguity_error(
                Finding.NULL_MARKER, "may be a null marker or text", "null", f"'{marker}'"
            )
        if self._family == _TypeFamily.NUMBER:
            return self._infer_number_target(stream_separators)
        if self._family == _TypeFamily.DATE:
            return self._infer_date_target(stream_orders)
        return ConversionTarget(_TYPES_BY_FAMILY[self._family])

    def _infer_family(self) -> _TypeFamily:
        initial_type = self._required_type.type
        if not pa.types.is_null(initial_type):
            return _TypeFamily.NUMBER if column_types.is_number(initial_type) else _TypeFamily.DATE
        findings = self._profile.findings
        shapes = [shape for shape in self._profile.shape_counts if not shape.startswith(EXPANDED_SHAPE_PREFIX)]
        if Finding.TEXT in findings or (not shapes and findings):
            return _TypeFamily.TEXT
        if not shapes:
            return _TypeFamily.EMPTY
        if Finding.INVALID_DATETIME not in findings:
            if _are_date_shapes(shapes, self._options.date_options.format):
                return _TypeFamily.DATE
            if _are_time_shapes(shapes):
                return _TypeFamily.TIME
        if all(map(is_boolean_shape, shapes)):
            return _TypeFamily.BOOLEAN
        return _TypeFamily.NUMBER if _are_number_shapes(shapes, self._options.decimal_separator) else _TypeFamily.TEXT

    def _infer_number_target(self, stream_separators: set[str]) -> ConversionTarget:
        separator = self._options.decimal_separator or self._infer_decimal_separator(stream_separators)
        type_ = self._required_type.type
        if self._required_type.can_widen and (pa.types.is_null(type_) or column_types.is_exact_number(type_)):
            integer_digits, scale = _count_max_digits(self._profile, separator)
            type_ = _widen_number_type(type_, integer_digits, scale, Finding.OVER_64_BITS in self._profile.findings)
        return ConversionTarget(type_, decimal_separator=separator)

    def _infer_decimal_separator(self, stream_separators: set[str]) -> str:
        delimiter = self._options.delimiter
        example_shapes = [shape for shape in self._profile.shape_counts if shape in self._profile.examples]
        # In comma-separated text, a quoted 1,2 is as likely to be a list as a number.
        if self.decimal_separators == {","} and delimiter == ",":
            problem = "may be a number with a decimal comma, or text"
            raise self._build_ambiguity_error(example_shapes[0], problem, "decimal", '","')
        separators = self.decimal_separators or stream_separators
        if len(separators) == 1:
            return next(iter(separators))
        # Locales that delimit with semicolons usually write a decimal comma, so there 1.234 is ambiguous too.
        ambiguous_separator_pattern = "[.,]" if delimiter == ";" else ","
        for shape in example_shapes:
            if re.search(ambiguous_separator_pattern, shape):
                problem = "may have a decimal separator or a thousands separator"
                raise self._build_ambiguity_error(shape, problem, "decimal", '"."')
        return "."

    def _infer_date_target(self, stream_orders: set[DateOrder]) -> ConversionTarget:
        findings = self._profile.findings
        date_options = replace(self._options.date_options, order=self._infer_date_order(stream_orders))
        if Finding.TWO_DIGIT_YEAR in findings and not date_options.allow_two_digit_years:
            problem = "has a year of two digits"
            raise self._build_ambiguity_error(Finding.TWO_DIGIT_YEAR, problem, "date_format", "DD/MM/YY")
        type_ = self._required_type.type
        if self._required_type.can_widen:
            matches = [datetimes.match_date_shape(shape, date_options.format) for shape in self._profile.shape_counts]
            if pa.types.is_null(type_) and any(datetimes.get_match_group(match, "zone") for match in matches):
                type_ = column_types.TIMESTAMPTZ
            else:
                value_type = column_types.TIMESTAMP if Finding.HAS_TIME_OF_DAY in findings else pa.date32()
                type_ = column_types.widen_type(type_, value_type) or type_
        return ConversionTarget(type_, date_options=date_options)

    def _infer_date_order(self, stream_orders: set[DateOrder]) -> DateOrder | None:
        """Return the order of day and month, or None if no value depends on it."""
        orders = self.date_orders or stream_orders
        if len(orders) == 1:
            return next(iter(orders))
        has_ambiguous_date = Finding.AMBIGUOUS_DATE_ORDER in self._profile.findings
        if not has_ambiguous_date and not self.date_orders:
            return None
        example_key = Finding.AMBIGUOUS_DATE_ORDER if has_ambiguous_date else Finding.DAY_FIRST
        cause = "the file has dates in both orders" if orders else "no date in the file shows which"
        problem = f"may have the day or the month first, and {cause}"
        raise self._build_ambiguity_error(example_key, problem, "date_format", "DD/MM/YYYY")

    def _build_ambiguity_error(self, example_key: str, problem: str, setting: str, setting_value: str) -> SourceError:
        position, value = self._profile.examples[example_key]
        stream = self._stream
        return SourceError(
            f"{stream.name}, {stream.position_unit} {position}, column {stream.source_names[self.name]}: "
            f"{value} {problem}. Set {setting} (--{setting.replace('_', '-')}), such as {setting}: {setting_value}, "
            "or declare the column as text in columns."
        )


def _are_date_shapes(shapes: list[str], date_format: str | None) -> bool:
    """Return whether all `shapes` are dates, and either all or none of them have a time zone."""
    matches = [datetimes.match_date_shape(shape, date_format) for shape in shapes]
    return all(matches) and len({bool(datetimes.get_match_group(match, "zone")) for match in matches}) == 1


def _are_time_shapes(shapes: list[str]) -> bool:
    """Return whether all `shapes` are times of day. A value such as 3:15 is not, as it may be a ratio or a duration."""
    return all(datetimes.match_time_shape(shape) and (":99:" in shape or shape[1] != ":") for shape in shapes)


def _are_number_shapes(shapes: list[str], decimal_separator: str | None) -> bool:
    """Return whether all `shapes` are numbers with the same decimal separator, and are unlikely to be codes."""
    if all(map(_SIGNED_CODE_SHAPE.fullmatch, shapes)):
        return False
    if any(map(_CODE_SHAPE.fullmatch, shapes)) and not any(re.search("[.,]", shape) for shape in shapes):
        return False
    for separator in decimal_separator or ".,":
        number_shapes = [number for shape in shapes if (number := numbers.parse_number_shape(shape, separator))]
        if len(number_shapes) == len(shapes):
            return bool(decimal_separator) or not _are_grouped_codes(number_shapes)
    return False


def _are_grouped_codes(number_shapes: list[numbers.NumberShape]) -> bool:
    """Detect IP addresses and phone numbers, which are grouped in threes but have one length and no fraction."""
    is_grouped = any(number.group_separator not in (None, ",") for number in number_shapes)
    lengths = {number.integer_digits for number in number_shapes}
    return is_grouped and len(lengths) == 1 and not any(number.scale for number in number_shapes)


def _find_decimal_separators(profile: ColumnProfile) -> set[str]:
    """Return the most frequent decimal separator among the unambiguous numbers, or an empty set if there are none."""
    value_counts = {".": 0, ",": 0}
    for shape, count in profile.shape_counts.items():
        separators = [separator for separator in value_counts if numbers.parse_number_shape(shape, separator)]
        if len(separators) == 1:
            value_counts[separators[0]] += count
    return {max(value_counts, key=value_counts.__getitem__)} if any(value_counts.values()) else set()


def _find_date_orders(profile: ColumnProfile) -> set[DateOrder]:
    return {order for finding, order in _DATE_ORDERS_BY_FINDING.items() if finding in profile.findings}


def _count_max_digits(profile: ColumnProfile, decimal_separator: str) -> tuple[int, int]:
    """Return the maximum number of digits before and after the decimal separator."""
    integer_digits = scale = 0
    for shape in profile.shape_counts:
        separator = "." if shape.startswith(EXPANDED_SHAPE_PREFIX) else decimal_separator
        number = numbers.parse_number_shape(shape.removeprefix(EXPANDED_SHAPE_PREFIX), separator)
        if number and not number.has_exponent:
            integer_digits = max(integer_digits, number.integer_digits)
            scale = max(scale, number.scale)
    return integer_digits, scale


def _widen_number_type(
    initial_type: pa.DataType, integer_digits: int, scale: int, exceeds_64_bits: bool
) -> pa.DataType:
    """Widen `initial_type`, an exact number type or the null type, until it holds the given digits."""
    is_untyped = pa.types.is_null(initial_type)
    initial_digits, initial_scale = (0, 0) if is_untyped else column_types.get_digit_counts(initial_type)
    if pa.types.is_decimal(initial_type):
        if integer_digits <= initial_digits and scale <= initial_scale:
            return initial_type
        # Give up integer digits, which the stored values may not use, before falling back to text.
        scale = max(scale, initial_scale)
        retained_digits = min(initial_digits, column_types.MAX_DIGITS - scale)
        return column_types.choose_decimal_type(max(integer_digits, retained_digits), scale)
    if not scale and integer_digits <= 19 and not exceeds_64_bits:
        return initial_type if integer_digits < initial_digits else pa.int64()
    return column_types.choose_decimal_type(max(integer_digits, initial_digits), scale)
