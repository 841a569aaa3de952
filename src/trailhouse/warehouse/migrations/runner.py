"""Reads a warehouse's format version, and applies the migrations that it lacks, in one transaction.

A step is a module `format_<version>.py` or `format_<version>_<topic>.py` in this package, with a function
`migrate(warehouse)`. The steps of a format run in alphabetical order, except that the topic `metadata`, which changes
the layout of the shared tables, runs last. A new warehouse runs all steps too.

A step sees only stored data, and imports no job code. Once its format is released, it must not change.
"""

import logging
import pkgutil
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from trailhouse.core.errors import BusyError, NothingLoaded, UsageError, WarehouseError, WarehouseLost
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.version import __version__

logger = logging.getLogger(__name__)

CURRENT_FORMAT = 2

type MigrationStep = Callable[[Warehouse], None]


class _UpgradeError(WarehouseError):
    """A failed migration from an older format."""


def list_steps(format_version: int) -> list[MigrationStep]:
    """Import and return the steps that lead to `format_version` from the format before it, in order of execution."""
    step_pattern = re.compile(rf"format_{format_version}(_\w+)?")
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    module_names = [module.name for module in modules if step_pattern.fullmatch(module.name)]
    module_names.sort(key=lambda name: (name.endswith("_metadata"), name))
    return [import_module(f"{__package__}.{name}").migrate for name in module_names]


def ensure_current_format(warehouse: Warehouse, write: bool) -> None:
    """Migrate an older or empty warehouse if `write` is true. Raise `WarehouseError` if its format is unreadable."""
    stored_format = read_format(warehouse)
    if stored_format == CURRENT_FORMAT:
        return
    if not write:
        if stored_format:
            raise build_upgrade_error(warehouse.label, stored_format, "The connection is read-only")
        return
    _require_unambiguous_schemas(warehouse)
    try:
        _apply_migrations(warehouse)
    except WarehouseError as error:
        # Callers retry on a lock timeout or a lost connection, so those errors must keep their types.
        if not stored_format or isinstance(error, BusyError | WarehouseLost):
            raise
        raise build_upgrade_error(warehouse.label, stored_format, error) from None


def build_upgrade_error(label: str, stored_format: int, cause: WarehouseError | str) -> WarehouseError:
    """Return the error for the warehouse `label`, which could not be migrated from `stored_format` due to `cause`."""
    if isinstance(cause, _UpgradeError):
        return cause
    cause_text = str(cause).removeprefix(f"{label}: ").rstrip(".")
    return _UpgradeError(
        f"{label} has the older format {stored_format}, and could not be upgraded to format {CURRENT_FORMAT}: "
        f"{cause_text}. Nothing was changed. If this user cannot alter the tables, run trailhouse loads once as their "
        "owner."
    )


def _require_unambiguous_schemas(warehouse: Warehouse) -> None:
    """Refuse a database that is named like one of its schemas, because no view could refer to that schema."""
    names = warehouse.names
    for schema in (names.schema, names.metadata_schema):
        if names.is_ambiguous(schema):
            raise UsageError(
                f"{warehouse.label} has the same name as the schema {schema}, which Trailhouse needs. Set warehouse to "
                "another file name."
            )


def _apply_migrations(warehouse: Warehouse) -> None:
    # Every release must use this lock name, so that two releases cannot migrate concurrently.
    with warehouse.acquire_lock("the warehouse's format"), warehouse.transaction():
        # Another process may have migrated while this one waited for the lock.
        for format_version in range(read_format(warehouse) + 1, CURRENT_FORMAT + 1):
            logger.info("Migrating the warehouse to format %d", format_version)
            for step in list_steps(format_version):
                step(warehouse)
        warehouse.execute(f"UPDATE {warehouse.names.meta} SET format = $1", CURRENT_FORMAT)


def is_initialized(warehouse: Warehouse) -> bool:
    """Return whether the metadata tables exist."""
    return warehouse.get_schema("meta", warehouse.names.metadata_schema) is not None


def require_initialized(warehouse: Warehouse) -> None:
    if not is_initialized(warehouse):
        raise NothingLoaded


def read_format(warehouse: Warehouse) -> int:
    """Return the stored format version, or 0 for an empty warehouse, and select the schema of the public tables.

    Raise `WarehouseError` if the format is newer than `CURRENT_FORMAT`.
    """
    if not is_initialized(warehouse):
        return 0
    # A newer format is only guaranteed to have this one column.
    stored_format: int = warehouse.fetch_all(f"SELECT format FROM {warehouse.names.meta}")[0][0]
    if stored_format > CURRENT_FORMAT:
        raise WarehouseError(
            f"{warehouse.label} has format {stored_format}, which is newer than Trailhouse {__version__} reads (up to "
            f"{CURRENT_FORMAT}). Nothing was changed. Upgrade Trailhouse."
        )
    [(public_schema,)] = warehouse.fetch_all(f"SELECT home FROM {warehouse.names.meta}")
    warehouse.set_default_schema(public_schema)
    return stored_format
