"""Polling with a timeout."""

import pytest

from trailhouse.core.retry import wait_until


def test_returns_the_first_true_result():
    results = iter([None, 0, "", "ready", "unused"])
    intervals = []
    assert wait_until(lambda: next(results), timeout_seconds=60, interval_seconds=2, sleep=intervals.append) == "ready"
    assert intervals == [2, 2, 2]


@pytest.mark.parametrize("timeout_seconds", [0, 0.05])
def test_returns_the_false_result_on_timeout(timeout_seconds):
    assert wait_until(lambda: 0, timeout_seconds=timeout_seconds, interval_seconds=0.01) == 0


def test_propagates_an_exception_of_the_probe():
    divisors = iter([2, 2, 0])
    with pytest.raises(ZeroDivisionError):
        wait_until(lambda: 1 // next(divisors), timeout_seconds=60, interval_seconds=0)
