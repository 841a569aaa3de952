"""DuckDB as a destination."""

from contextlib import AbstractContextManager
from pathlib import Path

from trailhouse.engines.base.bulk_destination import BulkDestination
from trailhouse.engines.base.destination import SqlDestination
from trailhouse.engines.base.warehouse_settings import WarehouseSettings
from trailhouse.engines.duckdb.location import resolve_database_path
from trailhouse.engines.duckdb.warehouse import connect


def open_destination(url: str) -> AbstractContextManager[SqlDestination]:
    """Open or create the file in `url`, whose path is relative to the working directory."""
    path = resolve_database_path(url, Path())
    return BulkDestination.from_connection(connect(WarehouseSettings(str(path)), write=True))
