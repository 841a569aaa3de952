"""Vectorized splitting of JSON text at its structural characters: brackets, colons and commas outside strings.

DuckDB's and Arrow's readers convert fractions through a float, and Python's creates an object for every value. So
DuckDB only validates the records, and their values are then sliced from the original text.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import IO

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trailhouse.core import arrow_sql
from trailhouse.core.column_types import TEXT
from trailhouse.core.errors import SourceError
from trailhouse.core.string_arrays import Mask, get_string_buffers, nullify_unselected, split_at_offsets, to_numpy_mask
from trailhouse.files.formats.framing import MAX_RECORD_BYTES, RecordFrame, check_utf8, count_lines
from trailhouse.files.source_file import CHUNK_BYTES

_QUOTE, _BACKSLASH, _COMMA, _COLON, _OPEN_BRACE, _CLOSE_BRACE, _SPACE = b'"\\,:{} '
_WHITESPACE = " \t\r\n"
_BRACE_BIT = 0x20  # Setting this bit maps [ to { and ] to }, so that one comparison matches both.

type _ByteArray = NDArray[np.uint8]
type _Bitset = NDArray[np.int64]


@dataclass(frozen=True)
class ObjectMembers:
    """The key-value pairs of some JSON objects.

    Member i belongs to the object `row_indexes[i]`. Its key is `keys[key_indexes[i]]`, and its value, preceded by a
    colon, is `segments[value_indexes[i]]`.
    """

    keys: list[str]
    row_indexes: NDArray[np.intp]
    key_indexes: NDArray[np.intp]
    value_indexes: NDArray[np.intp]
    segments: pa.StringArray

    def build_value_index_matrix(self, object_count: int) -> tuple[NDArray[np.int32], Mask]:
        """Return the value's segment index by key and object, or -1, and the mask of objects with a duplicate key."""
        matrix = np.full((len(self.keys), object_count), -1, np.int32)
        cell_indexes = self.key_indexes * object_count + self.row_indexes
        matrix.ravel()[cell_indexes] = self.value_indexes
        # A member whose cell was overwritten shares its key with another member of the same object.
        duplicate_key_mask = np.zeros(object_count, np.bool_)
        duplicate_key_mask[self.row_indexes[matrix.take(cell_indexes) != self.value_indexes]] = True
        return matrix, duplicate_key_mask


def find_valid_objects(texts: pa.StringArray) -> Mask:
    """Return the mask of the `texts` that are valid JSON objects."""
    with _get_validator_connection().cursor() as cursor:
        is_valid = arrow_sql.evaluate_expression("json_valid(value)", texts, cursor)
    return to_numpy_mask(pc.and_(is_valid, pc.match_substring_regex(texts, r"\A\s*\{")))


def exceeds_depth(text: str, max_depth: int) -> bool:
    """Return whether the brackets in `text`, which may be malformed, are nested over `max_depth` levels deep."""
    if text.count("{") + text.count("[") <= max_depth:
        return False
    _, _, depths = _find_structural_characters(np.frombuffer(text.encode(), np.uint8))
    return bool(depths.max(initial=0) > max_depth)


def split_object_members(objects: pa.StringArray) -> ObjectMembers:
    """Split `objects`, which must be valid JSON objects, into their top-level members."""
    data, _ = get_string_buffers(objects)
    offsets, characters, depths = _find_structural_characters(data)
    top_level_mask = depths == 1
    characters = characters[top_level_mask]
    # Every segment starts with a structural character. A value's starts with a colon, and its key's precedes it.
    segment_offsets = np.concatenate([offsets[top_level_mask], [len(data)]], dtype=np.int32)
    segments = split_at_offsets(data.data, segment_offsets).view(TEXT)
    value_indexes = np.flatnonzero(characters == _COLON)

    # Segments that differ only in whitespace or escapes decode to the same key.
    key_segments = segments.take(value_indexes - 1).dictionary_encode()
    indexes_by_key: dict[str, int] = {}
    distinct_key_indexes = [
        indexes_by_key.setdefault(json.loads(segment[1:]), len(indexes_by_key))
        for segment in key_segments.dictionary.to_pylist()
    ]
    key_indexes = np.array(distinct_key_indexes, np.intp).take(key_segments.indices.to_numpy())

    first_member_indexes = value_indexes.searchsorted(np.flatnonzero(characters == _OPEN_BRACE))
    member_counts = np.diff(first_member_indexes, append=len(value_indexes))
    row_indexes = np.arange(len(member_counts)).repeat(member_counts)
    return ObjectMembers(list(indexes_by_key), row_indexes, key_indexes, value_indexes, segments)


def parse_json_values(segments: pa.StringArray, decimal_separator: str) -> tuple[pa.StringArray, Mask]:
    """Return the text of the values in `segments`, and the mask of those that are neither strings nor null.

    Strings are unescaped, nested values are minified, and numbers are written with `decimal_separator`.
    """
    text = pc.ascii_trim(segments, ":" + _WHITESPACE)
    text = nullify_unselected(text, to_numpy_mask(pc.not_equal(text, "null")))
    data, offsets = get_string_buffers(text)
    present_mask = offsets[1:] > offsets[:-1]
    if not len(data):
        return text, present_mask
    first_bytes = data.take(offsets[:-1], mode="clip")
    string_mask = present_mask & (first_bytes == _QUOTE)
    non_string_mask = present_mask & ~string_mask
    if not non_string_mask.any():
        return _decode_strings(text), non_string_mask

    nested_mask = present_mask & (first_bytes | _BRACE_BIT == _OPEN_BRACE)
    if string_mask.any():
        text = pc.replace_with_mask(text, string_mask, _decode_strings(text.filter(string_mask)))
    if nested_mask.any():
        text = pc.replace_with_mask(text, nested_mask, _minify_json(text.filter(nested_mask)))
    scalar_mask = non_string_mask & ~nested_mask
    if decimal_separator != "." and scalar_mask.any():
        localized = pc.replace_substring(text.filter(scalar_mask), ".", decimal_separator)
        text = pc.replace_with_mask(text, scalar_mask, localized)
    return text, non_string_mask


def read_array_frames(stream: IO[bytes], file_name: str, start_offset: int, line_number: int) -> Iterator[RecordFrame]:
    """Yield the elements of a JSON array as records, numbered from 1.

    `stream` is positioned after the opening bracket, at `start_offset` and `line_number` of its file. Every record ends
    with a space that replaces the following comma or bracket.
    """
    pending = b""
    element_number = 1
    while chunk := stream.read(CHUNK_BYTES):
        pending += chunk
        data = np.frombuffer(pending, np.uint8).copy()
        terminators, is_last = _find_element_terminators(data)
        offsets = np.append(0, terminators + 1).astype(np.int32)
        frame_size = int(offsets[-1])
        if np.diff(offsets, append=len(pending)).max() > MAX_RECORD_BYTES:
            raise SourceError(
                f"{file_name} has an element of over {MAX_RECORD_BYTES >> 20} MiB, the limit, after line "
                f"{line_number}. Check that its quotes and brackets are closed."
            )
        check_utf8(pending, frame_size, file_name, line_number)
        data[terminators] = _SPACE
        if frame_size:
            element_numbers = np.arange(element_number, element_number + len(terminators))
            misquoted_mask = np.zeros(len(terminators), np.bool_)
            yield RecordFrame(data.data, start_offset, offsets, element_numbers, misquoted_mask, is_last)
        line_number += count_lines(pending[:frame_size])
        start_offset += frame_size
        element_number += len(terminators)
        pending = pending[frame_size:]
        if is_last:
            if pending.strip() or any(map(bytes.strip, iter(lambda: stream.read(CHUNK_BYTES), b""))):
                raise SourceError(
                    f"{file_name}, line {line_number}: unexpected data after the end of the JSON array. Remove it."
                )
            return
    raise SourceError(f"{file_name} is truncated or corrupt: its JSON array is not closed. Get a complete copy of it.")


@cache
def _get_validator_connection() -> duckdb.DuckDBPyConnection:
    """Return a connection without the shared one's memory limit. MAX_RECORD_BYTES bounds its memory use instead."""
    return duckdb.connect()


def _find_element_terminators(data: _ByteArray) -> tuple[NDArray[np.intp], bool]:
    """Return the offset of the comma or bracket after every complete element, and whether the array ends in `data`."""
    offsets, characters, depths = _find_structural_characters(data)
    # An element's own brackets have a depth of at least 1, so a bracket at depth 0 closes the array.
    terminators = offsets[(depths == 0) & (characters != _COLON)]
    bracket_indexes = np.flatnonzero(data[terminators] != _COMMA)
    if len(bracket_indexes):
        return terminators[: bracket_indexes[0] + 1], True
    return terminators, False


def _find_structural_characters(data: _ByteArray) -> tuple[NDArray[np.intp], _ByteArray, NDArray[np.int32]]:
    """Return the offset, byte value and nesting depth of every structural character. A bracket is inside itself."""
    folded = data | _BRACE_BIT
    separators = _pack_bits(data == _COMMA) | _pack_bits(data == _COLON)
    brackets = _pack_bits(folded == _OPEN_BRACE) | _pack_bits(folded == _CLOSE_BRACE)
    offsets = _find_offsets_outside_strings(data, separators | brackets)
    characters = data.take(offsets)
    bracket_indexes = np.flatnonzero(characters > _COLON)
    closing_mask = characters[bracket_indexes] | _BRACE_BIT == _CLOSE_BRACE
    # The depth is constant in runs. It changes at an opening bracket, and just after a closing one.
    run_depths = np.cumsum(np.append(0, np.where(closing_mask, -1, 1)), dtype=np.int32)
    run_lengths = np.diff(bracket_indexes + closing_mask, prepend=0, append=len(offsets))
    return offsets, characters, run_depths.repeat(run_lengths)


def _find_offsets_outside_strings(data: _ByteArray, candidates: _Bitset) -> NDArray[np.intp]:
    """Return the offsets of the bytes that are set in `candidates` and are not inside a JSON string."""
    quote_mask = data == _QUOTE
    backslashes = np.flatnonzero(data[:-1] == _BACKSLASH)
    # In a run of backslashes, the first, third and so on escape the next byte.
    run_starts = np.maximum.accumulate(np.where(np.diff(backslashes, prepend=-2) > 1, backslashes, 0))
    quote_mask[backslashes[(backslashes - run_starts) % 2 == 0] + 1] = False
    # A byte is in a string if the number of quotes up to it is odd. Compute that prefix XOR within every word, and
    # then carry the parity of the preceding words.
    in_string = _pack_bits(quote_mask)
    for shift in (1, 2, 4, 8, 16, 32):
        in_string ^= in_string << shift
    in_string[1:] ^= np.bitwise_xor.accumulate(in_string[:-1] >> 63)
    return np.flatnonzero(np.unpackbits((candidates & ~in_string).view(np.uint8), bitorder="little").view(np.bool_))


def _pack_bits(mask: Mask) -> _Bitset:
    """Pack `mask` into 64-bit words. They are signed, so that `>> 63` copies a word's last bit to all of its bits."""
    packed = np.packbits(mask, bitorder="little")
    return np.append(packed, np.zeros(-len(packed) % 8, np.uint8)).view("<i8")


def _decode_strings(literals: pa.StringArray) -> pa.StringArray:
    """Decode JSON string `literals`. Only those with an escape sequence go through Python."""
    contents = pc.binary_slice(literals.view(pa.binary()), 1, -1).view(TEXT)
    data, offsets = get_string_buffers(contents)
    backslashes = np.flatnonzero(data == _BACKSLASH)
    if not len(backslashes):
        return contents
    escaped_mask = np.diff(backslashes.searchsorted(offsets)) > 0
    decoded = json.loads(f"[{','.join(literals.filter(escaped_mask).to_pylist())}]")
    return pc.replace_with_mask(contents, escaped_mask, pa.array(decoded, TEXT))


def _minify_json(texts: pa.StringArray) -> pa.StringArray:
    """Remove whitespace between tokens, and trailing commas, which DuckDB's validator accepts."""
    data, _ = get_string_buffers(texts)
    texts = _delete_bytes_outside_strings(texts, data <= _SPACE)
    data, _ = get_string_buffers(texts)
    return _delete_bytes_outside_strings(texts, (data == _COMMA) & (np.roll(data, -1) | _BRACE_BIT == _CLOSE_BRACE))


def _delete_bytes_outside_strings(texts: pa.StringArray, byte_mask: Mask) -> pa.StringArray:
    if not byte_mask.any():
        return texts
    data, offsets = get_string_buffers(texts)
    deleted_offsets = _find_offsets_outside_strings(data, _pack_bits(byte_mask))
    new_offsets = (offsets - deleted_offsets.searchsorted(offsets)).astype(np.int32)
    return split_at_offsets(np.delete(data, deleted_offsets).data, new_offsets).view(TEXT)
