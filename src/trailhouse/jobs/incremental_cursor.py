"""Incremental reads by a cursor column that miss no row: not a tie, a NULL cursor value or a late commit.

A job reads from its watermark, the highest cursor value of its last run. In the same snapshot it computes checksums of
the keys and cursor values of the older rows, to detect what that read cannot see.

The rows of an audit trail never change, so `plan_incremental_read` stores only one checksum per day, and reads again
the days that differ. It computes them before the rows are read, so they never cover a row that the read could not see.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import batched

import pydantic.dataclasses

from trailhouse.core import column_types
from trailhouse.core.errors import UsageError
from trailhouse.engines.base.source import SourceColumn, SourceDatabase, SourceTable
from trailhouse.jobs.checksums import iterate_checksums
from trailhouse.state.checksum import Checksum

NULL_DAY = ""
MAX_LISTED_DAYS = 500

type DailyChecksums = dict[str, Checksum]


@pydantic.dataclasses.dataclass(frozen=True)
class CursorPosition:
    """The progress of a job in an audit trail. The field names are part of the stored format.

    Attributes:
        watermark: The highest cursor value, as the source formats it.
        daily_checksums: The checksums of the rows before the watermark. NULL cursor values are under `NULL_DAY`.
        watermark_checksum: The checksum of the rows at the watermark.
    """

    watermark: str | None = None
    daily_checksums: DailyChecksums = field(default_factory=dict)
    watermark_checksum: Checksum = field(default_factory=Checksum)


@dataclass(frozen=True)
class IncrementalRead:
    """The next read of an audit trail.

    Attributes:
        condition: The condition for the rows to read, or None for all rows.
        position: The position after those rows are loaded.
        has_gap: Whether the trail has lost rows other than its oldest, and so possibly some that were never read.
    """

    condition: str | None
    position: CursorPosition
    notes: list[str] = field(default_factory=list)
    has_gap: bool = False


@dataclass(frozen=True)
class CursorColumn:
    """The cursor column of a source table. Its values are passed as text, as the source formats them."""

    source: SourceDatabase
    table: SourceTable
    column: SourceColumn

    @property
    def day_expression(self) -> str:
        return self.source.build_day_expression(self.column)

    def fetch_max_value(self) -> str | None:
        expression = self.column.build_select_expression(f"max({self.column.sql})")
        max_value: str | None = self.source.fetch_rows([expression], f"FROM {self.table.sql}")[0][0]
        return max_value

    def build_comparison(self, operator: str, value: str | None) -> str:
        """Return a comparison of the column with `value`, which is false if `value` is None."""
        if value is None:
            return "1 = 0"
        return f"{self.column.sql} {operator} {self._format_literal(value)}"

    def build_since_condition(self, value: str | None) -> str:
        """Return a condition for the rows whose cursor value is at least `value`, or NULL."""
        return f"({self.build_comparison('>=', value)} OR {self.column.sql} IS NULL)"

    def build_before_day_condition(self, day: str) -> str:
        return f"{self.day_expression} < {self._format_literal(day)}"

    def build_days_condition(self, days: Sequence[str]) -> str:
        """Return a condition for the rows of any number of `days`, which may include `NULL_DAY`."""
        conditions = [f"{self.day_expression} IS NULL"] if NULL_DAY in days else []
        literals = [self._format_literal(day) for day in days if day != NULL_DAY]
        for chunk in batched(literals, MAX_LISTED_DAYS, strict=False):
            conditions.append(f"{self.day_expression} IN ({', '.join(chunk)})")
        return " OR ".join(conditions) or "1 = 0"

    def describe_regression(self, previous_watermark: str | None, watermark: str | None) -> list[str]:
        """Return a note if `watermark` is lower than `previous_watermark`, and an empty list otherwise."""
        if previous_watermark is None or watermark is None:
            return []
        if column_types.is_number(self.column.type.type):
            has_decreased = float(watermark) < float(previous_watermark)
        else:
            has_decreased = watermark < previous_watermark
        if not has_decreased:
            return []
        return [
            f"{self.table.display_name} has gone back in time: its maximum {self.column.source_name} was "
            f"{previous_watermark}, and is now {watermark}. If it was restored from a backup, use run --resync to read "
            "all of it again"
        ]

    def compute_recheck_start(self, watermark: str | None, recheck: timedelta | None) -> date | None:
        """Return the first day that checksums cover, or None if `recheck` does not limit them."""
        if recheck is None or watermark is None:
            return None
        try:
            # A cursor value in the far future must not move the window past the real rows.
            return min(date.fromisoformat(watermark[:10]), date.today()) - recheck - timedelta(days=1)
        except ValueError, OverflowError:
            raise UsageError(
                f"recheck cannot count back from {self.column.source_name} = {watermark}. Remove recheck."
            ) from None

    def _format_literal(self, value: str) -> str:
        return self.source.format_literal(value, self.column.type.type)


def plan_incremental_read(
    source: SourceDatabase,
    table: SourceTable,
    key: Sequence[SourceColumn],
    cursor_column: SourceColumn,
    previous: CursorPosition | None,
    recheck: timedelta | None,
    *,
    reread_watermark: bool = True,
) -> IncrementalRead:
    """Return the read that follows the position `previous`. `recheck` limits how far back checksums reach.

    Without `reread_watermark`, the rows at the previous watermark are read again only if their checksum has changed.
    """
    cursor_type = cursor_column.type.type
    if not (column_types.is_date_or_timestamp(cursor_type) or cursor_type == column_types.TEXT):
        raise UsageError(
            f"{table.display_name}.{cursor_column.source_name} is not a date or a time, so it cannot be the cursor. "
            "Set cursor to another column."
        )
    cursor = CursorColumn(source, table, cursor_column)
    watermark = cursor.fetch_max_value()
    previous_watermark = previous.watermark if previous else None
    recheck_start = cursor.compute_recheck_start(previous_watermark or watermark, recheck)
    window = cursor.build_since_condition(str(recheck_start)) if recheck_start else None
    rechecked, position = _compute_positions(cursor, key, [previous_watermark, watermark], window)
    if previous is None:
        return IncrementalRead(None, position)

    notes = cursor.describe_regression(previous_watermark, watermark)
    has_gap = _has_gap(previous, rechecked)
    # A day that has no rows left was purged, and leaves nothing to read.
    changed_days = sorted(
        day for day, checksum in rechecked.daily_checksums.items() if checksum != previous.daily_checksums.get(day)
    )
    if len(changed_days) > MAX_LISTED_DAYS:
        return IncrementalRead(window, position, notes, has_gap)
    includes_watermark = reread_watermark or rechecked.watermark_checksum != previous.watermark_checksum
    condition = cursor.build_comparison(">=" if includes_watermark else ">", previous_watermark)
    if changed_days:
        condition += f" OR {cursor.build_days_condition(changed_days)}"
    if window:
        condition = f"{window} AND ({condition})"
    return IncrementalRead(condition, position, notes, has_gap)


def _compute_positions(
    cursor: CursorColumn, key: Sequence[SourceColumn], watermarks: Sequence[str | None], condition: str | None
) -> list[CursorPosition]:
    """Return the table's position as of each of `watermarks`, from one scan of the rows that meet `condition`."""
    # Nearly all rows precede the watermarks. They get NULL, which costs least if each row must be fetched.
    comparisons = [
        f"CASE WHEN {cursor.build_comparison('>', value)} THEN 1 WHEN {cursor.build_comparison('=', value)} THEN 0 END"
        for value in watermarks
    ]
    expressions = [cursor.day_expression, *comparisons]
    groups = list(iterate_checksums(cursor.source, cursor.table, [*key, cursor.column], expressions, condition))
    positions = []
    for index, watermark in enumerate(watermarks, 1):
        daily_checksums: DailyChecksums = defaultdict(Checksum)
        watermark_checksum = Checksum()
        for values, checksum in groups:
            comparison = values[index]
            if comparison is None:
                day = values[0] or NULL_DAY
                daily_checksums[day] = daily_checksums[day].add_rows(checksum)
            elif int(comparison) == 0:
                watermark_checksum = watermark_checksum.add_rows(checksum)
        positions.append(CursorPosition(watermark, dict(daily_checksums), watermark_checksum))
    return positions


def _has_gap(previous: CursorPosition, rechecked: CursorPosition) -> bool:
    """Return whether rows are missing at the watermark, or on any day after the oldest that remains."""
    if _has_lost_rows(previous.watermark_checksum, rechecked.watermark_checksum):
        return True
    oldest_day = min(rechecked.daily_checksums.keys() - {NULL_DAY}, default=None)
    return oldest_day is not None and any(
        _has_lost_rows(checksum, rechecked.daily_checksums.get(day, Checksum()))
        for day, checksum in previous.daily_checksums.items()
        if day > oldest_day
    )


def _has_lost_rows(previous: Checksum, current: Checksum) -> bool:
    return current != previous and current.row_count <= previous.row_count
