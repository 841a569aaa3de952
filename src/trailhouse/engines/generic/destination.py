"""Any database that SQLAlchemy supports, as a destination. Rows are inserted through its driver."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, override

import pyarrow as pa
import sqlalchemy as sa

from trailhouse.core import column_types
from trailhouse.core.arrow_sql import format_driver_error
from trailhouse.core.errors import WarehouseError
from trailhouse.core.urls import escape_credentials
from trailhouse.engines.base.destination import DESTINATION_LABEL, ROW_ID_COLUMN, SqlDestination
from trailhouse.engines.generic.url_errors import translate_engine_errors

_ROWS_PER_STATEMENT = 1000
_COLUMN_TYPES: dict[pa.DataType, sa.types.TypeEngine[Any]] = {
    column_types.TEXT: sa.UnicodeText(),
    pa.bool_(): sa.Boolean(),
    pa.int16(): sa.SmallInteger(),
    pa.int32(): sa.Integer(),
    pa.int64(): sa.BigInteger(),
    pa.float32(): sa.Double(),
    pa.float64(): sa.Double(),
    pa.date32(): sa.Date(),
    pa.time64("us"): sa.Time(),
    column_types.TIMESTAMP: sa.DateTime(),
    column_types.TIMESTAMPTZ: sa.DateTime(timezone=True),
    pa.binary(): sa.LargeBinary(),
}


class SqlAlchemyDestination(SqlDestination):
    # An engine's replacements for those default types that would round or reject a value.
    type_overrides: ClassVar[Mapping[pa.DataType, sa.types.TypeEngine[Any]]] = {}

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection

    @classmethod
    @contextmanager
    def from_url(cls, url: str) -> Iterator[SqlDestination]:
        with translate_engine_errors(DESTINATION_LABEL):
            engine = cls.create_engine(escape_credentials(url), poolclass=sa.NullPool, hide_parameters=True)
        try:
            with engine.connect() as connection:
                yield cls(connection)
        except sa.exc.SQLAlchemyError as error:
            cause = format_driver_error(getattr(error, "orig", None) or error)
            raise WarehouseError(
                f"{DESTINATION_LABEL}: {cause}. Check the URL, the password and this user's privileges."
            ) from None

    @classmethod
    def create_engine(cls, url: str, **options: Any) -> sa.Engine:
        return sa.create_engine(url, **options)

    def get_column_type(self, type_: pa.DataType) -> sa.types.TypeEngine[Any]:
        if pa.types.is_decimal(type_):
            return sa.Numeric(type_.precision, type_.scale)
        return self.type_overrides.get(type_, _COLUMN_TYPES[type_])

    def to_driver_values(self, column: pa.Array) -> list[Any]:
        """Return `column` as Python values. Raise `ValueError` or `OverflowError` if one cannot be stored."""
        if isinstance(self.type_overrides.get(column.type), sa.String):
            column = column.cast(column_types.TEXT)
        values: list[Any] = column.to_pylist()
        return values

    def execute_insert(self, table: str, schema: pa.Schema, rows: Iterable[tuple[Any, ...]]) -> None:
        """Insert `rows`, whose values come from `to_driver_values`."""
        columns = [sa.column(column.name, self.get_column_type(column.type)) for column in schema]
        names = schema.names
        parameters = [dict(zip(names, row, strict=True)) for row in rows]
        self._connection.execute(sa.table(table, *columns).insert(), parameters)

    @override
    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._connection.begin():
            yield

    @override
    def execute(self, statement: str, *parameters: object) -> int:
        return max(self._execute_text(statement, *parameters).rowcount, 0)

    @override
    def fetch_rows(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        return list(map(tuple, self._execute_text(query, *parameters)))

    @override
    def quote_identifier(self, name: str) -> str:
        preparer = self._connection.dialect.identifier_preparer
        quoted_name = preparer.quote(name)
        # For the drivers that need percent signs doubled, both the preparer and `sa.text` would do so.
        doubles_percent_signs = "%%" in preparer.quote("%")
        return quoted_name.replace("%%", "%") if doubles_percent_signs else quoted_name

    @override
    def get_type_name(self, type_: pa.DataType) -> str:
        return self.get_column_type(type_).compile(self._connection.dialect)

    @override
    def get_column_names(self, table: str) -> list[str] | None:
        if not sa.inspect(self._connection).has_table(table):
            return None
        with self._execute_text(f"SELECT * FROM {self.quote_identifier(table)} WHERE 1 = 0") as result:
            return list(result.keys())

    @override
    def alter_column_type(self, table: str, column: pa.Field) -> None:
        # Dropping and adding the column is the only method that all engines support.
        self.execute(f"ALTER TABLE {self.quote_identifier(table)} DROP COLUMN {self.quote_identifier(column.name)}")
        self.add_column(table, column)

    @override
    def delete_rows(self, table: str, row_ids: Iterable[pa.RecordBatch]) -> None:
        for batch in _split_batches(row_ids):
            id_list = ", ".join(map(str, batch[ROW_ID_COLUMN].to_pylist()))
            condition = f"{self.quote_identifier(ROW_ID_COLUMN)} IN ({id_list})"
            self.execute(f"DELETE FROM {self.quote_identifier(table)} WHERE {condition}")

    @override
    def insert_rows(self, table: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        for batch in _split_batches(batches):
            columns = [self._convert_column(name, batch[name]) for name in schema.names]
            self.execute_insert(table, schema, zip(*columns, strict=True))

    def _execute_text(self, statement: str, *parameters: object) -> sa.CursorResult[Any]:
        # Only statements without parameters contain quoted names, in which `sa.text` must not take a colon for one.
        text = re.sub(r"\$(\d+)", r":p\1", statement) if parameters else statement.replace(":", r"\:")
        named_parameters = {f"p{number}": value for number, value in enumerate(parameters, 1)}
        return self._connection.execute(sa.text(text), named_parameters)

    def _convert_column(self, name: str, column: pa.Array) -> list[Any]:
        try:
            return self.to_driver_values(column)
        except (OverflowError, ValueError) as error:
            raise WarehouseError(
                f"{DESTINATION_LABEL} cannot store a value of column {name} ({error}). Declare the column as text in "
                "the job's columns, or use a different database engine."
            ) from None


def _split_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for offset in range(0, batch.num_rows, _ROWS_PER_STATEMENT):
            yield batch.slice(offset, _ROWS_PER_STATEMENT)
