"""The registration of the `timestamp` kind."""

from collections.abc import Iterator
from typing import override

from trailhouse.config.tables import TimestampJob
from trailhouse.jobs.tables.base_kind import TableJobKind
lazy from trailhouse.core.identifiers import resolve_column_name
lazy from trailhouse.jobs.check import Finding, SourceChecker
lazy from trailhouse.jobs.tables.check import check_source_table
lazy from trailhouse.jobs.tables.table_reader import TableReader
lazy from trailhouse.jobs.timestamp.detector import TimestampDetector
lazy from trailhouse.jobs.timestamp.state import TimestampState


class TimestampKind(TableJobKind[TimestampJob]):
    name = "timestamp"
    config_model = TimestampJob

    @property
    @override
    def state_model(self) -> type[TimestampState]:
        return TimestampState

    @override
    def create_detector(self, reader: TableReader, job: TimestampJob, state: TimestampState) -> TimestampDetector:
        return TimestampDetector(reader, job, state)

    @override
    def check_source(self, checker: SourceChecker, job: TimestampJob) -> Iterator[Finding]:
        reader = yield from check_source_table(checker, job, requires_key=True)
        with checker.report_missing_column():
            cursor_name = resolve_column_name(job.cursor, reader.table.columns, "cursor")
        with checker.report_errors_as("bad_cursor", "Name another column in cursor."):
            self.create_detector(reader, job, TimestampState())
        yield from checker.check_index(reader.table, reader.table.columns[cursor_name])


KIND = TimestampKind()
