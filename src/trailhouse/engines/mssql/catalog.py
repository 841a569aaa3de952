"""SQL Server's catalog views and types."""

from functools import partial

from trailhouse.engines.base.source.dialect import SourceDialect
from trailhouse.engines.base.source.query_catalog import CatalogDefinition, list_tables_and_synonyms, lookup_native_type
from trailhouse.engines.base.source.table import NO_CONVERSION, SourceColumn, resolve_decimal_type

# The object id of the table in a query's {schema} and {name}.
TABLE_ID = "OBJECT_ID(QUOTENAME({schema}) + '.' + QUOTENAME({name}))"

_DECIMAL_TEMPLATE = "CONVERT(varchar(41), {})"
# The default style would print only two of the four decimal places.
_MONEY_TEMPLATE = "CONVERT(varchar(41), {}, 2)"
_TEMPORAL_TEMPLATE = "CONVERT(varchar(27), {}, 121)"
# The warehouse type and the select template. The server formats values that Python's types cannot hold exactly.
_TYPES = {
    **dict.fromkeys(["char", "varchar", "nchar", "nvarchar"], ("text", NO_CONVERSION)),
    **dict.fromkeys(["text", "ntext", "xml", "json", "vector"], ("text", "CAST({} AS nvarchar(max))")),
    **dict.fromkeys(["binary", "varbinary"], ("bytea", NO_CONVERSION)),
    **dict.fromkeys(["image", "geometry", "geography", "hierarchyid"], ("bytea", "CAST({} AS varbinary(max))")),
    **dict.fromkeys(["tinyint", "smallint"], ("smallint", NO_CONVERSION)),
    **dict.fromkeys(["smalldatetime", "datetime", "datetime2"], ("timestamp", _TEMPORAL_TEMPLATE)),
    "money": ("decimal(19,4)", _MONEY_TEMPLATE),
    "smallmoney": ("decimal(10,4)", _MONEY_TEMPLATE),
    "bit": ("boolean", NO_CONVERSION),
    "int": ("integer", NO_CONVERSION),
    "bigint": ("bigint", NO_CONVERSION),
    "timestamp": ("bigint", NO_CONVERSION),
    "real": ("real", NO_CONVERSION),
    "float": ("double", NO_CONVERSION),
    "date": ("date", _TEMPORAL_TEMPLATE),
    "time": ("time", _TEMPORAL_TEMPLATE),
    "datetimeoffset": ("timestamptz", "CONVERT(varchar(34), SWITCHOFFSET({}, '+00:00'), 121)"),
    "uniqueidentifier": ("text", "CONVERT(char(36), {})"),
}

_SEARCH_ORDER = "CASE SCHEMA_NAME({}.schema_id) WHEN SCHEMA_NAME() THEN 1 WHEN 'dbo' THEN 2 END"
_TABLES_QUERY = f"""
        SELECT SCHEMA_NAME(t.schema_id) AS listed_schema, t.name AS listed_name,
               SCHEMA_NAME(t.schema_id) AS real_schema, t.name AS real_name, {_SEARCH_ORDER.format("t")} AS reach
        FROM sys.objects t WHERE t.type IN ('U', 'V') AND t.is_ms_shipped = 0
        UNION ALL
        SELECT SCHEMA_NAME(s.schema_id), s.name, SCHEMA_NAME(t.schema_id), t.name, {_SEARCH_ORDER.format("s")}
        FROM sys.synonyms s JOIN sys.objects t ON t.object_id = OBJECT_ID(s.base_object_name) AND t.type IN ('U', 'V')
        WHERE COALESCE(PARSENAME(s.base_object_name, 3), DB_NAME()) = DB_NAME()
    """


def _build_column(
    dialect: SourceDialect, name: str, native_type: str, precision: str | None, scale: str | None, nullable: str
) -> SourceColumn:
    sql = dialect.quote_identifier(name)
    column_type, select_template = lookup_native_type(_TYPES, native_type)
    if native_type in ("decimal", "numeric"):
        column_type = resolve_decimal_type(precision, scale)
        select_template = _DECIMAL_TEMPLATE
    elif native_type == "timestamp":  # This is rowversion: a counter, which can be a cursor.
        sql = f"CAST({sql} AS bigint)"
    return SourceColumn(name, sql, column_type, native_type, nullable == "1", select_template)


CATALOG = CatalogDefinition(
    list_tables=partial(list_tables_and_synonyms, _TABLES_QUERY),
    # An alias type is resolved to its base type.
    columns_query="""
        SELECT t.name, c.name,
               TYPE_NAME(CASE WHEN c.user_type_id > 255 AND c.system_type_id <> 240 THEN c.system_type_id
                              ELSE c.user_type_id END),
               c.[precision], c.scale, CAST(c.is_nullable AS int)
        FROM sys.objects t JOIN sys.columns c ON c.object_id = t.object_id
        WHERE t.schema_id = SCHEMA_ID({schema}) AND t.name {names} ORDER BY c.column_id
    """,
    build_column=_build_column,
    indexes_query="""
        SELECT t.name, i.index_id,
               CASE WHEN i.is_primary_key = 1 THEN 'primary' WHEN i.is_unique = 1 THEN 'unique' ELSE 'plain' END,
               COL_NAME(c.object_id, c.column_id)
        FROM sys.objects t JOIN sys.indexes i ON i.object_id = t.object_id
        JOIN sys.index_columns c ON c.object_id = i.object_id AND c.index_id = i.index_id AND c.key_ordinal > 0
        WHERE t.schema_id = SCHEMA_ID({schema}) AND t.name {names}
          AND i.has_filter = 0 AND i.is_disabled = 0 AND i.is_hypothetical = 0
        ORDER BY i.index_id, c.key_ordinal
    """,
    base_table_query=f"SELECT 1 FROM sys.tables WHERE object_id = {TABLE_ID}",
    # A user who can see a table can see its triggers, but not always their definitions.
    triggers_query=f"""
        SELECT t.name, LOWER(e.type_desc), OBJECT_DEFINITION(t.object_id), 1 - CAST(t.is_disabled AS int)
        FROM sys.triggers t JOIN sys.trigger_events e ON e.object_id = t.object_id WHERE t.parent_id = {TABLE_ID}
    """,
    trigger_visibility_hint="Have the table's owner check them, or run check as a user with VIEW DEFINITION on it.",
    snapshot_hint="Have its owner run: ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION ON",
)
