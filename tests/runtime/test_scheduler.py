"""The scheduling of jobs in watch mode."""

import signal
import subprocess
import sys
import time

from tests.support import trail
from tests.support.background_watch import watch_in_background
from tests.support.files import configure_file_job, fetch_load_statuses, fetch_sales, write_inbox_file
from tests.support.harness import DatabaseHarness


def test_waits_for_growing_file_and_continues_after_failure(duckdb_workspace):
    configure_file_job(duckdb_workspace, settle="2s")
    write_inbox_file(duckdb_workspace, "bad", "broken")
    write_inbox_file(duckdb_workspace, "good", "1,10")
    growing_path = write_inbox_file(duckdb_workspace, "a")
    with watch_in_background(duckdb_workspace, interval=3600) as wait_for_load:
        for number in range(2, 32):
            with growing_path.open("a") as file:
                file.write(f"{number},0\n")
            time.sleep(0.1)
        initial_loads = [wait_for_load() for _ in range(3)]
        write_inbox_file(duckdb_workspace, "bad", "99,0")
        corrected_load = wait_for_load()
    assert [(load.file, load.status, load.counts.rows_loaded) for load in (*initial_loads, corrected_load)] == [
        ("inbox/bad.csv", "failed", 0),
        ("inbox/good.csv", "loaded", 1),
        ("inbox/a.csv", "loaded", 30),
        ("inbox/bad.csv", "loaded", 1),
    ]
    assert len(fetch_load_statuses(duckdb_workspace)) == 4


def test_retries_unchanged_failed_file(duckdb_workspace):
    duckdb_workspace.configure(
        jobs={"sales": {"kind": "file", "files": "inbox/*", "settle": "0", "create_table": False}}
    )
    write_inbox_file(duckdb_workspace, "a", "1,10")
    with watch_in_background(duckdb_workspace, interval=1) as wait_for_load:
        assert "create_table is off" in wait_for_load().error
        duckdb_workspace.run_command(
            "load", duckdb_workspace.write_file("other.csv", "id,amount\n2,20\n"), "--table", "sales", "--create-table"
        )
        while wait_for_load().error:
            pass
    assert fetch_sales(duckdb_workspace) == [(1, 10), (2, 20)]


def test_unmatched_pattern_does_not_bypass_settle(duckdb_workspace):
    configure_file_job(duckdb_workspace, files=["inbox/sale_*.csv", "inbox/returns_*.csv"], settle="1h")
    write_inbox_file(duckdb_workspace, "sales_1", "1,10")
    write_inbox_file(duckdb_workspace, "returns_1", "2,20")
    with watch_in_background(duckdb_workspace, interval=3600) as wait_for_load:
        assert "Did you mean one like inbox/sales_1.csv?" in wait_for_load().error
    assert fetch_load_statuses(duckdb_workspace) == []


def test_unmatched_pattern_does_not_block_settled_files(duckdb_workspace):
    configure_file_job(duckdb_workspace, files=["inbox/sale_*.csv", "inbox/returns_*.csv"], settle="0")
    write_inbox_file(duckdb_workspace, "sales_1", "1,10")
    write_inbox_file(duckdb_workspace, "returns_1", "2,20")
    with watch_in_background(duckdb_workspace, interval=3600) as wait_for_load:
        assert "Did you mean one like inbox/sales_1.csv?" in wait_for_load().error
        assert wait_for_load().file == "inbox/returns_1.csv"


def test_reports_missing_directory_and_keeps_polling(duckdb_workspace):
    configure_file_job(duckdb_workspace, settle="0")
    with watch_in_background(duckdb_workspace, interval=3600) as wait_for_load:
        assert "Cannot look for inbox/*.csv" in wait_for_load().error
        write_inbox_file(duckdb_workspace, "a", "1,10")
        while not wait_for_load().counts.rows_loaded:
            pass
    assert fetch_sales(duckdb_workspace) == [(1, 10)]


def test_runs_table_job_on_interval(duckdb_workspace):
    source = DatabaseHarness("sqlite", duckdb_workspace.directory / "crm.db")
    trail.create_audit_item_table(source)
    trail.configure_trail_table_job(duckdb_workspace, source)
    with watch_in_background(duckdb_workspace, interval=0.1) as wait_for_load:
        assert wait_for_load().counts.rows_loaded == 0
        source.execute(trail.build_audit_insert(trail.make_audit_row("A")))
        while not wait_for_load().counts.rows_loaded:
            pass
    assert trail.fetch_loaded_ids(duckdb_workspace) == ["A"]


def test_watch_command_releases_warehouse_and_exits_on_sigterm(duckdb_workspace):
    configure_file_job(duckdb_workspace, settle="0")
    command = [sys.executable, "-m", "trailhouse", "run", "--watch"]
    with subprocess.Popen(command, cwd=duckdb_workspace.directory, stdout=subprocess.PIPE, text=True) as process:
        write_inbox_file(duckdb_workspace, "a", "1,10")
        assert process.stdout.readline().startswith("sales: 1 read = 1 loaded")
        assert fetch_sales(duckdb_workspace) == [(1, 10)]
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 0
