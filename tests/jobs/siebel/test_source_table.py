"""Incremental loads of a trail from a source table."""

import pytest

from tests.support import trail
from tests.support.trail import build_audit_insert, fetch_loaded_ids, get_run_row_counts, make_audit_row
from trailhouse import RunError


@pytest.fixture(autouse=True)
def configure_source_table(workspace, source):
    trail.create_audit_item_table(source)
    trail.configure_trail_table_job(workspace, source)


def test_loads_watermark_tie_once(workspace, source):
    """A row at the watermark is loaded, and the following idle run publishes no change."""
    source.execute(build_audit_insert(make_audit_row("A", "2024-02-01 09:00:00"), make_audit_row("B")))
    assert get_run_row_counts(workspace.run()) == (2, 2, 0, 0, 0)
    source.execute(build_audit_insert(make_audit_row("C")))
    assert get_run_row_counts(workspace.run()) == (2, 1, 1, 0, 0)
    assert get_run_row_counts(workspace.run()) == (2, 0, 2, 0, 0)
    assert workspace.fetch_rows("SELECT audit_row_id, audit_sid FROM trail_changes ORDER BY _seq") == [
        ("A", 1),
        ("B", 1),
        ("C", 2),
    ]


def test_late_row_rereads_only_its_day(workspace, source):
    source.execute(
        build_audit_insert(*(make_audit_row(f"D{day:02}", f"2024-03-{day:02} 10:00:00") for day in range(1, 29)))
    )
    workspace.run()
    source.execute(build_audit_insert(make_audit_row("LATE", "2024-03-02 08:00:00")))
    assert get_run_row_counts(workspace.run()) == (3, 1, 2, 0, 0)
    assert get_run_row_counts(workspace.run()) == (1, 0, 1, 0, 0)


def test_loads_rows_with_null_cursor(workspace, source):
    source.execute(build_audit_insert(make_audit_row("A")))
    workspace.run()
    for row_id in "BC":
        source.execute(build_audit_insert(make_audit_row(row_id, DB_LAST_UPD=None)))
        assert workspace.run().counts.rows_loaded == 1
    assert fetch_loaded_ids(workspace) == ["A", "B", "C"]


def test_first_loads_without_watermark(workspace, source):
    """The table is empty at first, and then has only NULL cursor values."""
    assert get_run_row_counts(workspace.run()) == (0, 0, 0, 0, 0)
    source.execute(build_audit_insert(make_audit_row("A", DB_LAST_UPD=None)))
    workspace.run()
    source.execute(build_audit_insert(make_audit_row("B")))
    workspace.run()
    assert fetch_loaded_ids(workspace) == ["A", "B"]


def test_detects_replaced_row_below_watermark(workspace, source):
    """A delete and an insert at the same cursor value leave the day's row count unchanged."""
    source.execute(build_audit_insert(make_audit_row("A", "2024-01-01 10:00:00"), make_audit_row("B")))
    workspace.run()
    source.execute(
        "DELETE FROM S_AUDIT_ITEM WHERE ROW_ID = 'A'", build_audit_insert(make_audit_row("C", "2024-01-01 10:00:00"))
    )
    workspace.run()
    assert fetch_loaded_ids(workspace) == ["A", "B", "C"]


def test_keeps_rows_purged_from_source(workspace, source):
    source.execute(build_audit_insert(make_audit_row("A", "2024-01-01 10:00:00"), make_audit_row("B")))
    workspace.run()
    source.execute("DELETE FROM S_AUDIT_ITEM")
    assert workspace.run().counts.deleted == 0
    source.execute(build_audit_insert(make_audit_row("C", "2024-02-01 10:00:00")))
    workspace.run()
    assert fetch_loaded_ids(workspace) == ["A", "B", "C"]


def test_cursor_update_does_not_duplicate_row(workspace, source):
    source.execute(build_audit_insert(make_audit_row("A")))
    workspace.run()
    source.execute("UPDATE S_AUDIT_ITEM SET DB_LAST_UPD = '2024-05-01 00:00:00'")
    assert get_run_row_counts(workspace.run()) == (1, 0, 1, 0, 0)


def test_reports_restored_source_and_continues(workspace, source):
    source.execute(build_audit_insert(make_audit_row("A", "2024-01-01 10:00:00"), make_audit_row("B")))
    workspace.run()
    source.execute("DELETE FROM S_AUDIT_ITEM WHERE ROW_ID = 'B'")
    source.execute(
        build_audit_insert(
            make_audit_row("B", "2024-01-02 10:00:00", RECORD_ID="R2"), make_audit_row("C", "2024-01-02 11:00:00")
        )
    )
    [load] = workspace.run().loads
    assert "restored from a backup" in load.notes[0]
    assert fetch_loaded_ids(workspace) == ["A", "B", "C"]
    assert workspace.fetch_rows("SELECT source_key, code FROM rejects") == [("B", "reused_id")]
    assert workspace.run().counts.rows_rejected == 0


def test_counts_reject_once_and_loads_fixed_row(workspace, source):
    source.execute(build_audit_insert(make_audit_row("A"), make_audit_row("B", AUDIT_LOG="2*C1oops")))
    assert get_run_row_counts(workspace.run()) == (2, 1, 0, 0, 1)
    assert get_run_row_counts(workspace.run()) == (2, 0, 2, 0, 0)
    source.execute(f"UPDATE S_AUDIT_ITEM SET AUDIT_LOG = '{trail.encode_audit_log(X=('1', '2'))}' WHERE ROW_ID = 'B'")
    assert get_run_row_counts(workspace.run()) == (2, 1, 1, 0, 0)
    assert workspace.fetch_value("SELECT count(*) FROM rejects") == 1


def test_all_rejected_fails_only_first_load(workspace, source):
    source.execute(build_audit_insert(make_audit_row("A", AUDIT_LOG="junk")))
    with pytest.raises(RunError, match="All 1 records"):
        workspace.run()
    source.execute("DELETE FROM S_AUDIT_ITEM", build_audit_insert(make_audit_row("B")))
    workspace.run()
    source.execute(
        "DELETE FROM S_AUDIT_ITEM", build_audit_insert(make_audit_row("C", "2024-04-01 00:00:00", AUDIT_LOG="junk"))
    )
    assert workspace.run().exit_code == 3


def test_recheck_limits_checksum_window(workspace, source):
    trail.configure_trail_table_job(workspace, source, recheck="30d")
    source.execute(build_audit_insert(make_audit_row("A")))
    workspace.run()
    source.execute(
        build_audit_insert(make_audit_row("NEAR", "2024-02-20 00:00:00"), make_audit_row("FAR", "2023-01-01 00:00:00"))
    )
    workspace.run()
    assert fetch_loaded_ids(workspace) == ["A", "NEAR"]
    trail.configure_trail_table_job(workspace, source)
    workspace.run()
    assert fetch_loaded_ids(workspace) == ["A", "FAR", "NEAR"]


def test_wider_scope_loads_filtered_rows(workspace, source):
    two_field_log = trail.encode_audit_log(STATUS_CD=("Open", "Won"), NAME=("a", "b"))
    source.execute(
        build_audit_insert(
            make_audit_row("A", "2024-01-01 00:00:00", AUDIT_LOG=two_field_log),
            make_audit_row("B", BUSCOMP_NAME="Account"),
        )
    )
    trail.configure_trail_table_job(workspace, source, buscomps=["opportunity"], filter="field_name = 'NAME'")
    assert get_run_row_counts(workspace.run()) == (2, 1, 0, 1, 0)
    trail.configure_trail_table_job(workspace, source)
    assert get_run_row_counts(workspace.run()) == (2, 2, 0, 0, 0)
    assert workspace.fetch_rows(trail.FIELD_CHANGES_QUERY) == [
        ("A", "STATUS_CD", "Open", "Won"),
        ("A", "NAME", "a", "b"),
        ("B", "STATUS_CD", "Open", "B"),
    ]


def test_adds_new_source_column(workspace, source):
    source.execute(build_audit_insert(make_audit_row("A")))
    workspace.run()
    source.execute(
        "ALTER TABLE S_AUDIT_ITEM ADD COLUMN NODE_NAME text", build_audit_insert(make_audit_row("B", NODE_NAME="HQ"))
    )
    workspace.run()
    for view in ("trail", "trail_history", "trail_changes"):
        assert workspace.fetch_rows(f"SELECT audit_row_id, node_name FROM {view} ORDER BY 1") == [
            ("A", None),
            ("B", "HQ"),
        ]


def test_loads_submicrosecond_cursors_once(workspace, source):
    source.execute("DROP TABLE S_AUDIT_ITEM")
    trail.create_audit_item_table(source, OPERATION_DT="text", DB_LAST_UPD="text")
    for digit in "213":
        source.execute(build_audit_insert(make_audit_row(digit, f"2024-03-01 10:00:00.000000{digit}")))
        assert workspace.run().counts.rows_loaded == 1
    assert workspace.run().counts.rows_loaded == 0
    assert workspace.fetch_column("SELECT operation_dt_ns FROM trail ORDER BY audit_row_id") == [100, 200, 300]


@pytest.mark.parametrize("source", ["postgres"], indirect=True)
def test_loads_out_of_order_commit(workspace, source):
    with source.connect() as open_transaction:
        open_transaction.execute("BEGIN")
        open_transaction.execute(build_audit_insert(make_audit_row("A", "2024-03-01 10:00:00")))
        source.execute(build_audit_insert(make_audit_row("B", "2024-03-01 10:01:00")))
        workspace.run()
        open_transaction.execute("COMMIT")
    workspace.run()
    assert fetch_loaded_ids(workspace) == ["A", "B"]


def test_next_run_loads_concurrent_inserts(workspace, source):
    if source.engine == "sqlite":
        source.execute("PRAGMA journal_mode = WAL")
    source.execute(build_audit_insert(make_audit_row("A"), make_audit_row("B", "2024-03-05 10:00:00")))
    concurrent_rows = [make_audit_row("OLD", "2024-01-01 00:00:00"), make_audit_row("NEW", "2024-04-01 00:00:00")]
    pending_inserts = [build_audit_insert(*concurrent_rows)]

    def insert_once(_event):
        if pending_inserts:
            source.execute(pending_inserts.pop())

    workspace.project.run(progress=insert_once)
    assert fetch_loaded_ids(workspace) == ["A", "B"]
    workspace.run()
    assert fetch_loaded_ids(workspace) == ["A", "B", "NEW", "OLD"]
