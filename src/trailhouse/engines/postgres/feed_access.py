"""The feed's operations on PostgreSQL: reads that run concurrently with loads, and a role for each consumer."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import override

import pyarrow as pa
import pyarrow.parquet

from trailhouse.conversion.query_results import ColumnConversionError, convert_batch_to_schema
from trailhouse.core.errors import BusyError, UsageError
from trailhouse.core.identifiers import quote_identifier, quote_literal
from trailhouse.core.retry import wait_until
from trailhouse.core.table_names import format_view_names
from trailhouse.engines.base.feed_access import FeedAccess
from trailhouse.engines.postgres import driver
from trailhouse.engines.postgres.warehouse import PostgresWarehouse
from trailhouse.engines.postgres.warehouse_errors import build_table_lock_error, translate_errors

# Whether the role $1 bypasses the row security of the table $2, and the database's name.
_ROLE = """
    SELECT rolsuper OR rolbypassrls OR pg_has_role(r.oid, c.relowner, 'MEMBER'), current_database()
    FROM pg_roles r, pg_class c WHERE rolname::text = $1 AND c.oid = $2::regclass
"""
_POLICY_ROLES = "SELECT unnest(polroles)::regrole::text FROM pg_policy WHERE polname = $1 AND polrelid = $2::regclass"
# Dictionaries are worthwhile only for columns with few distinct values, and statistics only for the sort columns.
_PARQUET_OPTIONS = {
    "dictionary_pagesize_limit": 1 << 14,
    "write_statistics": ["audit_sid", "_seq"],
    "store_decimal_as_integer": True,
}


class PostgresFeedAccess(FeedAccess):
    warehouse: PostgresWarehouse

    @override
    @contextmanager
    def pin_view(self, view: str) -> Iterator[None]:
        warehouse = self.warehouse
        timeout_seconds = warehouse.settings.lock_timeout_seconds
        with warehouse.transaction():
            if not wait_until(partial(self._try_lock_view, view), timeout_seconds=timeout_seconds, interval_seconds=0):
                raise build_table_lock_error(warehouse)
            warehouse.plan_for_bulk_joins()
            # One process formats every row, and passing rows to it costs about as much as parallel workers save.
            warehouse.execute("SET LOCAL max_parallel_workers_per_gather = 0")
            yield

    def _try_lock_view(self, view: str) -> bool:
        # The timeout is too short for the server to detect a deadlock, which it might resolve by failing a load.
        try:
            self.warehouse.execute(f"SAVEPOINT unlocked; SET LOCAL lock_timeout = '100ms'; SELECT FROM {view} LIMIT 0")
        except BusyError:
            self.warehouse.execute("ROLLBACK TO unlocked; RELEASE unlocked")
            return False
        return True

    @override
    def write_parquet(self, query: str, path: Path) -> int:
        with translate_errors(self.warehouse):
            row_count = _stream_parquet(self.warehouse.connection, query, path)
        if row_count is not None:
            return row_count
        rows = self.warehouse.stream_query(query)
        rows.write(path)
        return len(rows)

    @override
    def grant_role(self, role: str, consumer: str, jobs: Sequence[str]) -> None:
        warehouse = self.warehouse
        names = warehouse.names
        grantee = quote_identifier(role)
        rows = warehouse.fetch_all(_ROLE, role, names.feed_fetches)
        if not rows:
            raise UsageError(f"The server has no role {role}. Create it first, with CREATE ROLE {grantee} LOGIN.")
        [(bypasses_row_security, database)] = rows
        if bypasses_row_security:
            raise UsageError(
                f"Row security does not apply to role {role}, so it could write for other consumers. Choose a role "
                "that is not a superuser, lacks BYPASSRLS and does not own the warehouse."
            )
        for job in jobs:
            if not self._has_changes_view(job):
                raise UsageError(f"Job {job} has loaded nothing yet, so there is nothing to grant. Run it first.")
        for table in (names.feed_requests, names.feed_fetches):
            # The permissive policy leaves the privileges of all other roles unchanged.
            warehouse.execute(f"""
                ALTER TABLE {table} ENABLE ROW LEVEL SECURITY;
                DROP POLICY IF EXISTS others ON {table};
                CREATE POLICY others ON {table} USING (true)
            """)
        policy = quote_identifier(_format_policy_name(consumer))
        is_subscribed = f"job IN ({', '.join(map(quote_literal, jobs))})"
        warehouse.execute(f"""
            CREATE POLICY {policy} ON {names.feed_requests} AS RESTRICTIVE TO {grantee} USING ({is_subscribed});
            CREATE POLICY {policy} ON {names.feed_fetches} AS RESTRICTIVE TO {grantee}
                USING (consumer = {quote_literal(consumer)} AND {is_subscribed});
            GRANT CONNECT ON DATABASE {quote_identifier(database)} TO {grantee};
            GRANT USAGE ON SCHEMA {names.qualify_schema(names.schema)} TO {grantee};
            GRANT SELECT ON {self._format_readable_relations(jobs)} TO {grantee};
            GRANT INSERT (consumer, job, audit_sid, status, message), UPDATE (status, message)
                ON {names.feed_fetches} TO {grantee}
        """)

    @override
    def revoke_role(self, consumer: str, jobs: Sequence[str]) -> None:
        warehouse = self.warehouse
        names = warehouse.names
        policy_name = _format_policy_name(consumer)
        relations = self._format_readable_relations([job for job in jobs if self._has_changes_view(job)])
        # The stored role name may be stale. The policy follows a renamed role, and is removed with a dropped one.
        for (grantee,) in warehouse.fetch_all(_POLICY_ROLES, policy_name, names.feed_fetches):
            warehouse.execute(f"REVOKE ALL ON {relations} FROM {grantee}")
        for table in (names.feed_requests, names.feed_fetches):
            warehouse.execute(f"DROP POLICY IF EXISTS {quote_identifier(policy_name)} ON {table}")

    def _has_changes_view(self, job: str) -> bool:
        _, changes_view = format_view_names(job)
        return self.warehouse.get_schema(changes_view) is not None

    def _format_readable_relations(self, jobs: Sequence[str]) -> str:
        names = self.warehouse.names
        return ", ".join([names.feed_requests, names.feed_fetches, *map(names.qualify_changes_view, jobs)])


def _format_policy_name(consumer: str) -> str:
    return f"consumer {consumer}"


def _stream_parquet(connection: driver.PostgresConnection, query: str, path: Path) -> int | None:
    """Write each batch of `query` while the server sends the next, and return the row count.

    Return None if a column's type depends on all of its values. The caller must then write the file again.
    """
    columns = driver.describe_query(connection, query)
    if any(type_.can_widen for _, type_ in columns):
        return None
    schema = pa.schema([(name, type_.type) for name, type_ in columns])
    batches = driver.stream_copy_batches(connection, query, [type_ for _, type_ in columns])
    row_count = 0
    with pa.parquet.ParquetWriter(path, schema, **_PARQUET_OPTIONS) as writer, ThreadPoolExecutor(1) as executor:

        def write_batch(batch: pa.RecordBatch) -> None:
            writer.write_batch(convert_batch_to_schema(batch, schema))

        previous_write = executor.submit(lambda: None)
        try:
            for batch in batches:
                previous_write.result()
                previous_write = executor.submit(write_batch, batch)
                row_count += batch.num_rows
            previous_write.result()
        except ColumnConversionError:
            # The connection accepts another query only after the entire result has been read.
            deque(batches, maxlen=0)
            return None
    return row_count
