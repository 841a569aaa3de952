"""The warehouse and source connections that the jobs of one run share."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Lock, Thread

from trailhouse.config import Config
from trailhouse.config.variables import expand_variables
from trailhouse.core.errors import BusyError, SourceError, WarehouseLost
from trailhouse.core.retry import wait_until
from trailhouse.engines.base.source import SourceDatabase
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.engines.sources import create_source_database, open_source_database
from trailhouse.runtime.job_lock import is_job_reserved, reserve_job
from trailhouse.warehouse import get_warehouse_file, migrations, open_warehouse

# An open embedded warehouse excludes all other processes, so a long run releases it periodically. The hold time is
# well below the server's request timeout, and the release lasts two polling intervals of a waiting process.
MAX_HOLD_SECONDS = 5.0
_MIN_RELEASE_SECONDS = 0.1


class SharedWarehouse:
    """The warehouse connection of a run. It is opened on demand, and reopened after a release or a disconnect."""

    def __init__(self, config: Config, project_directory: Path, dry_run: bool) -> None:
        self._config = config
        self._project_directory = project_directory
        self._dry_run = dry_run
        self._file = get_warehouse_file(config, project_directory)
        self._exit_stack = ExitStack()
        self._warehouse: Warehouse | None = None
        self._connected_at = 0.0
        self._was_lost = False

    @property
    def current(self) -> Warehouse:
        assert self._warehouse is not None
        return self._warehouse

    @property
    def is_embedded(self) -> bool:
        return self._file is not None

    @property
    def is_lost(self) -> bool:
        """Whether the connection broke and has not been replaced."""
        return self._warehouse.is_lost if self._warehouse else self._was_lost

    @property
    def can_release(self) -> bool:
        """Whether the connection excludes other processes and may be closed. A dry run is one transaction."""
        return self._warehouse is not None and self._warehouse.is_exclusive and not self._warehouse.is_dry_run

    @property
    def is_release_due(self) -> bool:
        return self.can_release and time.monotonic() - self._connected_at > MAX_HOLD_SECONDS

    def acquire_for_job(self, job: str) -> Warehouse:
        """Return an open connection, after waiting for any other run that has reserved `job`."""
        self._was_lost = self.is_lost
        if self._was_lost:
            self.close()
        if self.is_release_due:
            self._reconnect_after(_MIN_RELEASE_SECONDS)
        if self._warehouse is None:
            self._connect()
        timeout_seconds = self._config.lock_timeout.total_seconds()
        is_available = wait_until(
            lambda: self._file is None or not is_job_reserved(self._file, job),
            timeout_seconds=timeout_seconds,
            interval_seconds=_MIN_RELEASE_SECONDS,
            sleep=self._reconnect_after,
        )
        if not is_available:
            raise BusyError(
                f"Timed out waiting for the lock on job '{job}' (lock_timeout={timeout_seconds:g}s). Wait for the "
                "other run, or increase lock_timeout."
            )
        return self.current

    def release_temporarily(self, job: str, seconds: float) -> None:
        """Close the warehouse for at least `seconds`, so that other processes can use it for anything but `job`."""
        assert self._file is not None
        with reserve_job(self._file, job):
            self._reconnect_after(max(seconds, _MIN_RELEASE_SECONDS))

    def begin_dry_run(self) -> AbstractContextManager[None]:
        """In a dry run, return a context that rolls back everything, including a migration. Otherwise do nothing."""
        if not self._dry_run:
            return nullcontext()
        return self.current.begin_dry_run(partial(migrations.ensure_current_format, self.current, write=True))

    def close(self) -> None:
        self._warehouse = None
        self._exit_stack.close()

    def _reconnect_after(self, seconds: float) -> None:
        self.close()
        time.sleep(seconds)
        self._connect()

    def _connect(self) -> None:
        connection = open_warehouse(self._config, self._project_directory, write=True, skip_migrations=self._dry_run)
        try:
            self._warehouse = self._exit_stack.enter_context(connection)
        except WarehouseLost:
            self._was_lost = True
            raise
        self._connected_at = time.monotonic()


@dataclass(frozen=True)
class _SourceConnection:
    database: SourceDatabase
    exit_stack: ExitStack


class SourcePool:
    """A pool of source connections. Each is used by one thread at a time, and more are opened on demand."""

    def __init__(self, config: Config, project_directory: Path) -> None:
        self._config = config
        self._project_directory = project_directory
        self._lock = Lock()
        self._is_closed = False
        self._idle_connections: dict[str, list[_SourceConnection]] = defaultdict(list)
        self._connect_locks: dict[str, Lock] = defaultdict(Lock)
        self._connected_sources: set[str] = set()
        self._first_connect_errors: dict[str, SourceError] = {}

    def has_connected(self, name: str) -> bool:
        return name in self._connected_sources

    def import_driver(self, name: str) -> None:
        """Import the driver of source `name` on another thread, which takes about as long as opening the warehouse."""

        def create_without_connecting() -> None:
            with suppress(Exception):  # The job reports the same error when it connects.
                create_source_database(name, self._expand_url(name), self._project_directory)

        Thread(target=create_without_connecting, daemon=True).start()

    @contextmanager
    def borrow_connection(self, name: str) -> Iterator[SourceDatabase]:
        with self._lock:
            idle_connections = self._idle_connections[name]
            connection = idle_connections.pop() if idle_connections else None
            connect_lock = self._connect_locks[name]
        if connection is None:
            with connect_lock:
                connection = self._connect(name)
        try:
            yield connection.database
        finally:
            with self._lock:
                self._idle_connections[name].append(connection)
            if self._is_closed:
                self.close()

    def close(self) -> None:
        """Close the idle connections. A borrowed connection is closed when it is returned."""
        with self._lock:
            self._is_closed = True
            connections = [connection for idle in self._idle_connections.values() for connection in idle]
            self._idle_connections.clear()
        for connection in connections:
            connection.exit_stack.close()

    def _expand_url(self, name: str) -> str:
        return expand_variables(self._config.sources[name], f"Source {name}")

    def _connect(self, name: str) -> _SourceConnection:
        # A failed first login is not repeated, because many jobs with a wrong password would lock the account.
        if name in self._first_connect_errors:
            raise SourceError(str(self._first_connect_errors[name]))
        url = self._expand_url(name)
        exit_stack = ExitStack()
        try:
            database = exit_stack.enter_context(open_source_database(name, url, self._project_directory))
        except SourceError as error:
            if name not in self._connected_sources:
                self._first_connect_errors[name] = error
            raise
        self._connected_sources.add(name)
        return _SourceConnection(database, exit_stack)
