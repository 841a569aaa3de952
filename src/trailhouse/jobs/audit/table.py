"""An audit table in PeopleSoft's layout: the user, the time and the action, followed by the base table's key."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from trailhouse.config.tables import AuditJob
from trailhouse.conversion.casts import ConversionTarget, convert_column
from trailhouse.conversion.datetimes import split_nanoseconds
from trailhouse.conversion.record_stream import POSITION_COLUMN, RecordStream
from trailhouse.core.column_types import TEXT, TIMESTAMP, TIMESTAMPTZ, ColumnType
from trailhouse.core.errors import SourceError
from trailhouse.core.identifiers import quote_identifiers
from trailhouse.core.string_arrays import to_numpy_mask
from trailhouse.engines.base.source import SourceTable
from trailhouse.jobs.incremental_cursor import CursorColumn
from trailhouse.jobs.tables.compare import AuthorQueries
from trailhouse.jobs.tables.table_reader import TableReader, build_computed_column
from trailhouse.warehouse.staging import StagedTable

_USER_COLUMN = "audit_oprid"
_TIMESTAMP_COLUMN = "audit_stamp"
_ACTION_COLUMN = "audit_actn"
_RECORD_NAME_COLUMN = "audit_recname"
# D is a delete, and K is the old key of a row whose key changed.
_IS_DELETE = "coalesce(upper(trim(_action)) IN ('D', 'K'), false)"


class AuditTable:
    """The audit table of a job.

    Attributes:
        table: The audit rows of the job's base table.
        record_name_condition: The condition that selects those rows, if base tables can share the audit table.
    """

    def __init__(self, reader: TableReader, job: AuditJob) -> None:
        self._reader = reader
        table = _describe_audit_table(reader, job.audit_table_name)
        self.record_name_condition = _build_record_name_condition(reader, table, job.record_name)
        if self.record_name_condition:
            table = replace(table, sql=f"(SELECT * FROM {table.sql} WHERE {self.record_name_condition}) own_rows")
        self.table = table
        self.key = [table.columns[name] for name in reader.selection.key]
        self.timestamp_column = table.columns[_TIMESTAMP_COLUMN]
        self.cursor = CursorColumn(reader.source, table, self.timestamp_column)

    def count_rows(self) -> int:
        return self._reader.source.count_rows(self.table.sql)

    def read_audited_keys(self, condition: str | None) -> RecordStream:
        """Read the key, `_changed_at`, `_changed_by`, `_action` and position of the rows that meet `condition`."""
        reader = self._reader
        columns = dict(zip(reader.selection.key, self.key, strict=True))
        columns["_changed_at"] = replace(self.timestamp_column, type=ColumnType(TIMESTAMP))
        for name, audit_name in {"_changed_by": _USER_COLUMN, "_action": _ACTION_COLUMN}.items():
            column = self.table.columns.get(audit_name)
            columns[name] = build_computed_column(column.sql if column else "CAST(NULL AS CHAR(1))")
        table = replace(self.table, columns=columns)
        stream = reader.source.read_table(table, columns, condition, reader.parse_options)
        return replace(
            stream,
            types={**stream.types, POSITION_COLUMN: ColumnType(pa.int64())},
            batches=map(self._normalize_timestamps, stream.batches),
        )

    def build_key_joins(self, audited_keys: RecordStream, condition: str | None) -> Iterator[SourceTable]:
        """Yield joins that select the base table's rows for `audited_keys`, which were read under `condition`.

        Equality does not match NULL, and a null-safe comparison uses no index, so each pattern of NULLs gets a join.
        """
        base_table = self._reader.table
        alias = _choose_alias(base_table)
        key_aliases = [f"{alias}_key_{index}" for index in range(len(self.key))]
        select_list = ", ".join(f"{column.sql} AS {name}" for column, name in zip(self.key, key_aliases, strict=True))
        for null_pattern in _find_null_patterns(audited_keys, self._reader.selection.key):
            audit_conditions = [f"({condition or '1 = 1'})"]
            join_conditions = []
            for base_column, audit_column, key_alias, is_null in zip(
                self._reader.key, self.key, key_aliases, null_pattern, strict=True
            ):
                if is_null:
                    audit_conditions.append(f"{audit_column.sql} IS NULL")
                    join_conditions.append(f"{base_column.sql} IS NULL")
                else:
                    audit_conditions.append(f"{audit_column.sql} IS NOT NULL")
                    join_conditions.append(f"{base_column.sql} = {alias}.{key_alias}")
            keys = f"SELECT DISTINCT {select_list} FROM {self.table.sql} WHERE {' AND '.join(audit_conditions)}"
            yield replace(base_table, sql=f"({keys}) {alias} JOIN {base_table.sql} ON {' AND '.join(join_conditions)}")

    def _normalize_timestamps(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Truncate `_changed_at` to microseconds, and convert it to UTC if it has a time zone."""
        timestamps, _ = split_nanoseconds(batch["_changed_at"])
        if self.timestamp_column.type.type == TIMESTAMPTZ:
            timestamps = convert_column(timestamps, ConversionTarget(TIMESTAMPTZ))[0].cast(TIMESTAMP)
        return batch.set_column(batch.schema.names.index("_changed_at"), "_changed_at", timestamps)


def build_author_queries(key: Sequence[str], audited_keys: StagedTable) -> AuthorQueries:
    """Attribute each change to the last audit row of its key, preferring one whose action matches the change."""
    key_columns = quote_identifiers(key)

    def build_query(has_matching_action: str) -> str:
        return f"""(
            SELECT {key_columns}, _changed_at, _changed_by FROM (
                SELECT *, row_number() OVER (
                    PARTITION BY {key_columns}
                    ORDER BY ({has_matching_action}) DESC, _changed_at DESC NULLS LAST, {POSITION_COLUMN} DESC
                ) AS _rank
                FROM {audited_keys.name}
            ) ranked WHERE _rank = 1
        )"""

    return AuthorQueries(upserts=build_query(f"NOT {_IS_DELETE}"), deletes=build_query(_IS_DELETE))


def _describe_audit_table(reader: TableReader, name: str) -> SourceTable:
    source = reader.source
    catalog_name = source.find_table(name)
    if catalog_name is None:
        raise SourceError(
            f"{source.error_prefix} has no audit table {name} that this user can see. Name it in audit_table, or "
            "create it with: trailhouse triggers JOB --apply"
        )
    known_columns = [*reader.table.columns, _USER_COLUMN, _TIMESTAMP_COLUMN, _ACTION_COLUMN, _RECORD_NAME_COLUMN]
    [table] = source.describe_tables([catalog_name], known_columns)
    missing_columns = [column for column in [_TIMESTAMP_COLUMN, *reader.selection.key] if column not in table.columns]
    if missing_columns:
        raise SourceError(
            f"The audit table {name} has no column {', '.join(missing_columns).upper()}. It needs AUDIT_STAMP and the "
            f"key of {reader.table.display_name}. Check audit_table and key."
        )
    return replace(table, display_name=name)


def _build_record_name_condition(reader: TableReader, audit_table: SourceTable, record_name: str) -> str | None:
    column = audit_table.columns.get(_RECORD_NAME_COLUMN)
    if column is None:
        return None
    names = sorted({record_name, reader.table.catalog_name.name.upper(), "", " "})
    literals = ", ".join(reader.source.format_literal(name, TEXT) for name in names)
    # On some engines, trimming a blank gives NULL.
    return f"RTRIM({column.sql}) IS NULL OR UPPER(RTRIM({column.sql})) IN ({literals})"


def _find_null_patterns(records: RecordStream, key: Sequence[str]) -> list[tuple[bool, ...]]:
    """Return the distinct combinations of NULL (True) and non-NULL (False) in the `key` columns of `records`."""
    patterns: set[tuple[bool, ...]] = set()
    for batch in records.batches:
        if any(batch[name].null_count for name in key):
            null_masks = np.column_stack([to_numpy_mask(batch[name].is_null()) for name in key])
            patterns.update(map(tuple, np.unique(null_masks, axis=0).tolist()))
        else:
            patterns.add((False,) * len(key))
    return sorted(patterns)


def _choose_alias(table: SourceTable) -> str:
    """Return an alias that occurs in neither the name of `table` nor its column names, for a subquery joined to it.

    A leading underscore would not do: Oracle and Db2 refuse it, and a source's own names may have one.
    """
    identifiers = " ".join([table.sql, *(column.sql for column in table.columns.values())]).lower()
    alias = "audited"
    suffix = 0
    while alias in identifiers:
        suffix += 1
        alias = f"audited{suffix}"
    return alias
