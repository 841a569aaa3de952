"""The publication of load events to subscribers and to the log."""

import logging

import pytest

from tests.support.files import configure_file_job, fetch_sales, write_inbox_file
from trailhouse import RunError
from trailhouse.core.events import LoadCommitted, LoadFailed, LoadStarted
from trailhouse.runtime import job_steps


@pytest.fixture
def subscribers(monkeypatch):
    subscribers = []
    monkeypatch.setattr(job_steps, "_create_subscribers", lambda *_: subscribers)
    return subscribers


@pytest.fixture
def failing_project(duckdb_workspace):
    """A file job whose first file loads, and whose second fails."""
    configure_file_job(duckdb_workspace, max_rejects=0, columns={"amount": "integer"})
    write_inbox_file(duckdb_workspace, "a", "1,10")
    write_inbox_file(duckdb_workspace, "b", "2,confidential")
    return duckdb_workspace


def run_with_failure(failing_project):
    with pytest.raises(RunError) as raised:
        failing_project.run()
    return raised.value.run


def test_each_load_publishes_its_start_and_outcome(failing_project, subscribers):
    events = []
    subscribers.append(events.append)
    committed, failed = run_with_failure(failing_project).loads
    assert events == [
        LoadStarted("sales", 1, "inbox/a.csv"),
        LoadCommitted(committed),
        LoadStarted("sales", 2, "inbox/b.csv"),
        LoadFailed(failed),
    ]


def test_subscriber_errors_are_isolated(failing_project, subscribers):
    """An exception in a subscriber affects neither the load nor the other subscribers."""
    events = []
    subscribers.extend([lambda _: 1 / 0, events.append])
    committed, _ = run_with_failure(failing_project).loads
    assert (committed.status, committed.exit_code) == ("loaded", 0)
    assert "a subscriber to LoadCommitted failed with ZeroDivisionError" in committed.notes
    assert fetch_sales(failing_project) == [(1, 10)]
    assert len(events) == 4


def test_events_are_logged_without_row_values(failing_project, caplog, monkeypatch):
    # The command line's logging setup, which another test may have run, stops propagation to caplog.
    monkeypatch.setattr(logging.getLogger("trailhouse"), "propagate", True)
    with caplog.at_level(logging.INFO, "trailhouse"):
        run = run_with_failure(failing_project)
    assert "confidential" in run.loads[1].error
    assert "Load 1 of job sales committed" in caplog.text
    assert "Load 2 of job sales failed" in caplog.text
    assert "confidential" not in caplog.text
