"""Runs `check` in the background, since it queries the sources and a page must not block on an unresponsive one."""

import asyncio
import logging
import threading
import time
from dataclasses import dataclass
from datetime import timedelta
from typing import override

from trailhouse.core.errors import TrailhouseError, wrap_unexpected_error
from trailhouse.jobs.check import Finding
from trailhouse.project import Project

logger = logging.getLogger(__name__)

_RESULT_TTL = timedelta(seconds=60)
_POLL_INTERVAL_SECONDS = 0.02


@dataclass(frozen=True)
class CheckStatus:
    """The status of the latest check.

    Attributes:
        findings: Errors first, then warnings. None while the check is running.
        error: The reason why the check itself failed, if it did.
        age: The time since the check started.
    """

    findings: list[Finding] | None
    error: str | None
    age: timedelta


class _CheckThread(threading.Thread):
    def __init__(self, project: Project, data_version: int) -> None:
        # An unresponsive source must not prevent the server from exiting.
        super().__init__(name="check", daemon=True)
        self._project = project
        self._started_at = time.monotonic()
        self.data_version = data_version
        self.findings: list[Finding] = []
        self.error: str | None = None

    @property
    def age(self) -> timedelta:
        return timedelta(seconds=time.monotonic() - self._started_at)

    def is_stale(self, data_version: int) -> bool:
        return not self.is_alive() and (self.data_version != data_version or self.age > _RESULT_TTL)

    @override
    def run(self) -> None:
        try:
            self.findings = sorted(self._project.check().findings, key=lambda finding: finding.level)
        except TrailhouseError as error:
            self.error = str(error)
        except Exception as error:
            logger.error("The check failed. %s", wrap_unexpected_error(error))
            self.error = "An internal error occurred. See the server's log."


class BackgroundChecker:
    """The latest check of a project. At most one runs at a time, and all requests share its result."""

    def __init__(self, project: Project) -> None:
        self._project = project
        self._thread: _CheckThread | None = None

    def start_if_stale(self, data_version: int) -> None:
        """Start a check, unless one is running or a recent one ran on the same `data_version`."""
        if self._thread is None or self._thread.is_stale(data_version):
            self._thread = _CheckThread(self._project, data_version)
            self._thread.start()

    def discard_result(self) -> None:
        """Make the next `start_if_stale` start a check, unless one is running."""
        if self._thread and not self._thread.is_alive():
            self._thread = None

    async def wait_for_status(self, timeout_seconds: float) -> CheckStatus:
        """Return the status of the latest check, after waiting up to `timeout_seconds` for it to finish."""
        if self._thread is None:
            self.start_if_stale(data_version=0)
        thread = self._thread
        assert thread is not None
        deadline = time.monotonic() + timeout_seconds
        while thread.is_alive() and time.monotonic() < deadline:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
        return CheckStatus(None if thread.is_alive() else thread.findings, thread.error, thread.age)
