"""Changed, duplicate and NULL keys, and deleted rows."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.jobs.tables.support import TableJobHarness, get_load_row_counts, replay_feed
from trailhouse import RunError


def test_detects_changed_swapped_and_reinserted_keys(harness):
    harness.create(rows=3).insert((7, "old"))
    harness.run_and_compare()
    harness.update("id = 4", "id = 1")
    assert harness.run_and_compare() == [("R", 1, "row 1"), ("N", 4, "row 1")]
    swap_statements = [
        f"UPDATE items SET id = {new}, stamp = {{now}} WHERE id = {old}" for old, new in ((2, 0), (3, 2), (0, 3))
    ]
    harness.execute("BEGIN", *swap_statements, "COMMIT")
    assert sorted(harness.run_and_compare()) == [
        ("", 2, "row 3"),
        ("", 3, "row 2"),
        ("X", 2, "row 2"),
        ("X", 3, "row 3"),
    ]
    harness.execute("""
        INSERT INTO items VALUES (6, 'brief', {now}); DELETE FROM items WHERE id IN (6, 7);
        INSERT INTO items VALUES (7, 'new', {now})
    """)
    assert harness.run_and_compare() == [("X", 7, "old"), ("", 7, "new")]


def test_truncate_and_mass_delete_guard(harness):
    harness.create(rows=2).run_and_compare()
    harness.execute("TRUNCATE items")
    harness.insert((3, "only"))
    assert harness.run_and_compare() == [("R", 1, "row 1"), ("R", 2, "row 2"), ("N", 3, "only")]
    assert ("as after a TRUNCATE" in "".join(harness.load.notes)) == (harness.kind == "audit")
    harness.insert(*((number, "many") for number in range(10, 110)))
    harness.run_and_compare()
    assert harness.run_and_compare() == []
    harness.execute("DELETE FROM items")
    with pytest.raises(RunError, match=r"remove 101 of 101 rows.*--allow-deletes"):
        harness.run()
    assert len(harness.fetch_rows()) == 101
    assert len(harness.run_and_compare(allow_deletes=True)) == 101


def test_reports_duplicate_key_and_recovers(harness):
    harness.create("id int, name text", rows=40, key="id").run_and_compare()
    harness.insert((40, "twin"))
    with pytest.raises(RunError, match="have the key id = 40"):
        harness.run()
    harness.execute("DELETE FROM items WHERE name = 'row 40'")
    assert harness.run_and_compare() == [("X", 40, "row 40"), ("", 40, "twin")]
    harness.execute("INSERT INTO items SELECT * FROM items WHERE id = 5")
    with pytest.raises(RunError, match="have the key id = 5"):
        harness.run()


def test_null_safe_key_and_value_comparison(harness):
    """NULL matches NULL in a key, and differs from every other value in a column."""
    harness.create("id int, day date, a text, b text, UNIQUE (id, day)")
    harness.columns = "id, CAST(day AS text), a, b"
    harness.insert((1, None, None, None), (1, "2024-01-01", "b", None), (None, None, "a", "bc"), (2, None, "x", "y"))
    harness.run_and_compare()
    harness.update("a = ''", "id = 1 AND day IS NULL")
    harness.update("a = NULL, b = 'b'", "day IS NOT NULL")
    harness.update("a = 'ab', b = 'c'", "id IS NULL")
    harness.run_and_compare()
    assert (harness.load.counts.inserted, harness.load.counts.updated, harness.load.counts.deleted) == (0, 3, 0)
    harness.execute("DELETE FROM items WHERE id = 2")
    assert (harness.run_and_compare(), harness.load.notes) == ([("R", 2, None, "x", "y")], ())
    assert (harness.run_and_compare(), harness.list_differences()) == ([], [])


def test_concurrent_runs_are_serialized(workspace, postgres):
    harness = TableJobHarness(workspace, postgres, "checksum").create(rows=50)
    with ThreadPoolExecutor(2) as executor:
        runs = list(executor.map(lambda _: workspace.run(), range(2)))
    assert sorted(run.counts.inserted for run in runs) == [0, 50]
    assert harness.run_and_compare() == []


def test_accepts_column_named_rowid(duckdb_workspace, postgres):
    harness = TableJobHarness(duckdb_workspace, postgres, "checksum")
    harness.columns = "id, rowid"
    harness.create("id int PRIMARY KEY, rowid text", rows=2).run_and_compare()
    harness.update("rowid = 'new'", "id = 1")
    assert harness.run_and_compare() == [("X", 1, "row 1"), ("", 1, "new")]


def test_rejects_changed_key_setting(checksum_harness):
    checksum_harness.create(rows=2).run_and_compare()
    checksum_harness.configure(key=["id", "name"])
    with pytest.raises(RunError, match=r"has the key \[id\].*Restore the key setting"):
        checksum_harness.run()


def test_rejected_row_keeps_current_version(harness):
    """The reject is recorded only once."""
    harness.create(rows=0, columns="id int PRIMARY KEY, name text").configure(columns={"name": "varchar(5)"})
    harness.insert((1, "a"), (2, "b"))
    harness.run_and_compare()
    harness.update("name = 'too long'", "id = 2")
    assert (harness.run().exit_code, harness.fetch_rows()) == (3, [(1, "a"), (2, "b")])
    assert harness.workspace.fetch_rows("SELECT source_key, code FROM rejects") == [("2", "type")]
    assert harness.list_differences(repair=True) == [("rejected", "id = 2", None)]
    assert (harness.run().exit_code, harness.workspace.fetch_value("SELECT count(*) FROM rejects")) == (0, 1)
    harness.execute("DELETE FROM items WHERE id = 2")
    assert harness.run_and_compare() == [("R", 2, "b")]


def test_unparsable_key_defers_deletes(harness):
    harness.create("id text PRIMARY KEY, name text", rows=3).configure(
        columns={"id": "integer"}, filter="name <> 'out'"
    )
    harness.run()
    harness.update("id = '2?'", "id = '2'")
    harness.update("name = 'out'", "id = '3'")
    for _ in range(2):
        assert "no row was deleted for being absent" in harness.run().notes[-1]
        assert harness.fetch_rows() == [(1, "row 1"), (2, "row 2")]
    harness.execute("DELETE FROM items WHERE id = '2?'")
    harness.run()
    assert harness.fetch_rows() == [(1, "row 1")]


def test_key_must_be_unique_only_within_filter(harness):
    """Rows are inserted and deleted as they start and stop matching the filter."""
    harness.create("id int, name text", rows=60, key="id", filter="name <> 'draft'").insert((1, "draft"))
    assert get_load_row_counts(harness.run()) == (61, 60, 0, 1, 0)
    harness.insert((2, "draft"))
    harness.update("name = 'draft'", "id = 3")
    harness.run()
    assert (harness.fetch_changes(), harness.load.notes) == ([("R", 3, "row 3")], ())
    harness.execute("DELETE FROM items WHERE id = 1 AND name = 'draft'")
    harness.update("name = 'back'", "id = 3")
    harness.run()
    assert (harness.fetch_changes(), harness.list_differences()) == ([("N", 3, "back")], [])


def test_keyless_table_is_a_multiset(workspace, source):
    keyless_harness = TableJobHarness(workspace, source, "checksum").create("id int, name text", exclude="stamp")
    keyless_harness.insert(*((number // 2, None if number % 5 else "x") for number in range(400)))
    keyless_harness.run_and_compare()
    assert keyless_harness.run_and_compare() == []
    keyless_harness.insert((1, None), (1, None))
    assert keyless_harness.run_and_compare() == [("N", 1, None)] * 2
    for _ in range(2):
        keyless_harness.execute("DELETE FROM items WHERE stamp = (SELECT min(stamp) FROM items WHERE id = 1)")
        assert keyless_harness.run_and_compare() == [("R", 1, None)]
    assert keyless_harness.load.counts.rows_read < 100 or source.engine == "sqlite"
    keyless_harness.execute("UPDATE items SET name = '' WHERE id = 3")
    assert sorted(keyless_harness.run_and_compare(), key=str) == [("N", 3, "")] * 2 + [("R", 3, None)] * 2
    assert sum(replay_feed(workspace, "items", "id, name").values()) == 400
    assert keyless_harness.list_differences() == []


def test_detects_case_only_key_change(duckdb_workspace, mariadb, kind):
    harness = TableJobHarness(duckdb_workspace, mariadb, kind).create("id varchar(9) PRIMARY KEY, name text")
    harness.insert(("a", "x"), ("b", "y"))
    harness.run_and_compare()
    harness.update("id = 'A'", "id = 'a'")
    assert harness.run_and_compare() == [("R", "a", "x"), ("N", "A", "x")]
