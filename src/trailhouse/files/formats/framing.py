"""Splitting of a text stream into frames of complete records, with the line number and byte offset of each.

Arrow's CSV parser reports no line numbers, and lets an unterminated quote consume the following records. Framing the
records first gives every record its line number and raw text, and confines a stray quote to its own line.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trailhouse.conversion.record_stream import ERROR_COLUMN, POSITION_COLUMN
from trailhouse.core.batches import allocate_buffer
from trailhouse.core.errors import SourceError
from trailhouse.core.string_arrays import Mask, find_byte_offsets, nullify_unselected, split_at_offsets, to_numpy_mask
from trailhouse.files.formats.quoting import QuoteSyntax, escape_for_regex
from trailhouse.files.source_file import CHUNK_BYTES

MAX_RECORD_BYTES = 32 << 20
_START_OFFSET_COLUMN = "_start"
_END_OFFSET_COLUMN = "_end"
_LF, _CR = b"\n\r"


@dataclass(frozen=True)
class RecordFrame:
    """A buffer of complete records. Record i is `data[offsets[i]:offsets[i + 1]]`, including its line ending.

    `start_offset` is the offset of `data` in the file's text. `is_last` marks the frame with the file's last record.
    """

    data: memoryview
    start_offset: int
    offsets: NDArray[np.int32]
    line_numbers: NDArray[np.int64]
    misquoted_mask: Mask
    is_last: bool

    def get_record_bytes(self) -> pa.BinaryArray:
        return split_at_offsets(self.data, self.offsets)

    def get_record_texts(self, selected_mask: Mask) -> pa.StringArray:
        records = self.get_record_bytes().view(pa.string())
        return records if selected_mask.all() else records.filter(selected_mask)

    def match_first_byte(self, candidate_bytes: bytes) -> Mask:
        """Return the mask of the records that start with any of `candidate_bytes`."""
        lookup_table = np.zeros(256, np.bool_)
        lookup_table[list(candidate_bytes)] = True
        return lookup_table.take(np.frombuffer(self.data, np.uint8).take(self.offsets[:-1]))

    def find_blank_records(self, blank_characters: str, quote: str = "") -> Mask:
        """Return the mask of the records that contain only `blank_characters` and empty quoted fields."""
        blank_characters += "\r\n\x1a"  # 0x1A is the DOS end-of-file marker.
        blank_mask = self.match_first_byte(f"{blank_characters}{quote}".encode())
        if blank_mask.any():
            pattern = f"[{escape_for_regex(blank_characters)}]"
            if quote:
                pattern += f"|{escape_for_regex(quote * 2)}"
            blank_mask &= to_numpy_mask(pc.match_substring_regex(self.get_record_bytes(), rf"\A(?:{pattern})*\z"))
        return blank_mask

    def select_data_records(self, ignored_mask: Mask, footer_row_count: int | None) -> Mask:
        """Return the mask of the records that are neither in `ignored_mask` nor in the file's footer."""
        data_mask = ~ignored_mask
        if self.is_last and footer_row_count:
            data_mask[np.flatnonzero(data_mask)[-footer_row_count:]] = False
        return data_mask

    def split_records(self, selected_mask: Mask, max_records: int) -> Iterator[tuple[RecordFrame, Mask]]:
        """Yield subframes with at most `max_records` selected records, each with its slice of `selected_mask`."""
        boundaries = [0, *np.flatnonzero(selected_mask)[max_records::max_records].tolist(), len(selected_mask)]
        for start, stop in pairwise(boundaries):
            subframe = replace(
                self,
                offsets=self.offsets[start : stop + 1],
                line_numbers=self.line_numbers[start:stop],
                misquoted_mask=self.misquoted_mask[start:stop],
                is_last=self.is_last and stop == len(selected_mask),
            )
            yield subframe, selected_mask[start:stop]

    def build_batch(self, columns: dict[str, pa.Array], valid_mask: Mask, errors: dict[int, str]) -> pa.RecordBatch:
        """Build a batch, in file order, of the records in `valid_mask` and those in `errors`.

        `columns` has values for the valid records only. A record in `errors`, which maps its index to a reject reason,
        gets a row of NULLs.
        """
        if errors:
            output_mask = valid_mask.copy()
            output_mask[list(errors)] = True
            valid_row_mask = valid_mask[output_mask]
            value_indexes = pa.array(np.cumsum(valid_row_mask) - 1, mask=~valid_row_mask)
            error_indexes = pa.array(np.cumsum(~valid_row_mask) - 1, mask=valid_row_mask)
            columns = {name: values.take(value_indexes) for name, values in columns.items()}
            reasons = pa.array([errors[index] for index in sorted(errors)]).take(error_indexes)
        else:
            output_mask = valid_mask
            reasons = pa.nulls(np.count_nonzero(valid_mask), pa.string())
        file_offsets = self.offsets.astype(np.int64) + self.start_offset
        internal_columns = {
            POSITION_COLUMN: self.line_numbers[output_mask],
            _START_OFFSET_COLUMN: file_offsets[:-1][output_mask],
            _END_OFFSET_COLUMN: file_offsets[1:][output_mask],
            ERROR_COLUMN: reasons,
        }
        return pa.record_batch(columns | internal_columns)


def read_frames(
    stream: IO[bytes], file_name: str, start_offset: int, line_number: int, quoting: QuoteSyntax | None = None
) -> Iterator[RecordFrame]:
    """Yield the records of `stream`, which is positioned at `start_offset` and `line_number` of its file."""
    remainder = memoryview(b"")
    next_chunk = _read_chunk(stream)
    # The line of a quote that was still open after MAX_RECORD_BYTES, and was treated as stray. If it closes later, it
    # began an oversized record instead.
    open_quote_line = None
    while next_chunk:
        data = _concatenate_buffers(remainder, next_chunk)
        next_chunk = _read_chunk(stream)
        if 0 < len(next_chunk) < CHUNK_BYTES:  # The last frame must be large enough to hold any footer.
            data = _concatenate_buffers(data, next_chunk)
            next_chunk = _read_chunk(stream)
        is_last = not next_chunk
        line_offsets = _find_line_offsets(data, is_last)
        check_utf8(data, int(line_offsets[-1]), file_name, line_number)

        if quoting:
            if open_quote_line:
                is_closing = quoting.is_first_quote_closing(data)
                if is_closing:
                    raise _build_size_error(file_name, open_quote_line, "record")
                if is_closing is not None:
                    open_quote_line = None
            max_open_bytes = 0 if is_last else MAX_RECORD_BYTES
            start_mask, misquoted_mask = quoting.find_record_starts(data, line_offsets, max_open_bytes)
            if len(data) > MAX_RECORD_BYTES and misquoted_mask.any():
                line_index = int(np.flatnonzero(misquoted_mask)[-1])
                following_lines = data[line_offsets[line_index + 1] : line_offsets[-1]]
                is_still_open = quoting.is_first_quote_closing(following_lines) is None
                open_quote_line = line_number + line_index if is_still_open else None
        else:
            start_mask = np.ones(len(line_offsets), np.bool_)
            misquoted_mask = np.zeros(len(line_offsets), np.bool_)

        if len(data) > MAX_RECORD_BYTES:
            line_lengths = np.diff(line_offsets, append=len(data))
            if line_lengths.max() > MAX_RECORD_BYTES:
                raise _build_size_error(file_name, line_number + int(line_lengths.argmax()), "line")

        # The last boundary ends the frame. What follows it is an incomplete record, which joins the next chunk.
        boundaries = np.flatnonzero(start_mask)
        frame_size = int(line_offsets[boundaries[-1]])
        if frame_size:
            starts = boundaries[:-1]
            yield RecordFrame(
                data, start_offset, line_offsets[boundaries], line_number + starts, misquoted_mask[starts], is_last
            )
        remainder = data[frame_size:]
        start_offset += frame_size
        line_number += int(boundaries[-1])


class RawRecordReader(ExitStack):
    """A reader of the raw text of records. It opens the file a second time, but only once a record is requested."""

    def __init__(self, open_text: Callable[[], AbstractContextManager[IO[bytes]]]) -> None:
        super().__init__()
        self._open_text = open_text
        self._stream: IO[bytes] | None = None
        self._offset = 0

    def read_raw_records(self, rows: pa.RecordBatch) -> list[str]:
        """Return the text of `rows`, which come from `RecordFrame.build_batch`, without line endings."""
        starts = rows[_START_OFFSET_COLUMN].to_pylist()
        ends = rows[_END_OFFSET_COLUMN].to_pylist()
        if not starts:
            return []
        base_offset = min(starts)
        if self._stream is None or base_offset < self._offset:  # The stream cannot seek backward.
            self.close()
            self._stream = self.enter_context(self._open_text())
            self._offset = 0
        skip_bytes(self._stream, base_offset - self._offset)
        data = self._stream.read(max(ends) - base_offset)
        self._offset = base_offset + len(data)
        return [
            data[start - base_offset : end - base_offset].rstrip(b"\r\n").decode(errors="replace")
            for start, end in zip(starts, ends, strict=True)
        ]


def replace_null_markers(columns: dict[str, pa.Array], null_markers: Sequence[str]) -> dict[str, pa.Array]:
    """Replace the values of `columns` that equal one of `null_markers`, ignoring surrounding spaces, with NULL."""
    if not null_markers:
        return columns
    markers = pa.array([marker.strip(" ") for marker in null_markers], pa.string())
    return {
        name: nullify_unselected(text, ~to_numpy_mask(pc.is_in(pc.ascii_trim(text, " "), markers)))
        for name, text in columns.items()
    }


def count_lines(data: bytes) -> int:
    """Count the line endings in `data`: LF, CR or CRLF."""
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def skip_bytes(stream: IO[bytes], size: int) -> None:
    while size > 0 and (chunk := stream.read(min(size, CHUNK_BYTES))):
        size -= len(chunk)


def check_utf8(data: bytes | memoryview, size: int, file_name: str, line_number: int) -> None:
    """Raise SourceError unless the first `size` bytes of `data`, which starts at `line_number`, are valid UTF-8."""
    try:
        split_at_offsets(data, np.array([0, size], np.int32)).cast(pa.string())
    except pa.ArrowInvalid:
        data = bytes(data[:size])
        valid_prefix = re.split("[\udc80-\udcff]", data.decode(errors="surrogateescape"), maxsplit=1)[0].encode()
        raise SourceError(
            f"{file_name}, line {line_number + count_lines(valid_prefix)}: the byte 0x{data[len(valid_prefix)]:02X} "
            "is not UTF-8. Set encoding (--encoding), such as encoding: cp1252."
        ) from None


def _find_line_offsets(data: memoryview, is_last: bool) -> NDArray[np.int32]:
    """Return the start offset of every complete line in `data`, followed by the end offset of the last one."""
    terminators = find_byte_offsets(data, _LF)
    # A final CR is excluded, because the next chunk may start with its LF.
    carriage_returns = find_byte_offsets(data[:-1], _CR)
    lone_carriage_returns = carriage_returns[np.asarray(data)[carriage_returns + 1] != _LF]
    if len(lone_carriage_returns):
        terminators = np.sort(np.concatenate([terminators, lone_carriage_returns]))
    unterminated_end = [len(data)] if is_last and data[-1] != _LF else []
    return np.concatenate([[0], terminators + 1, unterminated_end], dtype=np.int32, casting="unsafe")


def _read_chunk(stream: IO[bytes]) -> memoryview:
    chunk = allocate_buffer(CHUNK_BYTES)
    return chunk[: stream.readinto(chunk)]  # type: ignore[attr-defined]


def _concatenate_buffers(left: memoryview, right: memoryview) -> memoryview:
    buffer = allocate_buffer(len(left) + len(right))
    np.concatenate([left, right], out=np.asarray(buffer))
    return buffer


def _build_size_error(file_name: str, line_number: int, unit: str) -> SourceError:
    return SourceError(
        f"{file_name}, line {line_number}: this {unit} is over the limit of {MAX_RECORD_BYTES >> 20} MiB. Check the "
        "file's line endings, quotes and encoding."
    )
