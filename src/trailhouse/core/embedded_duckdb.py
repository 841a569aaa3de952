"""The process's shared in-memory DuckDB database, which stores no data.

This module does not import Arrow, so DuckDB can start on another thread while Arrow is being imported.
"""

from functools import cache
from threading import Thread
from typing import Any

import duckdb

# Never download an extension, and never resolve a table name to a Python variable.
NO_AUTOLOAD_CONFIG: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
OFFLINE_SETTINGS_SQL = "".join(
    f"SET {name} = {value}; "
    for name, value in (NO_AUTOLOAD_CONFIG | {"TimeZone": "'UTC'", "python_enable_replacements": False}).items()
)


def disable_progress_bar(connection: duckdb.DuckDBPyConnection) -> None:
    """Turn off the progress bar of `connection`. A cursor does not need this, because it starts without one.

    In Jupyter without ipywidgets the bar is already off, and DuckDB rejects any SET of it, even to false.
    """
    [(is_enabled,)] = connection.execute("SELECT current_setting('enable_progress_bar')").fetchall()
    if is_enabled:
        connection.execute("SET enable_progress_bar = false")


@cache
def get_shared_connection() -> duckdb.DuckDBPyConnection:
    """Return the shared connection. It is not thread-safe, so run statements on a cursor of it."""
    connection = duckdb.connect(config={"memory_limit": "512MB", "temp_directory": ""})
    return connection.execute(OFFLINE_SETTINGS_SQL.replace("SET ", "SET GLOBAL "))


def warm_up_duckdb() -> None:
    """Open the shared connection on a background thread. This pages in DuckDB's code, so a warehouse opens sooner."""
    Thread(target=get_shared_connection).start()
