"""Execution of blocking library calls for HTTP requests, with bounded concurrency and bounded waits."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Literal

from starlette.concurrency import run_in_threadpool

from trailhouse.config import Config
from trailhouse.core.errors import BusyError, TrailhouseError
from trailhouse.feed import Feed

logger = logging.getLogger(__name__)

POLL_INTERVAL_SECONDS = 0.25
_POLL_LOCK_TIMEOUT = timedelta(seconds=1)
_WORKER_COUNT = 8
_DEFAULT_WAIT_TIMEOUT = timedelta(seconds=10)

# A `type` statement or an enum would add a named schema to the OpenAPI document.
WarehouseStatus = Literal["ok", "busy", "unavailable"]


class WorkerPool:
    """A limit on concurrent calls. `wait_timeout`, or `lock_timeout` if that is shorter, bounds the wait of each."""

    def __init__(self, config: Config, wait_timeout: timedelta = _DEFAULT_WAIT_TIMEOUT) -> None:
        self._config = config
        self._wait_timeout = min(wait_timeout, config.lock_timeout)
        self._semaphore = asyncio.Semaphore(_WORKER_COUNT)

    async def run_in_thread[T](self, function: Callable[[Config], T]) -> T:
        """Call `function` with a config whose `lock_timeout` is what remains of the timeout after queuing."""
        queued_at = time.monotonic()
        try:
            async with asyncio.timeout(self._wait_timeout.total_seconds()):
                await self._semaphore.acquire()
        except TimeoutError:
            raise BusyError("Timed out waiting for a free worker. Try again in a moment.") from None
        try:
            queue_time = timedelta(seconds=time.monotonic() - queued_at)
            lock_timeout = max(self._wait_timeout - queue_time, timedelta())
            return await run_in_threadpool(function, self._config.model_copy(update={"lock_timeout": lock_timeout}))
        finally:
            self._semaphore.release()


class StatusPoller:
    """A poll of the warehouse that all long polls and health checks share, so its cost is the same for any number."""

    def __init__(self, config: Config, project_directory: Path) -> None:
        self._feed = Feed(config.model_copy(update={"lock_timeout": _POLL_LOCK_TIMEOUT}), project_directory)
        self._latest_request_ids: dict[str, int] = {}
        self._poll_task: asyncio.Task[WarehouseStatus] | None = None
        self._polled_at = 0.0

    def get_feed_version(self, job: str | None) -> int | dict[str, int] | None:
        """Return a value that changes soon after `job`, or any job if it is None, publishes a request."""
        self._start_poll_if_stale()
        return self._latest_request_ids if job is None else self._latest_request_ids.get(job.lower())

    async def get_status(self) -> WarehouseStatus:
        return await asyncio.shield(self._start_poll_if_stale())

    def _start_poll_if_stale(self) -> asyncio.Task[WarehouseStatus]:
        """Return the task of the latest poll, after starting a new one if its result is out of date."""
        is_stale = time.monotonic() - self._polled_at >= POLL_INTERVAL_SECONDS
        if self._poll_task is None or (self._poll_task.done() and is_stale):
            self._poll_task = asyncio.create_task(asyncio.to_thread(self._poll_warehouse))
        return self._poll_task

    def _poll_warehouse(self) -> WarehouseStatus:
        try:
            self._latest_request_ids = self._feed.get_latest_request_ids()
        except BusyError:
            return "busy"
        except TrailhouseError as error:
            logger.error("%s", error)
            return "unavailable"
        finally:
            self._polled_at = time.monotonic()
        return "ok"
