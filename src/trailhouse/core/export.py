"""Export of rows as CSV, JSON, JSON Lines, Parquet or xlsx."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import IO

import duckdb
import pyarrow as pa
lazy import xlsxwriter

from trailhouse.core import arrow_sql
from trailhouse.core.errors import TrailhouseError, UsageError, require_file_path
from trailhouse.core.identifiers import quote_literal

_MAX_XLSX_ROWS = 1_048_575
_MAX_XLSX_CELL_CHARACTERS = 32_767
_MAX_XLSX_SIGNIFICANT_DIGITS = 15

_COPY_OPTIONS_BY_FORMAT = {
    "csv": "FORMAT csv, HEADER",
    "json": "FORMAT json, ARRAY",
    "jsonl": "FORMAT json",
    "parquet": "FORMAT parquet",
}


def get_export_format(path: Path) -> str:
    """Return the format that the extension of `path` selects. Raise UsageError if it is unsupported."""
    require_file_path(path, "The output file")
    format_ = path.suffix.lower().removeprefix(".")
    if format_ not in (*_COPY_OPTIONS_BY_FORMAT, "xlsx"):
        extensions = ", ".join(f".{name}" for name in _COPY_OPTIONS_BY_FORMAT)
        raise UsageError(f"Cannot determine the output format of {path}. Use the extension {extensions} or .xlsx.")
    return format_


def export_to_file(schema: pa.Schema, batches: Iterable[pa.RecordBatch], row_count: int, path: Path) -> None:
    """Write `batches` atomically to `path`, in the format that its extension selects."""
    format_ = get_export_format(path)
    if format_ == "xlsx" and row_count > _MAX_XLSX_ROWS:
        raise UsageError(
            f"The result has {row_count:,} rows, over the xlsx limit of {_MAX_XLSX_ROWS:,}. Write CSV or Parquet."
        )
    with write_atomically(path) as temporary_path:
        if format_ == "xlsx":
            _write_workbook(schema, batches, temporary_path)
        else:
            _write_with_duckdb(schema, batches, temporary_path, format_)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    require_file_path(path, "The output file")
    try:
        with tempfile.TemporaryDirectory(suffix=".part", prefix=".", dir=path.absolute().parent) as directory:
            temporary_path = Path(directory, f"rows{path.suffix.lower()}")
            yield temporary_path
            temporary_path.replace(path)
    except OSError as error:
        raise TrailhouseError(
            f"Cannot write {path}: {error.strerror}. Check that the directory is writable and has free space."
        ) from None


def export_to_stream(schema: pa.Schema, batches: Iterable[pa.RecordBatch], format_: str, stream: IO[bytes]) -> None:
    """Write `batches` to `stream` in `format_`, which must not be xlsx."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "rows")
        _write_with_duckdb(schema, batches, path, format_)
        with path.open("rb") as file:
            shutil.copyfileobj(file, stream)


def iter_text_rows(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[str | None, ...]]:
    """Yield the rows of `batches` with their values formatted as in a CSV export."""
    for batch in batches:
        with arrow_sql.register_batches(schema, [batch]) as connection:
            yield from connection.execute("SELECT CAST(COLUMNS(*) AS text) FROM _batches").fetchall()


def _write_with_duckdb(schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path, format_: str) -> None:
    options = f"{_COPY_OPTIONS_BY_FORMAT[format_]}, USE_TMP_FILE false"
    try:
        with arrow_sql.register_batches(schema, batches) as connection:
            connection.execute(f"COPY (FROM _batches) TO {quote_literal(str(path))} ({options})")
    except duckdb.Error as error:
        raise TrailhouseError(f"Cannot write the rows as {format_}: {arrow_sql.format_driver_error(error)}") from None


def _write_workbook(schema: pa.Schema, batches: Iterable[pa.RecordBatch], path: Path) -> None:
    """Write an xlsx file. A value that a typed cell cannot hold exactly becomes text, and text is never a formula."""
    with xlsxwriter.Workbook(path, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet()
        date_formats = {
            date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
            datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }
        header_format = workbook.add_format({"bold": True})
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(schema) - 1, 20)
        for column_index, name in enumerate(schema.names):
            sheet.write_string(0, column_index, name, header_format)
        for row_index, cells in enumerate(_iter_cells_by_row(schema, batches), 1):
            for column_index, (value, text) in enumerate(cells):
                if text is None:
                    continue
                if isinstance(value, bool):
                    sheet.write_boolean(row_index, column_index, value)
                elif isinstance(value, int | float | Decimal) and _fits_number_cell(Decimal(text)):
                    sheet.write_number(row_index, column_index, float(value))
                elif isinstance(value, date) and value.year > 1900 and len(text) <= len("2000-01-01 00:00:00"):
                    sheet.write_datetime(row_index, column_index, value, date_formats[type(value)])
                elif len(text) > _MAX_XLSX_CELL_CHARACTERS:
                    raise UsageError(
                        f"Row {row_index}, column {schema.names[column_index]} is over the xlsx limit of "
                        f"{_MAX_XLSX_CELL_CHARACTERS:,} characters per cell. Write CSV or Parquet."
                    )
                elif text.startswith("<r>") and text.endswith("</r>"):
                    # write_string would treat this text as rich-text XML and not escape it.
                    sheet.write_rich_string(row_index, column_index, text[:1], text[1:2], text[2:])
                else:
                    sheet.write_string(row_index, column_index, text)


def _iter_cells_by_row(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[Iterator[tuple[object, str | None]]]:
    """Yield, for every row, the Python value and the text of its cells."""
    for batch in batches:
        value_rows = zip(*map(_to_python_values, batch.columns), strict=True)
        for values, texts in zip(value_rows, iter_text_rows(schema, [batch]), strict=True):
            yield zip(values, texts, strict=True)


def _to_python_values(column: pa.Array) -> list[object]:
    try:
        values: list[object] = column.to_pylist()
    except OverflowError, ValueError:  # A timestamp is outside Python's range, so the column is written as text.
        return [None] * len(column)
    return values


def _fits_number_cell(number: Decimal) -> bool:
    return number.is_finite() and len(number.as_tuple().digits) <= _MAX_XLSX_SIGNIFICANT_DIGITS
