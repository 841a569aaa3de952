"""`undo` reverts a load's rows and job state, unless a later load depends on them."""

import pytest

from tests.support import trail
from tests.support.files import configure_file_job, fetch_sales, write_inbox_file
from tests.support.harness import DatabaseHarness
from tests.support.trail import build_csv_export, fetch_loaded_ids, make_audit_row
from trailhouse import RunError, UsageError

STATUSES_QUERY = "SELECT status FROM dim_audit ORDER BY audit_sid"


def load_file(harness, name, *rows):
    """Write and load an inbox file, and return the id of its load."""
    write_inbox_file(harness, name, *rows)
    return harness.run().loads[0].audit_sid


def test_undo_of_reupload_restores_previous_rows_and_status(workspace):
    configure_file_job(workspace)
    load_file(workspace, "a", "1,10", "2,20")
    workspace.project.undo(load_file(workspace, "a", "9,90"))
    assert fetch_sales(workspace) == [(1, 10), (2, 20)]
    assert workspace.fetch_column(STATUSES_QUERY) == [1, 0, 1]
    changes = workspace.fetch_rows("SELECT _recordmode, id FROM sales_changes WHERE audit_sid = 3 ORDER BY _seq")
    assert changes == [("R", 9), ("N", 1), ("N", 2)]
    configure_file_job(workspace, filter="amount > 0")
    assert workspace.project.run(resync=True).loads == ()
    load_file(workspace, "a", "3,30")
    assert fetch_sales(workspace) == [(3, 30)]


def test_requires_undoing_conflicting_later_loads_first(workspace):
    configure_file_job(workspace, key="id")
    load_file(workspace, "a", "1,10", "2,20")
    load_file(workspace, "b", "1,11", "3,30")
    load_file(workspace, "c", "3,31")
    load_file(workspace, "d", "2,20")
    with pytest.raises(RunError, match="same rows: 4, 2"):
        workspace.project.undo(1)
    for audit_sid, expected_rows in (
        (3, [(1, 11), (2, 20), (3, 30)]),
        (2, [(1, 10), (2, 20)]),
        (4, [(1, 10), (2, 20)]),
        (1, []),
    ):
        workspace.project.undo(audit_sid)
        assert fetch_sales(workspace) == expected_rows


def test_restored_row_keeps_its_file_ownership(workspace):
    configure_file_job(workspace, key="id")
    load_file(workspace, "a", "1,10")
    load_file(workspace, "b", "1,11")
    workspace.project.undo(load_file(workspace, "c", "1,12"))
    load_file(workspace, "a", "1,99")
    assert fetch_sales(workspace) == [(1, 11)]
    load_file(workspace, "b", "1,13")
    assert fetch_sales(workspace) == [(1, 13)]


def test_error_states_why_load_cannot_be_undone(duckdb_workspace):
    configure_file_job(duckdb_workspace)
    load_file(duckdb_workspace, "a", "1,10")
    load_file(duckdb_workspace, "a")
    load_file(duckdb_workspace, "a", "2,20")
    with pytest.raises(RunError, match="same rows: 3"):
        duckdb_workspace.project.undo(2)
    undo_sid = duckdb_workspace.project.undo(3).loads[0].audit_sid
    with pytest.raises(RunError) as failure:
        load_file(duckdb_workspace, "b", "3,30,300")
    failed_sid = failure.value.run.loads[0].audit_sid
    expected_messages = {3: "undone already", undo_sid: "itself an undo", failed_sid: "changed nothing"}
    for audit_sid, message in expected_messages.items():
        with pytest.raises(RunError, match=message):
            duckdb_workspace.project.undo(audit_sid)
    assert duckdb_workspace.fetch_column("SELECT audit_sid FROM loads WHERE status = 'failed'") == [failed_sid]
    with pytest.raises(UsageError, match="no load 99"):
        duckdb_workspace.project.undo(99)


def test_undone_export_keeps_records_of_later_export_and_can_be_corrected(workspace):
    trail.configure_trail_export_job(workspace)
    incorrect_row = make_audit_row("A", AUDIT_LOG=trail.encode_audit_log(X=("1", "wrong")))
    workspace.write_file("exports/a.csv", build_csv_export(incorrect_row, make_audit_row("B")))
    workspace.write_file("exports/b.csv", build_csv_export(make_audit_row("B"), make_audit_row("C")))
    workspace.run()
    workspace.project.undo(1)
    workspace.run()
    assert fetch_loaded_ids(workspace) == ["B", "C"]
    workspace.write_file("exports/a.csv", build_csv_export(make_audit_row("A")))
    workspace.run()
    assert workspace.fetch_column("SELECT new_value FROM trail ORDER BY 1") == ["A", "B", "C"]


def test_table_job_resynchronizes_after_undo(workspace):
    source = DatabaseHarness("sqlite", workspace.directory / "s.db")
    source.execute("CREATE TABLE t (id int PRIMARY KEY, amount int, at date)")
    source.execute("INSERT INTO t VALUES (1, 10, '2024-01-01'), (2, 20, '2024-01-01')")
    job = {"kind": "timestamp", "source": "s", "table": "t", "cursor": "at"}
    workspace.configure(sources={"s": source.url}, jobs={"sales": job})
    workspace.run()
    source.execute("DELETE FROM t WHERE id = 1", "UPDATE t SET amount = 0, at = '2024-02-01'")
    workspace.project.undo(workspace.run().loads[0].audit_sid)
    assert fetch_sales(workspace) == [(1, 10), (2, 20)]
    workspace.run()
    assert fetch_sales(workspace) == [(2, 0)]


def test_command_prints_plan_and_requires_confirmation(duckdb_workspace):
    duckdb_workspace.run_command("load", write_inbox_file(duckdb_workspace, "a", "1,10"), "--table", "sales")
    unconfirmed = duckdb_workspace.run_command("undo", 1)
    assert unconfirmed.returncode == 2
    assert fetch_sales(duckdb_workspace) == [(1, 10)]
    assert duckdb_workspace.fetch_column(STATUSES_QUERY) == [1]
    assert "removes 1 rows from sales" in unconfirmed.stderr
    assert "--yes" in unconfirmed.stderr
    assert duckdb_workspace.run_command("undo", 1, "--yes").returncode == 0
    assert fetch_sales(duckdb_workspace) == []
    repeated = duckdb_workspace.run_command("undo", 1, "--yes")
    assert repeated.returncode == 2
    assert "undone already" in repeated.stderr
    assert duckdb_workspace.fetch_column(STATUSES_QUERY) == [0, 1]
