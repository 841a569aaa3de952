"""A run releases a DuckDB warehouse between files, but keeps the lock on its job."""

import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import duckdb
import pytest

from tests.support.files import configure_file_job, fetch_load_statuses, fetch_sales, write_inbox_file
from trailhouse import RunError
from trailhouse.runtime import connections

FREQUENT_PAUSE_SCRIPT = """
from trailhouse import cli
from trailhouse.runtime import connections
connections.MAX_HOLD_SECONDS = 0.1
cli.main()
"""


@pytest.fixture
def schedule_pause_steps(duckdb_workspace, monkeypatch):
    """Return a function that makes a run pause before each file, and runs one of `steps` in each pause.

    A step is a command line, a callable, or None to do nothing.
    """

    def schedule_steps(*steps):
        remaining_steps = iter(steps)

        def run_next_step(_):
            step = next(remaining_steps, None)
            if isinstance(step, str):
                result = duckdb_workspace.run_command(*step.split())
                assert result.returncode == 0, result.stderr
            elif step:
                step()

        monkeypatch.setattr(connections, "MAX_HOLD_SECONDS", -1)
        monkeypatch.setattr(connections, "time", SimpleNamespace(sleep=run_next_step, monotonic=lambda: 0))

    return schedule_steps


def get_file_stems(run):
    return [load.file.removeprefix("inbox/").removesuffix(".csv") for load in run.loads]


def test_concurrent_runs_load_each_file_once_in_order(duckdb_workspace):
    configure_file_job(duckdb_workspace, key="id", archive="done", settle="0")
    numbers = range(1, 31)
    for number in numbers:
        write_inbox_file(duckdb_workspace, number, f"0,{number}", f"{number},0")
    with ExitStack() as stack:
        command = [sys.executable, "-c", FREQUENT_PAUSE_SCRIPT, "run", "--format", "csv"]
        popen_options = {"cwd": duckdb_workspace.directory, "stdout": subprocess.PIPE, "text": True}
        processes = [stack.enter_context(subprocess.Popen(command, **popen_options)) for _ in range(2)]
        load_counts = sorted(len(process.communicate()[0].splitlines()[1:]) for process in processes)
    assert ([process.returncode for process in processes], load_counts) == ([0, 0], [0, 30])
    assert fetch_load_statuses(duckdb_workspace) == [(f"inbox/{number}.csv", "loaded") for number in numbers]
    assert fetch_sales(duckdb_workspace) == [(0, 30), *((number, 0) for number in numbers)]


def test_pause_admits_other_jobs_only(duckdb_workspace, schedule_pause_steps):
    configure_file_job(duckdb_workspace, key="id")
    duckdb_workspace.write_file(
        "trailhouse.yml", (duckdb_workspace.directory / "trailhouse.yml").read_text() + "lock_timeout: '0'\n"
    )
    for name, row in {"a": "1,10", "b": "1,11", "c": "2,20"}.items():
        write_inbox_file(duckdb_workspace, name, row)
    duckdb_workspace.write_file("other.csv", "id\n1\n")
    errors = []

    def run_conflicting_commands():
        errors.extend(duckdb_workspace.run_command(*arguments).stderr for arguments in (["run"], ["undo", 1, "--yes"]))

    schedule_pause_steps(None, run_conflicting_commands, "load other.csv --table other")
    run = duckdb_workspace.run()
    assert ["Timed out waiting for the lock on job 'sales'" in error for error in errors] == [True, True]
    assert (get_file_stems(run), [load.audit_sid for load in run.loads]) == (list("abc"), [1, 2, 4])
    assert (fetch_sales(duckdb_workspace), list(duckdb_workspace.directory.glob("*.lock"))) == ([(1, 11), (2, 20)], [])


def test_run_killed_during_pause_does_not_block_next_run(duckdb_workspace):
    configure_file_job(duckdb_workspace)
    write_inbox_file(duckdb_workspace, "a", "1,10")
    crash_script = FREQUENT_PAUSE_SCRIPT.replace(
        "0.1", "-1; import os; connections.SharedWarehouse._reconnect_after = lambda *_: os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", crash_script, "run"], cwd=duckdb_workspace.directory).returncode == 9
    assert len(list(duckdb_workspace.directory.glob("*.lock"))) == 1
    assert (get_file_stems(duckdb_workspace.run()), list(duckdb_workspace.directory.glob("*.lock"))) == (["a"], [])


def test_table_dropped_during_pause_stops_run(duckdb_workspace, schedule_pause_steps):
    """Otherwise later files would be loaded before those of the dropped table."""
    configure_file_job(duckdb_workspace, key="id")
    write_inbox_file(duckdb_workspace, "a", "1,10")
    write_inbox_file(duckdb_workspace, "b", "1,11")

    def drop_table():
        with duckdb.connect(duckdb_workspace.location) as connection:
            connection.execute("DROP TABLE sales")

    schedule_pause_steps(None, drop_table)
    with pytest.raises(RunError, match=r"sales was dropped during this run.* inbox/b\.csv and those after it were not"):
        duckdb_workspace.run()
    assert get_file_stems(duckdb_workspace.run()) == ["a", "b"]
    assert fetch_sales(duckdb_workspace) == [(1, 11)]


def test_reconnect_timeout_names_first_unread_file(duckdb_workspace, schedule_pause_steps):
    duckdb_workspace.configure(lock_timeout="0")
    paths = [write_inbox_file(duckdb_workspace, "a", "1,10"), write_inbox_file(duckdb_workspace, "b", "2,20")]
    lock_script = "import duckdb, sys; connection = duckdb.connect(sys.argv[1]); print(flush=True); sys.stdin.read()"
    with ExitStack() as stack:

        def lock_warehouse():
            command = [sys.executable, "-c", lock_script, duckdb_workspace.location]
            process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            process.stdout.readline()

        schedule_pause_steps(None, lock_warehouse)
        with pytest.raises(RunError, match=r"is held by .* inbox/b\.csv and those after it were not read"):
            duckdb_workspace.project.load(*paths, table="sales")
    assert fetch_sales(duckdb_workspace) == [(1, 10)]


def test_releases_warehouse_while_files_settle(duckdb_workspace, schedule_pause_steps, monkeypatch):
    configure_file_job(duckdb_workspace, archive="done", settle="1h")
    write_inbox_file(duckdb_workspace, "a", "1,10")
    observed_statuses = []
    schedule_pause_steps(lambda: observed_statuses.append(fetch_load_statuses(duckdb_workspace)))
    monkeypatch.setattr(connections, "MAX_HOLD_SECONDS", 3600)
    assert get_file_stems(duckdb_workspace.run()) == ["a"]
    assert observed_statuses == [[]]


def test_dry_run_never_releases_warehouse(duckdb_workspace, schedule_pause_steps):
    """Each file of a dry run depends on the uncommitted rows of the previous files."""
    configure_file_job(duckdb_workspace, key="id")
    write_inbox_file(duckdb_workspace, "a", "1,10")
    write_inbox_file(duckdb_workspace, "b", "1,11")
    schedule_pause_steps()
    counts = duckdb_workspace.project.run(dry_run=True).counts
    assert (counts.inserted, counts.updated) == (1, 1)
