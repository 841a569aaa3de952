"""Polling with a timeout."""

import time
from collections.abc import Callable

lazy import tenacity


def wait_until[T](
    probe: Callable[[], T],
    *,
    timeout_seconds: float,
    interval_seconds: float = 0.05,
    sleep: Callable[[float], None] | None = None,
) -> T:
    """Call `probe` until its result is true or `timeout_seconds` have passed, and return its last result.

    `probe` is called at least once, and its exceptions propagate. A false result means a timeout, for which the caller
    raises its own error. Between two calls, `sleep` (by default `time.sleep`) is called with `interval_seconds`.
    """
    deadline = time.monotonic() + timeout_seconds
    sleep = sleep or time.sleep
    # The first call usually succeeds, and then tenacity is never imported.
    result = probe()
    if result or time.monotonic() >= deadline:
        return result
    sleep(interval_seconds)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda value: not value),
        stop=tenacity.stop_after_delay(deadline - time.monotonic()),
        wait=tenacity.wait_fixed(interval_seconds),
        sleep=sleep,
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )
    return retrying(probe)
