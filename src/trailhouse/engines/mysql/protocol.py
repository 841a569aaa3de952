"""Vectorized decoding of MySQL's text protocol. The driver would spend most of a read creating Python objects."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
import pymysql
from pymysql.protocol import MysqlPacket

from trailhouse.core import column_types
from trailhouse.core.string_arrays import get_string_buffers
from trailhouse.engines.base.source.fetch import fetch_in_batches

# A row packet is a sequence of values. The first byte of each is its length, or one of the following markers.
_NULL_MARKER = 0xFB
# The number of bytes after the marker that hold the length, in little-endian order.
_LENGTH_BYTES_BY_MARKER = {0xFC: 2, 0xFD: 3, 0xFE: 8}
_PACKET_SCHEMA = pa.schema({"packet": pa.binary()})


def stream_row_packets(cursor: pymysql.cursors.SSCursor) -> Iterator[pa.BinaryArray]:
    """Yield the rows of the query that `cursor` has executed, as arrays of undecoded packets."""
    vars(cursor)["_result"]._read_row_from_packet = MysqlPacket.get_all_data
    for batch in fetch_in_batches(cursor.fetchmany, lambda packets: pa.record_batch([packets], schema=_PACKET_SCHEMA)):
        yield batch[0]


def discard_pending_rows(cursor: pymysql.cursors.SSCursor) -> None:
    """Mark the result of `cursor` as finished, or the driver would read all remaining rows before it disconnects."""
    if result := vars(cursor)["_result"]:
        result.unbuffered_active = False


def decode_row_packets(packets: pa.BinaryArray, column_count: int, binary_indexes: Collection[int]) -> list[pa.Array]:
    """Split `packets` into text columns, and binary columns at `binary_indexes`."""
    data, packet_offsets = get_string_buffers(packets)
    # `starts` and `ends` are interleaved views of `offsets`. They delimit the current column's value in each row.
    offsets = np.empty(2 * len(packets), np.int32)
    starts = offsets[::2]
    ends = offsets[1::2]
    value_indexes = np.arange(0, len(offsets), 2)
    ends[:] = packet_offsets[:-1]
    columns = []
    for column_index in range(column_count):
        first_bytes = data[ends]
        starts[:] = ends + 1
        lengths = np.where(first_bytes < _NULL_MARKER, first_bytes, 0).astype(np.int64)
        for marker, byte_count in _LENGTH_BYTES_BY_MARKER.items():
            rows = np.flatnonzero(first_bytes == marker)
            lengths[rows] = sum(data[starts[rows] + byte].astype(np.int64) << 8 * byte for byte in range(byte_count))
            starts[rows] += byte_count
        ends[:] = starts + lengths
        # The even elements of this array are the values, and the odd ones are the bytes between them.
        type_ = pa.binary() if column_index in binary_indexes else column_types.TEXT
        segments = pa.Array.from_buffers(type_, len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
        columns.append(segments.take(pa.array(value_indexes, mask=first_bytes == _NULL_MARKER)))
    return columns
