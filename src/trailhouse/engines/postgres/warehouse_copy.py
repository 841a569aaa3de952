"""Bulk-inserts record batches into a PostgreSQL table with COPY."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.csv

from trailhouse.core import column_types
from trailhouse.core.identifiers import quote_identifiers
from trailhouse.engines.postgres import binary_copy, driver

_CSV_BATCH_ROWS = 1 << 13


def copy_batches(
    connection: driver.PostgresConnection,
    table: str,
    schema: pa.Schema,
    batches: Iterable[pa.RecordBatch],
    constants: Mapping[str, int],
) -> None:
    """Insert `batches` into `table`, adding `constants` to every row. Use CSV if the server must convert values."""
    columns = quote_identifiers([*schema.names, *constants])
    table_columns = connection.execute(f"SELECT {columns} FROM {table} LIMIT 0".encode()).description or []
    arrow_types = schema.types + [pa.int64()] * len(constants)
    is_binary = all(
        binary_copy.can_encode(arrow_type, column.type_code)
        for arrow_type, column in zip(arrow_types, table_columns, strict=True)
    )
    complete_batches = (_append_constants(batch, constants) for batch in batches if batch.num_rows)
    if is_binary:
        blocks = chain([binary_copy.HEADER], map(binary_copy.encode_batch, complete_batches), [binary_copy.TRAILER])
        _send_blocks(connection, f"COPY {table} ({columns}) FROM STDIN (FORMAT binary)", blocks)
    else:
        _send_blocks(
            connection, f"COPY {table} ({columns}) FROM STDIN (FORMAT csv)", map(_encode_csv, complete_batches)
        )


def _send_blocks(connection: driver.PostgresConnection, statement: str, blocks: Iterable[memoryview]) -> None:
    """Send each block on a thread, so that the server processes it while the next one is read and encoded."""
    with connection.cursor().copy(statement.encode()) as copy, ThreadPoolExecutor(1) as executor:

        def send_block(block: memoryview) -> None:
            copy.write(block)
            driver.flush_connection(connection)

        previous_send = executor.submit(lambda: None)
        for block in blocks:
            previous_send.result()
            previous_send = executor.submit(send_block, block)
        previous_send.result()


def _append_constants(batch: pa.RecordBatch, constants: Mapping[str, int]) -> pa.RecordBatch:
    for name, value in constants.items():
        batch = batch.append_column(name, pa.array(np.full(batch.num_rows, value, np.int64)))
    return batch


def _encode_csv(batch: pa.RecordBatch) -> memoryview:
    # Arrow quotes every text and no NULL, which is how COPY distinguishes them.
    columns = [_encode_hex(column) if column.type == pa.binary() else column for column in batch.columns]
    sink = pa.BufferOutputStream()
    options = pa.csv.WriteOptions(include_header=False, batch_size=_CSV_BATCH_ROWS)
    pa.csv.write_csv(pa.record_batch(columns, [""] * len(columns)), sink, options)
    return memoryview(sink.getvalue())


def _encode_hex(column: pa.BinaryArray) -> pa.StringArray:
    return pa.array([None if value is None else f"\\x{value.hex()}" for value in column.to_pylist()], column_types.TEXT)
