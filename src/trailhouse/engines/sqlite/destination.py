"""SQLite as a destination."""

from collections.abc import Iterable
from typing import Any, override

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from trailhouse.core import column_types
from trailhouse.engines.generic.destination import SqlAlchemyDestination

_BUSY_TIMEOUT_SECONDS = 60


class SqliteDestination(SqlAlchemyDestination):
    @classmethod
    @override
    def create_engine(cls, url: str, **options: Any) -> sa.Engine:
        # By default, the driver would begin a transaction only at the first statement that changes a row.
        connect_args = {"isolation_level": None, "timeout": _BUSY_TIMEOUT_SECONDS}
        engine = super().create_engine(url, connect_args=connect_args, **options)
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
        return engine

    @override
    def get_column_type(self, type_: pa.DataType) -> sa.types.TypeEngine[Any]:
        # In a numeric column, SQLite would convert a decimal to a float.
        return sa.Text() if pa.types.is_decimal(type_) else super().get_column_type(type_)

    @override
    def to_driver_values(self, column: pa.Array) -> list[Any]:
        if pa.types.is_floating(column.type) and pc.any(pc.is_nan(column)).as_py():
            raise ValueError("SQLite would store NaN as NULL")
        if pa.types.is_temporal(column.type):
            # This raises for a year outside Python's range, which SQLite's date functions do not support either.
            pc.min_max(column).as_py()
            if column.type == column_types.TIMESTAMPTZ:
                column = column.cast(column_types.TIMESTAMP)
            column = column.cast(column_types.TEXT)
        elif pa.types.is_decimal(column.type):
            if column.type.scale > column_types.MAX_FIXED_NOTATION_SCALE:
                return [None if value is None else format(value, "f") for value in column.to_pylist()]
            column = column.cast(column_types.TEXT)
        return super().to_driver_values(column)

    @override
    def execute_insert(self, table: str, schema: pa.Schema, rows: Iterable[tuple[Any, ...]]) -> None:
        # The driver accepts these values unchanged, and SQLAlchemy's processing of each value would triple the time.
        columns = ", ".join(map(self.quote_identifier, schema.names))
        placeholders = ", ".join("?" * len(schema))
        statement = f"INSERT INTO {self.quote_identifier(table)} ({columns}) VALUES ({placeholders})"
        self._connection.exec_driver_sql(statement, list(rows))
