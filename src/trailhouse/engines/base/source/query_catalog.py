"""A catalog that is defined by a record of SQL queries."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, groupby
from typing import Any, override

from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.engines.base.source.catalog import DEFAULT_TRIGGER_VISIBILITY_HINT, SourceCatalog
from trailhouse.engines.base.source.dialect import MAX_IN_LIST_ITEMS, SourceDialect
from trailhouse.engines.base.source.driver import SourceDriver
from trailhouse.engines.base.source.table import SourceColumn, SourceTable, TableName, TriggerInfo, UniqueIndex

# Takes the arguments of `list_tables`, and maps each name to the table that it refers to.
type TableLister = Callable[[SourceDriver, SourceDialect, str | None, str | None], dict[TableName, TableName]]


@dataclass(frozen=True, kw_only=True)
class CatalogDefinition:
    """An engine's catalog queries, and the functions that interpret their rows, in which every value is text or None.

    In a query, {schema} and {name} are literals. A query on several tables has {names} in place of {name}, such
    as `IN ('a', 'b')`, and returns the table's name first.
    """

    list_tables: TableLister
    # One row for each column: the table, and the arguments of `build_column` after the dialect.
    columns_query: str
    build_column: Callable[..., SourceColumn]
    # One row for each column of each non-partial index: the table, the index, 'primary', 'unique' or 'plain', and the
    # arguments of `get_indexed_column_name`. For an expression, that returns None or a name that no column has.
    indexes_query: str
    get_indexed_column_name: Callable[..., str] = lambda column_name, *_: column_name
    # One row, unless the table is a view.
    base_table_query: str
    # One row for each table whose storage has no snapshots.
    non_transactional_tables_query: str | None = None
    # The fields of `TriggerInfo`, with 1 for enabled.
    triggers_query: str
    # One row if this user can see triggers. None if every user can.
    trigger_privilege_query: str | None = None
    trigger_visibility_hint: str = DEFAULT_TRIGGER_VISIBILITY_HINT
    snapshot_hint: str | None = None


class QueryCatalog(SourceCatalog):
    def __init__(self, driver: SourceDriver, dialect: SourceDialect, definition: CatalogDefinition) -> None:
        self._driver = driver
        self._dialect = dialect
        self._definition = definition
        self._synonym_targets: dict[TableName, TableName] = {}
        self.trigger_visibility_hint = definition.trigger_visibility_hint
        self.snapshot_hint = definition.snapshot_hint

    @override
    def list_tables(self, schema: str | None, name: str | None = None) -> list[TableName]:
        targets = self._definition.list_tables(self._driver, self._dialect, schema, name)
        self._synonym_targets |= targets
        return list(targets)

    @override
    def resolve_synonym(self, table: TableName) -> TableName:
        return self._synonym_targets.get(table, table)

    @override
    def reflect_columns(self, tables: Sequence[TableName]) -> Iterator[tuple[TableName, SourceColumn]]:
        for table, rows in self._query_tables(self._definition.columns_query, tables).items():
            for row in rows:
                yield table, self._definition.build_column(self._dialect, *row)

    @override
    def reflect_unique_indexes(self, tables: Sequence[TableName]) -> Iterator[UniqueIndex]:
        for table, kind, column_names in self._reflect_indexes(tables):
            if kind != "plain":
                yield UniqueIndex(table, column_names, primary=kind == "primary")

    @override
    def supports_snapshots(self, tables: Sequence[TableName]) -> bool:
        query = self._definition.non_transactional_tables_query
        return query is None or not self._query_tables(query, tables)

    @override
    def get_indexed_columns(self, table: SourceTable) -> set[str] | None:
        if not self._query_table(self._definition.base_table_query, table):
            return None
        return {column_names[0] for _, _, column_names in self._reflect_indexes([table.catalog_name])}

    @override
    def list_triggers(self, table: SourceTable) -> list[TriggerInfo] | None:
        rows = self._query_table(self._definition.triggers_query, table)
        privilege_query = self._definition.trigger_privilege_query
        if not rows and privilege_query and not self._query_table(privilege_query, table):
            return None
        return [TriggerInfo(name, event, body or "", enabled == "1") for name, event, body, enabled in rows]

    def _reflect_indexes(self, tables: Sequence[TableName]) -> Iterator[tuple[TableName, str, tuple[str, ...]]]:
        """Yield the table, the kind and the column names of each index."""
        get_column_name = self._definition.get_indexed_column_name
        for table, rows in self._query_tables(self._definition.indexes_query, tables).items():
            for (_, kind), index_rows in groupby(rows, lambda row: row[:2]):
                yield table, kind, tuple(get_column_name(*row[2:]) for row in index_rows)

    def _query_table(self, query: str, table: SourceTable) -> list[tuple[Any, ...]]:
        return self._driver.execute_query(format_table_query(self._dialect, query, table.catalog_name))

    def _query_tables(self, query: str, tables: Sequence[TableName]) -> dict[TableName, list[list[Any]]]:
        """Execute `query` for all `tables`, and return each table's rows in order, without their first column."""
        # Several synonyms may have the same target.
        tables_by_target: dict[str, dict[str, list[TableName]]] = defaultdict(lambda: defaultdict(list))
        for table in tables:
            target = self.resolve_synonym(table)
            tables_by_target[target.schema or ""][target.name].append(table)
        rows_by_table = defaultdict(list)
        for schema, tables_by_name in tables_by_target.items():
            for name, *row in self._query_schema(query, schema, list(tables_by_name)):
                for table in tables_by_name[name]:
                    rows_by_table[table].append(row)
        return rows_by_table

    def _query_schema(self, query: str, schema: str, table_names: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        schema_literal = self._dialect.format_text_literal(schema)
        for names in batched(table_names, MAX_IN_LIST_ITEMS, strict=False):
            literals = ", ".join(map(self._dialect.format_text_literal, names))
            # With =, some servers look up that one table directly.
            name_filter = f"= {literals}" if len(names) == 1 else f"IN ({literals})"
            rows = self._driver.execute_query(query.format(schema=schema_literal, names=name_filter))
            # With IN, some servers compare names case-insensitively.
            exact_names = set(names)
            yield from (row for row in rows if row[0] in exact_names)


def format_table_query(dialect: SourceDialect, query: str, table: TableName) -> str:
    """Replace {schema} and {name} in `query` with literals for `table`."""
    schema = dialect.format_text_literal(table.schema or "")
    return query.format(schema=schema, name=dialect.format_text_literal(table.name))


def list_tables_and_synonyms(
    tables_query: str, driver: SourceDriver, dialect: SourceDialect, schema: str | None, name: str | None
) -> dict[TableName, TableName]:
    """Implement `TableLister` with `tables_query`, which lists tables, views and their synonyms in this database.

    Its columns are listed_schema, listed_name, real_schema, real_name and reach. `reach` is the schema's position in
    the search path for unqualified names, or NULL if it is not in that path.
    """
    listing = f"SELECT listed_schema, listed_name, real_schema, real_name FROM ({tables_query}) listed"
    # The first condition can use the catalog's index and almost always matches. The second matches mixed case.
    conditions = []
    for build_match in (_build_indexed_match, _build_case_insensitive_match):
        schema_match = build_match(dialect, "listed_schema", schema) if schema else "reach IS NOT NULL"
        name_match = build_match(dialect, "listed_name", name) if name else "1 = 1"
        conditions.append(f"{schema_match} AND {name_match}")
    rows = []
    for condition in dict.fromkeys(conditions):
        rows = driver.execute_query(f"{listing} WHERE {condition} ORDER BY reach, listed_name")
        if rows:
            break
    # If several schemas have the same name, the exact `schema` takes precedence, and then the search path.
    first_rows: dict[str, tuple[Any, ...]] = {}
    for row in sorted(rows, key=lambda row: row[0] != schema):
        first_rows.setdefault(row[1], row)
    return {TableName(*row[:2]): TableName(*row[2:]) for row in first_rows.values()}


def _build_indexed_match(dialect: SourceDialect, column: str, name: str) -> str:
    variants = dict.fromkeys([name, name.upper(), name.lower()])
    return f"{column} IN ({', '.join(map(dialect.format_text_literal, variants))})"


def _build_case_insensitive_match(dialect: SourceDialect, column: str, name: str) -> str:
    return f"UPPER({column}) = UPPER({dialect.format_text_literal(name)})"


def lookup_native_type(type_map: Mapping[str, tuple[str, str]], native_type: str) -> tuple[ColumnType, str | None]:
    """Return the warehouse type and the `select_template` of `native_type`. A type not in `type_map` is unreadable."""
    type_name, select_template = type_map.get(native_type, ("text", None))
    return column_types.parse_type(type_name), select_template
