"""Creates and opens a DuckDB file."""

import os
import re
from contextlib import suppress
from pathlib import Path

import duckdb

from trailhouse.core import embedded_duckdb
from trailhouse.core.errors import UsageError, WarehouseError
from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.duckdb.errors import format_error

_MAGIC_OFFSET = 8
_MAGIC_BYTES = b"DUCK"


class FileLockedError(Exception):
    """Another process holds the lock on the file. `holder` describes that process."""

    def __init__(self, holder: str) -> None:
        super().__init__(holder)
        self.holder = holder


def get_wal_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.wal")


def open_database(path: Path, *, read_only: bool) -> duckdb.DuckDBPyConnection:
    """Open and lock the file at `path`, creating it if necessary. Raise `FileLockedError` instead of waiting."""
    while True:
        original_stat = None
        try:
            if not path.exists():
                _create_database(path)
            if path.exists():
                original_stat = path.stat()
                _require_duckdb_format(path)
            connection = duckdb.connect(path, read_only=read_only)
            if not _was_replaced(path, original_stat):
                return connection
            connection.close()
        except (duckdb.Error, OSError) as error:
            if path.exists() and _was_replaced(path, original_stat):
                continue
            if read_only and isinstance(error, duckdb.ConnectionException):
                # The calling program has the file open for writing, and a process can use only one access mode.
                read_only = False
                continue
            if re.search("not set lock|used by another|already open", str(error)):
                holder_match = re.search(r"(?:held|open) in\s+(.*?\(PID \d+\))", str(error))
                raise FileLockedError(holder_match[1] if holder_match else "another process") from None
            raise WarehouseError(f"Cannot open the warehouse {path}: {format_error(error)}") from None


def _was_replaced(path: Path, original_stat: os.stat_result | None) -> bool:
    """Return whether compaction has renamed another file to `path` since `original_stat` was taken."""
    return original_stat is not None and not os.path.samestat(original_stat, path.stat())


def _require_duckdb_format(path: Path) -> None:
    """Raise `UsageError` unless the file at `path` has DuckDB's header.

    DuckDB would open a CSV file as a table and keep all loads in memory, and download an extension for other formats.
    Disabling that with a connection option would lock out every connection of the calling program that lacks it.
    """
    # Closing any handle on a file releases this process's lock on it.
    if _is_open_in_process(path):
        return
    # If the file is unreadable, DuckDB's own attempt to open it reports why.
    with suppress(OSError), path.open("rb") as file:
        file.seek(_MAGIC_OFFSET)
        if file.read(len(_MAGIC_BYTES)) != _MAGIC_BYTES:
            raise UsageError(f"{path} is not a DuckDB database. Specify a DuckDB file, or a path that does not exist.")


def _is_open_in_process(path: Path) -> bool:
    # DuckDB first looks for the path among its open files and then rejects the option, so it never opens the file.
    with embedded_duckdb.get_shared_connection().cursor() as cursor, suppress(duckdb.Error):
        try:
            cursor.execute(f"ATTACH {quote_literal(str(path))} AS probe (TYPE duckdb, no_such_option)")
        except duckdb.ResourceInUseException:
            return True
    return False


def _create_database(path: Path) -> None:
    """Create the file under a temporary name, so that a killed process cannot leave a partial header at `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{path.name}.{os.getpid()}.new")
    temporary_path.unlink(missing_ok=True)
    try:
        duckdb.connect(temporary_path).close()
        # Linking fails if another process created `path` first, or if the file system has no hard links. In that
        # case, opening `path` creates it.
        with suppress(OSError):
            path.hardlink_to(temporary_path)
    finally:
        temporary_path.unlink(missing_ok=True)
