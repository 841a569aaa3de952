"""The `audit` kind, with audit tables in the PeopleSoft format."""

from datetime import datetime

import pytest

from tests.jobs.tables.support import TableJobHarness, format_sql_literal, get_load_row_counts
from trailhouse import RunError

AUTHOR_COLUMNS = "id, _changed_by, _changed_at"


class ManualAuditHarness(TableJobHarness):
    """An audit job without triggers: the test inserts the audit rows."""

    def create(self, extra_ddl="", **job):
        self.source.execute(
            "CREATE TABLE items (id int PRIMARY KEY, name varchar(40), stamp timestamp)",
            f"CREATE TABLE audit_items (audit_oprid text, audit_stamp timestamp, audit_actn text, id int{extra_ddl})",
        )
        self.configure(**job)
        self.insert(*((row_id, f"row {row_id}") for row_id in range(1, 6)))
        self.insert_audit_rows(("SEED", "2024-01-01 08:00:00", "A", 5))
        return self

    def insert_audit_rows(self, *rows, columns=""):
        values = ", ".join(f"({', '.join(map(format_sql_literal, row))})" for row in rows)
        self.execute(f"INSERT INTO audit_items (audit_oprid, audit_stamp, audit_actn, id{columns}) VALUES {values}")


@pytest.fixture
def harness(duckdb_workspace, source):
    return ManualAuditHarness(duckdb_workspace, source, "audit")


def test_applies_each_action_with_its_author(workspace, source):
    harness = ManualAuditHarness(workspace, source, "audit").create()
    harness.run_and_compare()
    harness.execute(
        "UPDATE items SET name = 'changed' WHERE id < 3",
        "UPDATE items SET id = 6 WHERE id = 3",
        "DELETE FROM items WHERE id = 4",
        "UPDATE items SET name = 'again' WHERE id = 5",
    )
    earlier = datetime(2024, 3, 1, 10)
    later = datetime(2024, 3, 1, 11)
    harness.insert_audit_rows(
        ("LAST", later, "C", 1),
        ("FIRST", earlier, "C", 1),
        ("OLD", earlier, "O", 2),
        ("MOVER", earlier, "N", 6),
        ("MOVER", earlier, "K", 3),
        ("REMOVER", earlier, "D", 4),
        ("EDITOR", earlier, "N", 4),
        ("ADDER", earlier, "A", 5),
        ("REMOVER", earlier, "D", 5),
    )
    harness.run_and_compare()
    assert (get_load_row_counts(harness.load), harness.load.notes) == ((4, 4, 0, 0, 0), ())
    assert sorted(harness.fetch_changes(AUTHOR_COLUMNS)) == [
        ("", 1, "LAST", later),
        ("", 2, "OLD", earlier),
        ("", 5, "ADDER", earlier),
        ("N", 6, "MOVER", earlier),
        ("R", 3, "MOVER", earlier),
        ("R", 4, "REMOVER", earlier),
        ("X", 1, "LAST", later),
        ("X", 2, "OLD", earlier),
        ("X", 5, "ADDER", earlier),
    ]
    assert get_load_row_counts(harness.run()) == (0, 0, 0, 0, 0)


def test_reads_tied_late_and_null_timestamps(harness):
    harness.create().run_and_compare()
    for row_id, timestamp in enumerate(["2024-01-01 08:00:00", "2023-06-01 00:00:00", None], 1):
        harness.execute(f"UPDATE items SET name = 'new' WHERE id = {row_id}")
        harness.insert_audit_rows(("U", timestamp, "C", row_id))
        assert (harness.run_and_compare()[1:], harness.load.notes) == ([("", row_id, "new")], ())


def test_filters_shared_audit_table_by_record_name(harness):
    harness.create(", audit_recname text").run_and_compare()
    harness.execute("UPDATE items SET name = 'new' WHERE id = 1")
    rows = [("MINE", "2024-02-01 00:00:00", "C", 1, "ITEMS"), ("OTHER", "2024-02-02 00:00:00", "C", 1, "JOB")]
    harness.insert_audit_rows(*rows, ("OTHER", "2024-02-02 00:00:00", "D", 2, "JOB"), columns=", audit_recname")
    harness.run_and_compare()
    assert (harness.load.counts.rows_read, harness.fetch_changes("id, _changed_by")[1:]) == (1, [("", 1, "MINE")])


def test_purge_forces_full_comparison_only_if_rows_may_be_unread(harness):
    harness.create().insert_audit_rows(("U", "2024-02-01 00:00:00", "C", 1))
    harness.run_and_compare()
    harness.execute("DELETE FROM audit_items WHERE audit_oprid = 'SEED'")
    assert (harness.run_and_compare(), harness.load.notes) == ([], ())
    harness.execute("UPDATE items SET name = 'unread' WHERE id = 2")
    harness.insert_audit_rows(("U", "2024-02-02 00:00:00", "C", 2))
    harness.execute("DELETE FROM audit_items")
    assert harness.run_and_compare()[1:] == [("", 2, "unread")]
    assert "it was purged up to its newest row" in harness.load.notes[0]
    harness.execute("DELETE FROM items WHERE id = 3")
    harness.insert_audit_rows(("U", "2024-02-03 00:00:00", "D", 3))
    assert (harness.run_and_compare(), harness.load.notes) == ([("R", 3, "row 3")], ())


def test_row_count_mismatch_forces_full_comparison(harness):
    """The full comparison keeps the authors from the audit table."""
    harness.create().run_and_compare()
    harness.execute("DELETE FROM items WHERE id = 1", "UPDATE items SET name = 'new' WHERE id = 2")
    harness.insert_audit_rows(("U", "2024-02-01 00:00:00", "C", 2))
    harness.run_and_compare()
    assert harness.fetch_changes("id, _changed_by") == [("R", 1, None), ("X", 2, "U"), ("", 2, "U")]
    assert "items has 4 rows where audit_items accounts for 5" in harness.load.notes[0]
    assert get_load_row_counts(harness.load) == (4, 1, 3, 0, 0)


def test_full_check_detects_unaudited_update(harness):
    harness.create().run_and_compare()
    harness.execute("UPDATE items SET name = 'silent' WHERE id = 5")
    assert harness.run().counts.updated == 0
    harness.configure(full_check="0")
    harness.run_and_compare()
    assert harness.fetch_changes("name, _changed_by") == [("X", "row 5", None), ("", "silent", None)]


def test_converts_audit_timestamp_to_utc(duckdb_workspace, postgres):
    harness = ManualAuditHarness(duckdb_workspace, postgres, "audit").create()
    harness.execute("ALTER TABLE audit_items ALTER audit_stamp TYPE timestamptz")
    harness.run_and_compare()
    harness.execute("DELETE FROM items WHERE id = 1")
    harness.insert_audit_rows(("U", "2024-06-01 12:00:00+02", "D", 1))
    harness.run_and_compare()
    assert harness.fetch_changes(AUTHOR_COLUMNS) == [("R", 1, "U", datetime(2024, 6, 1, 10))]


def test_reports_missing_audit_table_or_key_column(duckdb_workspace, sqlite):
    harness = ManualAuditHarness(duckdb_workspace, sqlite, "audit").create(audit_table="nowhere")
    with pytest.raises(RunError, match=r"no audit table nowhere.*triggers JOB --apply"):
        harness.run()
    harness.configure(key="name")
    with pytest.raises(RunError, match="audit_items has no column NAME"):
        harness.run()
