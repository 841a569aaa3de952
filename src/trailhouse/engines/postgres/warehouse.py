"""PostgreSQL, the warehouse for concurrent users."""

import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any, override

import psycopg
import pyarrow as pa
from psycopg.pq import TransactionStatus

from trailhouse.conversion.query_results import convert_query_result
from trailhouse.core import column_types
from trailhouse.core.arrow_sql import format_driver_error
from trailhouse.core.errors import BusyError, UsageError, WarehouseError
from trailhouse.core.identifiers import quote_identifier, quote_literal
from trailhouse.core.retry import wait_until
from trailhouse.core.rows import Rows
from trailhouse.core.table_names import TableNames
from trailhouse.engines.base.warehouse import NOT_A_QUERY_MESSAGE, Constraints, MissingPrivilege, Warehouse
from trailhouse.engines.base.warehouse_settings import WarehouseSettings
from trailhouse.engines.postgres import alter_table, compaction, driver, expiry, privileges, warehouse_indexes
from trailhouse.engines.postgres.constraints import read_constraints
from trailhouse.engines.postgres.warehouse_copy import copy_batches
from trailhouse.engines.postgres.warehouse_errors import DEPENDENT_OBJECTS_ADVICE, POOLER_ADVICE, translate_errors

# The first half of every advisory lock's key: "TRAI" in ASCII.
_LOCK_CLASS_ID = 0x54524149
_MAX_TIMEOUT_MILLISECONDS = 2**31 - 1
_MAX_WORK_MEM_KIB = 1 << 20
# With the default keepalives, the server would hold a job's lock for two hours after the client's machine had failed.
_KEEPALIVE_SQL = "SET tcp_keepalives_idle = 60; SET tcp_keepalives_interval = 10"
_LOCK_HOLDERS = """
    SELECT a.pid, a.usename, coalesce(host(a.client_addr), 'the server itself')
    FROM pg_locks l JOIN pg_stat_activity a USING (pid)
    WHERE l.locktype = 'advisory' AND l.granted AND l.classid = $1 AND l.objid = $2 AND a.datname = current_database()
"""
_TERMINATE_LOCK_HOLDER = "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE pid = $1 AND classid = $2 AND objid = $3"
_GRANT_STATEMENTS = """
    SELECT format('GRANT %s ON %s TO %s', privilege_type, oid::regclass,
                  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
    FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass($1)
"""
_TRY_CAST_FUNCTION = """
    CREATE OR REPLACE FUNCTION {name}(value anyelement) RETURNS {type_} LANGUAGE plpgsql STRICT AS {body}
"""
_TRY_CAST_BODY = """
    BEGIN
        RETURN CAST(value AS {type_});
    EXCEPTION WHEN data_exception OR check_violation OR syntax_error THEN
        RETURN NULL;
    END
"""


class PostgresWarehouse(Warehouse):
    supports_nul = False
    override_identity_clause = "OVERRIDING SYSTEM VALUE"
    label = "Warehouse"

    def __init__(self, connection: driver.PostgresConnection, settings: WarehouseSettings) -> None:
        self.connection = connection
        self.settings = settings
        # A pooler reports its own process id to the driver, so query the server for it.
        [(self._backend_pid, current_schema)] = self.fetch_all("SELECT pg_backend_pid(), current_schema()")
        self.names = TableNames(current_schema or "public")
        self._held_lock_ids: list[int] = []
        self._default_schema: str | None = None

    @property
    @override
    def is_lost(self) -> bool:
        # A connection that is still active was interrupted while it received a result.
        return self.connection.pgconn.transaction_status in (TransactionStatus.UNKNOWN, TransactionStatus.ACTIVE)

    @override
    def execute(self, statement: str, *parameters: object) -> int:
        with translate_errors(self):
            return max(self.connection.execute(statement.encode(), parameters or None).rowcount, 0)

    @override
    def fetch_all(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        with translate_errors(self):
            return self.connection.execute(query.encode(), parameters or None).fetchall()

    @override
    def stream_query(self, query: str) -> Rows:
        # The query becomes part of a COPY statement, so it must not end in a semicolon.
        query = re.sub(r";(\s|;|--[^\n']*)*\Z", "", query)
        with translate_errors(self):
            columns = driver.describe_query(self.connection, query)
            if not columns:
                raise UsageError(NOT_A_QUERY_MESSAGE)
            # COPY accepts neither EXPLAIN nor SHOW.
            if re.match(r"\s*(explain|show)\b", query, re.IGNORECASE):
                names = [name for name, _ in columns]
                rows = [dict(zip(names, map(str, row), strict=True)) for row in self.fetch_all(query)]
                return Rows.from_dicts(pa.schema(dict.fromkeys(names, column_types.TEXT)), rows)
            batches = driver.stream_copy_batches(self.connection, query, [type_ for _, type_ in columns])
            return convert_query_result(columns, batches)

    @override
    def append_batches(
        self,
        table: str,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        constants: Mapping[str, int] | None = None,
    ) -> None:
        with translate_errors(self):
            copy_batches(self.connection, table, schema, batches, constants or {})

    @override
    def build_try_cast(self, value: str, type_: str) -> str:
        never_fails = value == "NULL" or re.fullmatch(r"character( varying)?\(\d+\)", type_)
        if never_fails:
            return f"CAST({value} AS {type_})"
        function = f"pg_temp.try_cast_{zlib.crc32(type_.encode()):08x}"
        body = quote_literal(_TRY_CAST_BODY.format(type_=type_))
        self.execute(_TRY_CAST_FUNCTION.format(name=function, type_=type_, body=body))
        return f"{function}({value})"

    @override
    def build_null_safe_equals(self, left: str, right: str) -> str:
        # Arrays treat NULLs as equal and, unlike IS NOT DISTINCT FROM, can be hash-joined.
        return f"ARRAY[{left}] = ARRAY[{right}]"

    @override
    @contextmanager
    def transaction(self) -> Iterator[None]:
        with super().transaction():
            if self.fetch_all("SELECT pg_backend_pid()") != [(self._backend_pid,)]:
                raise WarehouseError(f"{self.label}: {POOLER_ADVICE}")
            yield

    @override
    @contextmanager
    def acquire_lock(self, name: str) -> Iterator[None]:
        lock_id = zlib.crc32(name.encode()) >> 1
        try:
            self.execute("SELECT pg_advisory_lock($1::int, $2::int)", _LOCK_CLASS_ID, lock_id)
        except BusyError:
            rows = self.fetch_all(_LOCK_HOLDERS, _LOCK_CLASS_ID, lock_id)
            holders = ", ".join(f"server process {pid} of {user} at {host}" for pid, user, host in rows)
            raise BusyError(
                f"Timed out waiting for the lock on {name}, which is held by {holders or 'another run'} "
                f"(lock_timeout={self.settings.lock_timeout_seconds:g}s). Wait for that run, or increase lock_timeout."
            ) from None
        self._held_lock_ids.append(lock_id)
        try:
            yield
        finally:
            self._held_lock_ids.pop()
            # A lost connection holds no locks.
            with suppress(WarehouseError):
                self.execute("SELECT pg_advisory_unlock($1::int, $2::int)", _LOCK_CLASS_ID, lock_id)

    @override
    def lock_for_alter(self, views: Sequence[str], tables: Sequence[str]) -> None:
        alter_table.lock_relations(self, views, tables)

    @override
    def use_read_committed(self) -> None:
        self.execute("COMMIT; BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY")

    @override
    @contextmanager
    def open_recovery_connection(self) -> Iterator[Warehouse]:
        if not self.is_lost:
            yield self
            return
        self.connection.close()
        with connect(self.settings, write=True) as warehouse:
            if self._default_schema:
                warehouse.set_default_schema(self._default_schema)
            self._terminate_backend(warehouse)
            yield warehouse

    def _terminate_backend(self, recovery: Warehouse) -> None:
        """End the server process of this lost connection. It may not have noticed the loss, and could still commit."""

        def has_terminated() -> bool:
            return not any(
                recovery.fetch_all(_TERMINATE_LOCK_HOLDER, self._backend_pid, _LOCK_CLASS_ID, lock_id)
                for lock_id in self._held_lock_ids
            )

        timeout_seconds = self.settings.lock_timeout_seconds
        if not wait_until(has_terminated, timeout_seconds=timeout_seconds, interval_seconds=0.01):
            raise BusyError(
                f"{self.label}: timed out waiting for server process {self._backend_pid} to terminate "
                f"(lock_timeout={timeout_seconds:g}s). See pg_stat_activity."
            )

    @override
    def get_schema(self, table: str, schema: str | None = None) -> pa.Schema | None:
        query = "SELECT to_regclass(format('%I.%I', $1::text, $2::text))::text"
        [(relation,)] = self.fetch_all(query, schema or self.names.schema, table)
        if relation is None:
            return None
        with translate_errors(self):
            columns = driver.describe_query(self.connection, f"SELECT * FROM {relation}")
        return pa.schema(
            pa.field(name, type_.type, metadata={"digits": "any"} if type_.can_widen else None)
            for name, type_ in columns
        )

    @override
    def get_constraints(self, table: str) -> Constraints:
        return read_constraints(self, table)

    @override
    def is_system_catalog(self, name: str) -> bool:
        return name.startswith("pg_") and self.get_schema(name, "pg_catalog") is not None

    @override
    def list_missing_privileges(
        self, job_tables: Mapping[str, Sequence[str]], shared_tables: Sequence[str]
    ) -> list[MissingPrivilege]:
        return privileges.list_missing_privileges(self, job_tables, shared_tables)

    @override
    def set_default_schema(self, schema: str) -> None:
        self._default_schema = schema
        self.names = TableNames(schema)
        statement = "SELECT set_config('search_path', $1 || ', ' || current_setting('search_path'), false)"
        self.execute(statement, quote_identifier(schema))

    @override
    def alter_column_types(self, table: str, changes: Mapping[str, tuple[str, str]]) -> None:
        # A single statement rewrites the table only once.
        actions = ", ".join(
            f"ALTER {quote_identifier(column)} TYPE {type_} USING {value}" for column, (type_, value) in changes.items()
        )
        with translate_errors(self), alter_table.keep_rows_visible(self.connection, table):
            try:
                self.connection.execute(f"ALTER TABLE {table} {actions}".encode())
            except psycopg.errors.FeatureNotSupported as error:
                message = f"{self.label}: {format_driver_error(error)}. {DEPENDENT_OBJECTS_ADVICE}"
                raise WarehouseError(message) from None

    @override
    @contextmanager
    def replace_views(self, views: Sequence[str]) -> Iterator[None]:
        grants = [grant for view in views for (grant,) in self.fetch_all(_GRANT_STATEMENTS, view)]
        with super().replace_views(views):
            yield
        for grant in grants:
            self.execute(grant)

    @override
    def create_index(self, table: str, columns: Sequence[str]) -> None:
        warehouse_indexes.create_btree_index(self, table, columns)

    @override
    def create_range_index(self, table: str, columns: Sequence[str]) -> None:
        warehouse_indexes.create_brin_index(self, table, columns)

    @override
    def create_expiry_guard(self) -> None:
        expiry.create_expiry_guard(self)

    @override
    def compact_tables(self, tables: Iterable[str]) -> None:
        compaction.compact_tables(self, tables)

    @override
    def analyze_table(self, table: str) -> None:
        # The joins of a load need only row counts, and a full sample of a wide table takes longer than loading it.
        # Autovacuum takes a full sample later.
        self.execute(f"SET default_statistics_target = 10; ANALYZE {table}; RESET default_statistics_target")

    @override
    def plan_for_bulk_joins(self) -> None:
        self.execute("SET LOCAL enable_nestloop = off")


@contextmanager
def connect(settings: WarehouseSettings, write: bool) -> Iterator[Warehouse]:
    """Connect to the server at `settings.location`. Without `write`, all queries read one snapshot."""
    with driver.translate_errors(WarehouseError, PostgresWarehouse.label):
        connection = driver.connect_postgres(settings.location)
    with closing(connection):
        warehouse = PostgresWarehouse(connection, settings)
        warehouse.execute(_build_session_settings(settings))
        if not write:
            # A synchronized scan would start where the previous one stopped, instead of at the oldest rows.
            warehouse.execute("SET synchronize_seqscans = off")
            warehouse.execute(driver.BEGIN_SNAPSHOT_SQL)
        yield warehouse


def _build_session_settings(settings: WarehouseSettings) -> str:
    # A lock_timeout of 0 would disable the timeout.
    timeout_milliseconds = min(max(round(settings.lock_timeout_seconds * 1000), 1), _MAX_TIMEOUT_MILLISECONDS)
    work_mem_kib = min(settings.memory_limit_bytes // 8 // 1024, _MAX_WORK_MEM_KIB)
    return (
        f"SET lock_timeout = {timeout_milliseconds}; "
        f"SET work_mem = '{work_mem_kib}kB'; SET maintenance_work_mem = '{work_mem_kib}kB'; "
        f"SET default_transaction_isolation = 'read committed'; {_KEEPALIVE_SQL}; {expiry.EXEMPT_SESSION_SQL}"
    )
