"""A re-readable buffer of batches that uses bounded memory."""

import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import IO, Self

import pyarrow as pa

from trailhouse.core.batches import allocate_buffer

MAX_IN_MEMORY_BYTES = 32 << 20


class Spool:
    """A buffer that holds batches in memory up to a size limit, and spills the rest to an anonymous temporary file.

    The batches need not share a schema. The operating system deletes the file when the process exits.
    """

    def __init__(self, batches: Iterable[pa.RecordBatch] = ()) -> None:
        self.num_rows = 0
        self._in_memory_batches: list[pa.RecordBatch] = []
        self._byte_count = 0
        self._file: IO[bytes] | None = None
        self._file_ranges: list[tuple[int, int]] = []
        self._file_lock = threading.Lock()
        for batch in batches:
            self.add_batch(batch)

    def add_batch(self, batch: pa.RecordBatch) -> None:
        if not batch.num_rows:
            return
        self.num_rows += batch.num_rows
        self._byte_count += batch.get_total_buffer_size()
        if self._byte_count <= MAX_IN_MEMORY_BYTES:
            # A small batch may be a slice of a large allocation, so copy it to let that allocation be freed.
            self._in_memory_batches.append(batch.copy_to(pa.default_cpu_memory_manager()))
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        with self._file_lock:
            offset = self._file.seek(0, os.SEEK_END)
            with pa.ipc.new_stream(self._file, batch.schema) as writer:
                writer.write_batch(batch)
            self._file_ranges.append((offset, self._file.tell() - offset))

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        yield from self._in_memory_batches
        for offset, size in self._file_ranges:
            assert self._file is not None
            data = allocate_buffer(size)
            with self._file_lock:
                self._file.seek(offset)
                self._file.readinto(data)  # type: ignore[attr-defined]
            yield pa.ipc.open_stream(data).read_next_batch()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._in_memory_batches.clear()
        if self._file is not None:
            self._file.close()
