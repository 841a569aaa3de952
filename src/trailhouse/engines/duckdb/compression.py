"""Selects compression methods. For texts of 4 to 16 KiB DuckDB prefers FSST, though ZSTD is faster and smaller."""

from collections import Counter
from collections.abc import Iterable, Iterator

import duckdb
import pyarrow as pa

from trailhouse.core.column_types import TEXT

# Evaluating RLE takes a pass over each column, and bit packing is as compact.
DEFAULT_COMPRESSION_SQL = "SET disabled_compression_methods = 'rle'"
_LONG_TEXT_COMPRESSION_SQL = "SET disabled_compression_methods = 'rle,dict_fsst'"
# DuckDB evaluates ZSTD for columns whose values have at least this average length.
_LONG_TEXT_BYTES = 4096
_MIN_COLUMN_BYTES = 4 << 20


class CompressionSelector:
    """Disables FSST for loads of long texts. While `is_long_text_mode` is set, short texts are stored uncompressed."""

    is_long_text_mode = False

    def observe_batches(
        self, batches: Iterable[pa.RecordBatch], cursor: duckdb.DuckDBPyConnection
    ) -> Iterator[pa.RecordBatch]:
        """Yield `batches`, and switch the mode through `cursor` according to the length of their texts."""
        bytes_by_column: Counter[int] = Counter()
        row_count = 0
        for batch in batches:
            row_count += batch.num_rows
            if bytes_by_column or batch.get_total_buffer_size() > batch.num_rows * _LONG_TEXT_BYTES:
                for index, column in enumerate(batch.columns):
                    if column.type == TEXT:
                        bytes_by_column[index] += column.nbytes
                max_column_bytes = max(bytes_by_column.values(), default=0)
                if max_column_bytes > _MIN_COLUMN_BYTES:
                    self.is_long_text_mode = max_column_bytes > row_count * _LONG_TEXT_BYTES
                    cursor.execute(_LONG_TEXT_COMPRESSION_SQL if self.is_long_text_mode else DEFAULT_COMPRESSION_SQL)
            yield batch

    def restore_default(self, connection: duckdb.DuckDBPyConnection) -> None:
        """Leave long text mode. Checkpoint first, because rows in the write-ahead log are only compressed then."""
        self.is_long_text_mode = False
        try:
            connection.execute("CHECKPOINT")
        finally:
            connection.execute(DEFAULT_COMPRESSION_SQL)
