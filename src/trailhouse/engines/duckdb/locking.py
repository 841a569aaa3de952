"""Exclusive access to a DuckDB file. A connection acquires up to three locks, in this order, within one timeout.

1. The fair lock queues the threads of a server, and pauses between them so that other processes get the file.
2. The thread lock excludes the other threads of this process, which share its lock on the file.
3. The file lock, which DuckDB takes when it opens the file, excludes other processes.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

import duckdb

from trailhouse.core.errors import BusyError
from trailhouse.core.retry import wait_until
from trailhouse.engines.duckdb.database_file import FileLockedError, open_database

_POLL_INTERVAL_SECONDS = 0.05
# More than two poll intervals, so that a waiting process cannot miss a pause.
_PAUSE_SECONDS = 0.12
_SECONDS_BETWEEN_PAUSES = 1.0
_OTHER_THREAD = "another thread of this program"


@dataclass
class _FairLock:
    """A lock that pauses regularly. Threads that passed the file to each other would starve other processes."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    last_pause_ended_at: float = 0.0
    released_at: float = 0.0

    def pause_if_due(self) -> None:
        if self.released_at - self.last_pause_ended_at > _SECONDS_BETWEEN_PAUSES:
            time.sleep(max(self.released_at + _PAUSE_SECONDS - time.monotonic(), 0))
        if time.monotonic() - self.released_at >= _PAUSE_SECONDS:
            self.last_pause_ended_at = time.monotonic()

    def release(self) -> None:
        self.released_at = time.monotonic()
        self.lock.release()


_fair_locks: dict[Path, _FairLock] = {}
_thread_locks: WeakValueDictionary[Path, threading.Lock] = WeakValueDictionary()
_thread_locks_mutex = threading.Lock()


@contextmanager
def acquire_thread_locks(path: Path, timeout_seconds: float, *, use_fair_lock: bool) -> Iterator[float]:
    """Exclude other threads from the file at `path` during the block. Yield the deadline for `acquire_file_lock`."""
    deadline = time.monotonic() + timeout_seconds
    with ExitStack() as stack:
        if use_fair_lock:
            fair_lock = _fair_locks.setdefault(path, _FairLock())
            if not fair_lock.lock.acquire(timeout=timeout_seconds):
                raise _build_timeout_error(path, _OTHER_THREAD, timeout_seconds)
            stack.callback(fair_lock.release)
            fair_lock.pause_if_due()
            # A thread that spent its timeout in the queue still gets a short attempt at the other locks.
            deadline = max(deadline, time.monotonic() + _PAUSE_SECONDS)
        with _thread_locks_mutex:
            thread_lock = _thread_locks.setdefault(path, threading.Lock())
        if not thread_lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            raise _build_timeout_error(path, _OTHER_THREAD, timeout_seconds)
        stack.callback(thread_lock.release)
        yield deadline


def acquire_file_lock(path: Path, deadline: float, timeout_seconds: float, *, write: bool) -> duckdb.DuckDBPyConnection:
    """Open the file at `path`, waiting for other processes until `deadline`. Closing the connection releases the lock.

    `deadline` is a value of `time.monotonic`. `timeout_seconds` is the configured timeout, for the error message.
    """
    holder = ""

    def try_open() -> duckdb.DuckDBPyConnection | None:
        nonlocal holder
        try:
            return open_database(path, read_only=not write)
        except FileLockedError as error:
            holder = error.holder
            return None

    remaining_seconds = deadline - time.monotonic()
    connection = wait_until(try_open, timeout_seconds=remaining_seconds, interval_seconds=_POLL_INTERVAL_SECONDS)
    if connection is None:
        raise _build_timeout_error(path, holder, timeout_seconds)
    return connection


def _build_timeout_error(path: Path, holder: str, timeout_seconds: float) -> BusyError:
    return BusyError(
        f"Timed out waiting for the warehouse {path}, which is held by {holder} (lock_timeout={timeout_seconds:g}s). "
        "Close that connection or wait for it, or increase lock_timeout. For concurrent users, use PostgreSQL."
    )
