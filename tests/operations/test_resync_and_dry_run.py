"""The `resync` and `dry_run` options of a run."""

import os

import pytest

from tests.support import trail
from tests.support.files import configure_file_job, fetch_sales, write_inbox_file
from tests.support.trail import build_audit_insert, build_csv_export, get_run_row_counts, make_audit_row
from trailhouse import RunError


def test_resync_loads_records_outside_recheck_window_without_duplicates(workspace, source):
    trail.create_audit_item_table(source)
    trail.configure_trail_table_job(workspace, source, recheck="1d")
    source.execute(build_audit_insert(make_audit_row("A"), make_audit_row("B", "2024-04-01 00:00:00")))
    workspace.run()
    source.execute("DELETE FROM S_AUDIT_ITEM WHERE ROW_ID = 'B'")
    source.execute(build_audit_insert(make_audit_row("OLD", "2020-01-01 00:00:00")))
    assert "--resync" in workspace.run().loads[0].notes[0]
    assert get_run_row_counts(workspace.project.run(resync=True)) == (2, 1, 1, 0, 0)
    assert trail.fetch_loaded_ids(workspace) == ["A", "B", "OLD"]


def test_resync_compares_entire_table(workspace, source):
    source.execute("CREATE TABLE t (id int PRIMARY KEY, amount int, at date)")
    source.execute("INSERT INTO t VALUES (1, 10, '2024-01-01'), (2, 20, '2024-02-01'), (3, 30, '2024-03-01')")
    job = {"kind": "timestamp", "source": "s", "table": "t", "cursor": "at"}
    workspace.configure(sources={"s": source.url}, jobs={"sales": job})
    workspace.run()
    source.execute("DELETE FROM t WHERE id = 3")
    assert "--resync" in workspace.run().loads[0].notes[0]
    source.execute("UPDATE t SET amount = 11 WHERE id = 1")
    assert workspace.run().counts.updated == 0
    counts = workspace.project.run(resync=True).counts
    assert (counts.rows_read, counts.updated) == (2, 1)
    assert fetch_sales(workspace) == [(1, 11), (2, 20)]


def test_resync_skips_unchanged_file(workspace):
    configure_file_job(workspace, reupload="append")
    write_inbox_file(workspace, "a", "1,10")
    workspace.run()
    assert workspace.project.run(resync=True).loads == ()


def test_dry_run_reports_actual_counts_and_commits_nothing(workspace):
    jobs = {
        "sales": {
            "kind": "file",
            "files": "inbox/*",
            "key": "id",
            "archive": "done",
            "settle": "0",
            "log_folder": "logs",
        },
        "trail": {"kind": "siebel", "files": "exports/*"},
    }
    workspace.configure(jobs=jobs)
    for run_index in range(2):
        write_inbox_file(workspace, f"a{run_index}", f"1,{run_index}", "2,20", "bad")
        write_inbox_file(workspace, f"b{run_index}", "2,21", "3,30")
        audit_rows = [make_audit_row("A"), make_audit_row("A"), make_audit_row(str(run_index))]
        workspace.write_file(f"exports/{run_index}.csv", build_csv_export(*audit_rows))
        original_files = sorted(os.walk(workspace.directory))
        dry_run = workspace.project.run(dry_run=True)
        assert sorted(os.walk(workspace.directory)) == original_files
        if run_index == 0 and workspace.engine == "postgres":
            query = "SELECT count(*) FROM information_schema.tables WHERE table_name = 'dim_audit'"
            assert workspace.fetch_value(query) == 0
        expected = [(None, load.counts) for load in workspace.run().loads]
        assert [(load.audit_sid, load.counts) for load in dry_run.loads] == expected
    assert workspace.fetch_column("SELECT audit_sid FROM loads ORDER BY 1") == [1, 2, 3, 4, 5, 6]


def test_dry_run_continues_after_failed_load(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "bad")
    write_inbox_file(workspace, "b", "1,10")
    with pytest.raises(RunError) as failure:
        workspace.project.run(dry_run=True)
    assert [load.status for load in failure.value.run.loads] == ["failed", "loaded"]
    assert "dry run, nothing committed" in workspace.run_command("run", "--dry-run").stdout
