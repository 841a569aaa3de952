"""Any database that SQLAlchemy supports as a source, read row by row through its DB-API driver."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import override

import sqlalchemy as sa

from trailhouse.core.arrow_sql import format_driver_error
from trailhouse.engines.base.source import SourceDatabase
from trailhouse.engines.base.source.driver import SourceDriver
from trailhouse.engines.base.source.fetch import FetchMany
from trailhouse.engines.generic.catalog import SqlAlchemyCatalog
from trailhouse.engines.generic.dialect import SqlAlchemyDialect, compile_sql
from trailhouse.engines.generic.url_errors import translate_engine_errors


def create_source(name: str, url: str, base_directory: Path) -> SourceDatabase:
    driver = SqlAlchemyDriver(name, url, base_directory)
    dialect = SqlAlchemyDialect(driver.engine)
    return SourceDatabase(driver, dialect, SqlAlchemyCatalog(lambda: driver.inspector, dialect))


class SqlAlchemyDriver(SourceDriver):
    def __init__(self, name: str, url: str, base_directory: Path) -> None:
        super().__init__(name, url, base_directory)
        with translate_engine_errors(self.error_prefix):
            self.engine = sa.create_engine(url, poolclass=sa.NullPool, hide_parameters=True, pool_logging_name=__name__)

    @override
    def connect(self) -> None:
        # The pool would log a traceback for each cursor that cannot be closed after an error.
        logging.getLogger(f"sqlalchemy.pool.impl.NullPool.{__name__}").setLevel(logging.CRITICAL)
        self._connection = self.engine.connect()
        self._connection.execution_options(no_parameters=True)
        with suppress(sa.exc.ArgumentError, NotImplementedError):  # Not every engine has this isolation level.
            self._connection.execution_options(isolation_level="REPEATABLE READ")
        self._begin_statement = "SET TRANSACTION READ ONLY"
        try:
            self.begin_snapshot()
        except sa.exc.DBAPIError:
            # The engine does not have that statement, but `begin_snapshot` still has to test the connection.
            self._begin_statement = compile_sql(self.engine, sa.select(sa.literal_column("1")))

    @override
    def close(self) -> None:
        self._connection.invalidate()
        self._connection.close()

    @override
    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sa.exc.SQLAlchemyError as error:
            cause = _format_cause(getattr(error, "orig", None) or error)
            raise self.build_error(cause, getattr(error, "connection_invalidated", False)) from None
        except OSError as error:  # Some drivers do not wrap socket errors.
            raise self.build_error(str(error), is_connection_lost=True) from None

    @override
    def begin_snapshot(self) -> bool:
        self._connection.rollback()
        self._connection.exec_driver_sql(self._begin_statement).close()
        # An inspector caches its results, so each transaction needs a new one.
        self.inspector = sa.inspect(self._connection)
        # Only some engines implement REPEATABLE READ as a snapshot.
        return False

    @override
    def rollback(self) -> None:
        self._connection.rollback()

    @override
    def execute(self, statement: str) -> FetchMany | None:
        result = self._connection.exec_driver_sql(statement, execution_options={"stream_results": True})
        return result.fetchmany if result.returns_rows else None


def _format_cause(error: Exception) -> str:
    # pg8000 passes the server's error fields as a dict, with the message under "M".
    fields = error.args[0] if error.args else None
    if isinstance(fields, dict) and "M" in fields:
        return str(fields["M"])
    return format_driver_error(error)
