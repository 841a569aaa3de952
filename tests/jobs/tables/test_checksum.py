"""The `checksum` kind: range checksums, and files that each contain a full extract."""

import os

import pytest

from tests.jobs.tables.support import TableJobHarness, get_load_row_counts
from trailhouse import RunError


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_reads_only_changed_ranges(workspace, create_source, engine):
    harness = TableJobHarness(workspace, create_source(engine), "checksum").create(rows=2000)
    harness.run_and_compare()
    assert get_load_row_counts(harness.run()) == (0, 0, 0, 0, 0)
    harness.execute(
        "UPDATE items SET name = CASE id WHEN 1 THEN 'row 2' ELSE 'row 1' END WHERE id < 3",
        "DELETE FROM items WHERE id = 3",
        "INSERT INTO items VALUES (0, NULL, NULL)",
    )
    assert len(harness.run_and_compare()) == 6
    assert harness.load.counts.rows_read < 150
    harness.execute("UPDATE items SET name = 'all'")
    harness.run_and_compare()
    assert (get_load_row_counts(harness.load), get_load_row_counts(harness.run())) == (
        (2000, 2000, 0, 0, 0),
        (0, 0, 0, 0, 0),
    )


def configure_extract_job(workspace, **job):
    workspace.configure(jobs={"items": {"kind": "checksum", "files": "in/*.csv", **job}})


def write_extract(workspace, sequence_number, *rows):
    path = workspace.write_file(f"in/items_{sequence_number}.csv", "".join(f"{line}\n" for line in ("id,name", *rows)))
    os.utime(path, (sequence_number, sequence_number))


def fetch_items(workspace):
    return workspace.fetch_rows("SELECT id, name FROM items ORDER BY id, name")


@pytest.mark.parametrize(("key", "expected_counts"), [("id", (1, 1, 1)), ([], (2, 0, 2))])
def test_each_file_is_a_full_extract(workspace, key, expected_counts):
    configure_extract_job(workspace, key=key)
    write_extract(workspace, 9, "1,a", "2,b", "3,")
    write_extract(workspace, 10, "1,a", '3,""', "4,d")
    first_load, second_load = workspace.run().loads
    assert (first_load.file, second_load.counts.inserted, second_load.counts.updated, second_load.counts.deleted) == (
        "in/items_9.csv",
        *expected_counts,
    )
    assert (fetch_items(workspace), workspace.run().loads, workspace.project.verify().equal) == (
        [(1, "a"), (3, ""), (4, "d")],
        (),
        True,
    )
    write_extract(workspace, 11, "1,a", '3,""')
    assert [row["difference"] for row in workspace.project.verify(repair=True).differences] == ["extra"]
    assert workspace.run().counts.rows_unchanged == 2


def test_skips_failed_file_older_than_loaded_file(duckdb_workspace):
    configure_extract_job(duckdb_workspace, key="id")
    write_extract(duckdb_workspace, 1, "1,first")
    write_extract(duckdb_workspace, 2, "1,twice", "1,twice")
    write_extract(duckdb_workspace, 3, "1,third", "2,b")
    with pytest.raises(RunError, match="have the key id = 1"):
        duckdb_workspace.run()
    configure_extract_job(duckdb_workspace, key="id", filter="id < 2")
    run = duckdb_workspace.run()
    assert (fetch_items(duckdb_workspace), run.counts.updated, run.counts.deleted) == ([(1, "third")], 0, 1)
    assert "skipped in/items_2.csv" in run.loads[1].notes[0]


def test_malformed_line_defers_deletes_and_hides_excluded_values(duckdb_workspace):
    configure_extract_job(duckdb_workspace, key="id", exclude="name")
    write_extract(duckdb_workspace, 1, "1,a", "2,b", "3,c")
    write_extract(duckdb_workspace, 2, "1,a", "2,secret,extra", "3,c")
    assert (duckdb_workspace.run().exit_code, duckdb_workspace.fetch_column("SELECT id FROM items ORDER BY id")) == (
        3,
        [1, 2, 3],
    )
    assert "secret" not in str(duckdb_workspace.fetch_rows("SELECT * FROM rejects"))


def test_checksum_job_continues_file_job_history(duckdb_workspace):
    duckdb_workspace.configure(jobs={"items": {"kind": "file", "files": "in/*.csv", "key": "id"}})
    write_extract(duckdb_workspace, 1, "1,a", "2,b")
    duckdb_workspace.run()
    configure_extract_job(duckdb_workspace, key="id")
    write_extract(duckdb_workspace, 2, "2,b")
    duckdb_workspace.run()
    assert duckdb_workspace.fetch_rows("SELECT _recordmode, id FROM items_changes ORDER BY _seq") == [
        ("N", 1),
        ("N", 2),
        ("R", 1),
    ]
