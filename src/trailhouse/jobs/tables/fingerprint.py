"""The settings and source columns that a copy depends on. A change of either requires a full comparison."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
from pydantic import JsonValue

from trailhouse.config.tables import TableJob
from trailhouse.core.column_types import format_sql_type
from trailhouse.engines.base.source import SourceTable
from trailhouse.jobs.checksums import ROW_HASH_VERSION
from trailhouse.jobs.tables.state import SourceColumnState, TableJobState
from trailhouse.jobs.tables.table_reader import TableReader

_ROW_HASH = "row_hash"


def collect_job_settings(job: TableJob, reader: TableReader, checksum_columns: Sequence[str]) -> dict[str, JsonValue]:
    """Return the settings that all table kinds depend on, by their names in the project file.

    The result is stored. A setting that is added here must be None by default, or every job does a full comparison.
    """
    return {
        "kind": job.kind,
        "table": [*reader.table.catalog_name],
        "key": [*reader.selection.key],
        "columns": {**job.columns},
        "filter": job.filter,
        "exclude": [*sorted(reader.selection.excluded)],
        "decimal": job.decimal,
        "date_format": job.date_format,
        _ROW_HASH: {"version": ROW_HASH_VERSION, "columns": [*checksum_columns]},
    }


def describe_source_columns(table: SourceTable) -> list[SourceColumnState]:
    return [
        SourceColumnState(
            name=name,
            source_name=column.source_name,
            type=None if pa.types.is_null(column.type.type) else format_sql_type(column.type.type),
            widens=column.type.can_widen,
            max_length=column.type.max_length,
            native_type=column.native_type,
        )
        for name, column in table.columns.items()
    ]


def find_retyped_columns(previous: TableJobState, table: SourceTable) -> set[str]:
    """Return the columns of `table` that had another type at the last load."""
    previous_types = {column.name: column.type for column in previous.source_columns}
    columns = describe_source_columns(table)
    return {column.name for column in columns if previous_types.get(column.name, column.type) != column.type}


def describe_first_change(previous: TableJobState, current: TableJobState) -> str | None:
    """Describe the first difference in the source columns or the settings of two states, or return None."""
    column_change = _describe_column_change(previous.source_columns, current.source_columns)
    return column_change or _describe_setting_change(previous.job_settings, current.job_settings)


def _describe_setting_change(previous: Mapping[str, JsonValue], current: Mapping[str, JsonValue]) -> str | None:
    changed_names = [name for name in {**current, **previous} if previous.get(name) != current.get(name)]
    if not changed_names:
        return None
    # The row hash follows from other settings, which the user can act on. No value is shown: a filter may hold data.
    user_settings = [name for name in changed_names if name != _ROW_HASH]
    return f"setting '{user_settings[0]}' changed" if user_settings else "the method of hashing rows changed"


def _describe_column_change(previous: Sequence[SourceColumnState], current: Sequence[SourceColumnState]) -> str | None:
    if previous == current:
        return None
    previous_by_name = {column.name: column for column in previous}
    for column in current:
        old_column = previous_by_name.pop(column.name, None)
        if old_column is None:
            return f"source column '{column.source_name}' was added"
        if old_column != column:
            return f"source column '{column.source_name}' {_describe_alteration(old_column, column)}"
    if previous_by_name:
        dropped_column = next(iter(previous_by_name.values()))
        return f"source column '{dropped_column.source_name}' was dropped"
    return "the order of the source columns changed"


def _describe_alteration(old: SourceColumnState, new: SourceColumnState) -> str:
    if old.describe_type() != new.describe_type():
        return f"changed from {old.describe_type()} to {new.describe_type()}"
    if old.native_type != new.native_type:
        return f"changed from {old.native_type} to {new.native_type}"
    if old.source_name != new.source_name:
        return f"was renamed from '{old.source_name}'"
    return "changed its precision"
