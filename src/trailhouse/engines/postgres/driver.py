"""PostgreSQL connections, type mapping, and COPY TO as Arrow batches, for both sources and the warehouse."""

import io
import re
import select
import selectors
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from psycopg import generators
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from trailhouse.core import column_types
from trailhouse.core.arrow_sql import format_driver_error
from trailhouse.core.batches import BATCH_BYTES
from trailhouse.core.column_types import ColumnType
from trailhouse.core.csv_parser import parse_csv_columns
from trailhouse.core.errors import TrailhouseError
from trailhouse.core.string_arrays import get_string_buffers
from trailhouse.core.urls import escape_credentials

type PostgresConnection = psycopg.Connection[tuple[Any, ...]]

_DEFAULT_CONNECTION_OPTIONS = {"connect_timeout": "15", "application_name": "trailhouse", "keepalives_idle": "60"}
# Values are transferred as text, so their format must not depend on the server's defaults.
_SESSION_SETTINGS_SQL = """
    SET DateStyle = 'ISO'; SET TimeZone = 'UTC'; SET IntervalStyle = 'iso_8601'; SET extra_float_digits = 3;
    SET bytea_output = 'hex'; SET standard_conforming_strings = on; SET jit = off
"""
# The settings are repeated, because a connection pooler may give each transaction a different session.
BEGIN_SNAPSHOT_SQL = (
    f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_SESSION_SETTINGS_SQL.replace('SET ', 'SET LOCAL ')}"
)
# Connection exceptions, and operator intervention such as a shutdown.
_CONNECTION_SQLSTATE_PREFIXES = ("08", "57P")

_TYPES_BY_OID = {
    psycopg.postgres.types[native_type].oid: column_types.parse_type(type_name)
    for native_type, type_name in {
        "bool": "boolean", "int2": "smallint", "int4": "integer", "int8": "bigint", "float4": "real",
        "float8": "double", "date": "date", "time": "time", "timestamp": "timestamp", "timestamptz": "timestamptz",
        "bytea": "bytea",
    }.items()
}  # fmt: skip
_NUMERIC_OID = psycopg.postgres.types["numeric"].oid

# Waits on the socket time out, because TLS may have buffered bytes for which the socket is not readable.
_POLL_SECONDS = 0.05
# Once a result exceeds this size, the reader lets packets accumulate: waking for each one costs both sides time.
_LARGE_RESULT_BYTES = 1 << 16
_ACCUMULATE_SECONDS = 0.004
# The server stalls if processing a chunk takes longer than filling the socket's buffer.
_COPY_CHUNK_BYTES = BATCH_BYTES // 2
_COPY_PARSE_OPTIONS = pa.csv.ParseOptions(delimiter="\t", quote_char=False, ignore_empty_lines=False)
# Each chunk starts with a dummy line, because the CSV parser would drop a leading byte order mark.
_CHUNK_HEADER = b"-\n"
# An escaped backslash is replaced first, by U+0000, which PostgreSQL text cannot contain, and is restored last.
_COPY_ESCAPES = {"\\": "\0", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}


def connect_postgres(url: str) -> PostgresConnection:
    libpq_url = re.sub(r"^[\w+]+://", "postgresql://", escape_credentials(url))
    options: dict[str, Any] = _DEFAULT_CONNECTION_OPTIONS | conninfo_to_dict(libpq_url)
    options["client_encoding"] = "UTF8"
    connection = psycopg.connect(**options, autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor)
    connection.execute(_SESSION_SETTINGS_SQL)
    # A server that supports this setting cancels the query of a killed client, which releases its locks.
    with suppress(psycopg.errors.UndefinedObject, psycopg.errors.InvalidParameterValue):
        connection.execute("SET client_connection_check_interval = '500ms'")
    return connection


@contextmanager
def translate_errors(
    error_class: type[TrailhouseError], error_prefix: str, connection_error_class: type[TrailhouseError] | None = None
) -> Iterator[None]:
    """Convert psycopg's exceptions to `error_class`, and connection failures to `connection_error_class` if given."""
    try:
        yield
    except psycopg.Error as error:
        message = f"{error_prefix}: {format_driver_error(error).rstrip('.')}."
        if _is_connection_error(error):
            advice = "Check the URL, the password and that the server is up, then run again."
            raise (connection_error_class or error_class)(f"{message} {advice}") from None
        raise error_class(message) from None


def _is_connection_error(error: psycopg.Error) -> bool:
    if not isinstance(error, psycopg.OperationalError):
        return False
    return not error.sqlstate or error.sqlstate.startswith(_CONNECTION_SQLSTATE_PREFIXES)


def flush_connection(connection: PostgresConnection) -> None:
    """Block until all output has been sent. Otherwise libpq buffers without limit when the server is slower."""
    pgconn = connection.pgconn
    with selectors.DefaultSelector() as selector:
        selector.register(pgconn.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        while pgconn.flush():
            selector.select()
            pgconn.consume_input()


def resolve_postgres_type(oid: int, modifier: int) -> ColumnType:
    """Return the warehouse type for the type `oid` with the type modifier `modifier`."""
    if oid != _NUMERIC_OID:
        return _TYPES_BY_OID.get(oid, ColumnType(column_types.TEXT))
    precision, scale = divmod(modifier - 4, 1 << 16)
    if modifier < 0 or not scale <= precision <= column_types.MAX_DIGITS:
        return column_types.ANY_NUMBER
    return ColumnType(pa.decimal128(precision, scale))


def describe_query(connection: PostgresConnection, query: str) -> list[tuple[str, ColumnType]]:
    """Return the column names and types of `query` without executing it. The server refuses multiple statements."""
    # libpq's blocking calls would suspend every thread, and Ctrl-C, for as long as the server waits for a lock.
    connection.pgconn.send_prepare(b"", query.encode())
    _wait_for_command(connection)
    connection.pgconn.send_describe_prepared(b"")
    result = _wait_for_command(connection)
    return [
        ((result.fname(index) or b"").decode(), resolve_postgres_type(result.ftype(index), result.fmod(index)))
        for index in range(result.nfields)
    ]


def _wait_for_command(connection: PostgresConnection) -> PGresult:
    result: PGresult = connection.wait(generators.execute(connection.pgconn))[0]
    if result.status != ExecStatus.COMMAND_OK:
        raise psycopg.errors.error_from_result(result)
    return result


def stream_copy_batches(
    connection: PostgresConnection, query: str, expected_types: Sequence[ColumnType]
) -> Iterator[pa.RecordBatch]:
    """Stream the rows of `query`. A column is text, unless its expected type is binary or has a lossless text form."""
    names = [str(index) for index in range(len(expected_types))]
    parsed_types = {
        name: expected.type if _has_lossless_text_form(expected) else column_types.TEXT
        for name, expected in zip(names, expected_types, strict=True)
    }
    # The server produces COPY's text format faster than CSV.
    for chunk in _stream_copy_chunks(connection.pgconn, f"COPY (\n{query}\n) TO STDOUT"):
        try:
            columns = _parse_chunk(chunk, parsed_types)
        except pa.ArrowInvalid:  # NaN, infinity, or a year that is BC or has five digits
            columns = _parse_chunk(chunk, dict.fromkeys(names, column_types.TEXT))
        for index, expected in enumerate(expected_types):
            if expected.type == pa.binary():
                columns[index] = _decode_hex(columns[index])
        yield pa.record_batch(columns, names)


def _has_lossless_text_form(column_type: ColumnType) -> bool:
    """Return whether converting a parsed value of `column_type` to text restores the server's text."""
    if column_types.is_exact_number(column_type.type):
        _, scale = column_types.get_digit_counts(column_type.type)
        return not column_type.can_widen and scale <= column_types.MAX_FIXED_NOTATION_SCALE
    return column_types.is_date_or_timestamp(column_type.type)


def _stream_copy_chunks(pgconn: PGconn, statement: str) -> Iterator[bytes]:
    """Execute the COPY `statement` directly through libpq, and yield complete rows after a `_CHUNK_HEADER`."""
    with selectors.DefaultSelector() as selector:
        selector.register(pgconn.socket, selectors.EVENT_READ)
        pgconn.send_query_params(statement.encode(), None)
        while pgconn.flush():
            select.select([], [pgconn.socket], [])
        _wait_for_status(pgconn, selector, ExecStatus.COPY_OUT)

        # The buffer is reused, because a new one for each chunk would keep faulting in new memory pages.
        buffer = io.BytesIO()
        buffer.write(_CHUNK_HEADER)
        # These two are called once per row, so their attribute lookups are hoisted out of the loop.
        get_copy_data = pgconn.get_copy_data
        write = buffer.write
        while True:
            pgconn.consume_input()
            # The argument selects non-blocking mode. The size is 0 if no row is available, and -1 at the end.
            size, row = get_copy_data(1)
            if size == 0:
                if buffer.tell() > _LARGE_RESULT_BYTES:
                    time.sleep(_ACCUMULATE_SECONDS)
                selector.select(_POLL_SECONDS)
            while size > 0:
                write(row)
                size, row = get_copy_data(1)
            if size < 0:
                break
            if buffer.tell() >= _COPY_CHUNK_BYTES:
                yield bytes(buffer.getbuffer()[: buffer.tell()])
                buffer.seek(len(_CHUNK_HEADER))
        _wait_for_status(pgconn, selector, ExecStatus.COMMAND_OK)
    if buffer.tell() > len(_CHUNK_HEADER):
        yield bytes(buffer.getbuffer()[: buffer.tell()])


def _wait_for_status(pgconn: PGconn, selector: selectors.BaseSelector, expected_status: ExecStatus) -> None:
    """Wait for the next result, and raise its error unless it has `expected_status`."""
    while pgconn.is_busy():
        selector.select(_POLL_SECONDS)
        pgconn.consume_input()
    result = pgconn.get_result()
    if result is None:
        return
    if result.status != ExecStatus.COPY_OUT:
        # libpq accepts no new command until all results have been consumed.
        while pgconn.get_result():
            pass
    if result.status != expected_status:
        raise psycopg.errors.error_from_result(result)


def _parse_chunk(chunk: bytes, types: Mapping[str, pa.DataType]) -> list[pa.Array]:
    columns = parse_csv_columns(pa.py_buffer(chunk), types, _COPY_PARSE_OPTIONS, skip_rows=1, null_marker="\\N")
    return [_unescape_text(column) if column.type == column_types.TEXT else column for column in columns]


def _unescape_text(column: pa.StringArray) -> pa.StringArray:
    """Replace COPY's backslash escapes, with one pass for each escape that occurs in `column`."""
    data, _ = get_string_buffers(column)
    backslash_mask = data[:-1] == ord("\\")
    if not backslash_mask.any():
        return column
    escape_counts = np.bincount(data[1:][backslash_mask], minlength=128)
    for letter, character in _COPY_ESCAPES.items():
        if escape_counts[ord(letter)]:
            column = pc.replace_substring(column, f"\\{letter}", character)
    return pc.replace_substring(column, "\0", "\\") if escape_counts[ord("\\")] else column


def _decode_hex(column: pa.StringArray) -> pa.BinaryArray:
    """Decode bytea values from their hex format, which starts with a backslash and an x."""
    return pa.array([text and bytes.fromhex(text[2:]) for text in column.to_pylist()], pa.binary())
