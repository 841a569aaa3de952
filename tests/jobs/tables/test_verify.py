"""`verify` lists differences without changing data; `--repair` fixes them in a load."""

import json

import pytest

from tests.jobs.tables.support import TableJobHarness, replay_feed
from trailhouse import UsageError


def test_lists_and_repairs_each_difference_type(harness):
    workspace = harness.workspace
    harness.create("id int PRIMARY KEY, name text, n int").insert(*((number, "x", number) for number in range(1, 7)))
    harness.run_and_compare()
    assert harness.list_differences() == []
    workspace.execute(
        "UPDATE items SET name = NULL, n = 0 WHERE id = 1",
        "DELETE FROM items WHERE id = 2",
        "INSERT INTO items SELECT * FROM items WHERE id = 3",
        "INSERT INTO items (id, name, _row_id) VALUES (3, 'by hand', 1000000), (9, 'by hand', NULL)",
    )
    harness.execute("DELETE FROM items WHERE id = 4")
    expected = [
        ("changed", "id = 1", "name, n"),
        ("extra", "id = 4", None),
        ("missing", "id = 2", None),
        ("stray", "id = 9", None),
        ("stray", "id = 3", None),
        ("stray", "id = 3", None),
    ]
    rows_before = harness.fetch_rows()
    assert (harness.list_differences(), harness.fetch_rows(), workspace.fetch_value("SELECT count(*) FROM loads")) == (
        expected,
        rows_before,
        1,
    )
    assert harness.list_differences(repair=True) == expected
    assert workspace.fetch_rows("SELECT inserted, updated, deleted FROM loads WHERE audit_sid = 2") == [(1, 1, 1)]
    assert (harness.list_differences(), harness.run_and_compare(), harness.load.notes) == ([], [], ())
    assert sorted(replay_feed(workspace, "items", "id, name")) == harness.fetch_rows()


def test_repairs_duplicated_rows_in_keyless_table(workspace, sqlite):
    keyless_harness = TableJobHarness(workspace, sqlite, "checksum").create(
        "id int, name text", rows=2, exclude="stamp"
    )
    keyless_harness.run_and_compare()
    workspace.execute(*["INSERT INTO items SELECT * FROM items WHERE id = 1 LIMIT 1"] * 2)
    assert keyless_harness.list_differences(repair=True) == [("stray", "id = 1, name = row 1", None)] * 2
    assert keyless_harness.run_and_compare() == []


def test_verifies_table_with_400_columns(checksum_harness):
    checksum_harness.create(", ".join(f"c{number} int" for number in range(400)))
    checksum_harness.run()
    checksum_harness.execute("INSERT INTO items (c399) VALUES (7)")
    [(difference, key, _)] = checksum_harness.list_differences()
    assert (difference, key.split(", ")[-3:]) == ("missing", ["c398 = NULL", "c399 = 7", "stamp = NULL"])


def test_reports_new_column_without_adding_it(workspace, sqlite):
    harness = TableJobHarness(workspace, sqlite, "checksum").create(rows=2)
    harness.run_and_compare()
    harness.execute("ALTER TABLE items ADD note text", "UPDATE items SET note = 'n' WHERE id = 2")
    assert harness.list_differences() == [("changed", "id = 2", "note")]
    assert workspace.fetch_column("SELECT table_name FROM information_schema.columns WHERE column_name = 'note'") == []


def test_command_output_and_mass_delete_guard(checksum_harness):
    workspace = checksum_harness.workspace
    checksum_harness.create(rows=120).run_and_compare()
    checksum_harness.execute("DELETE FROM items WHERE id > 1")
    process = workspace.run_command("verify", "--format", "jsonl")
    assert (process.returncode, len(process.stdout.splitlines())) == (1, 119)
    expected_first_row = {"job": "items", "difference": "extra", "key": "id = 10", "columns": None}
    assert json.loads(process.stdout.splitlines()[0]) == expected_first_row
    assert "119 differences in 1 source rows. Fix 119 with: trailhouse verify items --repair" in process.stderr
    refused_repair = workspace.project.verify(repair=True)
    assert (refused_repair.exit_code, refused_repair.equal, len(checksum_harness.fetch_rows())) == (1, False, 120)
    assert "--allow-deletes" in refused_repair.verdicts[0].error
    assert workspace.run_command("verify", "items", "--repair", "--allow-deletes").returncode == 0
    assert checksum_harness.list_differences() == []


def test_reports_unverifiable_jobs(checksum_harness):
    checksum_harness.create()
    result = checksum_harness.workspace.project.verify()
    assert (result.exit_code, result.verdicts[0].error) == (2, "Job items has no table to verify yet. Run it first.")
    checksum_harness.workspace.configure(jobs={"sales": {"kind": "file", "files": "*.csv"}})
    with pytest.raises(UsageError, match="sales is of kind file"):
        checksum_harness.workspace.project.verify()
