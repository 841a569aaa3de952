"""SQLite's schema table and pragmas."""

import re
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any, override

import pyarrow as pa

from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.engines.base.source.catalog import SourceCatalog
from trailhouse.engines.base.source.dialect import SourceDialect
from trailhouse.engines.base.source.table import SourceColumn, SourceTable, TableName, TriggerInfo, UniqueIndex

# SQLite does not enforce a declared type, so each pattern maps to the widest type of its family. The first match wins.
_TYPES_BY_PATTERN = {
    "CHAR|CLOB|TEXT": "text",
    "INT": "bigint",
    "BLOB": "bytea",
    "REAL|FLOA|DOUB": "double",
    "BOOL": "boolean",
    "DATETIME|TIMESTAMP": "timestamp",
    "TIME": "time",
}
# The root page is 0 for a view or a virtual table.
_TABLES_QUERY = """
    SELECT name, rootpage FROM sqlite_master WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'
    AND coalesce(name = :table COLLATE NOCASE, 1) ORDER BY name
"""
_BASE_TABLE_QUERY = "SELECT 1 FROM sqlite_master WHERE name = :table AND rootpage"
_COLUMNS_QUERY = """
    SELECT name, upper(type), NOT ("notnull" OR (pk AND upper(type) = 'INTEGER'))
    FROM pragma_table_xinfo(:table) WHERE hidden <> 1
"""
_UNIQUE_INDEXES_QUERY = """
    SELECT '', 1, name, pk FROM pragma_table_info(:table) WHERE pk
    UNION ALL
    SELECT i.name, 0, c.name, c.seqno FROM pragma_index_list(:table) i, pragma_index_info(i.name) c
    WHERE i."unique" AND NOT i.partial
    ORDER BY 1, 4
"""
_INDEXED_COLUMNS_QUERY = """
    SELECT name FROM pragma_table_info(:table) WHERE pk = 1
    UNION
    SELECT c.name FROM pragma_index_list(:table) i, pragma_index_info(i.name) c
    WHERE NOT i.partial AND c.seqno = 0 AND c.name IS NOT NULL
"""
_TRIGGERS_QUERY = "SELECT name, sql FROM sqlite_master WHERE type = 'trigger' AND tbl_name = :table COLLATE NOCASE"
# A trigger's event is stored only in its SQL text.
_TRIGGER_EVENT_PATTERN = re.compile(r"\s(insert|update|delete)\s+(on|of)\b", re.IGNORECASE)


class SqliteCatalog(SourceCatalog):
    """`get_connection` returns the driver's current connection, which changes when it reconnects."""

    def __init__(self, get_connection: Callable[[], sqlite3.Connection], dialect: SourceDialect) -> None:
        self._get_connection = get_connection
        self._dialect = dialect

    @override
    def list_tables(self, schema: str | None, name: str | None = None) -> list[TableName]:
        if (schema or "main").lower() != "main":
            return []
        # NOCASE folds only ASCII letters.
        name_filter = name if name and name.isascii() else None
        return [
            TableName(None, table_name)
            for table_name, root_page in self._fetch_rows(_TABLES_QUERY, name_filter)
            if name or root_page or self._is_readable(table_name)
        ]

    @override
    def reflect_columns(self, tables: Sequence[TableName]) -> Iterator[tuple[TableName, SourceColumn]]:
        for table in tables:
            for name, declared_type, nullable in self._fetch_rows(_COLUMNS_QUERY, table.name):
                sql = self._dialect.quote_identifier(name)
                yield table, SourceColumn(name, sql, _resolve_type(declared_type), declared_type, bool(nullable))

    @override
    def reflect_unique_indexes(self, tables: Sequence[TableName]) -> Iterator[UniqueIndex]:
        for table in tables:
            rows = self._fetch_rows(_UNIQUE_INDEXES_QUERY, table.name)
            for (_, is_primary), index_rows in groupby(rows, lambda row: row[:2]):
                column_names = tuple(row[2] for row in index_rows)
                if None not in column_names:  # An expression has no name.
                    yield UniqueIndex(table, column_names, bool(is_primary))

    @override
    def get_indexed_columns(self, table: SourceTable) -> set[str] | None:
        if not self._fetch_rows(_BASE_TABLE_QUERY, table.catalog_name.name):
            return None
        return {name for (name,) in self._fetch_rows(_INDEXED_COLUMNS_QUERY, table.catalog_name.name)}

    @override
    def list_triggers(self, table: SourceTable) -> list[TriggerInfo]:
        # SQLite cannot disable a trigger.
        triggers = []
        for name, definition in self._fetch_rows(_TRIGGERS_QUERY, table.catalog_name.name):
            if match := _TRIGGER_EVENT_PATTERN.search(definition):
                triggers.append(TriggerInfo(name, match[1].lower(), definition))
        return triggers

    def _is_readable(self, table_name: str) -> bool:
        """Return False for a view whose table was dropped, or a virtual table whose module is not loaded."""
        try:
            self._get_connection().execute(f"SELECT * FROM {self._dialect.quote_identifier(table_name)} LIMIT 0")
        except sqlite3.OperationalError:
            return False
        return True

    def _fetch_rows(self, query: str, table_name: str | None) -> list[tuple[Any, ...]]:
        rows = self._get_connection().execute(query, {"table": table_name})
        return [tuple(value.decode() if isinstance(value, bytes) else value for value in row) for row in rows]


def _resolve_type(declared_type: str) -> ColumnType:
    for pattern, type_name in _TYPES_BY_PATTERN.items():
        if re.search(pattern, declared_type):
            return column_types.parse_type(type_name)
    if "DATE" in declared_type:
        return ColumnType(pa.date32(), can_widen=True)
    if re.search("DEC|NUM", declared_type):
        with suppress(ValueError):
            return ColumnType(column_types.parse_type(declared_type).type, can_widen=True)
        return column_types.ANY_NUMBER
    return ColumnType(column_types.TEXT)
