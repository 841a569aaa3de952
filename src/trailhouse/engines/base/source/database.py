"""The engine-independent interface through which jobs read a source."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any, Self, final

import pyarrow as pa

from trailhouse.conversion.record_stream import ParseOptions, RecordStream, add_position_column
from trailhouse.core import column_types, identifiers
from trailhouse.core.column_types import ColumnType
from trailhouse.core.errors import ConnectionLost, SourceError, suggest_choice
from trailhouse.engines.base.source.catalog import SourceCatalog
from trailhouse.engines.base.source.dialect import SourceDialect
from trailhouse.engines.base.source.driver import SourceDriver
from trailhouse.engines.base.source.fetch import batches_to_rows
from trailhouse.engines.base.source.table import SourceColumn, SourceTable, TableName, UniqueIndex

_TEXT = ColumnType(column_types.TEXT)
_BINARY = ColumnType(pa.binary())


@final
class SourceDatabase:
    """One connection to a source, for one thread at a time. Jobs share it, each in its own `open_snapshot` block.

    `has_snapshots` describes the latest such block. If it is False, each statement sees the data that is committed
    when it runs. The methods that build SQL are those of `SourceDialect`.
    """

    def __init__(self, driver: SourceDriver, dialect: SourceDialect, catalog: SourceCatalog) -> None:
        self.driver = driver
        self.dialect = dialect
        self.catalog = catalog
        self.url = driver.url
        self.base_directory = driver.base_directory
        self.error_prefix = driver.error_prefix
        self.count_expression = dialect.count_expression
        self.max_in_list_size = dialect.max_in_list_size
        self.has_snapshots = False
        self._is_connected = False
        self._has_unread_rows = False

    # Connection and transactions

    @contextmanager
    def open_connection(self) -> Iterator[Self]:
        try:
            self._connect()
        except ConnectionLost as error:
            # The connection never worked, so the URL is the likely cause and a retry would not help.
            raise SourceError(str(error)) from None
        try:
            yield self
        finally:
            self._disconnect()

    @contextmanager
    def open_snapshot(self) -> Iterator[Self]:
        """Run the block in one read-only transaction. Reconnect first if the connection was lost."""
        if self._is_connected:
            try:
                self._begin_snapshot()
            except ConnectionLost:
                self._disconnect()
        if not self._is_connected:
            self._connect()
            self._begin_snapshot()
        try:
            yield self
        finally:
            self._end_snapshot()

    def translate_errors(self) -> AbstractContextManager[None]:
        return self.driver.translate_errors()

    def get_absolute_url(self) -> str | None:
        return self.driver.get_absolute_url()

    def _connect(self) -> None:
        with self.translate_errors():
            self.driver.connect()
            for statement in self.driver.session_statements:
                self.driver.execute(statement)
        self._is_connected = True
        self._has_unread_rows = False

    def _disconnect(self) -> None:
        if self._is_connected:
            self._is_connected = False
            self.driver.close()

    def _begin_snapshot(self) -> None:
        with self.translate_errors():
            self.has_snapshots = self.driver.begin_snapshot()

    def _end_snapshot(self) -> None:
        # Disconnecting is the fastest way to cancel an unfinished read.
        if self._has_unread_rows:
            self._disconnect()
            return
        try:
            with self.translate_errors():
                self.driver.rollback()
        except SourceError:
            self._disconnect()

    # Tables

    def list_tables(self, schema: str | None, name: str | None = None) -> list[TableName]:
        with self.translate_errors():
            return self.catalog.list_tables(schema, name)

    def find_table(self, table_name: str) -> TableName | None:
        """Return the table or view called `table_name`, which is case-insensitive and may be schema-qualified."""
        schema, _, unqualified_name = table_name.rpartition(".")
        # A dot may also be part of the name itself.
        table = self._find_table_in_schema(schema, unqualified_name) if schema else None
        return table or self._find_table_in_schema(None, table_name)

    def _find_table_in_schema(self, schema: str | None, name: str) -> TableName | None:
        matches = [table for table in self.list_tables(schema, name) if table.name.lower() == name.lower()]
        if not matches:
            return None
        best_match = next((table for table in matches if table.name == name), matches[0])
        return self.catalog.resolve_synonym(best_match)

    def get_table(self, table_name: str, known_columns: Collection[str] = ()) -> SourceTable:
        """Find and describe `table_name`, or raise `SourceError`. See `describe_tables` for `known_columns`."""
        catalog_name = self.find_table(table_name)
        if catalog_name is None:
            schema, _, name = table_name.rpartition(".")
            hint = suggest_choice(name, {table.name.lower() for table in self.list_tables(schema or None)})
            raise SourceError(
                f"{self.error_prefix} has no table {table_name} that this user can see. Check table. {hint}"
            )
        [table] = self.describe_tables([catalog_name], known_columns)
        if not table.columns:
            raise SourceError(
                f"{self.error_prefix}: {table_name} has no column that this user can see. Grant SELECT on it."
            )
        with self.translate_errors():
            self.catalog.lock_table(table)
        return replace(table, display_name=table_name)

    def describe_tables(self, tables: Sequence[TableName], known_columns: Collection[str] = ()) -> list[SourceTable]:
        """Reflect the columns and keys of all `tables` at once.

        A column whose name differs from one in `known_columns` only in case or word separators gets that name.
        """
        columns: dict[TableName, list[SourceColumn]] = defaultdict(list)
        indexes: dict[TableName, list[UniqueIndex]] = defaultdict(list)
        with self.translate_errors():
            if not self.catalog.supports_snapshots(tables):
                self.has_snapshots = False
            for table, column in self.catalog.reflect_columns(tables):
                columns[table].append(column)
            for index in self.catalog.reflect_unique_indexes(tables):
                indexes[index.table].append(index)
        return [self._build_table(table, columns[table], indexes[table], known_columns) for table in tables]

    def _build_table(
        self,
        table: TableName,
        columns: Sequence[SourceColumn],
        indexes: Sequence[UniqueIndex],
        known_columns: Collection[str],
    ) -> SourceTable:
        source_names = [column.source_name for column in columns]
        normalized_names = identifiers.normalize_column_names(source_names, known_columns)
        warehouse_names = dict(zip(source_names, normalized_names, strict=True))
        keys_by_column_set: dict[frozenset[str], tuple[str, ...]] = {}
        for index in sorted(indexes, key=lambda index: not index.primary):
            column_set = frozenset(index.column_names)
            # An index may be on an expression or on a hidden column.
            if column_set <= warehouse_names.keys():
                keys_by_column_set.setdefault(column_set, tuple(warehouse_names[name] for name in index.column_names))
        unique_keys = tuple(keys_by_column_set.values())
        has_primary_key = bool(unique_keys) and any(index.primary for index in indexes)
        return SourceTable(
            display_name=table.name,
            sql=self.quote_identifier(*self.catalog.resolve_synonym(table).parts),
            columns={warehouse_names[column.source_name]: column for column in columns},
            key=unique_keys[0] if has_primary_key or len(unique_keys) == 1 else (),
            catalog_name=table,
            unique_keys=unique_keys,
        )

    # Reads

    def read_table(
        self,
        table: SourceTable,
        column_names: Iterable[str],
        condition: str | None,
        parse_options: ParseOptions,
        typed: bool = False,
    ) -> RecordStream:
        """Stream `column_names` from the rows of `table` that match `condition`, in any order.

        Columns are text or binary. With `typed` and default `parse_options`, they may have their own types instead.
        """
        columns = {name: table.columns[name] for name in column_names}
        expected_types = [column.type for column in columns.values()]
        if not typed or parse_options != ParseOptions():
            expected_types = [_BINARY if expected.type == pa.binary() else _TEXT for expected in expected_types]
        clauses = f"FROM {table.sql} WHERE {condition}" if condition else f"FROM {table.sql}"
        # A generator, so that a column that cannot be selected raises its error only if the rows are read.
        expressions = (column.select_expression for column in columns.values())
        batches = self._stream_batches(expressions, clauses, expected_types)
        return RecordStream(
            table.display_name,
            {name: column.type for name, column in columns.items()},
            {name: column.source_name for name, column in columns.items()},
            add_position_column(batches, list(columns)),
            parse_options,
            is_complete=False,
        )

    def stream_query(
        self, expressions: Sequence[str], clauses: str, binary_indexes: Collection[int] = ()
    ) -> Iterator[pa.RecordBatch]:
        """Stream `SELECT expressions clauses` as exact text, and as bytes at `binary_indexes`."""
        expected_types = [_BINARY if index in binary_indexes else _TEXT for index in range(len(expressions))]
        return self._stream_batches(expressions, clauses, expected_types)

    def fetch_rows(self, expressions: Sequence[str], clauses: str) -> list[tuple[Any, ...]]:
        """Return all rows of `SELECT expressions clauses` as text. Use `stream_query` for large results."""
        return batches_to_rows(self.stream_query(expressions, clauses))

    def count_rows(self, relation: str) -> int:
        """Count the rows of `relation`, which is the SQL that follows FROM."""
        return int(self.fetch_rows([self.count_expression], f"FROM {relation}")[0][0])

    def _stream_batches(
        self, expressions: Iterable[str], clauses: str, expected_types: Sequence[ColumnType]
    ) -> Iterator[pa.RecordBatch]:
        self._has_unread_rows = True
        with self.translate_errors():
            yield from self.driver.fetch_batches(list(expressions), clauses, expected_types)
        self._has_unread_rows = False

    # SQL

    def quote_identifier(self, *parts: str) -> str:
        return self.dialect.quote_identifier(*parts)

    def format_literal(self, text: str, type_: pa.DataType) -> str:
        return self.dialect.format_literal(text, type_)

    def build_day_expression(self, cursor_column: SourceColumn) -> str:
        return self.dialect.build_day_expression(cursor_column)

    def build_row_hash(self, columns: Sequence[SourceColumn]) -> str | None:
        return self.dialect.build_row_hash(columns)

    def build_modulo(self, row_hash: str, divisor: int) -> str:
        return self.dialect.build_modulo(row_hash, divisor)

    def build_in_predicate(self, expression: str, numbers: Sequence[int]) -> str:
        return self.dialect.build_in_predicate(expression, numbers)
