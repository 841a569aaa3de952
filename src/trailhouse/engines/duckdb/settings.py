"""DuckDB's settings for a warehouse. Most apply to all connections that this process has to the file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import duckdb

from trailhouse.core.embedded_duckdb import NO_AUTOLOAD_CONFIG, OFFLINE_SETTINGS_SQL
from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.duckdb.compression import DEFAULT_COMPRESSION_SQL

COMMON_SETTINGS_SQL = f"""
    {OFFLINE_SETTINGS_SQL}
    SET scheduler_process_partial = true; -- A task that runs without yielding delays Ctrl-C until it ends.
    SET catalog_error_max_schemas = 0; -- Suggesting a similar name takes longer than most statements.
"""
# Leave max_vacuum_tasks at its default. Rows appended after a checkpoint start a new row group, which occupies at least
# one 256 KiB block, and only vacuum tasks merge row groups and reclaim the space of deleted rows.
WRITE_SETTINGS_SQL = f"""
    SET preserve_insertion_order = false; -- Loads number their rows explicitly.
    {DEFAULT_COMPRESSION_SQL}
"""
_GLOBAL_SETTINGS = [
    *NO_AUTOLOAD_CONFIG,
    "scheduler_process_partial",
    "catalog_error_max_schemas",
    "disabled_compression_methods",
    "preserve_insertion_order",
    "checkpoint_threshold",
    "threads",
    "memory_limit",
]
# The warehouse's connection, and the cursor that restores the settings.
_OWN_CONNECTION_COUNT = 2


@contextmanager
def preserve_global_settings(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """Restore the global settings after the block, if the calling program has its own connection to the file."""
    expressions = ", ".join(f"current_setting('{name}')" for name in _GLOBAL_SETTINGS)
    [original_values] = connection.execute(f"SELECT {expressions}").fetchall()
    try:
        yield
    finally:
        # The transaction of `connection` may have failed, and so may the entire database.
        with suppress(duckdb.Error), connection.cursor() as cursor:
            [(connection_count,)] = cursor.execute("FROM duckdb_connection_count()").fetchall()
            if connection_count > _OWN_CONNECTION_COUNT:
                for name, value in zip(_GLOBAL_SETTINGS, original_values, strict=True):
                    cursor.execute(f"SET {name} = {quote_literal(str(value))}")
