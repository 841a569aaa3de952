"""SQLite helpers for the sample source databases."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path


@contextmanager
def open_sqlite_transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Connect to the database at `path`, and commit when the block ends without an exception."""
    with closing(sqlite3.connect(path)) as connection, connection:
        yield connection


@contextmanager
def create_sqlite_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Create the database at `path` atomically, so that an interrupted demo can be run again."""
    temporary_path = path.with_suffix(".part")
    temporary_path.unlink(missing_ok=True)
    with open_sqlite_transaction(temporary_path) as connection:
        yield connection
    temporary_path.replace(path)


def insert_rows(connection: sqlite3.Connection, table_sql: str, rows: Sequence[Sequence[object]]) -> None:
    """Insert `rows`, which must not be empty, into `table_sql`."""
    placeholders = ", ".join("?" * len(rows[0]))
    connection.executemany(f"INSERT INTO {table_sql} VALUES ({placeholders})", rows)
