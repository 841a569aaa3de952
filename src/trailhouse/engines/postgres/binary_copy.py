"""Encodes rows in the binary format of PostgreSQL's COPY, which the server parses much faster than CSV.

A row is its field count, then each field's length in bytes (-1 for NULL) and its value. All numbers are big-endian.
"""

from collections.abc import Iterator
from itertools import dropwhile, groupby
from typing import Any, NamedTuple

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trailhouse.core import column_types
from trailhouse.core.string_arrays import get_string_buffers, to_numpy_mask

HEADER = memoryview(b"PGCOPY\n\xff\r\n\0" + bytes(8))
TRAILER = memoryview(b"\xff\xff")

_NULL_LENGTH = -1
# PostgreSQL's epoch is 2000-01-01, and Arrow's is 1970-01-01.
_EPOCH_DAYS = 10_957
_EPOCH_MICROSECONDS = _EPOCH_DAYS * 86_400_000_000
_NUMERIC_BASE = 10_000
_NUMERIC_NEGATIVE_SIGN = 0x4000


class _FixedWidthType(NamedTuple):
    postgres_name: str
    # The integer type that has the same width. A float is copied as its bits.
    storage_dtype: str
    epoch_offset: int = 0


_FIXED_WIDTH_TYPES = {
    pa.int16(): _FixedWidthType("int2", "i2"),
    pa.int32(): _FixedWidthType("int4", "i4"),
    pa.int64(): _FixedWidthType("int8", "i8"),
    pa.float32(): _FixedWidthType("float4", "i4"),
    pa.float64(): _FixedWidthType("float8", "i8"),
    pa.date32(): _FixedWidthType("date", "i4", _EPOCH_DAYS),
    pa.time64("us"): _FixedWidthType("time", "i8"),
    column_types.TIMESTAMP: _FixedWidthType("timestamp", "i8", _EPOCH_MICROSECONDS),
    column_types.TIMESTAMPTZ: _FixedWidthType("timestamptz", "i8", _EPOCH_MICROSECONDS),
}
_POSTGRES_NAMES: dict[pa.DataType, tuple[str, ...]] = {
    **{arrow_type: (fixed_type.postgres_name,) for arrow_type, fixed_type in _FIXED_WIDTH_TYPES.items()},
    pa.bool_(): ("bool",),
    column_types.TEXT: ("text", "varchar", "bpchar"),
    pa.binary(): ("bytea",),
}


def can_encode(arrow_type: pa.DataType, type_oid: int) -> bool:
    """Return whether `arrow_type` encodes as the server's type `type_oid`. The binary format converts nothing."""
    if pa.types.is_null(arrow_type):
        return True
    is_numeric = pa.types.is_decimal128(arrow_type) and arrow_type.scale >= 0
    names = ("numeric",) if is_numeric else _POSTGRES_NAMES.get(arrow_type, ())
    return any(psycopg.postgres.types[name].oid == type_oid for name in names)


def encode_batch(batch: pa.RecordBatch) -> memoryview:
    # The join's cost grows with the number of segments, so adjacent fixed-width segments are interleaved first.
    segments: list[pa.Array] = []
    for is_fixed_width, group in groupby(_iter_segments(batch), lambda segment: isinstance(segment, np.ndarray)):
        if is_fixed_width:
            segments.append(_interleave_arrays(list(group), validity=None))
        else:
            segments.extend(group)
    separator = pa.scalar(b"")
    rows = pc.binary_join_element_wise(*segments, separator, null_handling="replace")
    return get_string_buffers(rows)[0].data


def _iter_segments(batch: pa.RecordBatch) -> Iterator[NDArray[Any] | pa.Array]:
    """Yield arrays with one element per row, in wire order: NumPy for fixed width, and Arrow for variable width."""
    yield np.full(batch.num_rows, batch.num_columns, np.int16)
    for column in batch.columns:
        if column.null_count == len(column):
            yield np.full(len(column), _NULL_LENGTH, np.int32)
        elif column.type in (column_types.TEXT, pa.binary()):
            yield pc.fill_null(pc.binary_length(column), _NULL_LENGTH).to_numpy()
            yield column.view(pa.binary())
        else:
            components = _split_into_integers(column)
            value_length = np.int32(sum(component.itemsize for component in components))
            if column.null_count:
                valid_mask = to_numpy_mask(column.is_valid())
                yield np.where(valid_mask, value_length, np.int32(_NULL_LENGTH))
                yield _interleave_arrays(components, pa.py_buffer(np.packbits(valid_mask, bitorder="little")))
            else:
                yield np.full(len(column), value_length)
                yield from components


def _interleave_arrays(arrays: list[NDArray[Any]], validity: pa.Buffer | None) -> pa.BinaryArray:
    """Return, for each row, its elements of `arrays` as concatenated big-endian bytes."""
    row_count = len(arrays[0])
    rows = np.empty(row_count, [(str(index), array.dtype.newbyteorder(">")) for index, array in enumerate(arrays)])
    for index, array in enumerate(arrays):
        rows[str(index)] = array
    offsets = np.arange(0, rows.nbytes + 1, rows.itemsize, dtype=np.int32)
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(rows.view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(), row_count, buffers)


def _split_into_integers(column: pa.Array) -> list[NDArray[Any]]:
    """Return the integers that encode each value of `column`. Those of a NULL are undefined."""
    if column.type == pa.bool_():
        return [to_numpy_mask(column).view(np.uint8)]
    if pa.types.is_decimal(column.type):
        return _split_decimals(column)
    fixed_type = _FIXED_WIDTH_TYPES[column.type]
    values = _view_words(column, fixed_type.storage_dtype, words_per_value=1)[:, 0]
    return [values - fixed_type.epoch_offset if fixed_type.epoch_offset else values]


def _split_decimals(column: pa.Decimal128Array) -> list[NDArray[Any]]:
    """Return the fields of a numeric: digit count, weight of the first digit, sign, scale, and digits."""
    scale: int = column.type.scale
    digits = _compute_numeric_digits(column)
    fraction_digit_count = (scale + 3) // 4
    is_negative = _view_words(column, "i4", words_per_value=4)[:, 3] < 0
    return [
        np.full(len(column), len(digits), np.int16),
        np.full(len(column), len(digits) - 1 - fraction_digit_count, np.int16),
        is_negative * np.int16(_NUMERIC_NEGATIVE_SIGN),
        np.full(len(column), scale, np.int16),
        *digits,
    ]


def _compute_numeric_digits(column: pa.Decimal128Array) -> list[NDArray[np.int16]]:
    """Return the base 10,000 digits of the absolute values, most significant first, by long division."""
    words = _view_words(pc.abs(column), "u4", words_per_value=4)
    limbs = [limb.astype(np.uint64) for limb in dropwhile(lambda limb: not limb.any(), words.T[::-1])]
    digits: list[NDArray[np.int16]] = []
    # The decimal point lies between two digits, so the last digit may hold fewer than four decimal places.
    divisor = 10 ** (column.type.scale % 4 or 4)
    while limbs:
        remainder = np.zeros(len(column), np.uint64)
        for index, limb in enumerate(limbs):
            dividend = remainder << np.uint64(32) | limb
            limbs[index] = dividend // divisor
            remainder = dividend - limbs[index] * divisor
        digits.insert(0, remainder.astype(np.int16) * (_NUMERIC_BASE // divisor))
        if not limbs[0].any():
            del limbs[0]
        divisor = _NUMERIC_BASE
    return digits


def _view_words(column: pa.Array, dtype: str, words_per_value: int) -> NDArray[Any]:
    """Return the data buffer of `column` as a matrix with one row for each value, without copying it."""
    words = np.frombuffer(column.buffers()[1], dtype, (column.offset + len(column)) * words_per_value)
    return words.reshape(-1, words_per_value)[column.offset :]
