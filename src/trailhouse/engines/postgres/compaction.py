"""Compacts PostgreSQL tables: their rows, their indexes, and their statistics, which contain sampled values."""

from collections.abc import Iterable

from trailhouse.core.errors import BusyError, WarehouseError
from trailhouse.core.retry import wait_until
from trailhouse.engines.base.warehouse import Warehouse

_TABLE_FILE = """
    SELECT c.oid::regclass::text, pg_relation_filenode(c.oid), relowner::regrole::text
    FROM pg_class c WHERE c.oid = to_regclass($1) AND relkind IN ('r', 'm')
"""
# VACUUM keeps deleted rows for older snapshots of this database, and for older writers anywhere on the server.
_OLDER_TRANSACTIONS = """
    SELECT pid FROM pg_stat_activity
    WHERE pid <> pg_backend_pid() AND usesysid IS NOT NULL AND age($1::text::xid8::xid) < greatest(
        age(backend_xid), CASE WHEN coalesce(datname = current_database(), true) THEN age(backend_xmin) END
    )
"""


def compact_tables(warehouse: Warehouse, tables: Iterable[str]) -> None:
    """Rewrite those of `tables` that exist."""
    _wait_for_older_transactions(warehouse)
    for table in dict.fromkeys(tables):
        for name, original_file_node, owner in warehouse.fetch_all(_TABLE_FILE, table):
            warehouse.execute(f"VACUUM (FULL, ANALYZE) {name}")
            # Without the privilege, VACUUM only logs a warning.
            [(_, file_node, _)] = warehouse.fetch_all(_TABLE_FILE, table)
            if file_node == original_file_node:
                raise WarehouseError(f"{warehouse.label}: this user may not compact {name}. Connect as {owner}.")


def _wait_for_older_transactions(warehouse: Warehouse) -> None:
    [(next_xid,)] = warehouse.fetch_all("SELECT pg_snapshot_xmax(pg_current_snapshot())::text")
    blocking_pids: list[int] = []

    def have_ended() -> bool:
        nonlocal blocking_pids
        blocking_pids = [pid for (pid,) in warehouse.fetch_all(_OLDER_TRANSACTIONS, next_xid)]
        return not blocking_pids

    timeout_seconds = warehouse.settings.lock_timeout_seconds
    if not wait_until(have_ended, timeout_seconds=timeout_seconds):
        raise BusyError(
            f"{warehouse.label}: timed out waiting for server process {blocking_pids[0]}, whose older transaction "
            f"keeps deleted rows in the files (lock_timeout={timeout_seconds:g}s). End that transaction (see "
            "pg_stat_activity) or increase lock_timeout, and try again."
        )
