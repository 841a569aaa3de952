"""Output of rows: as a text table, in an export format, or to a file."""

import shutil
import sys
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path

lazy from rich.cells import cell_len, set_cell_size

from trailhouse.cli.terminal import escape_control_characters, format_count, print_message
lazy from trailhouse.core.column_types import is_number
lazy from trailhouse.core.export import export_to_stream, iter_text_rows
lazy from trailhouse.core.rows import Rows

# Rows are streamed, so the column widths are computed from the first rows only.
_WIDTH_SAMPLE_ROWS = 1000
_MIN_TRUNCATED_WIDTH = 12
_MAX_PADDED_WIDTH = 60
_COLUMN_SEPARATOR = "  "


def output_rows(
    rows: Rows, output_format: str, output_path: Path | None = None, *, table_columns: Sequence[str] = ()
) -> None:
    """Write `rows` to `output_path`, or else print them in `output_format`.

    If `table_columns` is not empty, the `table` format shows only those columns.
    """
    for note in rows.notes:
        print_message(note)
    if output_path:
        rows.write(output_path)
        print_message(f"Wrote {format_count(len(rows), 'row')} to {output_path}.")
    elif output_format == "table":
        column_indexes = [rows.schema.names.index(name) for name in table_columns]
        _print_table(rows, column_indexes or range(len(rows.schema)))
    else:
        sys.stdout.flush()
        export_to_stream(rows.schema, rows.batches(), output_format, sys.stdout.buffer)
    sys.stdout.flush()


def _print_table(rows: Rows, column_indexes: Sequence[int]) -> None:
    """Print the columns of `rows` at `column_indexes`. Long values are truncated only on a terminal."""
    header = [escape_control_characters(rows.schema.names[index]) for index in column_indexes]
    column_types = [rows.schema.types[index] for index in column_indexes]
    numeric_flags = [is_number(column_type) for column_type in column_types]
    text_rows = (
        [escape_control_characters(row[index] or "") for index in column_indexes]
        for row in iter_text_rows(rows.schema, rows.batches())
    )
    sample_rows = list(islice(text_rows, _WIDTH_SAMPLE_ROWS))
    widths = [max(map(cell_len, column)) for column in zip(header, *sample_rows, strict=True)]
    is_terminal = sys.stdout.isatty()
    if is_terminal:
        widths = _fit_to_terminal(widths, [str(column_type) in ("string", "binary") for column_type in column_types])
    else:
        widths = [min(width, _MAX_PADDED_WIDTH) for width in widths]

    def format_cell(text: str, width: int, is_numeric: bool) -> str:
        text_width = cell_len(text)
        if is_terminal and not is_numeric and text_width > width:
            return set_cell_size(text, width - 1) + "…"
        padding = " " * (width - text_width)
        return padding + text if is_numeric else text + padding

    underline = ["-" * width for width in widths]
    for cells in chain([header, underline], sample_rows, text_rows):
        print(_COLUMN_SEPARATOR.join(map(format_cell, cells, widths, numeric_flags, strict=True)).rstrip())


def _fit_to_terminal(widths: list[int], text_flags: list[bool]) -> list[int]:
    """Reduce the `widths` of the widest text columns until the table fits, but not below _MIN_TRUNCATED_WIDTH."""
    available_width = shutil.get_terminal_size().columns - len(_COLUMN_SEPARATOR) * (len(widths) - 1)
    initial_limit = min(max(widths), max(available_width, _MIN_TRUNCATED_WIDTH))
    for limit in range(initial_limit, _MIN_TRUNCATED_WIDTH - 1, -1):
        widths = [min(width, limit) if is_text else width for width, is_text in zip(widths, text_flags, strict=True)]
        if sum(widths) <= available_width:
            break
    return widths
