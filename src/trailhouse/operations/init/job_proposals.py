"""Selection of a source's tables by pattern, and of the best job kind for each table."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from trailhouse.config.tables import AuditJob
from trailhouse.core.errors import SourceError, UsageError, suggest_choice
from trailhouse.core.identifiers import strip_word_separators
from trailhouse.engines.base.source import SourceDatabase, SourceTable, TableName
from trailhouse.engines.base.triggers import ACTION_COLUMN, RECORD_NAME_COLUMN, TIMESTAMP_COLUMN, USER_COLUMN

_SIEBEL_TRAIL_COLUMNS = {"row_id", "record_id", "operation_dt", "audit_log"}
_AUDIT_TABLE_COLUMNS = {USER_COLUMN, TIMESTAMP_COLUMN, ACTION_COLUMN}
# Names of last-modified timestamps, without word separators, in order of preference. Creation times and business
# times such as EFFDT are excluded, because they do not change with every update.
_CURSOR_NAME_PATTERNS = (
    "dblastupd",
    "(row|sys|date)?last(upd|updt|updated?|modified|mod|changed?)(at|on|dttm|dt|date|time|datetime|timestamp|ts)?",
    "(row|sys)?(updated?|modified|changed)(at|on|dttm|date|time|datetime|timestamp|ts)|(date)?(updated|modified)",
)

# Maps a table to the value that a job's `table` setting needs for it.
type _ConfiguredNames = dict[TableName, str]


@dataclass(frozen=True)
class JobProposal:
    """A proposed job. `table_name` is unqualified, and `reason` explains the choice of its kind."""

    table_name: str
    settings: dict[str, str | list[str]]
    reason: str


def propose_jobs(source: SourceDatabase, patterns: Sequence[str]) -> tuple[list[JobProposal], list[str]]:
    """Return the jobs for the tables that match `patterns`, or for all tables, and a note for each skipped table."""
    proposals: dict[TableName, JobProposal] = {}
    notes = []
    with source.open_snapshot(), source.translate_errors():
        matching_names, configured_names = _match_tables(source, patterns or ["*"])
        # A table's audit table need not match the patterns.
        audit_candidates = [name for name in configured_names if "audit" in name.name.lower()]
        tables = source.describe_tables(list(dict.fromkeys([*matching_names, *audit_candidates])))
        audit_tables = _AuditTableIndex(source, tables, configured_names)
        for table in tables[: len(matching_names)]:
            configured_name = configured_names[table.catalog_name]
            if skip_reason := _find_skip_reason(table, configured_name):
                notes.append(f"{configured_name} is skipped, because {skip_reason}")
            else:
                proposals[table.catalog_name] = _propose_job(source, table, configured_name, audit_tables)
    if not proposals:
        raise SourceError(f"{source.error_prefix} has no table to copy: {'; '.join(notes)}.")
    return [proposal for name, proposal in proposals.items() if name not in audit_tables.assigned_names], notes


def _match_tables(source: SourceDatabase, patterns: Sequence[str]) -> tuple[list[TableName], _ConfiguredNames]:
    """Return the tables that match `patterns`, and the configured names of all tables in the patterns' schemas."""
    tables_by_schema: dict[str, list[TableName]] = {}
    configured_names: _ConfiguredNames = {}
    matching_tables: list[TableName] = []
    for pattern in patterns:
        schema, _, name_pattern = pattern.rpartition(".")
        if schema not in tables_by_schema:
            tables_by_schema[schema] = source.list_tables(schema or None)
            new_names = {table: ".".join(table.parts) if schema else table.name for table in tables_by_schema[schema]}
            configured_names = new_names | configured_names
        name_regex = re.escape(name_pattern).replace(r"\*", ".*").replace(r"\?", ".")
        tables = tables_by_schema[schema]
        matches = [table for table in tables if re.fullmatch(name_regex, table.name, re.IGNORECASE | re.DOTALL)]
        if not matches:
            suggestion = suggest_choice(name_pattern, {table.name.lower() for table in tables})
            raise UsageError(
                f"{source.error_prefix} has no table matching {pattern} that this user can read. Quote a pattern, and "
                f"prefix it with its schema, as in 'sales.*'. {suggestion}"
            )
        matching_tables += matches
    return list(dict.fromkeys(matching_tables)), configured_names


def _find_skip_reason(table: SourceTable, configured_name: str) -> str | None:
    if not table.columns:
        return "it has no visible columns"
    names = [configured_name, *(column.source_name for column in table.columns.values())]
    if any("${" in name for name in names):
        return "a project file would parse the ${ in its name or column names as a variable"
    return None


class _AuditTableIndex:
    """A source's audit tables, by name and by record name. `assigned_names` has those that a proposed job reads."""

    def __init__(
        self, source: SourceDatabase, tables: Sequence[SourceTable], configured_names: _ConfiguredNames
    ) -> None:
        self.assigned_names: set[TableName] = set()
        self._configured_names = configured_names
        self._by_name: dict[tuple[str | None, str], SourceTable] = {}
        self._by_record_name: dict[tuple[str | None, str], list[SourceTable]] = defaultdict(list)
        for table in tables:
            if not table.columns.keys() >= _AUDIT_TABLE_COLUMNS:
                continue
            schema, name = table.catalog_name
            self._by_name[schema, name.lower()] = table
            if RECORD_NAME_COLUMN in table.columns:
                column_sql = table.columns[RECORD_NAME_COLUMN].sql
                for (record_name,) in source.fetch_rows([column_sql], f"FROM {table.sql} GROUP BY {column_sql}"):
                    self._by_record_name[schema, (record_name or "").strip().upper()].append(table)

    def assign_audit_table(self, table: SourceTable, key: Sequence[str]) -> str | None:
        """Find an audit table for `table` that has the `key` columns, mark it as assigned, and return its name."""
        schema, name = table.catalog_name
        job = AuditJob.model_construct(table=name)
        candidates = [
            self._by_name.get((schema, job.audit_table_name.lower())),
            *self._by_record_name.get((schema, job.record_name), ()),
        ]
        for candidate in candidates:
            if candidate is not None and candidate is not table and candidate.columns.keys() >= set(key):
                self.assigned_names.add(candidate.catalog_name)
                return self._configured_names[candidate.catalog_name]
        return None


def _propose_job(
    source: SourceDatabase, table: SourceTable, configured_name: str, audit_tables: _AuditTableIndex
) -> JobProposal:
    def build_proposal(kind: str, reason: str, **settings: str | list[str]) -> JobProposal:
        return JobProposal(table.catalog_name.name, {"kind": kind, "table": configured_name, **settings}, reason)

    if table.catalog_name.name.upper() == "S_AUDIT_ITEM" and table.columns.keys() >= _SIEBEL_TRAIL_COLUMNS:
        return build_proposal("siebel", "Siebel's audit trail, decoded to one row for each changed field.")
    key = _find_key(source, table)
    if not key:
        reason = "No key was found, so an update is recorded as a delete and an insert. Set key if the table has one."
        return build_proposal("checksum", reason, key=[])
    key_setting = [table.columns[name].source_name for name in key]
    if audit_table := audit_tables.assign_audit_table(table, key):
        reason = "Its audit table lists the changed rows."
        return build_proposal("audit", reason, key=key_setting, audit_table=audit_table)
    if cursor := _find_cursor_column(table):
        reason = "The cursor appears to be a last-modified time. If some updates do not set it, use kind: checksum."
        return build_proposal("timestamp", reason, key=key_setting, cursor=cursor)
    reason = "No audit table or last-modified time was found, so all rows are compared."
    return build_proposal("checksum", reason, key=key_setting)


def _find_cursor_column(table: SourceTable) -> str | None:
    """Return the source name of the column that is most likely the last-modified time of `table`, if any."""
    for pattern in _CURSOR_NAME_PATTERNS:
        for name, column in table.columns.items():
            if pa.types.is_timestamp(column.type.type) and re.fullmatch(pattern, strip_word_separators(name)):
                return column.source_name
    return None


def _find_key(source: SourceDatabase, table: SourceTable) -> tuple[str, ...]:
    """Return the key of `table`, or else its best unique index. Return () if none of them identifies each row."""

    def rank_index(columns: Sequence[str]) -> tuple[int, int]:
        return sum(table.columns[name].nullable for name in columns), len(columns)

    candidates = [table.key] if table.key else sorted(table.unique_keys, key=rank_index)
    return next((key for key in candidates if not _has_duplicate_null_keys(source, table, key)), ())


def _has_duplicate_null_keys(source: SourceDatabase, table: SourceTable, key: Sequence[str]) -> bool:
    """Return whether rows share a `key` that starts with NULL. A unique index allows that, but a job's key does not."""
    # Only the first column is checked, because the index cannot find the NULLs of the others quickly.
    if not table.columns[key[0]].nullable:
        return False
    columns_sql = [table.columns[name].sql for name in key]
    duplicates_query = (
        f"SELECT 1 AS n FROM {table.sql} WHERE {columns_sql[0]} IS NULL "
        f"GROUP BY {', '.join(columns_sql)} HAVING {source.count_expression} > 1"
    )
    return source.count_rows(f"({duplicates_query}) duplicate_keys") > 0
