"""Detection of the header among the first rows of a table, below any title rows.

Here a cell is "numeric" if it looks like a number or a date.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, islice, pairwise
from typing import NamedTuple

from trailhouse.config import FileOptions
from trailhouse.conversion.column_profiler import is_null_marker
from trailhouse.core.errors import SourceError
from trailhouse.core.identifiers import strip_word_separators

MAX_COLUMNS = 1500
TOTALS_ROW_REASON = "the last row looks like totals, not a record. Skip it with footer: 1, or load it with footer: 0"

_SAMPLE_ROW_COUNT = 60
_NUMERIC_CELL = re.compile(r"[-+(]?[\d.,]*\d[\d.,:/ TZ+)-]*|\d\d?[- ][A-Za-z]{3}[- ]\d\d.*")
_EMAIL_OR_URL = re.compile(r"[\w.+-]{1,64}@[\w-]{1,64}\.[\w.-]+|https?://\S+")
_UNDERLINE = re.compile(r"[-= +|]*[-=]{3}[-= +|]*")
_TOTALS_LABEL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


class EmptyFileError(SourceError):
    @classmethod
    def from_file_name(cls, file_name: str) -> EmptyFileError:
        return cls(f"{file_name} is empty: it has no header and no records. Check the export that produced it.")


@dataclass(frozen=True)
class SampleRow:
    line_number: int
    cells: list[str]

    @cached_property
    def nonblank_count(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))

    @property
    def is_comment(self) -> bool:
        return self.cells[0].startswith(("# ", "//"))

    @cached_property
    def numeric_indexes(self) -> set[int]:
        return {index for index, cell in enumerate(self.cells) if _NUMERIC_CELL.fullmatch(cell.strip())}


@dataclass(frozen=True)
class Header:
    """The result of header detection.

    `source_names` has an empty string for an unnamed column. `row_index` is the index of the header in the sample
    rows, or None if the file has no header.
    """

    source_names: list[str]
    rows_before_data: int
    row_index: int | None = None
    notes: tuple[str, ...] = ()


class KnownHeader(NamedTuple):
    """A sample row that contains `match_count` names of known columns."""

    row_index: int
    match_count: int


def take_sample_rows[RowT: SampleRow](rows: Iterator[RowT], options: FileOptions) -> list[RowT]:
    """Return enough of `rows` for header detection, starting at the first that is not blank."""
    return list(islice(dropwhile(lambda row: not row.nonblank_count, rows), _SAMPLE_ROW_COUNT + (options.header or 0)))


def find_modal_column_count(rows: Sequence[SampleRow]) -> int:
    """Return the most common cell count among the `rows` with several cells, or 1. A tie goes to the earliest."""
    frequencies = Counter(len(row.cells) for row in rows if len(row.cells) > 1 and row.nonblank_count)
    return frequencies.most_common(1)[0][0] if frequencies else 1


def find_known_header(rows: Sequence[SampleRow], known_columns: Collection[str]) -> KnownHeader | None:
    """Return the first of `rows` in which most cells name one of `known_columns`."""
    if not known_columns:
        return None
    known_names = set(map(strip_word_separators, known_columns))
    is_single_column = True  # A single match counts only while no row has had several cells.
    for index, row in enumerate(rows):
        is_single_column &= len(row.cells) == 1 or not row.nonblank_count
        match_count = len({strip_word_separators(cell) for cell in row.cells if len(cell) < 200} & known_names)
        if match_count * 2 > row.nonblank_count and (match_count > 1 or is_single_column):
            return KnownHeader(index, match_count)
    return None


def find_header(
    file_name: str, rows: Sequence[SampleRow], options: FileOptions, known_columns: Collection[str]
) -> Header:
    """Find the header in `rows`, the result of `take_sample_rows`. Raise SourceError if it is ambiguous."""
    if not rows:
        raise EmptyFileError.from_file_name(file_name)
    if options.header == 0:
        column_count = find_modal_column_count(rows)
        names = list(options.columns)
        if len(names) < column_count:
            names = [f"column_{index + 1}" for index in range(column_count)]
        check_column_count(file_name, len(names))
        return Header(names, 0)

    known_header = find_known_header(rows, known_columns)
    header_index = 0 if options.skip is not None else _find_header_index(rows, known_header)
    header = rows[header_index]
    data_index = header_index + (options.header or 1)
    if data_index < len(rows) and _is_underline(rows[data_index]):
        data_index += 1
    data_rows = [row for row in rows[data_index:] if row.nonblank_count]

    note_prefix = f"{file_name}: took line {header.line_number} as the header"
    notes = [f"{note_prefix} and skipped the lines above it"] if header_index else []
    is_known_header = known_header is not None and known_header.row_index == header_index
    if options.header is None and not is_known_header:
        _check_header_is_not_numeric(file_name, header, data_rows)
        _check_no_second_header(file_name, header, rows[data_index:])
        if data_index == header_index + 1 and not _find_numeric_columns(data_rows, len(header.cells)):
            _check_header_differs_from_records(file_name, header, data_rows, known_columns)
            notes = notes or [f"{note_prefix}. If it is a record, set header: false"]

    names = _extract_column_names(header, data_rows)
    check_column_count(file_name, len(names))
    return Header(names, data_index, header_index, tuple(notes))


def is_totals_row(cells: Sequence[str | None]) -> bool:
    """Return whether the nonblank `cells` are a label such as Total, followed only by numeric cells."""
    values = [cell.strip() for cell in cells if cell and cell.strip()]
    return (
        len(values) > 1 and bool(_TOTALS_LABEL.fullmatch(values[0])) and all(map(_NUMERIC_CELL.fullmatch, values[1:]))
    )


def check_column_count(file_name: str, column_count: int) -> None:
    if column_count > MAX_COLUMNS:
        raise SourceError(
            f"{file_name} has {column_count:,} columns, over the limit of {MAX_COLUMNS:,}. Split it, or check its "
            "delimiter and line endings."
        )


def _find_header_index(rows: Sequence[SampleRow], known_header: KnownHeader | None) -> int:
    if known_header and (
        known_header.match_count > 1 or find_modal_column_count(rows) == 1 or known_header.row_index == 0
    ):
        return known_header.row_index
    return next(index for index, row in enumerate(rows) if row.nonblank_count and not _starts_with_title(rows[index:]))


def _extract_column_names(header: SampleRow, data_rows: Sequence[SampleRow]) -> list[str]:
    """Return the names in `header`, adjusted for a trailing delimiter that only the header or only the data has."""
    names = [cell.strip() for cell in header.cells]
    if data_rows and all(len(row.cells) == len(names) + 1 and not row.cells[-1] for row in data_rows):
        names.append("")
    while data_rows and not names[-1] and all(len(row.cells) < len(names) for row in data_rows):
        names.pop()
    return names


def _is_underline(row: SampleRow) -> bool:
    """Return whether `row` is the line of dashes that query tools print below the column names."""
    are_cells_dashed = row.nonblank_count == len(row.cells) and all("--" in cell or "==" in cell for cell in row.cells)
    return are_cells_dashed and _UNDERLINE.fullmatch("".join(row.cells)) is not None


def _starts_with_title(rows: Sequence[SampleRow]) -> bool:
    """Return whether the first of `rows` is a title above the header."""
    first_row = rows[0]
    column_count = find_modal_column_count(rows[1:])
    # The header candidate is the first row with the most nonblank cells. A row that is wider than usual, and differs
    # from the next row, is a malformed record and does not qualify.
    nonblank_counts = [
        row.nonblank_count if len(row.cells) <= column_count or len(row.cells) == len(next_row.cells) else 0
        for row, next_row in pairwise([*rows, SampleRow(0, [])])
    ]
    max_nonblank_count = max(nonblank_counts)
    if first_row.nonblank_count >= max_nonblank_count:
        return False
    candidate_index = nonblank_counts.index(max_nonblank_count)
    candidate = rows[candidate_index]
    has_blank_between = not all(row.nonblank_count for row in rows[:candidate_index])
    is_narrower = len(first_row.cells) < len(candidate.cells)
    if first_row.nonblank_count == 1:
        if max_nonblank_count > 2:
            return True
        if first_row.cells[0].strip() and (is_narrower or has_blank_between):
            return True

    # The first row may be a header with unnamed columns, so the candidate needs more evidence of being the header.
    has_record_between = any(
        row.numeric_indexes and len(row.cells) == column_count and row.nonblank_count * 2 > max_nonblank_count
        for row in rows[1:candidate_index]
    )
    if candidate.numeric_indexes or has_record_between:
        return False
    is_sparse = first_row.nonblank_count * 2 <= max_nonblank_count
    data_rows = [row for row in rows[candidate_index + 1 :] if row.nonblank_count]
    if _find_numeric_columns(data_rows, len(candidate.cells)) and (len(data_rows) > 1 or is_sparse):
        return True
    return has_blank_between and (is_narrower or is_sparse)


def _find_numeric_columns(rows: Sequence[SampleRow], column_count: int) -> set[int]:
    """Return the indexes of the columns with numeric cells and no other text, in the `rows` of `column_count` cells."""
    matching_rows = [row for row in rows if len(row.cells) == column_count]
    candidates = {index for row in matching_rows for index in row.numeric_indexes}
    return {
        index
        for index in candidates
        if all(index in row.numeric_indexes or not row.cells[index].strip() for row in matching_rows)
    }


def _check_header_is_not_numeric(file_name: str, header: SampleRow, data_rows: Sequence[SampleRow]) -> None:
    shares_numeric_column = any(header.numeric_indexes & row.numeric_indexes for row in data_rows)
    if shares_numeric_column or (header.numeric_indexes and not data_rows):
        raise _build_ambiguous_header_error(file_name, header, "contains numbers or dates")


def _check_no_second_header(file_name: str, header: SampleRow, rows_below: Sequence[SampleRow]) -> None:
    """Raise SourceError if the first data row, or one after a blank line or comment, also looks like a header."""
    data_rows = [row for row in rows_below if row.nonblank_count]
    lines_after_gap = {
        row.line_number
        for previous_row, row in pairwise([header, *rows_below])
        if not previous_row.nonblank_count or previous_row.is_comment
    }
    for index, row in enumerate(data_rows[:-2]):
        follows_gap = row.line_number in lines_after_gap
        if (index > 0 and not follows_gap) or row.numeric_indexes or len(row.cells) != len(header.cells):
            continue
        numeric_columns = _find_numeric_columns(data_rows[index + 1 :], len(row.cells))
        cells = (row.cells[column_index].strip() for column_index in numeric_columns)
        has_text = any(cell and not is_null_marker(cell) for cell in cells)
        if has_text and (len(numeric_columns) > 1 or follows_gap):
            raise SourceError(
                f"{file_name}, line {row.line_number}: this row has text where the rows below have numbers or dates, "
                "so it may be a header. Set header (--header) to the number of header rows, 1 or 2, or use skip to "
                "ignore the rows above it."
            )


def _check_header_differs_from_records(
    file_name: str, header: SampleRow, data_rows: Sequence[SampleRow], known_columns: Collection[str]
) -> None:
    """Raise SourceError if `header` resembles the records. In a table of only text, no other evidence is available."""
    if len(known_columns) == len(header.cells):
        header_names = set(map(strip_word_separators, header.cells))
        if header_names.isdisjoint(map(strip_word_separators, known_columns)):
            raise _build_ambiguous_header_error(file_name, header, "names none of the table's columns")
    records = [
        row.cells
        for row in data_rows
        # A repeated header is not a record.
        if len(row.cells) == len(header.cells) and [row.cells[0].lstrip("\ufeff"), *row.cells[1:]] != header.cells
    ]
    for name, *values in zip(header.cells, *records, strict=True):
        shapes = {_compute_text_shape(cell) for cell in (name, *values) if cell}
        is_code = any(values) and len(shapes) == 1 and _compute_text_shape(name).count("9") > 1
        if name.strip() and (name in values or is_code or _EMAIL_OR_URL.fullmatch(name.strip())):
            raise _build_ambiguous_header_error(file_name, header, f"contains {name[:80]!r}, which looks like a value")


def _compute_text_shape(cell: str) -> str:
    """Replace the digits of `cell` with 9 and its letters with a."""
    return re.sub(r"[^\W\d]", "a", re.sub(r"\d", "9", cell[:80]))


def _build_ambiguous_header_error(file_name: str, header: SampleRow, evidence: str) -> SourceError:
    return SourceError(
        f"{file_name}, line {header.line_number}: this row {evidence}, so it may be data and not a header. Set header "
        "(--header) to true or false. With false, name the columns in columns; to ignore a title, use skip."
    )
