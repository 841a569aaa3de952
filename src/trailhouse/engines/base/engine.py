"""The record that describes one database engine."""

import importlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from trailhouse.core.errors import require_extra
lazy from trailhouse.engines.base.destination import SqlDestination
lazy from trailhouse.engines.base.feed_access import FeedAccess
lazy from trailhouse.engines.base.jdbc import JdbcMapping
lazy from trailhouse.engines.base.mart_dialect import MartDialect
lazy from trailhouse.engines.base.source import SourceDatabase
lazy from trailhouse.engines.base.triggers import AuditTriggers
lazy from trailhouse.engines.base.warehouse import Warehouse
lazy from trailhouse.engines.base.warehouse_settings import WarehouseSettings

# `@dataclass` evaluates field annotations, which would resolve the lazy imports. It does not evaluate a type alias.
type SourceFactory = Callable[[str, str, Path], SourceDatabase]
type TriggersClassGetter = Callable[[], type[AuditTriggers]]
type JdbcMappingGetter = Callable[[str], JdbcMapping]
type DestinationFactory = Callable[[str], AbstractContextManager[SqlDestination]]
type WarehouseFactory = Callable[[WarehouseSettings, bool], AbstractContextManager[Warehouse]]
type FeedAccessFactory = Callable[[Warehouse], FeedAccess]
type MartDialectGetter = Callable[[], MartDialect]


@dataclass(frozen=True, kw_only=True)
class Engine:
    """An engine's URL schemes and factories.

    A factory is None if the engine does not support that role. Factories are lambdas around lazily imported names, so
    that defining a record imports no driver.
    """

    # Also the name of the extra that installs the driver.
    name: str
    # A regular expression for the lowercase URL scheme.
    url_schemes: str
    # These replace `url_schemes` for a role that accepts other drivers than the source does.
    destination_url_schemes: str | None = None
    warehouse_url_schemes: str | None = None

    # The module that the extra installs, or None if a source needs no extra.
    driver_module: str | None = None
    # The arguments are the source's name, its URL, and the directory for relative paths in that URL.
    create_source: SourceFactory | None = None
    get_triggers_class: TriggersClassGetter | None = None
    # The argument is the URL's scheme without its driver.
    get_jdbc_mapping: JdbcMappingGetter | None = None

    open_destination: DestinationFactory | None = None
    # Whether a destination URL that names no driver needs the same driver as a source.
    destination_uses_source_driver: bool = True

    # The second argument is whether to open for writing.
    connect_warehouse: WarehouseFactory | None = None
    # For an embedded warehouse. The arguments are the configured location and the project directory.
    resolve_warehouse_file: Callable[[str, Path], Path] | None = None
    create_feed_access: FeedAccessFactory | None = None
    get_mart_dialect: MartDialectGetter | None = None

    def require_source_driver(self) -> None:
        """Import the source's driver. If it is missing, raise a `UsageError` that names the extra to install."""
        if self.driver_module is not None:
            with require_extra(self.name):
                importlib.import_module(self.driver_module)
