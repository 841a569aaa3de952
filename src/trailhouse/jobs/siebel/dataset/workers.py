"""The pool that runs a dataset's tasks. It uses local threads, and a subclass uses Spark."""

import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO

import pyarrow as pa

from trailhouse.jobs.siebel.dataset.read_tasks import ReadResult, SourceReader
from trailhouse.jobs.siebel.dataset.table_ranges import TableRanges

type Batches = Iterable[pa.RecordBatch]
# Batches with the index of the partition to which each is sent.
type PartitionedBatches = Iterable[tuple[int, pa.RecordBatch]]

# Each task uses several threads and several hundred MiB.
_MAX_CONCURRENT_TASKS = 2


class WorkerPool:
    """A pool of workers. A task may run more than once, and the result of only one attempt is returned."""

    def get_parallelism(self) -> int:
        return _MAX_CONCURRENT_TASKS

    def map[T, R](self, task: Callable[[T], R], items: Sequence[T]) -> list[R]:
        with ThreadPoolExecutor(_MAX_CONCURRENT_TASKS) as pool:
            return list(pool.map(task, items))

    def run_shuffle[R](
        self,
        mappers: Sequence[Callable[[], PartitionedBatches]],
        reducer: Callable[[Batches], PartitionedBatches],
        reducer_count: int,
        consumer: Callable[[int, Batches], R],
        consumer_count: int,
    ) -> list[R]:
        """Run three stages with a shuffle between each two, and return the consumers' results in partition order.

        The `mappers` send batches to `reducer_count` partitions. `reducer` reads each of those, and sends batches to
        `consumer_count` partitions. `consumer` is called with the index and the batches of each of these.
        """
        with tempfile.TemporaryFile() as first_file, tempfile.TemporaryFile() as second_file:
            mapped = _ShuffleFile(first_file)
            reduced = _ShuffleFile(second_file)
            self.map(lambda mapper: mapped.write_batches(mapper()), mappers)
            self.map(lambda index: reduced.write_batches(reducer(mapped.read_partition(index))), range(reducer_count))
            return self.map(lambda index: consumer(index, reduced.read_partition(index)), range(consumer_count))

    def read_ranges(self, reader: SourceReader, ranges: TableRanges) -> list[ReadResult]:
        """Read each of `ranges` on its own connection."""
        return self.map(partial(ranges.read_range, reader), range(len(ranges)))

    def close(self) -> None:
        """Stop all tasks, and release the workers."""


class _ShuffleFile:
    """Thread-safe storage of partitioned batches in one temporary `file`."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._extents_by_partition: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def write_batches(self, batches: PartitionedBatches) -> None:
        for partition, batch in batches:
            data = serialize_batch(batch)
            with self._lock:
                offset = self._file.seek(0, os.SEEK_END)
                self._file.write(data)
                self._extents_by_partition[partition].append((offset, len(data)))

    def read_partition(self, partition: int) -> Iterator[pa.RecordBatch]:
        for offset, size in self._extents_by_partition[partition]:
            with self._lock:
                self._file.seek(offset)
                data = self._file.read(size)
            yield deserialize_batch(data)


def serialize_batch(batch: pa.RecordBatch) -> bytes:
    """Return `batch` in the Arrow IPC format. Pickling a slice would include its parent's entire buffers."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return bytes(sink.getvalue())


def deserialize_batch(data: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(data).read_next_batch()
