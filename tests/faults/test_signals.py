"""Ctrl-C and SIGTERM."""

import importlib
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from tests.support import fault_injection
from tests.support.files import configure_file_job, fetch_load_statuses, fetch_sales, write_inbox_file
from trailhouse import cli
from trailhouse.jobs.task import FunctionTask
from trailhouse.runtime.executor import LoadExecutor
from trailhouse.warehouse import open_warehouse

DURING_ROW_STREAM, BEFORE_COMMIT, AFTER_COMMIT = 1, 2, 3


@pytest.mark.parametrize(
    ("signal_number", "step", "status"),
    [
        (signal.SIGINT, DURING_ROW_STREAM, "failed"),
        (signal.SIGTERM, BEFORE_COMMIT, "failed"),
        (signal.SIGINT, AFTER_COMMIT, "loaded"),
    ],
)
def test_next_run_completes_interrupted_run(workspace, signal_number, step, status):
    configure_file_job(workspace, reupload="append")
    write_inbox_file(workspace, "a", "1,10")
    workspace.run()
    write_inbox_file(workspace, "b", "2,20")
    write_inbox_file(workspace, "c", "3,30")
    result = fault_injection.run_with_faults(workspace, partial(fault_injection.signal_at_step, step, signal_number))
    assert (result.exit_code, result.output.strip().startswith("Interrupted.")) == (130, True), result.output
    assert fetch_load_statuses(workspace)[1:] == [("inbox/b.csv", status)]
    workspace.run()
    assert fetch_sales(workspace) == [(1, 10), (2, 20), (3, 30)]


def _inject_signal_before_exit(signal_number):
    cli.shutdown.flush_output = partial(signal.raise_signal, signal_number)


def _inject_signal_during_import(signal_number):
    # Exit code 9 means that an exception was raised inside the import, and 8 that the command continued after it.
    source = f"import os, signal\ntry: signal.raise_signal({int(signal_number)})\nexcept BaseException: os._exit(9)"
    Path("library.py").write_text(source)
    sys.path.insert(0, ".")
    cli.options.open_project = lambda *_: importlib.import_module("library").os._exit(8)


def _inject_signal_converted_to_error(signal_number):
    def convert_interrupt(*_):
        try:
            signal.raise_signal(signal_number)
        except KeyboardInterrupt as error:
            raise ValueError(error) from None

    cli.options.open_project = convert_interrupt


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "inject_signal", [_inject_signal_during_import, _inject_signal_converted_to_error, _inject_signal_before_exit]
)
def test_exits_with_130_on_signal_outside_load(duckdb_workspace, inject_signal, signal_number):
    configure_file_job(duckdb_workspace)
    write_inbox_file(duckdb_workspace, "a", "1,10")
    result = fault_injection.run_with_faults(duckdb_workspace, partial(inject_signal, signal_number))
    assert (result.exit_code, result.output.splitlines()[-1].startswith("Interrupted.")) == (130, True), result.output
    duckdb_workspace.run()
    assert fetch_sales(duckdb_workspace) == [(1, 10)]


def _raise_duckdb_interrupt(*_):
    raise RuntimeError("Query interrupted")  # DuckDB's exception for Ctrl-C.


def test_interrupt_during_warehouse_open_ends_run(duckdb_workspace, monkeypatch):
    configure_file_job(duckdb_workspace)
    monkeypatch.setattr("trailhouse.engines.duckdb.settings.preserve_global_settings", _raise_duckdb_interrupt)
    with pytest.raises(KeyboardInterrupt):
        duckdb_workspace.project.run()


def test_interrupt_converted_by_duckdb_ends_run(duckdb_workspace):
    configure_file_job(duckdb_workspace)
    project = duckdb_workspace.project
    with open_warehouse(project.config, project.directory, write=True) as warehouse, pytest.raises(KeyboardInterrupt):
        LoadExecutor(warehouse, "sales", project.config.jobs["sales"]).execute_task(
            FunctionTask(_raise_duckdb_interrupt)
        )
    assert "interrupted, and nothing was loaded" in duckdb_workspace.fetch_value("SELECT error FROM loads")


def test_interrupts_long_query(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "1,10")
    workspace.run()
    series = "generate_series(1, 1000000)"
    command = fault_injection.CommandProcess(workspace, "sql", f"SELECT sum(a % b) FROM {series} x (a), {series} y (b)")
    assert command.wait(1) is None
    command.send(signal.SIGINT)
    result = command.wait(20)
    if result is None:
        command.send(signal.SIGKILL)
    assert result and result.exit_code == 130


# A forked CommandProcess skips interpreter shutdown, so these tests start a new interpreter.
BUSY_THREAD_PROGRAM = """
import signal, time, trailhouse, trailhouse.cli
from concurrent.futures import ThreadPoolExecutor
from threading import Thread
from trailhouse.core.embedded_duckdb import get_shared_connection

cursor = get_shared_connection().cursor()

def run_long_query():
    cursor.execute("SELECT sum(a % b) FROM range(1000000) x (a), range(1, 1000000) y (b)")

def start_thread():
    {start_statement}
    time.sleep(0.3)
    {end_statement}

trailhouse.schema = start_thread
trailhouse.cli.main()
"""
START_DAEMON_THREAD = "Thread(target=run_long_query, daemon=True).start()"
RAISE_SIGTERM = "signal.raise_signal(signal.SIGTERM)"


@pytest.mark.parametrize(
    ("start_statement", "end_statement", "expected_code"),
    [
        (START_DAEMON_THREAD, "", 0),
        (START_DAEMON_THREAD, RAISE_SIGTERM, 130),
        ("Thread(target=__import__, args=['pyarrow.dataset'], daemon=True).start()", RAISE_SIGTERM, 130),
        ("ThreadPoolExecutor(1).submit(time.sleep, 600)", RAISE_SIGTERM, -signal.SIGINT),
    ],
)
def test_exits_while_thread_is_busy(start_statement, end_statement, expected_code):
    program = BUSY_THREAD_PROGRAM.format(start_statement=start_statement, end_statement=end_statement)
    result = subprocess.run([sys.executable, "-c", program, "schema"], capture_output=True, text=True, timeout=30)
    assert result.returncode == expected_code, result.stderr
    assert [line.partition(".")[0] for line in result.stderr.splitlines()] == (["Interrupted"] if end_statement else [])
