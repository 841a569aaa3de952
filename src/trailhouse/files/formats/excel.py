"""The reader of one sheet of an xlsx workbook. All columns are read as text."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import batched, chain, islice, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.config import FileOptions
from trailhouse.conversion.record_stream import (
    ERROR_COLUMN,
    POSITION_COLUMN,
    ParseOptions,
    RecordStream,
    format_rows_as_json,
)
from trailhouse.core.batches import coalesce_batches
from trailhouse.core.column_types import TEXT, UNKNOWN
from trailhouse.core.identifiers import normalize_column_names
from trailhouse.core.spool import Spool
from trailhouse.core.string_arrays import Mask, nullify_unselected, to_numpy_mask
from trailhouse.files.formats.excel_cells import convert_cell_column, format_cell
from trailhouse.files.formats.excel_sheets import Sheet, open_sheet
from trailhouse.files.formats.framing import replace_null_markers
from trailhouse.files.formats.header import TOTALS_ROW_REASON, SampleRow, find_header, is_totals_row, take_sample_rows
from trailhouse.files.source_file import SourceFile

_CELLS_PER_BATCH = 1 << 16
_RAW_RECORD_COLUMN = "_raw"


@contextmanager
def read_workbook(file: SourceFile, options: FileOptions, known_columns: Collection[str]) -> Iterator[RecordStream]:
    with Spool() as spool:
        source_names, notes = _spool_sheet(file, options, known_columns, spool)
        names = list(source_names)
        batches = (
            _finalize_batch(batch, names, options.null) for batch in _remove_footer(spool, names, options.footer)
        )
        yield RecordStream(
            name=file.name,
            types=dict.fromkeys(names, UNKNOWN),
            source_names=source_names,
            batches=coalesce_batches(batches),
            parse_options=ParseOptions.from_typed_format(options),
            get_raw_records=_get_raw_records,
            notes=notes,
            is_utf8=True,
        )


def _spool_sheet(
    file: SourceFile, options: FileOptions, known_columns: Collection[str], spool: Spool
) -> tuple[dict[str, str], tuple[str, ...]]:
    """Copy the records to `spool`, so that the sheet's memory can be freed. Return the source names and the notes."""
    with open_sheet(file, options.sheet) as (sheet, notes):
        text_rows = islice(_iter_sample_rows(sheet, options.decimal or "."), options.skip, None)
        sample = take_sample_rows(text_rows, options)
        header = find_header(file.name, sample, options, known_columns)
        names = normalize_column_names(header.source_names, known_columns)
        source_names = dict(zip(names, header.source_names, strict=True))
        header_cells = sample[header.row_index].cells if header.row_index is not None and len(names) > 1 else None
        first_data_row = sample[0].line_number + header.rows_before_data
        data_rows = ((row_number, cells) for row_number, cells in sheet.iter_rows() if row_number >= first_data_row)
        for numbered_rows in batched(data_rows, _CELLS_PER_BATCH // len(names), strict=False):
            spool.add_batch(_build_batch(numbered_rows, source_names, header_cells, options))
    return source_names, notes + header.notes


def _iter_sample_rows(sheet: Sheet, decimal_separator: str) -> Iterator[SampleRow]:
    """Yield the rows of `sheet` as text, from row 1 and including empty rows."""
    empty_cells = [""] * sheet.column_count
    next_row_number = 1
    for row_number, cells in sheet.iter_rows():
        for empty_row_number in range(next_row_number, row_number):
            yield SampleRow(empty_row_number, empty_cells)
        yield SampleRow(row_number, [format_cell(value, decimal_separator) for value in cells])
        next_row_number = row_number + 1


def _build_batch(
    numbered_rows: Sequence[tuple[int, Sequence[object]]],
    source_names: Mapping[str, str],
    header_cells: list[str] | None,
    options: FileOptions,
) -> pa.RecordBatch:
    """Convert `numbered_rows` to a batch of text, omitting blank rows and repetitions of `header_cells`."""
    row_numbers, rows = zip(*numbered_rows, strict=True)
    float_columns = normalize_column_names(options.get_columns_declared_as(pa.types.is_floating), source_names)
    # Without a header, the `columns` setting may name more columns than the sheet has.
    cell_columns = chain(zip(*rows, strict=True), repeat((None,) * len(rows)))
    columns: dict[str, pa.Array] = {}
    reasons: list[str | None] = [None] * len(rows)
    for name, cells in zip(source_names, cell_columns, strict=False):
        text, errors = convert_cell_column(cells, options.decimal or ".", options.null, name in float_columns)
        columns[name] = text
        for index, error in errors.items():
            reasons[index] = reasons[index] or f"column {source_names[name] or name}: {text[index]} {error}"
    internal_columns = {POSITION_COLUMN: pa.array(row_numbers, pa.int64()), ERROR_COLUMN: pa.array(reasons, TEXT)}
    ignored_mask = _find_ignored_rows(list(columns.values()), header_cells)
    return pa.record_batch(columns | internal_columns).filter(~ignored_mask)


def _find_ignored_rows(columns: list[pa.StringArray], header_cells: list[str] | None) -> Mask:
    """Return the mask of the rows that are blank or equal `header_cells`."""
    blank_masks = [~to_numpy_mask(pc.invert(pc.utf8_is_space(column))) for column in columns]  # NULL is blank.
    ignored_mask: Mask = np.logical_and.reduce(blank_masks)
    if header_cells:
        header_masks = [
            to_numpy_mask(pc.equal(column, cell) if cell else column.is_null())
            for column, cell in zip(columns, header_cells, strict=True)
        ]
        ignored_mask |= np.logical_and.reduce(header_masks)
    return ignored_mask


def _remove_footer(spool: Spool, names: list[str], footer_row_count: int | None) -> Iterator[pa.RecordBatch]:
    """Yield the batches of `spool` without the footer. If `footer_row_count` is None, reject a final row of totals."""
    remaining_count = spool.num_rows - (footer_row_count or 0)
    for batch in spool:
        may_have_totals = footer_row_count is None and remaining_count == batch.num_rows
        if may_have_totals and is_totals_row([batch[name][-1].as_py() for name in names]):
            reasons = pa.array([*batch[ERROR_COLUMN].to_pylist()[:-1], TOTALS_ROW_REASON], TEXT)
            batch = batch.set_column(batch.schema.get_field_index(ERROR_COLUMN), ERROR_COLUMN, reasons)
        yield batch.slice(0, max(remaining_count, 0))
        remaining_count -= batch.num_rows


def _finalize_batch(batch: pa.RecordBatch, names: list[str], null_markers: list[str]) -> pa.RecordBatch:
    """Apply `null_markers`, and move the cells of every rejected row to the raw record column as JSON."""
    error_mask = to_numpy_mask(batch[ERROR_COLUMN].is_valid())
    rejected_records = [
        json.dumps({name: cell or "" for name, cell in row.items()}, ensure_ascii=False)
        for row in batch.select(names).filter(error_mask).to_pylist()
    ]
    raw_records = pc.replace_with_mask(pa.nulls(batch.num_rows, TEXT), error_mask, pa.array(rejected_records, TEXT))
    columns = replace_null_markers({name: nullify_unselected(batch[name], ~error_mask) for name in names}, null_markers)
    internal_columns = {name: batch[name] for name in (POSITION_COLUMN, ERROR_COLUMN)}
    return pa.record_batch(columns | internal_columns | {_RAW_RECORD_COLUMN: raw_records})


def _get_raw_records(rows: pa.RecordBatch) -> list[str]:
    saved_records = rows[_RAW_RECORD_COLUMN].to_pylist()
    return [saved or formatted for saved, formatted in zip(saved_records, format_rows_as_json(rows), strict=True)]
