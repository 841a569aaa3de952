"""Reads the source of a later job on another thread."""

import logging
from collections.abc import Callable
from threading import Thread

logger = logging.getLogger(__name__)


class Prefetch:
    """Calls `read_source` on another thread, and keeps its result for the job."""

    def __init__(self, read_source: Callable[[], object]) -> None:
        self._result: object | None = None
        # A daemon thread, because an interrupted run must not wait for a long query.
        self._thread = Thread(target=self._run, args=[read_source], daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Wait until the read has ended and released its connection."""
        self._thread.join()

    def take_result(self) -> object | None:
        """Wait for the result and return it. Return None if the read failed or the result was already taken."""
        self.wait()
        result = self._result
        self._result = None
        return result

    def _run(self, read_source: Callable[[], object]) -> None:
        try:
            self._result = read_source()
        except Exception as error:
            # The job repeats the read, and reports the error if it recurs.
            logger.debug("Prefetch failed with %s", type(error).__name__)
