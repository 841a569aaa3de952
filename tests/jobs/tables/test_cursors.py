"""Incremental reads detect every change, whatever its cursor value."""

import pytest

from tests.jobs.tables.support import TableJobHarness, get_load_row_counts
from trailhouse import RunError


@pytest.fixture
def timestamp_harness(workspace, source):
    return TableJobHarness(workspace, source, "timestamp")


def test_detects_out_of_order_commit(harness):
    harness.create(rows=2).run_and_compare()
    with harness.source.connect() as open_transaction:
        open_transaction.execute("BEGIN")
        open_transaction.execute(f"INSERT INTO items VALUES (3, 'slow', {harness.now()})")
        open_transaction.execute(f"UPDATE items SET name = 'late', stamp = {harness.now()} WHERE id = 1")
        harness.insert((4, "quick"))
        assert harness.run_and_compare() == [("N", 4, "quick")]
        open_transaction.execute("COMMIT")
    assert sorted(harness.run_and_compare()) == [("", 1, "late"), ("N", 3, "slow"), ("X", 1, "row 1")]
    assert harness.run_and_compare() == []


def test_next_run_loads_concurrent_changes(harness):
    harness.create(rows=3)
    pending_statements = [
        "UPDATE items SET name = 'meanwhile', stamp = {now} WHERE id = 1",
        "DELETE FROM items WHERE id = 2",
    ]

    def execute_pending_statements(progress_event):
        if pending_statements:
            harness.execute(*pending_statements)
            pending_statements.clear()

    harness.run(progress=execute_pending_statements)
    assert (pending_statements, harness.fetch_rows()) == ([], [(1, "row 1"), (2, "row 2"), (3, "row 3")])
    assert harness.run_and_compare() == [("R", 2, "row 2"), ("X", 1, "row 1"), ("", 1, "meanwhile")]


def test_detects_source_restored_from_backup(harness):
    harness.create(rows=3)
    tables = ["items", "audit_items"] if harness.kind == "audit" else ["items"]
    harness.execute(*(f"CREATE TABLE saved_{name} AS SELECT * FROM {name}" for name in tables))
    harness.run_and_compare()
    harness.update("name = 'lost'", "id = 1")
    harness.run_and_compare()
    restore_statements = [f"DELETE FROM {name}; INSERT INTO {name} SELECT * FROM saved_{name}" for name in tables]
    harness.execute("SET session_replication_role = replica", *restore_statements)
    # A new write hides that the maximum cursor value decreased.
    harness.update("name = 'since'", "id = 2")
    assert sorted(harness.run_and_compare()) == [
        ("", 1, "row 1"),
        ("", 2, "since"),
        ("X", 1, "lost"),
        ("X", 2, "row 2"),
    ]
    assert ("restored from a backup" in "".join(harness.load.notes)) == (harness.kind == "audit")


def test_detects_tied_null_and_reused_cursor_values(timestamp_harness):
    """The last case replaces a row with another that has the same old cursor value."""
    timestamp_harness.create(rows=3).run_and_compare()
    max_cursor = f"'{timestamp_harness.clock}'"
    timestamp_harness.execute(
        f"INSERT INTO items VALUES (4, 'tie', {max_cursor})", "UPDATE items SET name = 'again' WHERE id = 3"
    )
    assert sorted(timestamp_harness.run_and_compare()) == [("", 3, "again"), ("N", 4, "tie"), ("X", 3, "row 3")]
    assert timestamp_harness.run_and_compare() == []
    timestamp_harness.execute("INSERT INTO items VALUES (5, 'no cursor', NULL)")
    assert timestamp_harness.run_and_compare() == [("N", 5, "no cursor")]
    timestamp_harness.execute("UPDATE items SET name = 'still' WHERE id = 5")
    assert timestamp_harness.run_and_compare() == [("X", 5, "no cursor"), ("", 5, "still")]
    timestamp_harness.execute(
        "INSERT INTO items SELECT 6, 'twin', stamp FROM items WHERE id = 1", "DELETE FROM items WHERE id = 1"
    )
    assert timestamp_harness.run_and_compare() == [("R", 1, "row 1"), ("N", 6, "twin")]


def test_loads_nanosecond_cursor_values_once(workspace, sqlite):
    timestamp_harness = TableJobHarness(workspace, sqlite, "timestamp").create(rows=1)
    timestamp_harness.run_and_compare()
    for row_id, digits in ((2, "1234561"), (3, "1234562")):
        timestamp_harness.execute(f"INSERT INTO items VALUES ({row_id}, 'fine', '2024-04-01 10:00:00.{digits}')")
        assert timestamp_harness.run_and_compare() == [("N", row_id, "fine")]
    assert timestamp_harness.run_and_compare() == []
    assert workspace.fetch_column("SELECT stamp_ns FROM items ORDER BY id") == [None, 100, 200]
    assert timestamp_harness.list_differences() == []


def test_reads_only_new_rows_and_ranges_with_deletes(timestamp_harness):
    timestamp_harness.create(rows=480).run_and_compare()
    assert get_load_row_counts(timestamp_harness.run()) == (1, 0, 1, 0, 0)
    timestamp_harness.update("name = 'new'", "id % 24 = 0")
    timestamp_harness.run_and_compare()
    assert get_load_row_counts(timestamp_harness.load) == (20, 20, 0, 0, 0)
    timestamp_harness.execute("DELETE FROM items WHERE id = 100")
    assert timestamp_harness.run_and_compare() == [("R", 100, "row 100")]
    assert timestamp_harness.load.counts.rows_read < 70


def test_full_check_detects_update_with_unchanged_cursor(duckdb_workspace, postgres):
    timestamp_harness = TableJobHarness(duckdb_workspace, postgres, "timestamp").create(rows=2)
    timestamp_harness.run_and_compare()
    timestamp_harness.execute("UPDATE items SET name = 'silent' WHERE id = 1")
    assert timestamp_harness.run().counts.updated == 0
    duckdb_workspace.execute("""
        UPDATE _trailhouse.jobs
        SET state = json_merge_patch(state, {
            last_full_scan_at: strftime(now() - INTERVAL 8 DAY, '%Y-%m-%dT%H:%M:%S+00:00')
        })
    """)
    timestamp_harness.configure(full_check="never")
    assert timestamp_harness.run().counts.updated == 0
    timestamp_harness.configure()
    assert timestamp_harness.run_and_compare() == [("X", 1, "row 1"), ("", 1, "silent")]
    assert timestamp_harness.load.notes == ("Full comparison: full_check was due",)
    assert timestamp_harness.run().notes == ()


def test_recheck_limits_checksum_window(timestamp_harness):
    """A row whose cursor value moves out of the window is updated, not deleted."""
    timestamp_harness.create(rows=240, recheck="2d").run_and_compare()
    timestamp_harness.execute("DELETE FROM items WHERE id = 220")
    assert (timestamp_harness.run_and_compare(), timestamp_harness.load.notes) == ([("R", 220, "row 220")], ())
    timestamp_harness.execute("DELETE FROM items WHERE id = 1")
    assert timestamp_harness.run().counts.deleted == 0
    timestamp_harness.execute("UPDATE items SET stamp = '2020-01-01 00:00:00' WHERE id = 221")
    assert timestamp_harness.run_and_compare() == [("R", 1, "row 1"), ("X", 221, "row 221"), ("", 221, "row 221")]


def test_accepts_numeric_cursor(duckdb_workspace, any_source):
    timestamp_harness = TableJobHarness(duckdb_workspace, any_source, "timestamp").create(
        "id int PRIMARY KEY, version bigint", cursor="version"
    )
    timestamp_harness.columns = "id, version"
    timestamp_harness.insert((1, 9), (2, 2**53))
    timestamp_harness.run_and_compare()
    timestamp_harness.execute(f"UPDATE items SET version = {2**53 + 1} WHERE id = 1")
    assert timestamp_harness.run_and_compare() == [("X", 1, 9), ("", 1, 2**53 + 1)]
    timestamp_harness.execute("DELETE FROM items WHERE id = 2")
    assert timestamp_harness.run_and_compare() == [("R", 2, 2**53)]


@pytest.mark.parametrize(
    ("columns", "job", "message"),
    [
        ("id int PRIMARY KEY", {"cursor": "stmap"}, "cursor names stmap.*Did you mean stamp"),
        ("id int PRIMARY KEY, ok boolean", {"cursor": "ok"}, "items.ok is not a date, a time or a number"),
        ("id int", {}, "needs a key.*use kind: checksum"),
        ("id int PRIMARY KEY", {"exclude": "ID"}, "exclude names id, which is part of the key"),
    ],
)
def test_reports_invalid_settings(duckdb_workspace, sqlite, columns, job, message):
    with pytest.raises(RunError, match=message) as raised:
        TableJobHarness(duckdb_workspace, sqlite, "timestamp").create(columns, **job).run()
    assert raised.value.exit_code == 2
