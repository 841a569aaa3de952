"""A warehouse engine as a destination, which is written through the same bulk path as a warehouse."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, override

import pyarrow as pa

from trailhouse.core import column_types, identifiers
from trailhouse.core.errors import WarehouseError
from trailhouse.engines.base.destination import DESTINATION_LABEL, ROW_ID_COLUMN, SqlDestination
from trailhouse.engines.base.warehouse import Warehouse, build_column_definitions


class BulkDestination(SqlDestination):
    def __init__(self, database: Warehouse) -> None:
        self._database = database

    @classmethod
    @contextmanager
    def from_connection(cls, connection: AbstractContextManager[Warehouse]) -> Iterator[SqlDestination]:
        """Enter `connection`, and relabel its errors as those of a destination."""
        try:
            with connection as database:
                yield cls(database)
        except WarehouseError as error:
            message = str(error).removeprefix("Warehouse").lstrip(": ")
            raise type(error)(f"{DESTINATION_LABEL}: {message}") from None

    @override
    def transaction(self) -> AbstractContextManager[None]:
        return self._database.transaction()

    @override
    def execute(self, statement: str, *parameters: object) -> int:
        return self._database.execute(statement, *parameters)

    @override
    def fetch_rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self._database.fetch_all(query, *parameters)

    @override
    def quote_identifier(self, name: str) -> str:
        return identifiers.quote_identifier(name)

    @override
    def get_type_name(self, type_: pa.DataType) -> str:
        return column_types.format_sql_type(type_)

    @override
    def get_column_names(self, table: str) -> list[str] | None:
        schema = self._database.get_schema(table)
        return None if schema is None else schema.names

    @override
    def create_table(self, table: str, schema: pa.Schema) -> None:
        # There is no primary key, because DuckDB would hold it in memory. Each engine decides whether to index.
        self.execute(f"CREATE TABLE {self.quote_identifier(table)} ({build_column_definitions(schema)})")
        self._database.create_index(self.quote_identifier(table), [ROW_ID_COLUMN])

    @override
    def alter_column_type(self, table: str, column: pa.Field) -> None:
        type_name = self.get_type_name(column.type)
        self.execute(
            f"ALTER TABLE {self.quote_identifier(table)} ALTER {self.quote_identifier(column.name)} "
            f"TYPE {type_name} USING CAST(NULL AS {type_name})"
        )

    @override
    def delete_rows(self, table: str, row_ids: Iterable[pa.RecordBatch]) -> None:
        with self._database.stage_batches("_deleted_ids", pa.schema({ROW_ID_COLUMN: pa.int64()}), row_ids):
            condition = f"{ROW_ID_COLUMN} IN (SELECT {ROW_ID_COLUMN} FROM _deleted_ids)"
            self._database.delete_rows(self.quote_identifier(table), condition)

    @override
    def insert_rows(self, table: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        self._database.append_batches(self.quote_identifier(table), schema, batches)
