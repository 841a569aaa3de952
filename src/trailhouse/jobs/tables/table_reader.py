"""A job's source table in one snapshot: its key, the columns to read, and reads of its rows."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import pyarrow as pa

from trailhouse.config.tables import TableJob
from trailhouse.conversion.record_stream import ParseOptions, RecordStream
from trailhouse.core.column_types import TEXT, ColumnType
from trailhouse.core.errors import UsageError
from trailhouse.core.identifiers import resolve_column_name
from trailhouse.engines.base.source import SourceColumn, SourceDatabase, SourceTable
lazy from trailhouse.pipeline import find_filter_columns


@dataclass(frozen=True)
class ColumnSelection:
    """A job's `key` and `excluded` columns. The `needed` columns are those to read: stored, or used by the filter."""

    key: list[str]
    excluded: set[str]
    needed: list[str]

    @classmethod
    def from_job(
        cls, job: TableJob, source_names: Mapping[str, str], default_key: Sequence[str], stored_columns: Collection[str]
    ) -> Self:
        """Resolve the settings of `job`. `source_names` maps each column's warehouse name to its source name."""
        key = default_key if job.key is None else [resolve_column_name(name, source_names, "key") for name in job.key]
        excluded = {resolve_column_name(name, [*source_names, *stored_columns], "exclude") for name in job.exclude}
        if excluded_key := sorted(excluded & set(key)):
            raise UsageError(
                f"exclude names {excluded_key[0]}, which is part of the key. Keep it, or choose another key."
            )
        if excluded >= set(source_names):
            raise UsageError("exclude names every column. Keep at least one.")
        unread = excluded - find_filter_columns(job.filter, source_names) if excluded else set()
        needed = [name for name in source_names if name not in unread]
        return cls(list(dict.fromkeys(key)), excluded, needed)


class TableReader:
    """Reads the source table of `job`. `stored_columns` are the columns of the job's own table."""

    def __init__(self, source: SourceDatabase, job: TableJob, stored_columns: Collection[str]) -> None:
        self.source = source
        self.parse_options = ParseOptions.from_file_options(job)
        self.table = source.get_table(job.table, stored_columns)
        source_names = {name: column.source_name for name, column in self.table.columns.items()}
        self.selection = ColumnSelection.from_job(job, source_names, self.table.key, stored_columns)
        self.key = self.get_columns(self.selection.key)

    def get_columns(self, names: Iterable[str]) -> list[SourceColumn]:
        return [self.table.columns[name] for name in names]

    def count_rows(self) -> int:
        return self.source.count_rows(self.table.sql)

    def require_key(self, kind: str) -> None:
        if not self.key:
            raise UsageError(
                f"A job of kind {kind} needs a key, and {self.table.display_name} has neither a primary key nor "
                "exactly one unique index. Name its columns in key, or use kind: checksum, which needs none."
            )

    def read_rows(
        self, extra_columns: Mapping[str, SourceColumn], condition: str | None, join: SourceTable | None = None
    ) -> RecordStream:
        """Read the rows that meet `condition`, from the table or from a `join` that has its columns.

        The batches also contain `extra_columns`, which are not converted.
        """
        table = replace(join or self.table, columns={**self.table.columns, **extra_columns})
        names = [*self.selection.needed, *extra_columns]
        stream = self.source.read_table(table, names, condition, self.parse_options, typed=True)
        return select_columns(stream, self.selection.needed)


def select_columns(stream: RecordStream, names: Sequence[str]) -> RecordStream:
    """Return `stream` with only the columns `names` to convert. Its batches still contain the others."""
    return replace(
        stream,
        types={name: stream.types[name] for name in names},
        source_names={name: stream.source_names[name] for name in names},
    )


def build_computed_column(sql: str, type_: pa.DataType = TEXT) -> SourceColumn:
    """Return a column for the expression `sql`. One that is not text is a hash, and so is never NULL."""
    return SourceColumn("", sql, ColumnType(type_), nullable=type_ == TEXT)
