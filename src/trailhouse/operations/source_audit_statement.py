"""Builds the DELETE statement for the rows of one audit table that all of its jobs have loaded.

A day is verified if its checksum in the source equals the one that the job's last load stored. Only the oldest days
are purged, with no gap between them, because a job takes a gap in its audit trail for lost changes.
"""

import re
from datetime import date

from trailhouse.core.column_types import TIMESTAMPTZ
from trailhouse.engines.base.source import SourceDatabase, SourceTable
from trailhouse.jobs.audit_trail import ALL_ROWS, PurgeBlocked, TrailConsumer
from trailhouse.jobs.incremental_cursor import MAX_LISTED_DAYS, NULL_DAY, CursorPosition, plan_incremental_read

# A job reads again each day that has lost some of its rows, and the entire table if there are too many such days.
_MAX_PARTIAL_DAYS = MAX_LISTED_DAYS * 4 // 5


class PurgeStatementBuilder:
    """Collects the conditions under which a row of `table` may be purged, and `notes` on the rows that stay."""

    def __init__(self, source: SourceDatabase, table: SourceTable, first_kept_day: date) -> None:
        self.notes: list[str] = []
        self._source = source
        self._table = table
        self._first_kept_day = str(first_kept_day)
        self._consumers: list[TrailConsumer] = []
        self._source_positions: list[CursorPosition] = []
        self._conditions: list[str] = []

    def add_consumer(self, job_name: str, consumer: TrailConsumer, *, has_recheck: bool) -> None:
        """Keep the rows that `consumer` may not have loaded. Raise PurgeBlocked if that is all of them."""
        cursor = consumer.cursor
        stored = consumer.position
        current = self._compute_position(consumer)
        days = sorted(current.daily_checksums.keys() - {NULL_DAY})
        if not all(re.match(r"\d{4}-\d\d-\d\d", day) for day in days):
            raise PurgeBlocked(f"{cursor.column.source_name} does not always start with a date")
        end_day = self._first_kept_day
        unverified_days = [
            day for day in days if day < end_day and current.daily_checksums[day] != stored.daily_checksums.get(day)
        ]
        if unverified_days:
            end_day = unverified_days[0]
            advice = "Run it first, once without recheck" if has_recheck else "Run it first"
            self.notes.append(
                f"Job {job_name} holds back the rows from {end_day} on: it may not have read all. {advice}."
            )
        if consumer.loaded_conditions:
            self.notes.append(f"Rows that job {job_name} has rejected or erased stay.")
        if cursor.column.type.type == TIMESTAMPTZ:
            self.notes.append("Run it in a session whose time zone is UTC.")
        # No daily checksum covers the rows at the watermark, and they show the next run that it has missed nothing.
        for watermark in (stored.watermark, current.watermark):
            condition = cursor.build_comparison("<", watermark)
            if consumer.scope_condition != ALL_ROWS:
                condition = f"{_build_not_true(consumer.scope_condition)} OR {condition}"
            self._conditions.append(condition)
        self._conditions += [cursor.build_before_day_condition(end_day), *consumer.loaded_conditions]
        self._consumers.append(consumer)
        self._source_positions.append(current)

    def finalize_conditions(self) -> int:
        """Add the conditions that depend on all consumers, and return the number of rows to purge."""
        self._prevent_gaps()
        row_count = self._limit_partial_days()
        # Without a snapshot, the count may include a late row that no checksum has covered.
        if not self._source.has_snapshots and self._has_late_rows():
            self.notes.append("Old rows have arrived just now. Run the jobs, and then ask again.")
            return 0
        return row_count

    def build_statement(self, row_count: int) -> str:
        """Return a DELETE that does nothing unless it matches `row_count` rows: an old row may yet be committed."""
        table = self._table.sql
        return (
            f"DELETE FROM {table}\n"
            f"WHERE {self._build_condition()}\n"
            f"  AND {row_count} = (SELECT n FROM (\n"
            f"    SELECT {self._source.count_expression} AS n FROM {table}\n"
            f"    WHERE {self._build_condition(indent=6)}\n"
            "  ) proven)"
        )

    def _prevent_gaps(self) -> None:
        """Stop before the first row that one consumer must keep, and that a consumer which detects gaps also reads."""
        if len(self._consumers) == 1:
            return
        for consumer in self._consumers:
            if not consumer.detects_gaps:
                continue
            cursor = consumer.cursor
            was_read = f"({consumer.scope_condition}) AND {cursor.build_comparison('<', consumer.position.watermark)}"
            kept_rows = f"FROM {self._table.sql} WHERE {was_read} AND {_build_not_true(self._build_condition())}"
            [(first_day,)] = self._source.fetch_rows([f"min({cursor.day_expression})"], kept_rows)
            if first_day:
                self._conditions.append(cursor.build_before_day_condition(first_day))

    def _limit_partial_days(self) -> int:
        """Stop before too many days are purged only in part, and return the number of rows to purge."""
        cursor = self._consumers[0].cursor
        purged_days = f"SELECT {cursor.day_expression} AS d FROM {self._table.sql} WHERE {self._build_condition()}"
        daily_counts = self._source.fetch_rows(
            ["d", self._source.count_expression], f"FROM ({purged_days}) purged GROUP BY d ORDER BY d"
        )
        row_count = 0
        partial_day_count = 0
        for day, purged_count in daily_counts:
            checksums = (position.daily_checksums.get(day) for position in self._source_positions)
            if any(checksum and checksum.row_count > int(purged_count) for checksum in checksums):
                partial_day_count += 1
            if partial_day_count > _MAX_PARTIAL_DAYS:
                self._conditions.append(cursor.build_before_day_condition(day))
                self.notes.append(f"Rows from {day} on can go later: run the jobs after this, and then ask again.")
                break
            row_count += int(purged_count)
        return row_count

    def _has_late_rows(self) -> bool:
        for consumer, earlier in zip(self._consumers, self._source_positions, strict=True):
            for day, checksum in self._compute_position(consumer).daily_checksums.items():
                if NULL_DAY < day < self._first_kept_day and checksum != earlier.daily_checksums.get(day):
                    return True
        return False

    def _compute_position(self, consumer: TrailConsumer) -> CursorPosition:
        cursor = consumer.cursor
        return plan_incremental_read(self._source, cursor.table, consumer.key, cursor.column, None, None).position

    def _build_condition(self, indent: int = 2) -> str:
        scope = " OR ".join(dict.fromkeys(consumer.scope_condition for consumer in self._consumers))
        conditions = [condition for condition in dict.fromkeys([scope, *self._conditions]) if condition != ALL_ROWS]
        return f"\n{' ' * indent}AND ".join(f"({condition})" for condition in conditions)


def _build_not_true(condition: str) -> str:
    """Return a condition that is true where `condition` is false or NULL."""
    return f"CASE WHEN {condition} THEN 0 ELSE 1 END = 1"
