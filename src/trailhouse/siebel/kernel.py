"""Numba-compiled loops that parse audit logs in Arrow string buffers.

    log     = section*
    section = token(letter + count), then `count` tokens
    token   = decimal length, "*", that many characters

The loops allocate nothing and release the GIL, so they can run in parallel threads. They assume that the Arrow
offsets are valid, and assume nothing about the bytes.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

type ByteArray = NDArray[np.uint8]
type IntArray = NDArray[np.int32]

# These codes are plain integers because the loops store them in arrays and compute indexes from them.
# Parse statuses. Those up to LIST_MISSING indicate a truncated log.
OK = 0
UNEXPECTED_END = 1
LIST_MISSING = 2
LENGTH_MISSING = 3
SPLITS_CHARACTER = 4
BAD_HEADER = 5
UNKNOWN_SECTION = 6
DUPLICATE_SECTION = 7
VALUE_COUNT_MISMATCH = 8
# Length units, in the order in which they are tried.
CHARACTERS, UTF16_UNITS, UTF8_BYTES = range(3)
# Field kinds.
COLUMN, JOINED, NO_FIELD = range(3)
# The three lists of a field kind.
FIELD_NAMES, NEW_VALUES, OLD_VALUES = range(3)
# The first axis of the output arrays `errors` and `rows`.
ERROR_STATUS, ERROR_OFFSET = range(2)
ROW_LOG_INDEX, ROW_POSITION, ROW_KIND = range(3)

EXPORT_TRUNCATION_LENGTH = 4000
SECTION_COUNT = 6

# Maps a section letter to its slot, which is 3 * field kind + list. Any other byte maps to _ABSENT.
_SLOTS = np.array([b"CNOJLK".find(byte) for byte in range(256)], np.int8)
_ABSENT = -1
# Larger than any length or offset, and small enough not to overflow.
_MAX_NUMBER = 1 << 40
_ASTERISK, _ZERO, _NINE = b"*09"


def _compile_function[FunctionT: Callable[..., Any]](function: FunctionT) -> FunctionT:
    options: dict[str, Any] = {"nogil": True, "_nrt": False}
    try:
        return cast(FunctionT, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No cache directory is writable.
        return cast(FunctionT, numba.njit(**options)(function))


def _inline_function[FunctionT: Callable[..., Any]](function: FunctionT) -> FunctionT:
    return cast(FunctionT, numba.njit(inline="always")(function))


@_inline_function
def _read_byte(data: ByteArray, offset: int) -> int:
    # An unsigned index avoids Numba's check for negative indexes.
    return int(data[np.uint64(offset)])


@_inline_function
def _is_continuation_byte(data: ByteArray, offset: int) -> bool:
    return _read_byte(data, offset) & 0xC0 == 0x80


@_inline_function
def _read_number(data: ByteArray, offset: int, end: int) -> tuple[int, int]:
    """Return the decimal number at `offset`, and the offset after its last digit."""
    value = 0
    while offset < end and _ZERO <= _read_byte(data, offset) <= _NINE:
        value = min(value * 10 + _read_byte(data, offset) - _ZERO, _MAX_NUMBER)
        offset += 1
    return value, offset


@_inline_function
def _read_token(data: ByteArray, offset: int, end: int, unit: int) -> tuple[int, int, int]:
    """Return the status and the text's start and stop offsets, for the token whose length prefix is at `offset`."""
    length, separator = _read_number(data, offset, end)
    start = separator + 1
    stop = start
    status = OK
    if separator == end:
        status = UNEXPECTED_END
    elif separator == offset or _read_byte(data, separator) != _ASTERISK:
        status = LENGTH_MISSING
    elif length > end - start:
        status = UNEXPECTED_END
    elif unit == UTF8_BYTES:
        stop += length
        if stop < end and _is_continuation_byte(data, stop):
            status = SPLITS_CHARACTER
    else:
        while length > 0 and stop < end:
            # A four-byte UTF-8 sequence is a surrogate pair in UTF-16.
            length -= 2 if unit == UTF16_UNITS and _read_byte(data, stop) >= 0xF0 else 1
            stop += 1
            while stop < end and _is_continuation_byte(data, stop):
                stop += 1
        if length != 0:
            status = UNEXPECTED_END if length > 0 else SPLITS_CHARACTER
    return status, start, stop


@_compile_function
def _scan_sections(
    data: ByteArray, offset: int, end: int, unit: int, is_modify: bool, starts: IntArray, counts: IntArray
) -> tuple[int, int]:
    """Validate one log, and return the status and the offset of the error.

    Store each section's first token offset in `starts` and its token count in `counts`, indexed by slot.
    """
    for slot in range(SECTION_COUNT):
        counts[slot] = _ABSENT
        starts[slot] = offset
    while offset < end:
        status, start, stop = _read_token(data, offset, end, unit)
        if status != OK:
            return status, offset
        token_count, digits_end = _read_number(data, start + 1, stop)
        if stop - start < 2 or digits_end != stop:
            return BAD_HEADER, offset
        slot = _SLOTS[_read_byte(data, start)]
        if slot == _ABSENT:
            return UNKNOWN_SECTION, offset
        if counts[slot] != _ABSENT:
            return DUPLICATE_SECTION, offset
        offset = stop
        starts[slot] = offset
        for _ in range(token_count):
            status, start, stop = _read_token(data, offset, end, unit)
            if status != OK:
                return status, offset
            offset = stop
        counts[slot] = token_count
    for names_slot in (3 * COLUMN, 3 * JOINED):
        field_count = max(counts[names_slot], 0)
        value_list_count = 0
        for slot in (names_slot + NEW_VALUES, names_slot + OLD_VALUES):
            if counts[slot] == field_count:
                value_list_count += 1
            elif counts[slot] != _ABSENT:
                return VALUE_COUNT_MISMATCH, starts[slot]
        if field_count > 0 and value_list_count < (2 if is_modify else 1):
            return LIST_MISSING, end
    return OK, end


@_inline_function
def _count_characters(data: ByteArray, start: int, stop: int) -> int:
    count = 0
    for offset in range(start, stop):
        count += not _is_continuation_byte(data, offset)
    return count


@_inline_function
def _parse_log(
    data: ByteArray, start: int, end: int, is_modify: bool, starts: IntArray, counts: IntArray
) -> tuple[int, int, int]:
    """Try each length unit in turn, and return the status, the offset of the error and the last unit tried.

    If no unit parses, return the most likely error: a truncation if there is one, else the one at the highest offset.
    """
    character_count = _count_characters(data, start, end)
    best_status = OK
    best_offset = start
    best_rank = -1
    # All units are equal in ASCII text, and counting bytes is the fastest.
    unit = UTF8_BYTES if character_count == end - start else CHARACTERS
    while True:
        status, offset = _scan_sections(data, start, end, unit, is_modify, starts, counts)
        rank = offset + (_MAX_NUMBER if status <= LIST_MISSING else 0)
        if status == OK or rank > best_rank:
            best_status = status
            best_offset = offset
            best_rank = rank
        # With a smaller unit, a truncated value could parse as a complete one.
        is_truncated = status == UNEXPECTED_END and character_count == EXPORT_TRUNCATION_LENGTH
        if status == OK or is_truncated or unit == UTF8_BYTES:
            break
        unit += 1
    return best_status, best_offset, unit


@_compile_function
def _copy_tokens(
    data: ByteArray, offset: int, end: int, unit: int, count: int, text: ByteArray, text_offsets: IntArray, row: int
) -> None:
    """Append `count` tokens from `offset` to one output column, or empty strings if `offset` is `_ABSENT`."""
    size = int(text_offsets[row])
    for token_index in range(count):
        if offset != _ABSENT:
            _, start, offset = _read_token(data, offset, end, unit)
            for byte_index in range(offset - start):
                text[np.uint64(size + byte_index)] = data[np.uint64(start + byte_index)]
            size += offset - start
        text_offsets[row + token_index + 1] = size


@_compile_function
def decode_buffers(
    data: ByteArray,
    offsets: IntArray,
    modify_mask: NDArray[np.bool_],
    emit_fields: bool,
    scratch: IntArray,
    errors: IntArray,
    rows: IntArray,
    text: ByteArray,
    text_offsets: IntArray,
) -> int:
    """Parse each log, store its status and the character offset of its error in `errors`, and return the row count.

    With `emit_fields`, write one row per field: its log index, position and kind to `rows`, and its name, new value
    and old value to `text` and `text_offsets`. A log without fields gives one row, and an invalid log gives none.
    """
    starts = scratch[0]
    counts = scratch[1]
    row = 0
    for log_index in range(len(offsets) - 1):
        start = int(offsets[log_index])
        end = int(offsets[log_index + 1])
        status, error_offset, unit = _parse_log(data, start, end, modify_mask[log_index], starts, counts)
        errors[ERROR_STATUS, log_index] = status
        if status != OK:
            errors[ERROR_OFFSET, log_index] = _count_characters(data, start, error_offset)
        elif emit_fields:
            first_row = row
            first_kind = JOINED if starts[3 * JOINED] < starts[3 * COLUMN] else COLUMN
            is_empty = counts[3 * COLUMN] <= 0 and counts[3 * JOINED] <= 0
            for kind in (first_kind, 1 - first_kind):
                field_count = 1 if is_empty and kind == first_kind else max(counts[3 * kind], 0)
                for list_index in range(3):
                    slot = 3 * kind + list_index
                    offset = int(starts[slot]) if counts[slot] > 0 else _ABSENT
                    _copy_tokens(data, offset, end, unit, field_count, text[list_index], text_offsets[list_index], row)
                for _ in range(field_count):
                    rows[ROW_LOG_INDEX, row] = log_index
                    rows[ROW_POSITION, row] = row - first_row + 1
                    rows[ROW_KIND, row] = NO_FIELD if is_empty else kind
                    row += 1
    return row


@_compile_function
def update_fnv1a_hashes(data: ByteArray, offsets: IntArray, hashes: NDArray[np.uint64]) -> None:
    """Update each of `hashes` with its string, by FNV-1a. Warehouses store the results, so this must never change."""
    prime = np.uint64(0x100000001B3)
    for index in range(len(hashes)):
        value = hashes[index] * prime
        for offset in range(offsets[index], offsets[index + 1]):
            value = (value ^ np.uint64(_read_byte(data, offset))) * prime
        hashes[index] = value
