"""Vectorized operations on the buffers of Arrow string arrays."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trailhouse.core.batches import allocate_buffer

type Mask = NDArray[np.bool_]

_DIGITS_TO_NINE = bytes.maketrans(b"012345678", b"999999999")
_MAX_SHAPE_BYTES = 128
# The length in bytes of a number's sign, indexed by its first byte. 0xE2 starts U+2212, the Unicode minus sign.
_SIGN_LENGTHS = np.zeros(256, np.intp)
_SIGN_LENGTHS[list(b"-+(\xe2")] = 1, 1, 1, 3


def get_string_buffers(strings: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Return the data and the offsets of `strings`. String i is `data[offsets[i]:offsets[i + 1]]`; offsets[0] is 0."""
    _, offset_buffer, data_buffer = strings.buffers()
    offsets = np.frombuffer(offset_buffer or bytes(4), np.int32)[strings.offset : strings.offset + len(strings) + 1]
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    if offsets[0]:
        offsets = offsets - offsets[0]
    return data, offsets


def split_at_offsets(data: bytes | memoryview, offsets: NDArray[np.int32]) -> pa.BinaryArray:
    """Return the slices of `data` between consecutive `offsets`, without copying."""
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])


def find_byte_offsets(data: bytes | memoryview, byte: int) -> NDArray[np.intp]:
    """Return the offset of every occurrence of `byte` in `data`."""
    match_mask = np.frombuffer(allocate_buffer(len(data)), np.bool_)
    np.equal(np.frombuffer(data, np.uint8), byte, out=match_mask)
    return np.flatnonzero(match_mask) if match_mask.any() else np.empty(0, np.intp)


def to_numpy_mask(flags: pa.BooleanArray) -> Mask:
    """Convert the Arrow booleans `flags` to a NumPy mask in which NULL is false."""
    if flags.null_count:
        flags = pc.fill_null(flags, False)
    mask: Mask = flags.to_numpy(zero_copy_only=False)
    return mask


def nullify_unselected(values: pa.Array, selected_mask: Mask) -> pa.Array:
    """Return `values` with NULL wherever `selected_mask` is false."""
    return values if selected_mask.all() else pc.if_else(selected_mask, values, pa.scalar(None, values.type))


@dataclass(frozen=True)
class ValueShapes:
    """A column's values, dictionary-encoded by shape.

    A value's shape is its text with every digit replaced by 9, except a leading zero: -12.50 has the shape -99.99, and
    007 has the shape 099. A column of numbers or dates has few distinct shapes, so Python code classifies each shape
    once and NumPy broadcasts the result to the rows.
    """

    distinct_shapes: list[str]
    shape_indexes: NDArray[np.int32]  # By row. NULL has the index len(distinct_shapes).

    def broadcast_flags(self, shape_flags: list[bool]) -> Mask:
        """Expand `shape_flags`, which has one flag per distinct shape, to one flag per row. NULL is false."""
        return np.array([*shape_flags, False])[self.shape_indexes]

    def count_values(self) -> dict[str, int]:
        """Return the number of values of every shape."""
        return dict(zip(self.distinct_shapes, np.bincount(self.shape_indexes).tolist(), strict=False))

    def group_rows(self) -> Iterator[tuple[str, NDArray[np.intp]]]:
        """Return every shape with the indexes of its rows."""
        # A narrow integer type lets NumPy use a radix sort.
        sort_keys = self.shape_indexes.astype(np.min_scalar_type(len(self.distinct_shapes)))
        sorted_rows = np.argsort(sort_keys, kind="stable")
        group_ends = np.cumsum(np.bincount(self.shape_indexes))
        return zip(self.distinct_shapes, np.split(sorted_rows, group_ends[:-1]), strict=False)


def compute_shapes(text: pa.StringArray) -> ValueShapes:
    data, offsets = get_string_buffers(text)
    if len(data) > _MAX_SHAPE_BYTES:
        # A long value cannot be a number or a date, so a placeholder avoids copying it.
        long_mask = np.diff(offsets) > _MAX_SHAPE_BYTES
        if long_mask.any():
            text = pc.if_else(long_mask & to_numpy_mask(text.is_valid()), "too long", text)
            data, offsets = get_string_buffers(text)

    # The padding makes the offset of a trailing empty value a valid index.
    shape_data = np.frombuffer(bytearray(data).translate(_DIGITS_TO_NINE) + bytes(4), np.uint8)
    digit_starts = offsets[:-1].astype(np.intp)
    digit_starts += _SIGN_LENGTHS[shape_data[digit_starts]]
    digit_starts = digit_starts[digit_starts < offsets[1:]]
    shape_data[digit_starts[data[digit_starts] == ord("0")]] = ord("0")

    validity = pc.is_valid(text).buffers()[1] if text.null_count else None
    shapes = pa.Array.from_buffers(pa.string(), len(text), [validity, pa.py_buffer(offsets), pa.py_buffer(shape_data)])
    encoded = shapes.dictionary_encode()
    indexes = encoded.indices
    if indexes.null_count:
        indexes = pc.fill_null(indexes, len(encoded.dictionary))
    return ValueShapes(encoded.dictionary.to_pylist(), indexes.to_numpy())
