"""PostgreSQL's system catalog."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, override

from trailhouse.core import column_types
from trailhouse.core.errors import ConnectionLost
from trailhouse.core.identifiers import quote_identifier
from trailhouse.engines.base.source.catalog import SourceCatalog
from trailhouse.engines.base.source.table import SourceColumn, SourceTable, TableName, TriggerInfo, UniqueIndex
from trailhouse.engines.postgres.driver import PostgresConnection, resolve_postgres_type

_TABLES_QUERY = """
    SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND {condition} AND coalesce(
        lower(n.nspname::text COLLATE "default") = lower($1), n.nspname <> 'pg_catalog' AND pg_table_is_visible(c.oid)
    )
    ORDER BY n.nspname = $1 DESC, c.relname
"""
_IS_READABLE = """
    c.relispopulated AND NOT c.relispartition
    AND has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')
"""
_INDEXED_NAME_MATCH = "c.relname IN ($2::text::name, lower($2)::name)"
_CASE_INSENSITIVE_NAME_MATCH = 'lower(c.relname::text COLLATE "default") = lower($2)'
# The recursion resolves a domain to its base type.
_COLUMNS_QUERY = """
    WITH RECURSIVE columns AS (
        SELECT table_number, attnum, attname, attnotnull, atttypid AS type, atttypmod AS modifier
        FROM unnest($1::text[]) WITH ORDINALITY t(name, table_number)
        JOIN pg_attribute ON attrelid = to_regclass(t.name)
        WHERE attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT table_number, attnum, attname, attnotnull, typbasetype, typtypmod
        FROM columns JOIN pg_type ON oid = type AND typtype = 'd'
    )
    SELECT table_number, attname, typname, type, modifier, NOT attnotnull
    FROM columns JOIN pg_type ON oid = type AND typtype <> 'd'
    ORDER BY table_number, attnum
"""
_UNIQUE_INDEXES_QUERY = """
    SELECT table_number, indisprimary, ARRAY(
        SELECT attname::text FROM unnest(indkey) WITH ORDINALITY k(column_number, key_position)
        JOIN pg_attribute ON attrelid = indrelid AND attnum = column_number
        WHERE key_position <= indnkeyatts ORDER BY key_position
    )
    FROM unnest($1::text[]) WITH ORDINALITY t(name, table_number) JOIN pg_index ON indrelid = to_regclass(t.name)
    WHERE indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
    ORDER BY indexrelid
"""
# TRUNCATE and a rewriting ALTER TABLE give a table a new file, which appears empty to an earlier snapshot.
_REWRITTEN_TABLES_QUERY = """
    SELECT relname FROM pg_locks JOIN pg_class ON oid = relation
    WHERE pid = pg_backend_pid() AND relkind = 'r' AND relfilenode NOT IN (0, pg_relation_filenode(oid))
"""
_INDEXED_COLUMNS_QUERY = """
    SELECT ARRAY(
        SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[0]
        WHERE indrelid = c.oid AND indisvalid AND indpred IS NULL
    ) FROM pg_class c WHERE oid = to_regclass($1) AND relkind IN ('r', 'p', 'm')
"""
# Each partition has its own copy of a trigger, which can be disabled separately. A trigger set to REPLICA does not
# fire for ordinary writes.
_TRIGGERS_QUERY = """
    SELECT tgname::text, event, prosrc || ' ' || pg_get_triggerdef(t.oid), tgenabled IN ('O', 'A') AND NOT EXISTS (
        SELECT FROM pg_partition_tree(t.tgrelid) JOIN pg_trigger child ON child.tgrelid = relid
        WHERE child.tgname = t.tgname AND child.tgenabled NOT IN ('O', 'A')
    )
    FROM pg_trigger t JOIN pg_proc p ON p.oid = tgfoid
    JOIN (VALUES ('insert', 4), ('delete', 8), ('update', 16)) events (event, flag) ON tgtype & flag > 0
    WHERE tgrelid = to_regclass($1) AND NOT tgisinternal
"""


class PostgresCatalog(SourceCatalog):
    """`get_connection` returns the driver's current connection, which changes when it reconnects."""

    def __init__(self, get_connection: Callable[[], PostgresConnection], error_prefix: str) -> None:
        self._get_connection = get_connection
        self._error_prefix = error_prefix

    @override
    def list_tables(self, schema: str | None, name: str | None = None) -> list[TableName]:
        if name is None:
            return self._select_tables(_IS_READABLE, schema)
        # The first query can use the catalog's index, and almost always matches.
        tables = self._select_tables(_INDEXED_NAME_MATCH, schema, name)
        return tables or self._select_tables(_CASE_INSENSITIVE_NAME_MATCH, schema, name)

    @override
    def reflect_columns(self, tables: Sequence[TableName]) -> Iterator[tuple[TableName, SourceColumn]]:
        rows = self._fetch_rows(_COLUMNS_QUERY, _quote_tables(tables))
        for table_number, name, native_type, oid, modifier, nullable in rows:
            sql = quote_identifier(name)
            if native_type == "money":  # Its text depends on the server's locale.
                column = SourceColumn(name, f"{sql}::numeric", column_types.ANY_NUMBER, "numeric", nullable)
            else:
                column = SourceColumn(name, sql, resolve_postgres_type(oid, modifier), native_type, nullable)
            yield tables[table_number - 1], column

    @override
    def reflect_unique_indexes(self, tables: Sequence[TableName]) -> Iterator[UniqueIndex]:
        for table_number, is_primary, column_names in self._fetch_rows(_UNIQUE_INDEXES_QUERY, _quote_tables(tables)):
            yield UniqueIndex(tables[table_number - 1], tuple(column_names), is_primary)

    @override
    def lock_table(self, table: SourceTable) -> None:
        # Unlike LOCK TABLE, a query needs no table-level privilege.
        self._get_connection().execute(f"SELECT FROM {table.sql} LIMIT 0".encode())
        if rows := self._fetch_rows(_REWRITTEN_TABLES_QUERY):
            raise ConnectionLost(f"{self._error_prefix}: {rows[0][0]} was rewritten as the read began. Run again.")

    @override
    def get_indexed_columns(self, table: SourceTable) -> set[str] | None:
        rows = self._fetch_rows(_INDEXED_COLUMNS_QUERY, table.sql)
        return set(rows[0][0]) if rows else None

    @override
    def list_triggers(self, table: SourceTable) -> list[TriggerInfo]:
        return [TriggerInfo(*row) for row in self._fetch_rows(_TRIGGERS_QUERY, table.sql)]

    def _select_tables(self, condition: str, *parameters: str | None) -> list[TableName]:
        return [TableName(*row) for row in self._fetch_rows(_TABLES_QUERY.format(condition=condition), *parameters)]

    def _fetch_rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self._get_connection().execute(query, parameters).fetchall()


def _quote_tables(tables: Sequence[TableName]) -> list[str]:
    return [quote_identifier(*table.parts) for table in tables]
