"""Oracle's data dictionary and types."""

import re
from functools import partial

from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.engines.base.source.dialect import SourceDialect
from trailhouse.engines.base.source.query_catalog import CatalogDefinition, list_tables_and_synonyms, lookup_native_type
from trailhouse.engines.base.source.table import NO_CONVERSION, SourceColumn, resolve_decimal_type
from trailhouse.engines.oracle.dialect import DATETIME_FORMAT

# The warehouse type and the select template. The server formats values that Python's types cannot hold exactly.
_TYPES = {
    **dict.fromkeys(["CHAR", "NCHAR", "VARCHAR2", "NVARCHAR2", "CLOB", "NCLOB", "LONG"], ("text", NO_CONVERSION)),
    **dict.fromkeys(["RAW", "LONG RAW", "BLOB"], ("bytea", NO_CONVERSION)),
    **dict.fromkeys(["ROWID", "UROWID"], ("text", "CAST({} AS VARCHAR2(4000))")),
    **dict.fromkeys(["INTERVAL YEAR TO MONTH", "INTERVAL DAY TO SECOND"], ("text", "TO_CHAR({})")),
    "BINARY_FLOAT": ("real", NO_CONVERSION),
    "BINARY_DOUBLE": ("double", NO_CONVERSION),
    "BOOLEAN": ("boolean", "TO_CHAR({})"),
    "DATE": ("timestamp", f"LTRIM(TO_CHAR({{}}, '{DATETIME_FORMAT}'))"),
    "XMLTYPE": ("text", "XMLSERIALIZE(CONTENT {} AS CLOB)"),
    "JSON": ("text", "JSON_SERIALIZE({} RETURNING CLOB)"),
}
# The driver would convert a NUMBER to a float.
_NUMBER_TEMPLATE = "TO_CHAR({}, 'TM9')"
_INTEGER_TYPES_BY_MAX_PRECISION = {4: "smallint", 9: "integer", 18: "bigint"}

_READABLE_TABLES_QUERY = """
    SELECT owner, table_name FROM all_tables
    WHERE nested = 'NO' AND secondary = 'N' AND dropped = 'NO' AND iot_name IS NULL
    UNION ALL
    SELECT owner, view_name FROM all_views
"""
_CURRENT_SCHEMA = "SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA')"
_SYNONYM_SEARCH_ORDER = f"CASE s.owner WHEN {_CURRENT_SCHEMA} THEN 1 WHEN 'PUBLIC' THEN 2 END"
_TABLES_QUERY = f"""
        SELECT owner AS listed_schema, table_name AS listed_name, owner AS real_schema, table_name AS real_name,
               CASE owner WHEN {_CURRENT_SCHEMA} THEN 1 END AS reach
        FROM ({_READABLE_TABLES_QUERY}) t
        UNION ALL
        SELECT s.owner, s.synonym_name, t.owner, t.table_name, {_SYNONYM_SEARCH_ORDER}
        FROM all_synonyms s JOIN ({_READABLE_TABLES_QUERY}) t ON t.owner = s.table_owner AND t.table_name = s.table_name
        WHERE s.db_link IS NULL AND t.owner IN (SELECT username FROM all_users WHERE oracle_maintained = 'N')
    """


def _build_column(
    dialect: SourceDialect, name: str, data_type: str, precision: str | None, scale: str | None, nullable: str
) -> SourceColumn:
    native_type = re.sub(r"\(\d+\)", "", data_type)
    column_type, select_template = _resolve_type(native_type, precision, scale)
    return SourceColumn(
        name, dialect.quote_identifier(name), column_type, native_type, nullable == "Y", select_template
    )


def _resolve_type(native_type: str, precision: str | None, scale: str | None) -> tuple[ColumnType, str | None]:
    """Return the warehouse type and the select template."""
    if native_type in ("NUMBER", "FLOAT"):  # FLOAT is also a decimal type.
        return _resolve_number_type(precision, scale), _NUMBER_TEMPLATE
    if not native_type.startswith("TIMESTAMP"):
        return lookup_native_type(_TYPES, native_type)
    fraction_digits = 9 if int(scale or 0) > 6 else 6
    timestamp_format = f"{DATETIME_FORMAT}.FF{fraction_digits}"
    if native_type.endswith("ZONE"):
        select_template = f"""LTRIM(TO_CHAR(SYS_EXTRACT_UTC({{}}), '{timestamp_format}"+00:00"'))"""
        return ColumnType(column_types.TIMESTAMPTZ), select_template
    return ColumnType(column_types.TIMESTAMP), f"LTRIM(TO_CHAR({{}}, '{timestamp_format}'))"


def _resolve_number_type(precision: str | None, scale: str | None) -> ColumnType:
    if precision and scale == "0":
        for max_precision, type_name in _INTEGER_TYPES_BY_MAX_PRECISION.items():
            if int(precision) <= max_precision:
                return column_types.parse_type(type_name)
    return resolve_decimal_type(precision, scale)


def _get_indexed_column_name(column_name: str, expression: str | None) -> str:
    # A descending column, such as PeopleSoft's EFFDT, is stored as an expression that is only its quoted name.
    if expression and re.fullmatch(r'"[^"]+"', expression):
        return expression[1:-1]
    return column_name


CATALOG = CatalogDefinition(
    list_tables=partial(list_tables_and_synonyms, _TABLES_QUERY),
    columns_query="""
        SELECT table_name, column_name, data_type, data_precision, data_scale, nullable
        FROM all_tab_columns WHERE owner = {schema} AND table_name {names} ORDER BY column_id, column_name
    """,
    build_column=_build_column,
    # A constraint may be enforced by an index that is not itself unique.
    indexes_query="""
        SELECT i.table_name, i.owner || '.' || i.index_name,
               CASE WHEN k.constraint_type = 'P' THEN 'primary'
                    WHEN k.constraint_type = 'U' OR i.uniqueness = 'UNIQUE' THEN 'unique' ELSE 'plain' END,
               c.column_name, e.column_expression
        FROM all_indexes i
        JOIN all_ind_columns c ON c.index_owner = i.owner AND c.index_name = i.index_name
        LEFT JOIN all_ind_expressions e
          ON e.index_owner = i.owner AND e.index_name = i.index_name AND e.column_position = c.column_position
        LEFT JOIN all_constraints k
          ON k.owner = i.table_owner AND k.table_name = i.table_name AND k.index_name = i.index_name
         AND k.constraint_type IN ('P', 'U') AND k.status = 'ENABLED'
        WHERE i.table_owner = {schema} AND i.table_name {names} AND i.status <> 'UNUSABLE'
        ORDER BY i.owner, i.index_name, k.constraint_type, c.column_position
    """,
    get_indexed_column_name=_get_indexed_column_name,
    base_table_query="SELECT 1 FROM all_tables WHERE owner = {schema} AND table_name = {name}",
    triggers_query="""
        SELECT LOWER(t.trigger_name), e.fired_by, t.trigger_body, CASE t.status WHEN 'ENABLED' THEN 1 ELSE 0 END
        FROM all_triggers t JOIN (
            SELECT 'insert' AS fired_by FROM dual
            UNION ALL SELECT 'update' FROM dual
            UNION ALL SELECT 'delete' FROM dual
        ) e ON INSTR(LOWER(t.triggering_event), e.fired_by) > 0
        WHERE t.table_owner = {schema} AND t.table_name = {name}
    """,
    trigger_privilege_query="""
        SELECT 1 FROM dual WHERE SYS_CONTEXT('USERENV', 'SESSION_USER') = {schema}
        UNION ALL
        SELECT 1 FROM session_privs WHERE privilege = 'CREATE ANY TRIGGER'
    """,
    trigger_visibility_hint="Run check as the table's owner, or have the owner look in USER_TRIGGERS.",
)
