"""PostgreSQL as a source, read with COPY."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import override

import pyarrow as pa

from trailhouse.core.column_types import ColumnType
from trailhouse.core.errors import ConnectionLost, SourceError
from trailhouse.engines.base.source import SourceDatabase
from trailhouse.engines.base.source.driver import SourceDriver, build_select
from trailhouse.engines.base.source.fetch import FetchMany
from trailhouse.engines.postgres import driver
from trailhouse.engines.postgres.catalog import PostgresCatalog
from trailhouse.engines.postgres.dialect import PostgresDialect


def create_source(name: str, url: str, base_directory: Path) -> SourceDatabase:
    source_driver = PostgresDriver(name, url, base_directory)
    catalog = PostgresCatalog(lambda: source_driver.connection, source_driver.error_prefix)
    return SourceDatabase(source_driver, PostgresDialect(), catalog)


class PostgresDriver(SourceDriver):
    @override
    def connect(self) -> None:
        self.connection = driver.connect_postgres(self.url)

    @override
    def close(self) -> None:
        self.connection.close()

    @override
    def translate_errors(self) -> AbstractContextManager[None]:
        return driver.translate_errors(SourceError, self.error_prefix, ConnectionLost)

    @override
    def begin_snapshot(self) -> bool:
        self.execute(driver.BEGIN_SNAPSHOT_SQL)
        return True

    @override
    def rollback(self) -> None:
        self.execute("ROLLBACK")

    @override
    def execute(self, statement: str) -> FetchMany | None:
        cursor = self.connection.execute(statement.encode())
        return cursor.fetchmany if cursor.description else None

    @override
    def fetch_batches(
        self, expressions: Sequence[str], clauses: str, expected_types: Sequence[ColumnType]
    ) -> Iterator[pa.RecordBatch]:
        return driver.stream_copy_batches(self.connection, build_select(expressions, clauses), expected_types)
