"""Timestamps that are more precise than a microsecond, which no warehouse stores.

Column `x` stores such a value to the microsecond, and column `x_ns` stores the remainder.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

import pyarrow as pa

from trailhouse.conversion.datetimes import split_nanoseconds
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.column_types import ColumnType, is_date_or_timestamp
from trailhouse.core.spool import Spool


def list_splittable_columns(stream: RecordStream, ignored_columns: Collection[str]) -> list[str]:
    """Return the date and timestamp columns of `stream` that have no remainder column."""
    return [
        name
        for name, column_type in stream.types.items()
        if is_date_or_timestamp(column_type.type)
        and name not in ignored_columns
        and _name_remainder_column(name) not in stream.types
    ]


def find_nanosecond_columns(batch: pa.RecordBatch, names: Collection[str]) -> set[str]:
    """Return those of the columns `names` in which `batch` has a value with nanoseconds."""
    return {name for name in names if split_nanoseconds(batch[name])[1].null_count < batch.num_rows}


@contextmanager
def split_columns(
    stream: RecordStream, names: Collection[str], stored_columns: Collection[str], *, scan_rows: bool
) -> Iterator[RecordStream]:
    """Split those of the columns `names` whose remainder column is among `stored_columns`.

    With `scan_rows`, first read all of `stream`, and also split the columns in which it has nanoseconds.
    """
    split_names = {name for name in names if _name_remainder_column(name) in stored_columns}
    with Spool() as spool:
        if scan_rows and set(names) - split_names:
            for batch in stream.batches:
                spool.add_batch(batch)
                split_names |= find_nanosecond_columns(batch, set(names) - split_names)
            stream = replace(stream, batches=spool)
        remainder_names = {name: _name_remainder_column(name) for name in names if name in split_names}

        def split_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
            columns = dict(zip(batch.schema.names, batch.columns, strict=True))
            for name, remainder_name in remainder_names.items():
                columns[name], columns[remainder_name] = split_nanoseconds(columns[name])
            return pa.record_batch(columns)

        yield replace(
            stream,
            types={**stream.types, **dict.fromkeys(remainder_names.values(), ColumnType(pa.int16()))},
            source_names={**stream.source_names, **{name: name for name in remainder_names.values()}},
            batches=map(split_batch, stream.batches) if remainder_names else stream.batches,
        )


def _name_remainder_column(name: str) -> str:
    return f"{name}_ns"
