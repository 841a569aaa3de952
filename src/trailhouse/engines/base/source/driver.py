"""The interface to an engine's client library."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from trailhouse.core.column_types import ColumnType
from trailhouse.core.errors import ConnectionLost, SourceError
from trailhouse.engines.base.source.fetch import (
    FetchMany,
    batches_to_rows,
    fetch_in_batches,
    find_binary_indexes,
    rows_to_batch,
)


class SourceDriver(ABC):
    """One connection to a source, with its transactions and errors.

    Methods raise the client library's own exceptions. Callers wrap them in `translate_errors`.
    """

    # Executed after each `connect`.
    session_statements: ClassVar[Sequence[str]] = ()

    def __init__(self, name: str, url: str, base_directory: Path) -> None:
        self.error_prefix = f"Source {name}"
        self.url = url
        self.base_directory = base_directory

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Close the connection, even if it is broken or has unread rows."""

    @abstractmethod
    def translate_errors(self) -> AbstractContextManager[None]:
        """Convert the client library's exceptions to `SourceError` or `ConnectionLost`."""

    @abstractmethod
    def begin_snapshot(self) -> bool:
        """Start a read-only transaction, and return whether all its statements see one snapshot.

        It must raise an error if the connection is broken, so that the caller can reconnect.
        """

    @abstractmethod
    def rollback(self) -> None: ...

    @abstractmethod
    def execute(self, statement: str) -> FetchMany | None:
        """Execute `statement`. If it is a query, return the function that fetches its rows."""

    def execute_query(self, statement: str) -> list[tuple[Any, ...]]:
        """Execute `statement` and return all its rows as text. Use `fetch_batches` for large results."""
        fetch_many = self.execute(statement)
        return batches_to_rows(fetch_in_batches(fetch_many, rows_to_batch)) if fetch_many else []

    def execute_script(self, statements: Sequence[str]) -> None:
        """Execute `statements`, which may write, outside any snapshot."""
        for statement in statements:
            self.execute_query(statement)

    def fetch_batches(
        self, expressions: Sequence[str], clauses: str, expected_types: Sequence[ColumnType]
    ) -> Iterator[pa.RecordBatch]:
        """Stream `SELECT expressions clauses` as exact text, or as bytes where `expected_types` is binary.

        Any batch may have a column in its expected type instead, if `convert_to_text` restores the source's text.
        """
        fetch_many = self.execute(build_select(expressions, clauses))
        assert fetch_many is not None
        return fetch_in_batches(fetch_many, partial(rows_to_batch, binary_indexes=find_binary_indexes(expected_types)))

    def get_absolute_url(self) -> str | None:
        """Return a URL that is independent of `base_directory`, or None if `url` contains no path."""
        return None

    def build_error(self, cause: str, is_connection_lost: bool) -> SourceError:
        """Return the error for a client library's message `cause`. Only `ConnectionLost` is worth retrying."""
        if is_connection_lost:
            advice = "Check the URL and that the server is up, then run again."
            return ConnectionLost(f"{self.error_prefix}: {cause}. {advice}")
        return SourceError(f"{self.error_prefix}: {cause}. Check the URL, the password and this user's privileges.")


def build_select(expressions: Sequence[str], clauses: str) -> str:
    return f"SELECT {', '.join(expressions)} {clauses}"
