"""Output of a report as a text table with a bar chart column."""

import sys
from itertools import islice

lazy import pyarrow as pa

from trailhouse.cli.row_output import output_rows
from trailhouse.cli.terminal import print_message
lazy from trailhouse.core.rows import Rows
lazy from trailhouse.siebel.marts.reports.pipeline import compute_stage_totals

DEFAULT_ROW_LIMIT = 40

_MAX_BAR_WIDTH = 12
# Indexed by the number of filled eighths of a character cell.
_BLOCK_CHARACTERS = " ▏▎▍▌▋▊▉█"
_BAR_COLUMN = ""
_MEASURE_BY_REPORT = {
    "stages": "median_days",
    "flows": "moves",
    "users": "changes",
    "stalled": "days",
    "pipeline": "revenue",
}


def print_report(rows: Rows, report_name: str, limit: int = DEFAULT_ROW_LIMIT) -> None:
    """Print the first `limit` of the report's `rows`, each with a bar for the report's main measure."""
    for note in rows.notes:
        print_message(note)
    _print_bar_table(rows, _MEASURE_BY_REPORT[report_name], limit)
    if report_name == "pipeline" and len(rows):
        print()
        stage_totals = compute_stage_totals(rows)
        has_revenue = next(iter(stage_totals))["revenue"] is not None
        _print_bar_table(stage_totals, "revenue" if has_revenue else "records", limit)


def _print_bar_table(rows: Rows, measure_column: str, limit: int) -> None:
    visible_rows = list(islice(rows, limit))
    values = [max(float(row[measure_column] or 0), 0) for row in visible_rows]
    max_value = max(values, default=0) or 1
    bar_index = rows.schema.names.index(measure_column) + 1
    schema = rows.schema.insert(bar_index, pa.field(_BAR_COLUMN, pa.string()))
    bar_rows = [
        row | {_BAR_COLUMN: _format_bar(value / max_value)} for row, value in zip(visible_rows, values, strict=True)
    ]
    output_rows(Rows.from_dicts(schema, bar_rows), "table")
    if len(rows) > limit:
        print_message(f"These are the first {limit:,} of {len(rows):,} rows. For more, use --limit, --format or --out.")


def _format_bar(fraction: float) -> str:
    if not sys.stdout.encoding.lower().startswith("utf"):
        return "#" * round(fraction * _MAX_BAR_WIDTH)
    full_cells, eighths = divmod(round(fraction * _MAX_BAR_WIDTH * 8), 8)
    return (_BLOCK_CHARACTERS[-1] * full_cells + _BLOCK_CHARACTERS[eighths]).rstrip()
