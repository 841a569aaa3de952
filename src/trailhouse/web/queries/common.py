"""The connection, the error and the small queries that all console queries share."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

from trailhouse.config import Config
from trailhouse.core.errors import NothingLoaded, UsageError
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.registry import find_kind
from trailhouse.warehouse import get_warehouse_file, migrations
from trailhouse.warehouse.feed_access import open_feed_access
from trailhouse.warehouse.table_metadata import TableMetadata


class NotFoundError(UsageError):
    """The requested load, job or record does not exist."""


@contextmanager
def open_readonly_warehouse(config: Config, project_directory: Path) -> Iterator[Warehouse]:
    """Open the warehouse for reading. Readers queue with the feed's consumers, so that together they starve no load."""
    warehouse_file = get_warehouse_file(config, project_directory)
    if warehouse_file and not warehouse_file.exists():
        raise NothingLoaded
    with open_feed_access(config, project_directory, write=False) as access:
        migrations.require_initialized(access.warehouse)
        access.warehouse.use_read_committed()
        yield access.warehouse


def get_data_version(warehouse: Warehouse) -> int:
    """Return a number that changes with every load."""
    [(load_count,)] = warehouse.fetch_all(f"SELECT count(*) FROM {warehouse.names.dim_audit}")
    return int(load_count)


def get_current_time(warehouse: Warehouse) -> datetime:
    """Return the time on the warehouse's clock, in UTC."""
    now: datetime = warehouse.fetch_all("SELECT timezone('UTC', now())")[0][0]
    return now


def is_trail_table(metadata: TableMetadata) -> bool:
    """Return whether the table is an audit trail, in which a row is the change of one field."""
    kind = find_kind(metadata.kind)
    return kind is not None and kind.stores_field_changes
