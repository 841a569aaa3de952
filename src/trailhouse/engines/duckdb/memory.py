"""Sets DuckDB's memory limit: its share of `memory_limit`, plus reserves for what it cannot spill to disk.

DuckDB holds 2,048 values of a column at once whenever it reads or compresses them, however large they are. Rows that
are too large or too wide for the share get a reserve when they are written, and whenever the file is opened again.

It also holds 16 KiB for each vector of 2,048 rows that contains a deleted row, until its next checkpoint.
"""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import duckdb
import pyarrow as pa

from trailhouse.core.column_types import TEXT
from trailhouse.core.identifiers import quote_identifier
from trailhouse.core.table_names import TableNames

# The part of `memory_limit` that is left for Python, its libraries and the batches in flight.
_PYTHON_BYTES = 500 << 20
_MIN_SHARE_BYTES = 256 << 20
_BYTES_PER_THREAD = 128 << 20
_VECTOR_ROWS = 2048
_LARGE_ROW_BYTES = 32 << 10
# The blocks that DuckDB holds for each column while it writes a table.
_BYTES_PER_COLUMN = 1200 << 10
# The cost of a vector with deleted rows, including allocator overhead.
_DELETE_BYTES_PER_VECTOR = 18 << 10
_JOIN_BYTES = 32 << 20
# The size of a value, excluding the characters of a text.
_VALUE_BYTES = 16
# The number of copies of a value that exist while a statement passes it between operators.
_VALUE_COPY_COUNT = 2
# The estimate includes deleted rows.
_STORED_ROW_COUNT = "SELECT coalesce(max(estimated_size), 0) FROM duckdb_tables() WHERE lower(table_name) = $1"
_USED_BYTES = "SELECT sum(memory_usage_bytes) FROM duckdb_memory()"
# The key under which the deletes that were replayed from the write-ahead log are counted.
_REPLAYED_DELETES = ""


class MemoryBudget:
    """The memory limit of one connection, and the reserves that it includes."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, names: TableNames, memory_limit_bytes: int, has_wal: bool
    ) -> None:
        self._connection = connection
        self._metadata_schema = names.qualify_schema(names.metadata_schema)
        self._large_rows_table = names.qualify_metadata("heavy_rows")
        self._share_bytes = max(memory_limit_bytes - _PYTHON_BYTES, _MIN_SHARE_BYTES)
        self._thread_count = min(os.cpu_count() or 1, self._share_bytes // _BYTES_PER_THREAD)
        self._large_row_bytes = 0
        self._max_row_bytes = 0
        self._unrecorded_bytes = 0
        self._delete_bytes_by_table: Counter[str] = Counter()
        with suppress(duckdb.CatalogException):
            query = f"SELECT coalesce(sum(bytes), 0), coalesce(max(widest), 0) FROM {self._large_rows_table}"
            [(self._large_row_bytes, self._max_row_bytes)] = connection.execute(query).fetchall()
        if has_wal:
            [(self._delete_bytes_by_table[_REPLAYED_DELETES],)] = connection.execute(_USED_BYTES).fetchall()
        connection.execute(f"SET threads = {self._thread_count}; {self._build_limit_statement()}")

    def reserve_for_batches(
        self, batches: Iterable[pa.RecordBatch], cursor: duckdb.DuckDBPyConnection
    ) -> Iterator[pa.RecordBatch]:
        """Yield `batches`, and raise the limit through `cursor` before each one that has large or wide rows."""
        for batch in batches:
            if 0 < batch.num_rows < _VECTOR_ROWS and batch.nbytes > batch.num_rows * _LARGE_ROW_BYTES:
                self._add_large_rows(batch.nbytes, batch.nbytes // batch.num_rows, cursor)
            shortfall_bytes = batch.num_columns * _BYTES_PER_COLUMN - self._share_bytes
            if shortfall_bytes > self._get_large_row_reserve():
                self._add_large_rows(shortfall_bytes, math.ceil(shortfall_bytes / _VECTOR_ROWS), cursor)
            yield batch

    def record_large_rows(self) -> None:
        """Store what `reserve_for_batches` has reserved, for later connections."""
        if not self._unrecorded_bytes:
            return
        # A database that is not a warehouse, such as the destination of a pull, has no metadata schema yet.
        self._connection.execute(f"""
            CREATE SCHEMA IF NOT EXISTS {self._metadata_schema};
            CREATE TABLE IF NOT EXISTS {self._large_rows_table} (bytes bigint, widest bigint);
            INSERT INTO {self._large_rows_table} VALUES ({self._unrecorded_bytes}, {self._max_row_bytes})
        """)
        self._unrecorded_bytes = 0

    def run_delete(self, table_name: str, delete_rows: Callable[[], int]) -> int:
        """Call `delete_rows` with a reserve for every vector of the unquoted `table_name`, and return its row count.

        Afterward, the reserve shrinks to one vector for each deleted row, if that is less.
        """
        [(stored_row_count,)] = self._connection.execute(_STORED_ROW_COUNT, [table_name]).fetchall()
        previous_bytes = self._delete_bytes_by_table[table_name]
        max_bytes = max(previous_bytes, (stored_row_count // _VECTOR_ROWS + 1) * _DELETE_BYTES_PER_VECTOR)
        self._set_delete_reserve(table_name, max_bytes)
        deleted_count = delete_rows()
        self._set_delete_reserve(table_name, min(max_bytes, previous_bytes + deleted_count * _DELETE_BYTES_PER_VECTOR))
        return deleted_count

    @contextmanager
    def limit_for_lookup(self, table: str, schema: pa.Schema, keys: str) -> Iterator[None]:
        """Lower the limit during the block to what a lookup in `table` of each row of the subquery `keys` needs.

        A scan caches every block that it reads, up to the limit, and allocating those pages costs more than reading.
        """
        required_bytes = self._estimate_lookup_bytes(table, schema, keys)
        if required_bytes is not None and required_bytes < self._share_bytes:
            self._connection.execute(f"SET memory_limit = '{required_bytes}B'")
        try:
            yield
        finally:
            # The connection's own transaction may have failed. After a fatal error, the limit is irrelevant.
            with suppress(duckdb.FatalException), self._connection.cursor() as cursor:
                cursor.execute(self._build_limit_statement())

    def _estimate_lookup_bytes(self, table: str, schema: pa.Schema, keys: str) -> int | None:
        """Return None if `table` is empty, or if its statistics lack the maximum length of a text column."""
        size_expressions = [str(_VALUE_BYTES * len(schema))]
        for column in schema:
            if column.type in (TEXT, pa.binary()):
                size_expressions.append(f"CAST(stats({quote_identifier(column.name)}).max_string_length AS bigint)")
        sizes = self._connection.execute(f"SELECT {', '.join(size_expressions)} FROM {table} LIMIT 1").fetchone()
        if not sizes or None in sizes:
            return None
        query = f"SELECT ({_USED_BYTES} WHERE tag <> 'BASE_TABLE'), count(*) FROM {keys}"
        [(staged_bytes, key_count)] = self._connection.execute(query).fetchall()
        value_bytes = _VALUE_COPY_COUNT * sum(sizes) * (key_count + self._thread_count * _VECTOR_ROWS)
        column_bytes = self._thread_count * len(schema) * _BYTES_PER_COLUMN
        return int(staged_bytes + self._delete_bytes_by_table.total() + _JOIN_BYTES + column_bytes + value_bytes)

    def _set_delete_reserve(self, table_name: str, byte_count: int) -> None:
        self._delete_bytes_by_table[table_name] = byte_count
        self._connection.execute(self._build_limit_statement())

    def _add_large_rows(self, total_bytes: int, row_bytes: int, cursor: duckdb.DuckDBPyConnection) -> None:
        self._large_row_bytes += total_bytes
        self._unrecorded_bytes += total_bytes
        self._max_row_bytes = max(self._max_row_bytes, row_bytes)
        cursor.execute(self._build_limit_statement())

    def _get_large_row_reserve(self) -> int:
        return min(self._large_row_bytes, self._thread_count * _VECTOR_ROWS * self._max_row_bytes)

    def _build_limit_statement(self) -> str:
        base_bytes = max(self._share_bytes, self._delete_bytes_by_table.total() + _MIN_SHARE_BYTES)
        return f"SET memory_limit = '{base_bytes + self._get_large_row_reserve() * 5 // 4}B'"
