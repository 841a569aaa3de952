"""Reflection through SQLAlchemy's inspector, which does not support triggers."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, override

import sqlalchemy as sa

from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.engines.base.source.catalog import SourceCatalog
from trailhouse.engines.base.source.table import (
    NO_CONVERSION,
    SourceColumn,
    SourceTable,
    TableName,
    UniqueIndex,
    resolve_decimal_type,
)
from trailhouse.engines.generic.dialect import SqlAlchemyDialect

# Drivers return other types as objects whose text format is Python's own, so the server casts those to text.
_TYPES_WITHOUT_CAST = (sa.String, sa.Integer, sa.Numeric, sa.Uuid)
_TYPE_FAMILIES: list[tuple[Any, str]] = [
    (sa.Boolean, "boolean"),
    (sa.Float, "double"),
    (sa.DateTime, "timestamp"),
    (sa.Date, "date"),
    (sa.Time, "time"),
    ((sa.LargeBinary, sa.BINARY, sa.VARBINARY), "bytea"),
]


class SqlAlchemyCatalog(SourceCatalog):
    """`get_inspector` returns the current transaction's inspector. `select_templates` is keyed by native type."""

    def __init__(
        self,
        get_inspector: Callable[[], sa.Inspector],
        dialect: SqlAlchemyDialect,
        select_templates: Mapping[str, str] | None = None,
    ) -> None:
        self._get_inspector = get_inspector
        self._dialect = dialect
        self._select_templates = select_templates or {}

    @override
    def list_tables(self, schema: str | None, name: str | None = None) -> list[TableName]:
        inspector = self._get_inspector()
        schemas: list[str | None] = [None]
        if schema:
            schemas = [candidate for candidate in inspector.get_schema_names() if candidate.lower() == schema.lower()]
        tables = []
        for list_names in (inspector.get_table_names, inspector.get_view_names, inspector.get_materialized_view_names):
            with suppress(NotImplementedError):
                for schema_name in schemas:
                    tables += [TableName(schema_name, table_name) for table_name in list_names(schema_name)]
        return sorted(tables, key=lambda table: (table.schema != schema, table.name))

    @override
    def reflect_columns(self, tables: Sequence[TableName]) -> Iterator[tuple[TableName, SourceColumn]]:
        for table, columns in _inspect_tables(self._get_inspector().get_multi_columns, tables):
            for column in columns:
                yield table, self.build_column(column["name"], column["type"], column["nullable"])

    def build_column(self, name: str, reflected_type: Any, nullable: bool) -> SourceColumn:
        # Some dialects reflect a type's class instead of an instance.
        sqlalchemy_type = sa.types.to_instance(reflected_type)
        while hasattr(sqlalchemy_type, "data_type"):  # Resolve a domain to its base type.
            sqlalchemy_type = sqlalchemy_type.data_type
        column_type = _resolve_type(sqlalchemy_type)
        sql = self._dialect.quote_identifier(name)
        if column_type.type == column_types.TEXT and not isinstance(sqlalchemy_type, _TYPES_WITHOUT_CAST):
            sql = self._dialect.build_text_cast(sql)
        native_type = type(sqlalchemy_type).__name__
        select_template = self._select_templates.get(native_type, NO_CONVERSION)
        return SourceColumn(name, sql, column_type, native_type, nullable, select_template)

    @override
    def reflect_unique_indexes(self, tables: Sequence[TableName]) -> Iterator[UniqueIndex]:
        inspector = self._get_inspector()
        for table, primary_key in _inspect_tables(inspector.get_multi_pk_constraint, tables):
            if primary_key["constrained_columns"]:
                yield UniqueIndex(table, tuple(primary_key["constrained_columns"]), primary=True)
        for table, indexes in _inspect_tables(inspector.get_multi_indexes, tables):
            for index in indexes:
                is_partial = any(option.endswith("_where") for option in index.get("dialect_options", ()))
                if index["unique"] and not is_partial and None not in index["column_names"]:
                    yield UniqueIndex(table, tuple(index["column_names"]), primary=False)
        for table, constraints in _inspect_tables(inspector.get_multi_unique_constraints, tables):
            for constraint in constraints:
                yield UniqueIndex(table, tuple(constraint["column_names"]), primary=False)

    @override
    def get_indexed_columns(self, table: SourceTable) -> set[str] | None:
        inspector = self._get_inspector()
        schema, name = table.catalog_name
        results = list(_inspect_tables(inspector.get_multi_indexes, [table.catalog_name]))
        if not results or name not in inspector.get_table_names(schema):
            return None
        key_columns = {table.columns[key[0]].source_name for key in table.unique_keys}
        return key_columns | {index["column_names"][0] for _, indexes in results for index in indexes}


def _inspect_tables(reflect: Callable[..., Any], tables: Sequence[TableName]) -> Iterator[tuple[TableName, Any]]:
    """Call `reflect`, a `get_multi_*` method of an inspector, once per schema, and yield each table's result."""
    for schema in {table.schema for table in tables}:
        names = [table.name for table in tables if table.schema == schema]
        results = {}
        # A dialect may not reflect every kind of constraint, and warns about each type that it does not recognize.
        with suppress(NotImplementedError), warnings.catch_warnings(action="ignore", category=sa.exc.SAWarning):
            results = reflect(schema, names, sa.engine.ObjectKind.ANY, sa.engine.ObjectScope.ANY)
        for (_, name), result in results.items():
            yield TableName(schema, name), result


def _resolve_type(sqlalchemy_type: sa.types.TypeEngine[Any]) -> ColumnType:
    if isinstance(sqlalchemy_type, sa.DateTime) and sqlalchemy_type.timezone:
        return ColumnType(column_types.TIMESTAMPTZ)
    if isinstance(sqlalchemy_type, sa.Time) and sqlalchemy_type.timezone:
        return ColumnType(column_types.TEXT)
    for family, type_name in _TYPE_FAMILIES:
        if isinstance(sqlalchemy_type, family):
            return column_types.parse_type(type_name)
    if isinstance(sqlalchemy_type, sa.Numeric):  # Without a scale, it may be a floating-point decimal.
        return resolve_decimal_type(sqlalchemy_type.precision, sqlalchemy_type.scale)
    if isinstance(sqlalchemy_type, sa.Integer):  # Its width and signedness differ between engines.
        return column_types.ANY_NUMBER
    return ColumnType(column_types.TEXT)
