"""Detection of a delimited file's delimiter, and of the offset where its data starts, from a sample."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import IO, NamedTuple

from trailhouse.config import FileOptions
from trailhouse.core.errors import SourceError
from trailhouse.files.formats.fixed_width import compute_column_spans
from trailhouse.files.formats.framing import MAX_RECORD_BYTES, check_utf8, count_lines
from trailhouse.files.formats.header import (
    MAX_COLUMNS,
    Header,
    SampleRow,
    find_header,
    find_known_header,
    find_modal_column_count,
    take_sample_rows,
)
from trailhouse.files.formats.quoting import QuoteSyntax

_NO_DELIMITER = "\x1f"  # Arrow's parser needs a delimiter even for a single column.
_CANDIDATE_DELIMITERS = ",;\t|"
_INITIAL_SAMPLE_BYTES = 1 << 17
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)")
_EXCEL_DELIMITER_HINT = re.compile(rb'"?sep=([ -~\t])"?(?:\r\n?|\n)', re.IGNORECASE)


@dataclass(frozen=True)
class CsvDialect:
    """The syntax and layout of a delimited or fixed-width file. If `is_padded`, spaces follow every delimiter."""

    delimiter: str
    is_padded: bool
    quoting: QuoteSyntax | None
    header: Header
    header_text: bytes
    data_start_offset: int
    data_start_line: int


@dataclass(frozen=True)
class _TextRow(SampleRow):
    text: bytes
    start_offset: int
    is_padded: bool = False
    has_misplaced_quote: bool = False


class _DelimiterScore(NamedTuple):
    """How well a delimiter fits the sample. Scores compare as tuples, so the fields are in order of priority."""

    known_name_count: int
    is_consistent: bool  # Every row has `column_count` fields, and none has a stray quote.
    matching_row_count: int  # -1 ranks a delimiter below having no delimiter.
    column_count: int


def read_sample(stream: IO[bytes], min_line_count: int) -> bytes:
    """Read complete lines from the start of `stream`: at least `min_line_count`, unless they are very long."""
    sample = stream.read(_INITIAL_SAMPLE_BYTES)
    while next_chunk := stream.read(len(sample)):
        if count_lines(sample) > min_line_count or len(sample) >= MAX_RECORD_BYTES:
            # A final CR does not count as a line ending, because it may be the first half of a CRLF.
            end_offset = max(sample.rfind(b"\n"), sample.rfind(b"\r", 0, -1)) + 1
            return sample[:end_offset] or sample
        sample += next_chunk
    return sample


def find_offset_after_lines(sample: bytes, line_count: int) -> int:
    """Return the offset after the first `line_count` lines of `sample`, or its length if it has fewer."""
    offsets = [0, *(line.end() for line in islice(_LINE.finditer(sample), line_count))]
    return offsets[line_count] if line_count < len(offsets) else len(sample)


def detect_csv_dialect(
    file_name: str, sample: bytes, options: FileOptions, known_columns: Collection[str]
) -> CsvDialect:
    start_offset = find_offset_after_lines(sample, options.skip or 0)
    if options.widths:
        delimiter = " "
        rows = take_sample_rows(_iter_fixed_width_rows(sample, start_offset, options.widths), options)
    else:
        delimiter, start_offset, rows = _detect_delimiter(file_name, sample, start_offset, options, known_columns)
    if rows and any("\0" in cell for cell in rows[0].cells) and options.header != 0:
        raise SourceError(
            f"{file_name} is not a supported text file: its first row contains U+0000. Save it as CSV, or set "
            "encoding (--encoding)."
        )

    header = find_header(file_name, rows, options, known_columns)
    leading_rows = rows[: header.rows_before_data]
    data_offset = leading_rows[-1].start_offset + len(leading_rows[-1].text) if leading_rows else start_offset
    start_line = _get_line_number(sample, start_offset)
    check_utf8(sample[start_offset:data_offset], data_offset - start_offset, file_name, start_line)

    header_row = None if header.row_index is None else rows[header.row_index]
    padding_rows = [header_row] if header_row else rows
    is_padded = delimiter != " " and all(row.is_padded for row in padding_rows if row.nonblank_count)
    return CsvDialect(
        delimiter=delimiter,
        is_padded=is_padded,
        quoting=QuoteSyntax(delimiter, options.quote, is_padded) if options.quote and not options.widths else None,
        header=header,
        header_text=header_row.text.rstrip(b"\r\n") if header_row else b"",
        data_start_offset=data_offset,
        data_start_line=_get_line_number(sample, data_offset),
    )


def _detect_delimiter(
    file_name: str, sample: bytes, start_offset: int, options: FileOptions, known_columns: Collection[str]
) -> tuple[str, int, list[_TextRow]]:
    """Return the delimiter, the offset after any `sep=` line, and the sample rows as that delimiter splits them."""
    candidates = [*(delimiter for delimiter in _CANDIDATE_DELIMITERS if delimiter.encode() in sample), _NO_DELIMITER]
    if hint := _EXCEL_DELIMITER_HINT.match(sample, start_offset):
        candidates = [hint[1].decode()]
        start_offset = hint.end()
    if options.delimiter is not None:
        candidates = [options.delimiter or _NO_DELIMITER]

    rows_by_delimiter: dict[str, list[_TextRow]] = {}
    scores: dict[str, _DelimiterScore] = {}
    for delimiter in candidates:
        if delimiter == _NO_DELIMITER and any(score.is_consistent for score in scores.values()):
            break
        rows = take_sample_rows(_iter_delimited_rows(sample, start_offset, delimiter, options.quote), options)
        rows_by_delimiter[delimiter] = rows
        scores[delimiter] = _score_delimiter(delimiter, rows, known_columns)

    best_delimiter = max(scores, key=scores.__getitem__)
    tied_delimiters = [
        delimiter
        for delimiter, score in scores.items()
        if score.is_consistent and score.known_name_count == scores[best_delimiter].known_name_count
    ]
    if len(tied_delimiters) > 1 and len(rows_by_delimiter[best_delimiter]) > 1:
        raise SourceError(
            f"{file_name} has an ambiguous delimiter: both {tied_delimiters[0]!r} and {tied_delimiters[1]!r} give "
            "every row the same number of fields. Set delimiter (--delimiter)."
        )
    return best_delimiter, start_offset, rows_by_delimiter[best_delimiter]


def _score_delimiter(delimiter: str, rows: list[_TextRow], known_columns: Collection[str]) -> _DelimiterScore:
    column_count = find_modal_column_count(rows)
    known_header = find_known_header(rows, known_columns)
    known_name_count = known_header.match_count if known_header else 0
    if delimiter == _NO_DELIMITER:
        return _DelimiterScore(known_name_count, False, 0, 1)
    if known_header and known_name_count == 1 and len(rows[known_header.row_index].cells) == 1:
        return _DelimiterScore(0, False, -1, column_count)  # The header of a known table with a single column.

    nonblank_rows = [row for row in rows if row.nonblank_count]
    matching_indexes = [index for index, row in enumerate(nonblank_rows) if len(row.cells) == column_count > 1]
    if not matching_indexes:
        return _DelimiterScore(known_name_count, False, -1 if nonblank_rows else 1, column_count)
    matching_count = len(matching_indexes)
    is_consistent = matching_count == len(nonblank_rows) and not any(row.has_misplaced_quote for row in rows)

    # A few delimiters far down the file are part of the values of a single column.
    first_index = matching_indexes[0]
    rows_above = [row for row in rows if row.line_number < nonblank_rows[first_index].line_number]
    starts_table = not rows_above or not rows_above[-1].nonblank_count or len(nonblank_rows[0].cells) > 1
    is_majority = matching_count > first_index and matching_count * 2 > len(nonblank_rows) - first_index
    if not starts_table and not is_majority:
        matching_count = -1
    return _DelimiterScore(known_name_count, is_consistent, matching_count, column_count)


def _iter_fixed_width_rows(sample: bytes, offset: int, widths: Sequence[int]) -> Iterator[_TextRow]:
    spans = compute_column_spans(widths)
    for line_number, text in enumerate(sample[offset:].splitlines(keepends=True), _get_line_number(sample, offset)):
        line = text.decode(errors="replace").rstrip("\r\n")
        yield _TextRow(line_number, [line[start:stop] for start, stop in spans], text, offset)
        offset += len(text)


def _iter_delimited_rows(sample: bytes, offset: int, delimiter: str, quote: str) -> Iterator[_TextRow]:
    delimiter_bytes = delimiter.encode()
    line_number = _get_line_number(sample, offset)
    fields = []
    for field in _compile_field_pattern(delimiter, quote).finditer(sample, offset):
        fields.append(field)
        if field["terminator"] == delimiter_bytes and len(fields) <= 10 * MAX_COLUMNS:
            continue
        text = sample[offset : field.end()]
        if text:
            yield _build_delimited_row(line_number, text, offset, fields, quote.encode())
        line_number += count_lines(text)
        offset = field.end()
        fields = []


def _compile_field_pattern(delimiter: str, quote: str) -> re.Pattern[bytes]:
    padding = "" if delimiter == " " else " *"
    delimiter = re.escape(delimiter)
    if quote:
        quote = re.escape(quote)
        quoted = rf"{quote}(?P<quoted>[^{quote}]*+(?:{quote}{quote}[^{quote}]*+)*+){quote}"
    else:
        quoted = "(?P<quoted>(?!))"  # The group exists but never matches.
    unquoted = rf"(?P<unquoted>[^{delimiter}\r\n]*+)"
    terminator = rf"(?P<terminator>{delimiter}|\r\n?|\n|\Z)"
    return re.compile(f"(?P<padding>{padding})(?:{quoted}|{unquoted}){terminator}".encode())


def _build_delimited_row(
    line_number: int, text: bytes, offset: int, fields: list[re.Match[bytes]], quote: bytes
) -> _TextRow:
    cells = [
        field["unquoted"] if field["quoted"] is None else field["quoted"].replace(quote * 2, quote) for field in fields
    ]
    is_padded = len(fields) > 1 and all(field["padding"] for field in fields[1:])
    has_misplaced_quote = bool(quote) and quote in text and any(quote in (field["unquoted"] or b"") for field in fields)
    decoded_cells = [cell.decode(errors="replace") for cell in cells]
    return _TextRow(line_number, decoded_cells, text, offset, is_padded, has_misplaced_quote)


def _get_line_number(sample: bytes, offset: int) -> int:
    return 1 + count_lines(sample[:offset])
