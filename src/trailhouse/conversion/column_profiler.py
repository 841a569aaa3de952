"""Profiling of a text column: the shapes of its values, and the other evidence that type inference needs."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.conversion import datetimes, numbers
from trailhouse.conversion.casts import ConversionTarget, convert_canonical_text, convert_to_text, trim_to_null
from trailhouse.conversion.datetimes import DateParseOptions
from trailhouse.core import column_types
from trailhouse.core.string_arrays import Mask, ValueShapes, compute_shapes, nullify_unselected, to_numpy_mask

# In `shape_counts`, this prefix marks the canonical shape of a number whose exponent has been expanded.
EXPANDED_SHAPE_PREFIX = "="

_PREVIEW_ROW_COUNT = 16
_NULL_MARKER_SHAPE = re.compile(
    r"\(?(null|none)\)?|<null>|nil|n/?a|n\.a\.|<na>|nan|nat|[+-]?inf(inity)?|\\n|--?|\?|\.|#n/a|#[a-z/9]+[!?]"
)


class Finding(StrEnum):
    """A property of a column's values that their shapes do not show."""

    TEXT = auto()  # The column can only be text, so it needs no further profiling.
    BLANK = auto()
    NULL_MARKER = auto()
    OVER_64_BITS = auto()
    DAY_FIRST = auto()
    MONTH_FIRST = auto()
    AMBIGUOUS_DATE_ORDER = auto()
    TWO_DIGIT_YEAR = auto()
    INVALID_DATETIME = auto()
    HAS_TIME_OF_DAY = auto()


@dataclass
class ColumnProfile:
    """The evidence collected for a column. `examples` maps a shape or a finding to its first position and value."""

    shape_counts: Counter[str] = field(default_factory=Counter)
    findings: set[Finding] = field(default_factory=set)
    examples: dict[str, tuple[int, str]] = field(default_factory=dict)

    def merge(self, other: ColumnProfile) -> None:
        """Add the evidence of `other`, the profile of a later batch."""
        self.shape_counts += other.shape_counts
        self.findings |= other.findings
        self.examples = other.examples | self.examples


def is_boolean_shape(shape: str) -> bool:
    return shape.lower() in ("true", "false")


def is_null_marker(shape: str) -> bool:
    """Return whether `shape` is a placeholder that exports commonly write for a missing value, such as N/A."""
    return _NULL_MARKER_SHAPE.fullmatch(shape.lower()) is not None


def profile_column(
    values: pa.Array, positions: pa.Array, initial_type: pa.DataType, date_options: DateParseOptions
) -> ColumnProfile:
    """Profile one batch of a column. `initial_type` is the type to widen from, or the null type if it is unknown."""
    # Canonical integers and dates that fit the type add no evidence, whereas a decimal shows the decimal separator.
    if not pa.types.is_decimal(initial_type):
        target = ConversionTarget(initial_type, date_options=date_options)
        if convert_canonical_text(values, target) is not None:
            return ColumnProfile()

    is_untyped = pa.types.is_null(initial_type)
    if is_untyped:  # The first few values identify most text columns.
        preview = trim_to_null(convert_to_text(values[:_PREVIEW_ROW_COUNT], errors="replace"))
        if _has_free_text(compute_shapes(preview), date_options):
            return ColumnProfile(findings={Finding.TEXT})
    untrimmed_text = convert_to_text(values, errors="replace")
    text = trim_to_null(untrimmed_text)
    shapes = compute_shapes(text)
    if is_untyped and _has_free_text(shapes, date_options):
        return ColumnProfile(findings={Finding.TEXT})

    profile = _BatchProfiler(text, shapes, positions, date_options).build_profile(initial_type)
    if text.null_count > untrimmed_text.null_count:
        profile.findings.add(Finding.BLANK)
    return profile


def _has_free_text(shapes: ValueShapes, date_options: DateParseOptions) -> bool:
    """Return whether one of `shapes` is not a number, date, time, boolean or null marker."""
    return not all(
        any(numbers.parse_number_shape(shape, separator) for separator in ".,")
        or datetimes.match_date_shape(shape, date_options.format)
        or datetimes.match_time_shape(shape)
        or is_boolean_shape(shape)
        or is_null_marker(shape)
        for shape in shapes.distinct_shapes
    )


class _BatchProfiler:
    """The builder of the profile of one batch of trimmed text."""

    def __init__(
        self, text: pa.StringArray, shapes: ValueShapes, positions: pa.Array, date_options: DateParseOptions
    ) -> None:
        self._text = text
        self._shapes = shapes
        self._positions = positions
        self._date_options = date_options
        self._profile = ColumnProfile()

    def build_profile(self, initial_type: pa.DataType) -> ColumnProfile:
        is_untyped = pa.types.is_null(initial_type)
        if is_untyped:
            self._remove_null_markers()
        distinct_shapes = self._shapes.distinct_shapes
        date_matches = [datetimes.match_date_shape(shape, self._date_options.format) for shape in distinct_shapes]
        if not column_types.is_number(initial_type) and any(date_matches):
            self._profile_dates(date_matches)
        elif is_untyped and any(map(datetimes.match_time_shape, distinct_shapes)):
            times = datetimes.parse_times_of_day(self._text)
            self._add_finding(Finding.INVALID_DATETIME, to_numpy_mask(pc.and_(self._text.is_valid(), times.is_null())))

        self._profile.shape_counts = Counter(self._shapes.count_values())
        for shape_index, shape in enumerate(distinct_shapes):
            if any(numbers.parse_number_shape(shape, separator) for separator in ".,"):
                self._profile_number_shape(shape_index, shape)
            elif not is_untyped and not date_matches[shape_index]:
                # These values will be rejected, so they must not affect the type.
                del self._profile.shape_counts[shape]
        return self._profile

    def _remove_null_markers(self) -> None:
        marker_flags = [is_null_marker(shape) for shape in self._shapes.distinct_shapes]
        if any(marker_flags):
            marker_mask = self._shapes.broadcast_flags(marker_flags)
            self._add_finding(Finding.NULL_MARKER, marker_mask)
            self._text = nullify_unselected(self._text, ~marker_mask)
            self._shapes = compute_shapes(self._text)

    def _profile_dates(self, matches: list[re.Match[str] | None]) -> None:
        """Add the findings about dates. `matches` has one item per distinct shape."""
        options = replace(self._date_options, allow_two_digit_years=True)
        if any(datetimes.get_match_group(match, "day_or_month") for match in matches):
            day_first = datetimes.parse_timestamps(self._text, replace(options, order="day first"), self._shapes)
            month_first = datetimes.parse_timestamps(self._text, replace(options, order="month first"), self._shapes)
            self._add_finding(Finding.DAY_FIRST, to_numpy_mask(pc.and_(day_first.is_valid(), month_first.is_null())))
            self._add_finding(Finding.MONTH_FIRST, to_numpy_mask(pc.and_(day_first.is_null(), month_first.is_valid())))
            self._add_finding(Finding.AMBIGUOUS_DATE_ORDER, to_numpy_mask(pc.not_equal(day_first, month_first)))
            timestamps = pc.coalesce(day_first, month_first)
        else:
            timestamps = datetimes.parse_timestamps(self._text, options, self._shapes)

        valid_mask = to_numpy_mask(timestamps.is_valid())
        date_flags = [match is not None for match in matches]
        two_digit_year_flags = [match is not None and datetimes.has_ambiguous_century(match) for match in matches]
        time_flags = [bool(datetimes.get_match_group(match, "hour")) for match in matches]
        self._add_finding(Finding.TWO_DIGIT_YEAR, self._shapes.broadcast_flags(two_digit_year_flags) & valid_mask)
        self._add_finding(Finding.INVALID_DATETIME, self._shapes.broadcast_flags(date_flags) & ~valid_mask)
        self._add_finding(Finding.HAS_TIME_OF_DAY, self._shapes.broadcast_flags(time_flags) & valid_mask)

    def _profile_number_shape(self, shape_index: int, shape: str) -> None:
        point_number = numbers.parse_number_shape(shape, ".")
        comma_number = numbers.parse_number_shape(shape, ",")
        if comma_number and (comma_number.scale or comma_number.group_separator):
            # The decimal separator may turn out to be ambiguous, and that error quotes an example.
            self._add_example(shape, self._shapes.shape_indexes == shape_index)

        number = point_number or comma_number
        assert number is not None
        decimal_separator = "." if point_number else ","
        if number.has_exponent:  # The shape does not show the number of digits.
            expanded = numbers.normalize_numbers(self._select_values(shape_index), decimal_separator)
            # After this truncation, a value that is too long for any decimal type is still too long.
            truncated = pc.utf8_slice_codeunits(expanded, 0, 2 * column_types.MAX_DIGITS)
            expanded_shapes = compute_shapes(truncated).distinct_shapes
            self._profile.shape_counts.update(
                {EXPANDED_SHAPE_PREFIX + expanded_shape.rstrip("."): 1 for expanded_shape in expanded_shapes}
            )
        elif number.integer_digits == 19 and not number.scale:  # Only some 19-digit integers fit in 64 bits.
            integers = numbers.parse_exact_numbers(self._select_values(shape_index), pa.int64(), decimal_separator)
            if integers.null_count:
                self._profile.findings.add(Finding.OVER_64_BITS)

    def _select_values(self, shape_index: int) -> pa.StringArray:
        return self._text.filter(np.equal(self._shapes.shape_indexes, shape_index))

    def _add_finding(self, finding: Finding, row_mask: Mask) -> None:
        """Record `finding`, with an example, if `row_mask` selects any row."""
        if row_mask.any():
            self._profile.findings.add(finding)
            self._add_example(finding, row_mask)

    def _add_example(self, key: str, row_mask: Mask) -> None:
        row_index = int(row_mask.argmax())
        self._profile.examples[key] = (self._positions[row_index].as_py(), self._text[row_index].as_py())
