"""Parsing of numbers from text, without changing a digit. See `ValueShapes` for the meaning of a shape."""

import re
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.core import column_types
from trailhouse.core.string_arrays import compute_shapes, nullify_unselected, to_numpy_mask

_NEUTRAL_GROUP_SEPARATORS = " \u00a0\u202f'\u2019"  # Valid with either decimal separator.
_MINUS_SIGNS = "-\u2212"
_CANONICAL_SHAPE = re.compile(r"-?(0|9+)(\.9+)?")
# A negative number has a leading minus, a trailing minus or parentheses, and only one of them.
_SHAPE_PATTERNS_BY_DECIMAL_SEPARATOR = {
    decimal_separator: re.compile(
        rf"(?:(?P<parenthesis>\()|(?P<sign>[{_MINUS_SIGNS}+]))?"
        rf"(?P<integer>0|9+|9{{1,3}}(?P<group>[{group_separator}{_NEUTRAL_GROUP_SEPARATORS}])999(?:(?P=group)999)*)?"
        rf"(?:[{decimal_separator}](?P<fraction>9+))?"
        r"(?P<exponent>[eE][+-]?9{1,3})?"
        r"(?(parenthesis)\)|(?(sign)|-?))"
    )
    for decimal_separator, group_separator in [(".", ","), (",", ".")]
}
_NON_FINITE_PATTERN = r"^(?i:nan|[+-]?inf(inity)?)$"


@dataclass(frozen=True)
class NumberShape:
    """The properties that all numbers of one shape share. A sole leading zero is not counted in `integer_digits`."""

    integer_digits: int
    scale: int
    group_separator: str | None
    has_exponent: bool
    has_nonstandard_sign: bool


@lru_cache(maxsize=4096)
def parse_number_shape(shape: str, decimal_separator: str) -> NumberShape | None:
    """Parse `shape` as a number that uses `decimal_separator`. Return None if it is not one."""
    match = _SHAPE_PATTERNS_BY_DECIMAL_SEPARATOR[decimal_separator].fullmatch(shape)
    if not match or not (match["integer"] or match["fraction"]):
        return None
    return NumberShape(
        integer_digits=(match["integer"] or "").count("9"),
        scale=len(match["fraction"] or ""),
        group_separator=match["group"],
        has_exponent=bool(match["exponent"]),
        has_nonstandard_sign=bool(match["parenthesis"]) or match["sign"] not in (None, "-") or shape.endswith("-"),
    )


def normalize_numbers(text: pa.StringArray, decimal_separator: str, *, expand_exponents: bool = True) -> pa.StringArray:
    """Rewrite the numbers in `text` in the canonical form -1234.5, and replace other values with NULL."""
    shapes = compute_shapes(text)
    number_shapes = {
        shape: number for shape in shapes.distinct_shapes if (number := parse_number_shape(shape, decimal_separator))
    }
    if len(number_shapes) < len(shapes.distinct_shapes):
        number_mask = shapes.broadcast_flags([shape in number_shapes for shape in shapes.distinct_shapes])
        text = nullify_unselected(text, number_mask)
    noncanonical_shapes = {
        shape: number
        for shape, number in number_shapes.items()
        if number.group_separator or not _CANONICAL_SHAPE.fullmatch(shape)
    }
    if not noncanonical_shapes:
        return text
    rewrite_mask = shapes.broadcast_flags([shape in noncanonical_shapes for shape in shapes.distinct_shapes])
    rewritten = _rewrite_numbers(text.filter(rewrite_mask), list(noncanonical_shapes.values()), expand_exponents)
    return pc.replace_with_mask(text, rewrite_mask, rewritten)


def parse_exact_numbers(text: pa.StringArray, target_type: pa.DataType, decimal_separator: str) -> pa.Array:
    """Parse `text` as integers or decimals. A value that `target_type` cannot hold exactly becomes NULL."""
    max_digits, max_scale = column_types.get_digit_counts(target_type)
    shapes = compute_shapes(text)
    if decimal_separator != "." or not all(map(_CANONICAL_SHAPE.fullmatch, shapes.distinct_shapes)):
        normalized = normalize_numbers(text, decimal_separator)
        if normalized is not text:
            text = normalized
            shapes = compute_shapes(text)
    number_shapes = [parse_number_shape(shape, ".") for shape in shapes.distinct_shapes]

    # Digits beyond the scale are acceptable if they are zeros.
    excess_mask = shapes.broadcast_flags([number is not None and number.scale > max_scale for number in number_shapes])
    if excess_mask.any():
        trimmed = pc.ascii_rtrim(pc.ascii_rtrim(text.filter(excess_mask), "0"), ".")
        text = pc.replace_with_mask(text, excess_mask, trimmed)
        shapes = compute_shapes(text)
        number_shapes = [parse_number_shape(shape, ".") for shape in shapes.distinct_shapes]

    fit_flags = [
        number is not None and number.integer_digits <= max_digits and number.scale <= max_scale
        for number in number_shapes
    ]
    if not all(fit_flags):
        text = nullify_unselected(text, shapes.broadcast_flags(fit_flags))
    may_overflow = any(number and number.integer_digits >= max_digits for number in number_shapes)
    if may_overflow and not pa.types.is_decimal(target_type):
        return _cast_integers_in_range(text, target_type, max_digits)
    return text.cast(target_type)


def parse_floats(text: pa.StringArray, target_type: pa.DataType, decimal_separator: str) -> pa.Array:
    """Parse `text` to the nearest floats. A value that is not a number, or that overflows, becomes NULL."""
    floats = normalize_numbers(text, decimal_separator, expand_exponents=False).cast(target_type)
    floats = nullify_unselected(floats, to_numpy_mask(pc.is_finite(floats)))
    if floats.null_count == text.null_count:
        return floats
    # NaN and infinity are valid only where the text names them.
    non_finite_mask = to_numpy_mask(pc.match_substring_regex(text, _NON_FINITE_PATTERN))
    return pc.coalesce(floats, nullify_unselected(text, non_finite_mask).cast(target_type))


def _rewrite_numbers(text: pa.StringArray, number_shapes: list[NumberShape], expand_exponents: bool) -> pa.StringArray:
    """Rewrite `text` in canonical form, running only the steps that one of its `number_shapes` needs."""
    for group_separator in {number.group_separator for number in number_shapes if number.group_separator}:
        text = pc.replace_substring(text, group_separator, "")
    text = pc.replace_substring(text, ",", ".")
    if any(number.has_nonstandard_sign for number in number_shapes):
        signs = pc.if_else(pc.match_substring_regex(text, f"^[{_MINUS_SIGNS}(]|-$"), "-", "")
        text = pc.binary_join_element_wise(signs, pc.utf8_trim(text, f"()+{_MINUS_SIGNS}"), "")
    if any(number.integer_digits == 0 for number in number_shapes):
        text = pc.replace_substring_regex(text, r"^(-?)\.", r"\10.")  # .5 becomes 0.5.
    if expand_exponents and any(number.has_exponent for number in number_shapes):
        exponent_mask = to_numpy_mask(pc.match_substring(text, "e", ignore_case=True))
        expanded = [format(Decimal(value), "f") for value in text.filter(exponent_mask).to_pylist()]
        text = pc.replace_with_mask(text, exponent_mask, pa.array(expanded, pa.string()))
    return text


def _cast_integers_in_range(text: pa.StringArray, integer_type: pa.DataType, max_digits: int) -> pa.Array:
    """Cast `text`, whose values have at most `max_digits` digits, to `integer_type`, with NULL for an overflow."""
    decimals = text.cast(pa.decimal128(max_digits, 0))
    limits = np.iinfo(f"int{integer_type.bit_width}")
    min_value = pa.scalar(Decimal(limits.min), decimals.type)
    max_value = pa.scalar(Decimal(limits.max), decimals.type)
    in_range_mask = to_numpy_mask(pc.and_(pc.greater_equal(decimals, min_value), pc.less_equal(decimals, max_value)))
    return nullify_unselected(decimals, in_range_mask).cast(integer_type)
