"""Readers of Parquet and Arrow IPC files. The size of their batches is bounded in bytes."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from trailhouse.config import FileOptions
from trailhouse.conversion.record_stream import ParseOptions, RecordStream, add_position_column
from trailhouse.core.batches import BATCH_ROWS, coalesce_batches, compute_rows_per_batch
from trailhouse.core.column_types import TEXT, ColumnType, to_warehouse_type
from trailhouse.core.identifiers import normalize_column_names
from trailhouse.files.formats.header import EmptyFileError, check_column_count
from trailhouse.files.source_file import SourceFile

_LARGE_ROW_GROUP_BYTES = 256 << 20


@contextmanager
def read_parquet(file: SourceFile, options: FileOptions, known_columns: Collection[str]) -> Iterator[RecordStream]:
    with file.open_seekable() as content:
        with file.translate_errors():
            parquet = pq.ParquetFile(content, pre_buffer=False, buffer_size=1 << 20, page_checksum_verification=True)
            batches = coalesce_batches(_iter_parquet_batches(parquet))
            stream = _build_stream(file, options, known_columns, parquet.schema_arrow, batches)
        yield replace(stream, row_count=parquet.metadata.num_rows)


@contextmanager
def read_arrow(file: SourceFile, options: FileOptions, known_columns: Collection[str]) -> Iterator[RecordStream]:
    with file.open_seekable() as content:
        with file.translate_errors():
            reader = pa.ipc.open_file(content)
            stream = _build_stream(file, options, known_columns, reader.schema, _iter_arrow_batches(reader))
        yield stream


def _build_stream(
    file: SourceFile,
    options: FileOptions,
    known_columns: Collection[str],
    schema: pa.Schema,
    batches: Iterator[pa.RecordBatch],
) -> RecordStream:
    def iter_batches() -> Iterator[pa.RecordBatch]:
        with file.translate_errors():
            yield from batches

    if not schema.names:
        raise EmptyFileError.from_file_name(file.name)
    check_column_count(file.name, len(schema))
    names = normalize_column_names(schema.names, known_columns)
    return RecordStream(
        name=file.name,
        types={name: ColumnType(to_warehouse_type(type_)) for name, type_ in zip(names, schema.types, strict=True)},
        source_names=dict(zip(names, schema.names, strict=True)),
        batches=add_position_column(iter_batches(), names),
        parse_options=ParseOptions.from_file_options(options),
    )


def _iter_parquet_batches(parquet: pq.ParquetFile) -> Iterator[pa.RecordBatch]:
    """Yield batches that start small in every row group, and grow according to the measured row size.

    The footer gives only the encoded sizes, which do not predict the size in memory.
    """
    for group_index in range(parquet.num_row_groups):
        is_large_group = parquet.metadata.row_group(group_index).total_byte_size > _LARGE_ROW_GROUP_BYTES
        max_rows = 256 if is_large_group else 1 << 15
        rows_per_batch = 16
        for batch in map(_normalize_encodings, parquet.iter_batches(rows_per_batch, [group_index])):
            yield batch
            rows_per_batch = compute_rows_per_batch(batch.nbytes / batch.num_rows, min(max_rows, rows_per_batch * 8))
            parquet.reader.set_batch_size(rows_per_batch)


def _iter_arrow_batches(reader: pa.ipc.RecordBatchFileReader) -> Iterator[pa.RecordBatch]:
    def read_validated_batch(index: int) -> pa.RecordBatch:
        batch = reader.get_batch(index)
        batch.validate(full=True)  # The format has no checksum, and a corrupt offset would be read out of bounds.
        return batch

    for batch in coalesce_batches(map(read_validated_batch, range(reader.num_record_batches))):
        rows_per_batch = compute_rows_per_batch(batch.nbytes / max(batch.num_rows, 1), BATCH_ROWS)
        for offset in range(0, batch.num_rows, rows_per_batch):
            yield _normalize_encodings(batch.slice(offset, rows_per_batch))


def _normalize_encodings(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Decode the dictionary columns of `batch`, and cast its other string types to TEXT."""
    columns = []
    for column in batch.columns:
        values = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
        columns.append(values.cast(TEXT) if values.type in (pa.large_string(), pa.string_view()) else values)
    return pa.record_batch(columns, names=batch.schema.names)
