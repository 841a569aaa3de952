"""The division of a source table's read into ranges of days.

The ranges are read after the snapshot in which the job determined its position. Audit rows never change, so a range
contains every row that the snapshot had. Newer rows are loaded early, and count as unchanged in the next load.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from pathlib import Path

from trailhouse.config.jobs import SiebelJob
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.engines.base.source import SourceDatabase, SourceTable
from trailhouse.jobs.siebel.columns import SOURCE_COLUMNS
from trailhouse.jobs.siebel.dataset.read_tasks import ReadResult, SourceReader
from trailhouse.jobs.siebel.source_table import get_cursor_column, read_source_table
lazy from trailhouse.engines.sources import open_source_database

MIN_RANGE_ROWS = 100_000


@dataclass(frozen=True)
class TableRanges:
    """The rows of `table` that match `condition`, divided at the cursor values `boundaries`, which are SQL literals."""

    job: SiebelJob
    url: str = field(repr=False)
    base_directory: Path
    table: SourceTable
    condition: str | None
    boundaries: list[str]

    def __len__(self) -> int:
        return len(self.boundaries) + 1

    def build_predicates(self, cursor: str) -> list[str]:
        """Return one predicate per range. Together they cover every value of the expression `cursor`."""
        if not self.boundaries:
            return ["1 = 1"]
        return [
            f"{cursor} < {self.boundaries[0]} OR {cursor} IS NULL",
            *(f"{cursor} >= {low} AND {cursor} < {high}" for low, high in pairwise(self.boundaries)),
            f"{cursor} >= {self.boundaries[-1]}",
        ]

    def read_range(self, reader: SourceReader, range_index: int) -> ReadResult:
        """Read one range on a new connection, with the source's Python driver."""
        return reader.read_stream(range_index, partial(self._open_range, range_index))

    @contextmanager
    def _open_range(self, range_index: int) -> Iterator[RecordStream]:
        job = self.job
        predicate = self.build_predicates(get_cursor_column(job, self.table).sql)[range_index]
        condition = f"({self.condition}) AND ({predicate})" if self.condition else predicate
        with open_source_database(job.source or "", self.url, self.base_directory) as source, source.open_snapshot():
            yield read_source_table(job, source, source.get_table(job.table, SOURCE_COLUMNS), condition)


def plan_table_ranges(job: SiebelJob, source: SourceDatabase, table: SourceTable, condition: str | None) -> TableRanges:
    """Divide the rows that match `condition` into at most `job.connections` ranges of similar size."""
    cursor_column = get_cursor_column(job, table)
    days_query = f"SELECT {source.build_day_expression(cursor_column)} AS cursor_day FROM {table.sql}"
    if condition:
        days_query += f" WHERE {condition}"
    rows = source.fetch_rows(["cursor_day", source.count_expression], f"FROM ({days_query}) t GROUP BY cursor_day")
    daily_counts = sorted((day or "", int(row_count)) for day, row_count in rows)
    total_count = sum(row_count for _, row_count in daily_counts)
    range_count = max(1, min(job.connections, total_count // MIN_RANGE_ROWS))
    boundaries: list[str] = []
    preceding_count = 0
    for day, row_count in daily_counts:
        started_ranges = len(boundaries) + 1
        # A day starts a new range if at least half of its rows are beyond the current range's share.
        exceeds_share = preceding_count + row_count / 2 >= total_count * started_ranges / range_count
        if preceding_count and started_ranges < range_count and exceeds_share:
            boundaries.append(source.format_literal(day, cursor_column.type.type))
        preceding_count += row_count
    return TableRanges(job, source.url, source.base_directory, table, condition, boundaries)
