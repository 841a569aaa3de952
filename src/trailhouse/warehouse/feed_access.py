"""Opens a warehouse for the feed."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trailhouse.config import Config
from trailhouse.engines.base.feed_access import FeedAccess
from trailhouse.warehouse.connection import get_warehouse_engine, open_warehouse


@contextmanager
def open_feed_access(config: Config, project_directory: Path, *, write: bool) -> Iterator[FeedAccess]:
    """Open the warehouse with the fair lock, so that a server's many requests cannot starve a load."""
    with open_warehouse(config, project_directory, write=write, use_fair_lock=True) as warehouse:
        engine = get_warehouse_engine(warehouse.settings.location)
        assert engine.create_feed_access is not None
        yield engine.create_feed_access(warehouse)
