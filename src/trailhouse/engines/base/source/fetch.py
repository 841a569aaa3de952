"""Conversion between the rows of a DB-API driver and Arrow batches."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

import pyarrow as pa

from trailhouse.conversion.casts import convert_to_text
from trailhouse.core import column_types
from trailhouse.core.batches import coalesce_batches, compute_rows_per_batch
from trailhouse.core.column_types import ColumnType

type FetchMany = Callable[[int], Sequence[Any]]

MAX_ROWS_PER_FETCH = 256
_FETCH_GROWTH_FACTOR = 16


def fetch_in_batches(fetch_many: FetchMany, build_batch: Callable[[Any], pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Call `fetch_many` until it returns no rows, and combine the results of `build_batch` into full-size batches."""
    return coalesce_batches(_fetch_small_batches(fetch_many, build_batch))


def _fetch_small_batches(
    fetch_many: FetchMany, build_batch: Callable[[Any], pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    # Fetches stay small to bound memory, because the next rows may be far larger than the previous ones.
    fetch_size = 1
    while rows := fetch_many(fetch_size):
        batch = build_batch(rows)
        yield batch
        bytes_per_row = batch.get_total_buffer_size() / len(rows)
        fetch_size = compute_rows_per_batch(bytes_per_row, min(_FETCH_GROWTH_FACTOR * fetch_size, MAX_ROWS_PER_FETCH))


def find_binary_indexes(expected_types: Sequence[ColumnType]) -> set[int]:
    return {index for index, column_type in enumerate(expected_types) if column_type.type == pa.binary()}


def rows_to_batch(rows: Sequence[Iterable[object]], binary_indexes: Collection[int] = ()) -> pa.RecordBatch:
    """Convert `rows` to text columns, and to binary columns at `binary_indexes`.

    The text is not validated here: conversion checks its encoding later, one column at a time.
    """
    columns = {}
    for index, values in enumerate(zip(*rows, strict=True)):
        column = _build_binary_array(values)
        columns[str(index)] = column if index in binary_indexes else column.view(column_types.TEXT)
    return pa.record_batch(columns)


def batches_to_rows(batches: Iterable[pa.RecordBatch]) -> list[tuple[Any, ...]]:
    """Return the rows of `batches` as tuples of text and None."""
    rows: list[tuple[Any, ...]] = []
    for batch in batches:
        columns = [convert_to_text(column, errors="replace").to_pylist() for column in batch.columns]
        rows.extend(zip(*columns, strict=True))
    return rows


def _build_binary_array(values: Sequence[object]) -> pa.BinaryArray:
    # Arrow converts text, bytes and 64-bit integers without a Python call for each value.
    with suppress(pa.ArrowTypeError, UnicodeEncodeError):
        return pa.array(values, pa.binary())
    if set(map(type, values)) <= {int, type(None)}:
        with suppress(OverflowError):
            return pa.array(values, pa.int64()).cast(column_types.TEXT).view(pa.binary())
    return pa.array(map(_encode_value, values), pa.binary())


def _encode_value(value: object) -> bytes | memoryview | None:
    if value is None or isinstance(value, bytes | memoryview):
        return value
    text = format(value, "f") if isinstance(value, Decimal) else str(value)
    return text.encode(errors="surrogatepass")
