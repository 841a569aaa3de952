"""A temporary DuckDB database for a worker's SQL, which spills to disk."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from trailhouse.core.embedded_duckdb import OFFLINE_SETTINGS_SQL, disable_progress_bar


@contextmanager
def open_temp_database() -> Iterator[duckdb.DuckDBPyConnection]:
    with tempfile.TemporaryDirectory(prefix="trailhouse-") as directory:
        # On a cluster, Arrow's CPU count is the number of cores that are assigned to the task.
        config = {"memory_limit": "512MB", "temp_directory": directory, "threads": pa.cpu_count()}
        with duckdb.connect(config=config) as connection:
            disable_progress_bar(connection)
            connection.execute(f"{OFFLINE_SETTINGS_SQL} SET preserve_insertion_order = false")
            yield connection
