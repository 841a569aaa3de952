"""The information schema of MariaDB and MySQL."""

import pyarrow as pa

from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.core.errors import UsageError
from trailhouse.engines.base.source.dialect import SourceDialect
from trailhouse.engines.base.source.driver import SourceDriver
from trailhouse.engines.base.source.query_catalog import CatalogDefinition
from trailhouse.engines.base.source.table import SourceColumn, TableName, resolve_decimal_type

_TYPES = {
    **dict.fromkeys(["tinyint", "smallint", "year"], "smallint"),
    **dict.fromkeys(["mediumint", "int", "smallint unsigned"], "integer"),
    **dict.fromkeys(["bigint", "int unsigned"], "bigint"),
    **dict.fromkeys(["bigint unsigned", "bit"], "decimal(20,0)"),
    **dict.fromkeys(["binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"], "bytea"),
    **dict.fromkeys(["geometry", "point", "linestring", "polygon", "multipoint", "multilinestring"], "bytea"),
    **dict.fromkeys(["multipolygon", "geometrycollection", "geomcollection"], "bytea"),
    "float": "real",
    "double": "double",
    "date": "date",
    "time": "time",
    "datetime": "timestamp",
    "timestamp": "timestamptz",
}
_TABLES_QUERY = """
    SELECT table_schema, table_name FROM information_schema.tables
    WHERE table_schema = {schema} AND {condition} ORDER BY table_name
"""


def _list_tables(
    driver: SourceDriver, dialect: SourceDialect, schema: str | None, name: str | None
) -> dict[TableName, TableName]:
    # With a name, table_type is not tested: the server opens each table to get it, which is slow for thousands.
    condition = (
        f"LOWER(table_name) = LOWER({dialect.format_text_literal(name)})" if name else "table_type <> 'SEQUENCE'"
    )
    tables = []
    for database in _list_databases(driver, schema):
        query = _TABLES_QUERY.format(schema=dialect.format_text_literal(database), condition=condition)
        tables += [TableName(*row) for row in driver.execute_query(query)]
    return {table: table for table in tables}


def _list_databases(driver: SourceDriver, schema: str | None) -> list[str]:
    """Return the databases that match `schema` in any case, an exact match first, or else the current database."""
    if schema:
        matches = [name for (name,) in driver.execute_query("SHOW DATABASES") if name.lower() == schema.lower()]
        return sorted(matches, key=lambda name: name != schema)
    [(current_database,)] = driver.execute_query("SELECT DATABASE()")
    if current_database is None:
        raise UsageError(
            f"{driver.error_prefix}: its URL names no database. Add one, as in mysql://user@host/database."
        )
    return [current_database]


def _build_column(
    dialect: SourceDialect,
    name: str,
    native_type: str,
    declared_type: str,
    precision: str | None,
    scale: str | None,
    nullable: str,
) -> SourceColumn:
    sql = dialect.quote_identifier(name)
    if native_type == "float" or declared_type.startswith("double("):
        sql += " + 0e0"  # The server would print fewer digits than it stores.
    elif native_type in ("bit", "year") or "zerofill" in declared_type.split(")")[-1]:
        sql += " + 0"  # The server would send raw bits, or pad the number with zeros.
    column_type = _resolve_type(native_type, declared_type, precision, scale)
    return SourceColumn(name, sql, column_type, native_type, nullable == "YES")


def _resolve_type(native_type: str, declared_type: str, precision: str | None, scale: str | None) -> ColumnType:
    if native_type == "decimal":
        return resolve_decimal_type(precision, scale)
    if declared_type == "bit(1)":
        return ColumnType(pa.bool_())
    unsigned_type = _TYPES.get(f"{native_type} unsigned") if "unsigned" in declared_type else None
    return column_types.parse_type(unsigned_type or _TYPES.get(native_type, "text"))


CATALOG = CatalogDefinition(
    list_tables=_list_tables,
    columns_query="""
        SELECT table_name, column_name, data_type, column_type, numeric_precision, numeric_scale, is_nullable
        FROM information_schema.columns WHERE table_schema = {schema} AND table_name {names}
        ORDER BY ordinal_position
    """,
    build_column=_build_column,
    indexes_query="""
        SELECT table_name, index_name,
               CASE WHEN index_name = 'PRIMARY' THEN 'primary' WHEN non_unique = 0 THEN 'unique' ELSE 'plain' END,
               column_name
        FROM information_schema.statistics WHERE table_schema = {schema} AND table_name {names}
        ORDER BY index_name, seq_in_index
    """,
    base_table_query="""
        SELECT 1 FROM information_schema.tables
        WHERE table_schema = {schema} AND table_name = {name} AND table_type <> 'VIEW'
    """,
    non_transactional_tables_query="""
        SELECT table_name FROM information_schema.tables WHERE table_schema = {schema} AND table_name {names}
        AND engine IN (SELECT engine FROM information_schema.engines WHERE transactions = 'NO')
    """,
    # These servers cannot disable a trigger.
    triggers_query="""
        SELECT trigger_name, LOWER(event_manipulation), action_statement, 1 FROM information_schema.triggers
        WHERE event_object_schema = {schema} AND event_object_table = {name}
    """,
    trigger_privilege_query="""
        SELECT 1 FROM (
            SELECT grantee, privilege_type FROM information_schema.user_privileges
            UNION ALL
            SELECT grantee, privilege_type FROM information_schema.schema_privileges WHERE {schema} LIKE table_schema
            UNION ALL
            SELECT grantee, privilege_type FROM information_schema.table_privileges
            WHERE table_schema = {schema} AND table_name = {name}
        ) granted WHERE privilege_type = 'TRIGGER' AND REPLACE(grantee, '''', '') = CURRENT_USER()
    """,
    trigger_visibility_hint=(
        "Have the table's owner check them, or run check as a user with the TRIGGER privilege on it."
    ),
    snapshot_hint="Have the owner of its tables move them to InnoDB: ALTER TABLE name ENGINE = InnoDB",
)
