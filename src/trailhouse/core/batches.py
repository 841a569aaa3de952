"""Sizing, parallel mapping and memory management for streams of Arrow batches."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

import pyarrow as pa

BATCH_BYTES = 8 << 20
BATCH_ROWS = 1 << 17
# A NULL may use no bytes in a file but uses memory in a batch, so the number of cells is limited too.
BATCH_CELLS = 1 << 22
_BATCHES_PER_MEMORY_RELEASE = 32

# Every thread holds one or two batches, so the thread count is part of the memory bound.
THREAD_COUNT = min(os.cpu_count() or 1, 16)


def map_in_parallel[InputT, OutputT](
    function: Callable[[InputT], OutputT], items: Iterable[InputT]
) -> Iterator[OutputT]:
    """Apply `function` to `items` on a thread pool, and yield the results in order. Read-ahead is bounded."""
    items = iter(items)
    first_items = list(islice(items, 2))
    if len(first_items) < 2:
        yield from map(function, first_items)
        return
    # The list iterator holds the only reference, so these items are freed once it is exhausted.
    items = chain(iter(first_items), items)
    del first_items
    pending: deque[Future[OutputT]] = deque()
    executor = ThreadPoolExecutor(THREAD_COUNT)
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > THREAD_COUNT:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)


def release_memory_periodically(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield `batches`, periodically releasing unused memory. Otherwise fragmentation grows with the stream's length."""
    for batch_number, batch in enumerate(batches, 1):
        yield batch
        if batch_number % _BATCHES_PER_MEMORY_RELEASE == 0:
            pa.default_memory_pool().release_unused()


def allocate_buffer(size: int) -> memoryview:
    """Allocate `size` uninitialized bytes. Arrow's allocator reuses pages, whereas Python's maps new ones each time."""
    return memoryview(pa.allocate_buffer(size)).cast("B")


def coalesce_batches(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Concatenate small `batches` until they reach BATCH_ROWS, or half of BATCH_BYTES or BATCH_CELLS."""
    pending: list[pa.RecordBatch] = []
    byte_count = row_count = 0
    for batch in batches:
        pending.append(batch)
        byte_count += batch.get_total_buffer_size()
        row_count += batch.num_rows
        cell_count = row_count * batch.num_columns
        if byte_count >= BATCH_BYTES // 2 or row_count >= BATCH_ROWS or cell_count >= BATCH_CELLS // 2:
            yield pending[0] if len(pending) == 1 else pa.concat_batches(pending)
            pending = []
            byte_count = row_count = 0
    if row_count:
        yield pa.concat_batches(pending)


def compute_rows_per_batch(bytes_per_row: float, max_rows: int) -> int:
    """Return the number of rows that fit in BATCH_BYTES, clamped to the range from 1 to `max_rows`."""
    return max(1, min(max_rows, int(BATCH_BYTES / max(bytes_per_row, 1))))


class ArrowStream:
    """An Arrow C stream of batches, which stores in `error` any exception that iterating over them raises.

    A consumer of the C interface reports such an exception only as text, if at all.
    """

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        self.schema = schema
        self.error: BaseException | None = None
        self._batches = batches

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self.schema, self._iter_batches())
        return reader.__arrow_c_stream__(requested_schema)

    def _iter_batches(self) -> Iterator[pa.RecordBatch]:
        try:
            yield from self._batches
        except GeneratorExit:
            raise
        except BaseException as error:
            self.error = error
            raise
