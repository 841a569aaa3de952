"""The fast path for text in canonical SQL format: -1234.5, 2024-03-04 and 2024-03-04 10:15:00+01.

Arrow's casts also accept 007, 0x1F and 1e3, and drop trailing zeros, so such values are ruled out before casting.
"""

from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.core import column_types
from trailhouse.core.string_arrays import get_string_buffers

_MINUS, _POINT, _ZERO, _NINE, _COLON = b"-.09:"
_TIMESTAMP_LENGTH = len("2024-03-04 10:15:00")
_YEAR_1000_DAYS = (date(1000, 1, 1) - date(1970, 1, 1)).days
# Earlier values take the general path.
_MIN_VALUE_BY_TYPE = {
    pa.date32(): _YEAR_1000_DAYS,
    column_types.TIMESTAMP: _YEAR_1000_DAYS * 86_400_000_000,
    column_types.TIMESTAMPTZ: _YEAR_1000_DAYS * 86_400_000_000,
}


def cast_canonical_text(text: pa.StringArray, target_type: pa.DataType) -> pa.Array | None:
    """Cast `text` to `target_type`. Return None unless every value is canonical and none would widen the type."""
    with suppress(pa.ArrowInvalid):
        if column_types.is_exact_number(target_type) and _are_canonical_numbers(text, target_type):
            return text.cast(target_type)
        if target_type == pa.date32() or (target_type in _MIN_VALUE_BY_TYPE and _are_complete_timestamps(text)):
            values = text.cast(target_type)
            min_value = pc.min(values).value
            if min_value is None or min_value >= _MIN_VALUE_BY_TYPE[target_type]:
                return values
    return None


def _are_canonical_numbers(text: pa.StringArray, target_type: pa.DataType) -> bool:
    """Return whether `text` has no letter, no redundant leading zero and no more digits than `target_type` holds."""
    data, offsets = get_string_buffers(text)
    if not len(data) or data.min() < _MINUS or data.max() > _NINE:
        return False
    starts, ends = offsets[:-1], offsets[1:]
    digit_starts = starts + (data.take(starts, mode="clip") == _MINUS)
    leading_zero_mask = (data.take(digit_starts, mode="clip") == _ZERO) & (ends - digit_starts > 1)
    if (data[digit_starts[leading_zero_mask] + 1] != _POINT).any():
        return False
    max_integer_digits, max_scale = column_types.get_digit_counts(target_type)
    if pa.types.is_integer(target_type):
        return bool((ends - digit_starts).max() < max_integer_digits)
    point_offsets = pc.fill_null(pc.find_substring(text, "."), -1).to_numpy()
    point_mask = point_offsets >= 0
    scales = (ends - starts - point_offsets - 1)[point_mask]
    integer_digits = np.where(point_mask, starts + point_offsets, ends) - digit_starts
    # The zero of 0.5 is not a significant digit.
    overflow_mask = (integer_digits > max_integer_digits) & ~(leading_zero_mask & (integer_digits == 1))
    return not overflow_mask.any() and bool(((scales > 0) & (scales <= max_scale)).all())


def _are_complete_timestamps(text: pa.StringArray) -> bool:
    """Return whether every value of `text` includes seconds, and has a digit after any decimal point."""
    data, offsets = get_string_buffers(text)
    starts = offsets[:-1][offsets[1:] > offsets[:-1]]
    lengths = np.diff(starts, append=len(data))
    if not len(data) or lengths.min() < _TIMESTAMP_LENGTH:
        return False
    second_ends = starts + _TIMESTAMP_LENGTH
    has_seconds = (data[second_ends - len(":00")] == _COLON) & (data[second_ends - len(":15:00")] == _COLON)
    has_point = (lengths > _TIMESTAMP_LENGTH) & (data.take(second_ends, mode="clip") == _POINT)
    has_fraction = (lengths > _TIMESTAMP_LENGTH + 1) & (data.take(second_ends + 1, mode="clip") - _ZERO < 10)
    return bool((has_seconds & (has_fraction | ~has_point)).all())
