"""The SQL operations that applying a pull needs from a database. Statements mark parameters as $1, $2 and so on."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import pyarrow as pa

# The prefix of error messages.
DESTINATION_LABEL = "Target"
ROW_ID_COLUMN = "_row_id"


class SqlDestination(ABC):
    """An open connection to a database that receives pulls. Every `table` argument is unquoted."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def execute(self, statement: str, *parameters: object) -> int:
        """Execute `statement` with `parameters`, and return the number of changed rows."""

    @abstractmethod
    def fetch_rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]: ...

    @abstractmethod
    def quote_identifier(self, name: str) -> str: ...

    @abstractmethod
    def get_type_name(self, type_: pa.DataType) -> str:
        """Return the engine's type that stores every value of `type_` exactly."""

    @abstractmethod
    def get_column_names(self, table: str) -> list[str] | None:
        """Return the column names of `table`, or None if it does not exist."""

    @abstractmethod
    def alter_column_type(self, table: str, column: pa.Field) -> None:
        """Change the type of a column to that of `column`. Its values may be lost."""

    @abstractmethod
    def delete_rows(self, table: str, row_ids: Iterable[pa.RecordBatch]) -> None:
        """Delete the rows whose ids are in `row_ids`, batches that have only the column `ROW_ID_COLUMN`."""

    @abstractmethod
    def insert_rows(self, table: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None: ...

    def delete_all_rows(self, table: str) -> None:
        self.execute(f"DELETE FROM {self.quote_identifier(table)}")

    def create_table(self, table: str, schema: pa.Schema) -> None:
        """Create `table`, with fast lookups by `ROW_ID_COLUMN`."""
        definitions = ", ".join(
            self.build_column_definition(column) + (" NOT NULL PRIMARY KEY" if column.name == ROW_ID_COLUMN else "")
            for column in schema
        )
        self.execute(f"CREATE TABLE {self.quote_identifier(table)} ({definitions})")

    def add_column(self, table: str, column: pa.Field) -> None:
        self.execute(f"ALTER TABLE {self.quote_identifier(table)} ADD {self.build_column_definition(column)}")

    def build_column_definition(self, column: pa.Field) -> str:
        return f"{self.quote_identifier(column.name)} {self.get_type_name(column.type)}"
