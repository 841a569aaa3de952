"""Db2's catalog views and types."""

from functools import partial

from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.engines.base.source.dialect import SourceDialect
from trailhouse.engines.base.source.query_catalog import CatalogDefinition, list_tables_and_synonyms, lookup_native_type
from trailhouse.engines.base.source.table import NO_CONVERSION, SourceColumn, resolve_decimal_type

# The warehouse type and the select template. The server formats values that Python's types cannot hold exactly.
STRING_TYPES = {
    **dict.fromkeys(["CHARACTER", "VARCHAR", "GRAPHIC", "VARGRAPHIC"], ("text", NO_CONVERSION)),
    **dict.fromkeys(["BINARY", "VARBINARY"], ("bytea", NO_CONVERSION)),
    "BOOLEAN": ("boolean", NO_CONVERSION),
}
LARGE_OBJECT_TYPES = {
    **dict.fromkeys(["CLOB", "DBCLOB", "LONG VARCHAR", "LONG VARGRAPHIC"], ("text", NO_CONVERSION)),
    "BLOB": ("bytea", NO_CONVERSION),
    "XML": ("text", "XMLSERIALIZE({} AS CLOB(1G))"),
}
_TYPES = {
    **STRING_TYPES,
    **LARGE_OBJECT_TYPES,
    **{name.upper(): (name, NO_CONVERSION) for name in ("smallint", "integer", "bigint", "real", "double", "date")},
    "TIME": ("time", "CHAR({}, JIS)"),  # The driver would convert 24:00:00 to 00:00:00.
}

_SEARCH_ORDER = "CASE {}.tabschema WHEN CURRENT_SCHEMA THEN 1 WHEN 'SYSPUBLIC' THEN 2 END"
# The catalog pads short schema names with spaces.
_TABLES_QUERY = f"""
        SELECT RTRIM(t.tabschema) AS listed_schema, t.tabname AS listed_name, RTRIM(t.tabschema) AS real_schema,
               t.tabname AS real_name, {_SEARCH_ORDER.format("t")} AS reach
        FROM syscat.tables t WHERE t.type IN ('T', 'V', 'S', 'N')
        UNION ALL
        SELECT RTRIM(a.tabschema), a.tabname, RTRIM(t.tabschema), t.tabname, {_SEARCH_ORDER.format("a")}
        FROM syscat.tables a JOIN syscat.tables t ON t.tabschema = a.base_tabschema AND t.tabname = a.base_tabname
        WHERE a.type = 'A' AND t.type IN ('T', 'V', 'S', 'N') AND t.tabschema NOT LIKE 'SYS%'
    """


def _build_column(
    dialect: SourceDialect, name: str, native_type: str, precision: str, scale: str, nullable: str
) -> SourceColumn:
    column_type, select_template = _resolve_type(native_type, precision, scale)
    return SourceColumn(
        name, dialect.quote_identifier(name), column_type, native_type, nullable == "Y", select_template
    )


def _resolve_type(native_type: str, precision: str, scale: str) -> tuple[ColumnType, str | None]:
    """Return the warehouse type and the select template."""
    match native_type:
        case "DECIMAL":  # The driver returns it as text.
            return resolve_decimal_type(precision, scale), NO_CONVERSION
        case "DECFLOAT":
            return column_types.ANY_NUMBER, "VARCHAR({})"
        case "TIMESTAMP":
            return ColumnType(column_types.TIMESTAMP), _build_timestamp_template(int(scale))
        case _:
            return lookup_native_type(_TYPES, native_type)


def _build_timestamp_template(scale: int) -> str:
    fraction_digits = min(digits for digits in (6, 9, 12) if digits >= scale)
    template = f"VARCHAR_FORMAT({{}}, 'YYYY-MM-DD HH24:MI:SS.FF{fraction_digits}')"
    if fraction_digits <= 9:
        return template
    # The warehouse stores nanoseconds. A value that has nonzero picoseconds keeps them, and is rejected.
    return f"REGEXP_REPLACE({template}, '000$', '')"


CATALOG = CatalogDefinition(
    list_tables=partial(list_tables_and_synonyms, _TABLES_QUERY),
    # A character type without a code page is FOR BIT DATA.
    columns_query="""
        SELECT c.tabname, c.colname,
               CASE WHEN c.codepage = 0 AND c.typename IN ('CHARACTER', 'VARCHAR') THEN 'VARBINARY'
                    WHEN c.codepage = 0 AND c.typename = 'LONG VARCHAR' THEN 'BLOB' ELSE c.typename END,
               c.length, c.scale, c.nulls
        FROM syscat.columns c WHERE c.tabschema = {schema} AND c.tabname {names} AND c.hidden <> 'S' ORDER BY c.colno
    """,
    build_column=_build_column,
    indexes_query="""
        SELECT i.tabname, i.iid, CASE i.uniquerule WHEN 'P' THEN 'primary' WHEN 'U' THEN 'unique' ELSE 'plain' END,
               c.colname
        FROM syscat.indexes i JOIN syscat.indexcoluse c ON c.indschema = i.indschema AND c.indname = i.indname
        WHERE i.tabschema = {schema} AND i.tabname {names} AND c.colorder <> 'I' ORDER BY i.iid, c.colseq
    """,
    base_table_query=(
        "SELECT 1 FROM syscat.tables t WHERE t.tabschema = {schema} AND t.tabname = {name} AND t.type = 'T'"
    ),
    # A trigger that is inoperative, because an object that it depends on was dropped, counts as disabled.
    triggers_query="""
        SELECT LOWER(t.trigname), e.fired_by, t.text, CASE t.valid WHEN 'X' THEN 0 ELSE 1 END
        FROM syscat.triggers t JOIN (VALUES ('insert'), ('update'), ('delete')) AS e (fired_by)
          ON CASE e.fired_by WHEN 'insert' THEN t.eventinsert WHEN 'update' THEN t.eventupdate
                             ELSE t.eventdelete END = 'Y'
        WHERE t.tabschema = {schema} AND t.tabname = {name}
    """,
)
