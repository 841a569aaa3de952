"""Alters a PostgreSQL table's columns while other connections read it."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from trailhouse.core.batches import BATCH_BYTES
from trailhouse.core.errors import BusyError
from trailhouse.core.retry import wait_until
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.engines.postgres import driver
from trailhouse.engines.postgres.warehouse_errors import build_table_lock_error

_FILE_NODE = "SELECT relfilenode FROM pg_class WHERE oid = to_regclass($1) AND relkind = 'r' AND NOT relhassubclass"
# The triggers, foreign keys, publications and row security that reinserting a table's rows would affect. Each row has:
# whether this user may suspend the object, the statement that suspends it, and the statement that restores it. The
# table's own foreign keys are harmless if they are validated and not deferred.
_DEPENDENCIES = """
    SELECT true, format('ALTER TABLE %s DISABLE TRIGGER %I', tgrelid::regclass, tgname),
           format('ALTER TABLE %s ENABLE %s TRIGGER %I', tgrelid::regclass,
                  CASE tgenabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END, tgname)
    FROM pg_trigger WHERE tgrelid = to_regclass($1) AND NOT tgisinternal AND tgenabled <> 'D'
    UNION ALL
    SELECT pg_has_role(relowner, 'USAGE') AND has_table_privilege(confrelid, 'REFERENCES'),
           format('ALTER TABLE %s DROP CONSTRAINT %I', conrelid::regclass, conname),
           format('ALTER TABLE %1$s ADD CONSTRAINT %2$I %3$s; COMMENT ON CONSTRAINT %2$I ON %1$s IS %4$L',
                  conrelid::regclass, conname, pg_get_constraintdef(k.oid), obj_description(k.oid, 'pg_constraint'))
    FROM pg_constraint k JOIN pg_class c ON c.oid = conrelid
    WHERE contype = 'f' AND conparentid = 0
      AND (confrelid = to_regclass($1) OR conrelid = to_regclass($1) AND (condeferred OR NOT convalidated))
    UNION ALL
    SELECT pg_has_role(pubowner, 'USAGE') AND r.oid IS NOT NULL
               AND NOT jsonb_strip_nulls(to_jsonb(r)) ?| ARRAY['prqual', 'prattrs'],
           format('ALTER PUBLICATION %I DROP TABLE %s', pubname, to_regclass($1)),
           format('ALTER PUBLICATION %I ADD TABLE %s', pubname, to_regclass($1))
    FROM pg_publication_tables JOIN pg_publication p USING (pubname)
    LEFT JOIN pg_publication_rel r ON prpubid = p.oid AND prrelid = to_regclass($1)
    JOIN pg_class c ON c.oid = to_regclass($1) AND relname = tablename
    JOIN pg_namespace n ON n.oid = relnamespace AND nspname = schemaname
    UNION ALL
    SELECT true, format('ALTER TABLE %s NO FORCE ROW LEVEL SECURITY', oid::regclass),
           format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', oid::regclass)
    FROM pg_class WHERE oid = to_regclass($1) AND relforcerowsecurity
"""
_REFERENCING_TABLES = """
    SELECT DISTINCT conrelid::regclass::text FROM pg_constraint JOIN pg_class c ON c.oid = conrelid
    WHERE confrelid = to_regclass($1) AND pg_has_role(relowner, 'USAGE')
"""


def lock_relations(warehouse: Warehouse, views: Sequence[str], tables: Sequence[str]) -> None:
    """Lock `views`, `tables` and the tables that reference them, until the commit.

    Readers take these locks in any order. To avoid a deadlock, each attempt waits in full for its first lock only, and
    releases all its locks if another one is not available soon. That one is the first lock of the next attempt.
    """
    # LOCK TABLE on a view would also lock every table that it reads, such as dim_audit.
    statements = [f"ALTER VIEW IF EXISTS {view} ALTER _row_id DROP DEFAULT" for view in views]
    referencing_tables = [name for table in tables for (name,) in warehouse.fetch_all(_REFERENCING_TABLES, table)]
    statements += [f"LOCK TABLE {table}" for table in (*tables, *referencing_tables)]

    def try_lock_all() -> bool:
        for index, statement in enumerate(statements):
            try:
                warehouse.execute(f"{statement}; SET LOCAL lock_timeout = '100ms'")
            except BusyError:
                warehouse.execute("ROLLBACK TO unlocked")
                statements.insert(0, statements.pop(index))
                return False
        return True

    [(original_timeout,)] = warehouse.fetch_all("SHOW lock_timeout")
    warehouse.execute("SAVEPOINT unlocked")
    if not wait_until(try_lock_all, timeout_seconds=warehouse.settings.lock_timeout_seconds, interval_seconds=0):
        raise build_table_lock_error(warehouse)
    warehouse.execute(f"RELEASE unlocked; SET LOCAL lock_timeout = '{original_timeout}'")


@contextmanager
def keep_rows_visible(connection: driver.PostgresConnection, table: str) -> Iterator[None]:
    """If the block rewrites `table`, reinsert its rows frozen. Otherwise, older snapshots would see it as empty."""
    original_file_node = connection.execute(_FILE_NODE, [table]).fetchall()
    yield
    if connection.execute(_FILE_NODE, [table]).fetchall() == original_file_node:
        return
    dependencies = connection.execute(_DEPENDENCIES, [table]).fetchall()
    if not all(can_suspend for can_suspend, _, _ in dependencies):
        return
    for _, suspend_statement, _ in dependencies:
        connection.execute(suspend_statement.encode())
    _reinsert_frozen(connection, table)
    for _, _, restore_statement in dependencies:
        connection.execute(restore_statement.encode())


def _reinsert_frozen(connection: driver.PostgresConnection, table: str) -> None:
    with tempfile.TemporaryFile() as file:
        with connection.cursor().copy(f"COPY {table} TO STDOUT".encode()) as copy:
            file.writelines(copy)
        file.seek(0)
        connection.execute(f"TRUNCATE {table}".encode())
        with connection.cursor().copy(f"COPY {table} FROM STDIN (FREEZE)".encode()) as copy:
            while block := file.read(BATCH_BYTES):
                copy.write(block)
                driver.flush_connection(connection)
