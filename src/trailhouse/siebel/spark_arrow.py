"""Access to a Spark DataFrame's partitions as Arrow batches."""

from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from trailhouse.core.column_types import TEXT


def map_arrow_partitions(
    frame: DataFrame, task: Callable[[Iterable[pa.RecordBatch]], Iterable[pa.RecordBatch]], schema: pa.Schema
) -> DataFrame:
    """Apply `task` to each partition of `frame`, and return its batches of `schema` as a DataFrame.

    Timestamps in the result have no time zone, so the session's time zone cannot shift them.
    """

    def run_task(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield from task(map(_cast_large_strings, batches))

    return frame.mapInArrow(run_task, from_arrow_schema(schema, prefer_timestamp_ntz=True))


def _cast_large_strings(batch: pa.RecordBatch) -> pa.RecordBatch:
    # A session can be configured to send strings with 64-bit offsets, which the decoder does not read.
    columns = [column.cast(TEXT) if pa.types.is_large_string(column.type) else column for column in batch.columns]
    return pa.record_batch(columns, names=batch.schema.names)
