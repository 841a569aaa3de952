"""Opens a project's warehouse, through the engine that the registry has for its location."""

import logging
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path

from trailhouse.config import Config
from trailhouse.core.errors import BusyError, UsageError, WarehouseError, require_extra
from trailhouse.engines.base.engine import Engine
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.engines.base.warehouse_settings import WarehouseSettings
from trailhouse.engines.registry import find_warehouse_engine
from trailhouse.warehouse import migrations
lazy from trailhouse.engines.base.mart_dialect import MartDialect

logger = logging.getLogger(__name__)


def get_warehouse_file(config: Config, project_directory: Path) -> Path | None:
    """Return the absolute path of an embedded warehouse, or None for a warehouse on a server."""
    engine = find_warehouse_engine(config.warehouse)
    if engine is None or engine.resolve_warehouse_file is None:
        return None
    return engine.resolve_warehouse_file(config.warehouse, project_directory)


def get_warehouse_engine(location: str) -> Engine:
    """Return the engine of the warehouse at `location`. Raise `UsageError` if no engine supports it."""
    engine = find_warehouse_engine(location)
    if engine is None:
        raise UsageError("The warehouse must be a DuckDB file's path, or a URL such as postgresql://user@host/db.")
    return engine


def get_mart_dialect(warehouse: Warehouse) -> MartDialect:
    engine = get_warehouse_engine(warehouse.settings.location)
    assert engine.get_mart_dialect is not None
    return engine.get_mart_dialect()


def connect_warehouse(
    config: Config, project_directory: Path, *, write: bool, use_fair_lock: bool = False
) -> AbstractContextManager[Warehouse]:
    """Connect to the database without checking its stored format. For `use_fair_lock`, see `WarehouseSettings`."""
    settings = WarehouseSettings(
        location=str(get_warehouse_file(config, project_directory) or config.warehouse),
        lock_timeout_seconds=config.lock_timeout.total_seconds(),
        memory_limit_bytes=config.memory_limit,
        use_fair_lock=use_fair_lock,
    )
    engine = get_warehouse_engine(settings.location)
    assert engine.connect_warehouse is not None
    with require_extra(engine.name):
        return engine.connect_warehouse(settings, write)


@contextmanager
def open_warehouse(
    config: Config, project_directory: Path, *, write: bool, skip_migrations: bool = False, use_fair_lock: bool = False
) -> Iterator[Warehouse]:
    """Connect to the warehouse, and migrate it if it has an older format. With `write`, initialize an empty one.

    With `skip_migrations`, nothing is created or migrated, and a temporary file replaces one that does not exist.
    """
    connect = partial(connect_warehouse, config, project_directory, use_fair_lock=use_fair_lock)
    if skip_migrations:
        connection = _connect_without_creating(config, project_directory, write=write)
    elif write:
        connection = _open_for_writing(connect)
    else:
        connection = _open_for_reading(connect)
    with connection as warehouse:
        yield warehouse


@contextmanager
def _connect_without_creating(config: Config, project_directory: Path, *, write: bool) -> Iterator[Warehouse]:
    with ExitStack() as stack:
        path = get_warehouse_file(config, project_directory)
        if path and not path.exists():
            temporary_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="trailhouse-"))
            config = config.model_copy(update={"warehouse": str(Path(temporary_directory, path.name))})
        yield stack.enter_context(connect_warehouse(config, project_directory, write=write))


@contextmanager
def _open_for_writing(connect: Callable[..., AbstractContextManager[Warehouse]]) -> Iterator[Warehouse]:
    with connect(write=True) as warehouse:
        migrations.ensure_current_format(warehouse, write=True)
        yield warehouse


@contextmanager
def _open_for_reading(connect: Callable[..., AbstractContextManager[Warehouse]]) -> Iterator[Warehouse]:
    with connect(write=False) as warehouse:
        stored_format = migrations.read_format(warehouse)
        if stored_format in (0, migrations.CURRENT_FORMAT):
            yield warehouse
            return
    logger.debug("Reconnecting with write access to migrate the warehouse from format %d.", stored_format)
    try:
        with connect(write=True) as writer:
            migrations.ensure_current_format(writer, write=True)
    except BusyError:
        raise
    except WarehouseError as error:
        raise migrations.build_upgrade_error(warehouse.label, stored_format, error) from None
    with connect(write=False) as warehouse:
        migrations.ensure_current_format(warehouse, write=False)
        yield warehouse
