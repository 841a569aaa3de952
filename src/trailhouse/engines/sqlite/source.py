"""SQLite as a source.

It is read with the standard library's `sqlite3`. An Arrow driver would load a second copy of SQLite, and two copies in
one process release each other's file locks, which can corrupt a database that the calling program has open.
"""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import override
from urllib.parse import quote, unquote

from trailhouse.core.errors import SourceError
from trailhouse.engines.base.source import SourceColumn, SourceDatabase
from trailhouse.engines.base.source.dialect import SourceDialect
from trailhouse.engines.base.source.driver import SourceDriver
from trailhouse.engines.base.source.fetch import FetchMany
from trailhouse.engines.sqlite.catalog import SqliteCatalog

_BUSY_TIMEOUT_SECONDS = 30
_URL_SCHEME_OR_QUERY = re.compile(r"^[^/]*///?(file:)?|\?.*")


def create_source(name: str, url: str, base_directory: Path) -> SourceDatabase:
    driver = SqliteDriver(name, url, base_directory)
    dialect = SqliteDialect()
    return SourceDatabase(driver, dialect, SqliteCatalog(lambda: driver.connection, dialect))


class SqliteDialect(SourceDialect):
    # SQLite would read an unknown name in double quotes as a string literal.
    identifier_quotes = "``"

    @override
    def build_day_expression(self, cursor_column: SourceColumn) -> str:
        return f"date({cursor_column.sql})"


class SqliteDriver(SourceDriver):
    """Floats are formatted by Python, because SQLite would print too few or too many digits."""

    def __init__(self, name: str, url: str, base_directory: Path) -> None:
        super().__init__(name, url, base_directory)
        url_path = Path(unquote(_URL_SCHEME_OR_QUERY.sub("", url)))
        self._path = (base_directory / url_path.expanduser()).absolute()
        self.error_prefix = f"{self.error_prefix} ({self._path})"

    @override
    def connect(self) -> None:
        self.connection = self._open_file("ro")
        # Stored text is not always UTF-8. Conversion validates it later, one column at a time.
        self.connection.text_factory = bytes

    @override
    def close(self) -> None:
        self.connection.close()

    @override
    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise SourceError(f"{self.error_prefix}: {error}. Check the file, and that no writer locks it.") from None

    @override
    def begin_snapshot(self) -> bool:
        self.execute("BEGIN")
        return True

    @override
    def rollback(self) -> None:
        self.connection.rollback()

    @override
    def execute(self, statement: str) -> FetchMany | None:
        cursor = self.connection.execute(statement)
        return cursor.fetchmany if cursor.description else None

    @override
    def execute_script(self, statements: Sequence[str]) -> None:
        with closing(self._open_file("rw")) as connection:
            for statement in statements:
                connection.execute(statement)

    @override
    def get_absolute_url(self) -> str:
        return f"sqlite:///{quote(str(self._path))}"

    def _open_file(self, mode: str) -> sqlite3.Connection:
        return sqlite3.connect(
            f"{self._path.as_uri()}?mode={mode}",
            uri=True,
            timeout=_BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
            check_same_thread=False,
        )
