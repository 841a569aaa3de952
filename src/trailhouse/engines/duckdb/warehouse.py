"""DuckDB, the embedded warehouse. Only one process can write to the file, so its lock is also the lock of every job."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, override

import duckdb
import pyarrow as pa

from trailhouse.core import arrow_sql, column_types, embedded_duckdb
from trailhouse.core.errors import UsageError, WarehouseError
from trailhouse.core.identifiers import quote_identifiers
from trailhouse.core.rows import Rows
from trailhouse.core.table_names import TableNames
from trailhouse.engines.base.warehouse import NOT_A_QUERY_MESSAGE, Constraints, Warehouse
from trailhouse.engines.base.warehouse_settings import WarehouseSettings
from trailhouse.engines.duckdb import expiry, locking
from trailhouse.engines.duckdb import settings as duckdb_settings
from trailhouse.engines.duckdb.compression import CompressionSelector
from trailhouse.engines.duckdb.constraints import read_constraints
from trailhouse.engines.duckdb.database_file import get_wal_path
from trailhouse.engines.duckdb.errors import format_error
from trailhouse.engines.duckdb.memory import MemoryBudget
lazy from trailhouse.engines.duckdb.compaction import compact_database

# A scan of a smaller file cannot cache enough blocks to make a lower memory limit worthwhile.
LOOKUP_LIMIT_MIN_FILE_BYTES = 128 << 20
_RESULT_BATCH_ROWS = 1 << 14
_READ_STATEMENT_TYPES = (duckdb.StatementType.SELECT, duckdb.StatementType.EXPLAIN, duckdb.StatementType.CALL)


class DuckDBWarehouse(Warehouse):
    supports_nul = True
    is_exclusive = True
    uncompressed_clause = "USING COMPRESSION uncompressed"

    def __init__(self, connection: duckdb.DuckDBPyConnection, settings: WarehouseSettings) -> None:
        self.settings = settings
        self.label = f"Warehouse {settings.location}"
        self._connection = connection
        self._path = Path(settings.location)
        self._had_fatal_error = False
        self._compression = CompressionSelector()
        has_wal = get_wal_path(self._path).exists()
        [(database,)] = self.fetch_all("SELECT current_database()")
        self.names = TableNames("main", catalog=database)
        with self._translate_errors():
            self._memory = MemoryBudget(connection, self.names, settings.memory_limit_bytes, has_wal)

    @property
    @override
    def is_lost(self) -> bool:
        return self._had_fatal_error

    @override
    def execute(self, statement: str, *parameters: object) -> int:
        rows = self.fetch_all(statement, *parameters)
        return int(rows[0][0]) if rows else 0

    @override
    def fetch_all(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        with self._translate_errors():
            return self._connection.execute(query, parameters).fetchall()

    @override
    def stream_query(self, query: str) -> Rows:
        with self._translate_errors():
            statements = self._connection.extract_statements(query)
            if len(statements) != 1 or statements[0].type not in _READ_STATEMENT_TYPES:
                raise UsageError(NOT_A_QUERY_MESSAGE)
            reader = self._connection.sql(query).to_arrow_reader(_RESULT_BATCH_ROWS)
            schema = pa.schema(field.with_type(_get_value_type(field.type)) for field in reader.schema)
            return Rows(schema, reader if schema == reader.schema else reader.cast(schema))

    @override
    def append_batches(
        self,
        table: str,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        constants: Mapping[str, int] | None = None,
    ) -> None:
        constants = constants or {}
        columns = quote_identifiers([*schema.names, *constants])
        values = ", ".join([quote_identifiers(schema.names), *map(str, constants.values())])
        # Settings change through a cursor, because the connection is busy with the statement that reads `batches`.
        with self._translate_errors(), self._connection.cursor() as cursor:
            batches = self._memory.reserve_for_batches(batches, cursor)
            batches = self._compression.observe_batches(batches, cursor)
            with arrow_sql.register_batches(schema, batches, self._connection):
                self._connection.execute(f"INSERT INTO {table} ({columns}) SELECT {values} FROM _batches")
            self._memory.record_large_rows()

    @override
    def delete_rows(self, table: str, condition: str, *parameters: object, alias: str = "", using: str = "") -> int:
        # The name of a job's table contains neither a dot nor a quote.
        table_name = table.rpartition(".")[2].strip('"')
        delete_rows = partial(super().delete_rows, table, condition, *parameters, alias=alias, using=using)
        with self._translate_errors():
            return self._memory.run_delete(table_name, delete_rows)

    @override
    def build_try_cast(self, value: str, type_: str) -> str:
        return f"TRY_CAST({value} AS {type_})"

    @override
    @contextmanager
    def acquire_lock(self, name: str) -> Iterator[None]:
        """Rely on the file lock. If the block's job switches compression to long text mode, switch back at its end."""
        was_long_text_mode = self._compression.is_long_text_mode
        try:
            yield
        finally:
            if self._compression.is_long_text_mode and not was_long_text_mode:
                # If the checkpoint fails, the write-ahead log still has the committed rows.
                with suppress(WarehouseError), self._translate_errors():
                    self._compression.restore_default(self._connection)

    @override
    @contextmanager
    def open_recovery_connection(self) -> Iterator[Warehouse]:
        # A checkpoint that fails after a commit invalidates the database, but the write-ahead log has the commit.
        if not self.is_lost:
            yield self
            return
        self._connection.close()
        deadline = time.monotonic() + self.settings.lock_timeout_seconds
        with _open_file(self.settings, deadline, write=True) as warehouse:
            yield warehouse

    @override
    def get_schema(self, table: str, schema: str | None = None) -> pa.Schema | None:
        query = f"FROM {self.names.qualify(schema or self.names.schema, table)} LIMIT 0"
        with self._translate_errors():
            try:
                columns = self._connection.sql(query).to_arrow_table().schema
            except duckdb.CatalogException:
                return None
        return pa.schema({column.name: column_types.to_warehouse_type(column.type) for column in columns})

    @override
    def get_constraints(self, table: str) -> Constraints:
        return read_constraints(self, table)

    @override
    def create_expiry_guard(self) -> None:
        expiry.create_expiry_guard(self)

    @override
    def compact_tables(self, tables: Iterable[str]) -> None:
        compact_database(self, self._path)

    @override
    def hint_last_commit(self) -> None:
        # Closing would write the rows a second time, so all but small commits bypass the write-ahead log.
        self.execute("SET checkpoint_threshold = '512KiB'")

    @override
    @contextmanager
    def limit_lookup_memory(self, table: str, keys: str) -> Iterator[None]:
        schema = self.get_schema(table) if self._path.stat().st_size > LOOKUP_LIMIT_MIN_FILE_BYTES else None
        with self._translate_errors():
            if schema:
                with self._memory.limit_for_lookup(self.names.qualify_public(table), schema, keys):
                    yield
            else:
                yield

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            with arrow_sql.propagate_interrupt(self._connection):
                yield
        except duckdb.OutOfMemoryException as error:
            cause = str(error).splitlines()[0]
            raise WarehouseError(f"{self.label}: {cause}. Increase memory_limit, or free some disk space.") from None
        except (duckdb.Error, pa.ArrowException) as error:
            self._had_fatal_error |= isinstance(error, duckdb.FatalException)
            raise WarehouseError(f"{self.label}: {format_error(error)}") from None


@contextmanager
def connect(settings: WarehouseSettings, write: bool) -> Iterator[Warehouse]:
    """Open the file at `settings.location`. With `write`, create it if it does not exist."""
    path = Path(settings.location)
    if not write and not path.exists():
        raise UsageError(f"There is no warehouse at {path} yet. Run a job first, or change to the project directory.")
    timeout_seconds = settings.lock_timeout_seconds
    with (
        locking.acquire_thread_locks(path, timeout_seconds, use_fair_lock=settings.use_fair_lock) as deadline,
        _open_file(settings, deadline, write=write) as warehouse,
    ):
        yield warehouse


@contextmanager
def _open_file(settings: WarehouseSettings, deadline: float, *, write: bool) -> Iterator[Warehouse]:
    """Open and configure the file. The caller holds the thread locks."""
    path = Path(settings.location)
    connection = locking.acquire_file_lock(path, deadline, settings.lock_timeout_seconds, write=write)
    with closing(connection), duckdb_settings.preserve_global_settings(connection):
        warehouse = DuckDBWarehouse(connection, settings)
        embedded_duckdb.disable_progress_bar(connection)
        warehouse.execute(duckdb_settings.COMMON_SETTINGS_SQL + expiry.EXEMPT_SESSION_SQL)
        warehouse.execute(duckdb_settings.WRITE_SETTINGS_SQL if write else "BEGIN READ ONLY")
        yield warehouse


def _get_value_type(type_: pa.DataType) -> pa.DataType:
    """Return `type_` without dictionary encoding."""
    return type_.value_type if pa.types.is_dictionary(type_) else type_
