"""Findings of `trailhouse check`, and the source checks that job kinds share."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Literal, Self

from trailhouse.core.errors import ConnectionLost, TrailhouseError
from trailhouse.core.redaction import redact_secrets
from trailhouse.warehouse.job_state import JobState
lazy from trailhouse.engines.base.source import SourceColumn, SourceDatabase, SourceTable
lazy from trailhouse.warehouse.table_metadata import TableMetadata

type Level = Literal["error", "warning"]

# An error stops a run or loses data. A warning may lead to either.
LEVELS: dict[str, Level] = {
    "warehouse_connection": "error",
    "warehouse_busy": "warning",
    "warehouse_privilege": "error",
    "table_taken": "error",
    "source_connection": "error",
    "source_privilege": "error",
    "missing_table": "error",
    "missing_column": "error",
    "column_gone": "warning",
    "missing_key": "error",
    "key_changed": "error",
    "bad_cursor": "error",
    "no_index": "warning",
    "no_snapshot": "warning",
    "missing_trigger": "error",
    "disabled_trigger": "error",
    "triggers_unknown": "warning",
    "inbox": "error",
    "archive": "error",
    "log_folder": "warning",
    "output": "error",
    "load_failed": "error",
    "not_run": "error",
    "silent": "error",
    "consumer_expired": "error",
    "consumer_failed": "error",
    "consumer_lags": "warning",
}


@dataclass(frozen=True)
class Finding:
    """A problem and its remedy. `job` is None if the problem concerns the entire warehouse."""

    job: str | None
    level: Level
    code: str
    what: str
    what_to_do: str

    @classmethod
    def from_code(cls, job: str | None, code: str, what: str, what_to_do: str) -> Self:
        return cls(job, LEVELS[code], code, redact_secrets(what), redact_secrets(what_to_do))


class CheckBlocked(Exception):
    """A finding that prevents the remaining source checks of its job."""

    def __init__(self, finding: Finding) -> None:
        self.finding = finding


@contextmanager
def report_errors_as(job: str, code: str, what_to_do: str) -> Iterator[None]:
    """Convert a TrailhouseError in the block into CheckBlocked with a finding of `code`."""
    try:
        yield
    except ConnectionLost as error:
        raise CheckBlocked(Finding.from_code(job, "source_connection", str(error), "Check again.")) from None
    except TrailhouseError as error:
        raise CheckBlocked(Finding.from_code(job, code, str(error), what_to_do)) from None


@dataclass(frozen=True)
class StoredJobInfo:
    """What the warehouse stores for a job.

    `state` is an instance of the kind's `state_model`. `attempted_files` is None if the warehouse was unavailable.
    """

    metadata: TableMetadata | None = None
    columns: Sequence[str] = ()
    state: JobState = field(default_factory=JobState)
    attempted_files: list[str] | None = None


@dataclass(frozen=True)
class SourceChecker:
    """The checks of one job against `source`, which has an open snapshot. A method may raise CheckBlocked."""

    job_name: str
    source: SourceDatabase
    stored: StoredJobInfo

    def create_finding(self, code: str, what: str, what_to_do: str) -> Finding:
        return Finding.from_code(self.job_name, code, what, what_to_do)

    def report_errors_as(self, code: str, what_to_do: str) -> AbstractContextManager[None]:
        """Report a TrailhouseError in the block as a finding of `code`, and skip the remaining checks."""
        return report_errors_as(self.job_name, code, what_to_do)

    def report_missing_column(self) -> AbstractContextManager[None]:
        """Report a TrailhouseError in the block as `missing_column`."""
        return self.report_errors_as("missing_column", "Correct the job's setting or the source table.")

    def require_table(self, name: str, known_columns: Collection[str], advice: str = "Check its name.") -> SourceTable:
        """Return the source table `name`. `advice` ends the finding if the table is missing."""
        if self.source.find_table(name):
            guard = self._report_missing_privilege(name)
        else:  # Some engines hide a table from users who may not read it.
            guard = self.report_errors_as("missing_table", f"If it exists, grant SELECT on it. {advice}")
        with guard:
            return self.source.get_table(name, known_columns)

    def require_readable(self, table: SourceTable, columns: Iterable[SourceColumn]) -> None:
        """Check that `columns` of `table` can be selected, without reading a row."""
        with self.report_missing_column():
            expressions = [column.select_expression for column in columns]
        with self._report_missing_privilege(table.display_name):
            self.source.fetch_rows(expressions, f"FROM {table.sql} WHERE 1 = 0")

    def check_index(self, table: SourceTable, cursor: SourceColumn) -> Iterator[Finding]:
        """Report `no_index` if no index of `table` starts with the `cursor` column."""
        with self.source.translate_errors():
            leading_columns = self.source.catalog.get_indexed_columns(table)
        if leading_columns is None or cursor.source_name in leading_columns:
            return
        index = self.source.quote_identifier(f"{table.catalog_name.name}_{cursor.source_name}")
        column = self.source.quote_identifier(cursor.source_name)
        yield self.create_finding(
            "no_index",
            f"No index of {table.display_name} starts with {cursor.source_name}, so each load scans the entire table.",
            f"Have its owner run: CREATE INDEX {index} ON {table.sql} ({column})",
        )

    def _report_missing_privilege(self, table_name: str) -> AbstractContextManager[None]:
        return self.report_errors_as("source_privilege", f"Grant this user SELECT on {table_name}.")
