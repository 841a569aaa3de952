"""Translates the errors of a PostgreSQL warehouse, and adds advice to them."""

from collections.abc import Iterator
from contextlib import contextmanager

import psycopg

from trailhouse.core.arrow_sql import format_driver_error
from trailhouse.core.errors import BusyError, WarehouseError, WarehouseLost
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.engines.postgres import driver

DEPENDENT_OBJECTS_ADVICE = "Drop the objects that depend on it, run again, and then create them again."
POOLER_ADVICE = (
    "A pooler has moved this connection to another session, which lacks its locks and settings. Connect directly to "
    "the server, or to a pool in session mode."
)
_ADVICE_BY_SQLSTATE: dict[str | None, str] = {
    psycopg.errors.InvalidSqlStatementName.sqlstate: POOLER_ADVICE,
    psycopg.errors.DependentObjectsStillExist.sqlstate: DEPENDENT_OBJECTS_ADVICE,
    psycopg.errors.DiskFull.sqlstate: "Free some space on the server's disk, then try again.",
    psycopg.errors.ConfigurationLimitExceeded.sqlstate: "Increase that setting on the server, then try again.",
    psycopg.errors.ReadOnlySqlTransaction.sqlstate: (
        "Only commands that load or repair can write, and only to a server that is not read-only."
    ),
    psycopg.errors.InsufficientPrivilege.sqlstate: "List the privileges that this user lacks with: trailhouse check",
}


@contextmanager
def translate_errors(warehouse: Warehouse) -> Iterator[None]:
    """Raise the driver's errors in the block as `BusyError`, `WarehouseLost` or `WarehouseError`."""
    with driver.translate_errors(WarehouseError, warehouse.label, connection_error_class=WarehouseLost):
        try:
            yield
        except psycopg.errors.LockNotAvailable:
            raise build_table_lock_error(warehouse) from None
        except psycopg.Error as error:
            if advice := _ADVICE_BY_SQLSTATE.get(error.sqlstate):
                raise WarehouseError(f"{warehouse.label}: {format_driver_error(error).rstrip('.')}. {advice}") from None
            raise


def build_table_lock_error(warehouse: Warehouse) -> BusyError:
    return BusyError(
        f"{warehouse.label}: timed out waiting for a table that another connection has locked "
        f"(lock_timeout={warehouse.settings.lock_timeout_seconds:g}s). End that connection's transaction (see "
        "pg_stat_activity), or increase lock_timeout."
    )
