"""In-process SQL over Arrow batches, independent of the warehouse engine."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa

from trailhouse.core.batches import ArrowStream
from trailhouse.core.embedded_duckdb import get_shared_connection


@contextmanager
def register_batches(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch], connection: duckdb.DuckDBPyConnection | None = None
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a connection on which one statement can read `batches` from the view `_batches`.

    Without `connection`, use a new cursor of the shared in-memory database. If iterating over `batches` raises an
    exception, it propagates in place of DuckDB's error.
    """
    stream = ArrowStream(schema, batches)
    cursor = connection or get_shared_connection().cursor()
    try:
        with propagate_interrupt(cursor):
            yield cursor.register("_batches", stream)
    except duckdb.Error:
        if stream.error:
            raise stream.error from None
        raise
    finally:
        if connection is None:
            cursor.close()


def evaluate_expression(
    expression: str, values: pa.Array, connection: duckdb.DuckDBPyConnection | None = None
) -> pa.Array:
    """Evaluate the SQL `expression` for every element of `values`, which it references as the column `value`."""
    batch = pa.record_batch({"value": values})
    with register_batches(batch.schema, [batch], connection) as cursor:
        return cursor.sql(f"SELECT {expression} FROM _batches").to_arrow_table().column(0).combine_chunks()


def is_wrapped_interrupt(error: BaseException) -> bool:
    """Return whether `error` is a KeyboardInterrupt that DuckDB converted to an ordinary exception."""
    if not isinstance(error, RuntimeError | duckdb.Error):
        return False
    return str(error) == "Query interrupted" or "failed: KeyboardInterrupt:" in str(error)


@contextmanager
def propagate_interrupt(connection: duckdb.DuckDBPyConnection) -> Iterator[None]:
    """On Ctrl-C, raise KeyboardInterrupt and cancel the statement on `connection`, which DuckDB would leave running."""
    try:
        yield
    except Exception as error:
        if not is_wrapped_interrupt(error):
            raise
        connection.interrupt()
        raise KeyboardInterrupt from None


def format_driver_error(error: Exception) -> str:
    """Return the message of a driver's `error` on one line, without the SQL excerpt that follows it."""
    return " ".join(str(error).split("\nLINE ")[0].split())
