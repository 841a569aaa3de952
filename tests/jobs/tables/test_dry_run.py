"""A dry run of a table job that falls back to a full comparison."""

import pytest

from tests.jobs.tables.support import TableJobHarness
from trailhouse import RunError


def assert_dry_run_matches_real_run(harness, **options):
    rows = harness.fetch_rows()
    load_count = harness.workspace.fetch_value("SELECT count(*) FROM loads")
    dry_load = harness.run(dry_run=True, **options)
    assert (harness.fetch_rows(), harness.workspace.fetch_value("SELECT count(*) FROM loads")) == (rows, load_count)
    real_load = harness.run(**options)
    assert dry_load.counts == real_load.counts
    return dry_load, real_load


@pytest.mark.parametrize("resync", [False, True])
@pytest.mark.parametrize(
    "statements",
    [
        pytest.param(["TRUNCATE items", "INSERT INTO items VALUES (9, 'new', {now})"], id="truncated table"),
        pytest.param(["DELETE FROM audit_items"], id="purged audit table"),
    ],
)
def test_matches_real_run_with_incomplete_audit_table(workspace, create_source, statements, resync):
    harness = TableJobHarness(workspace, create_source("postgres"), "audit").create(rows=3)
    harness.run()
    harness.update("name = 'changed'", "id = 1")
    harness.execute(*statements)
    dry_load, real_load = assert_dry_run_matches_real_run(harness, resync=resync)
    assert dry_load.notes == real_load.notes
    assert resync or "Full comparison: " in dry_load.notes[0]


@pytest.mark.parametrize(
    ("column_type", "old_value", "new_value"),
    [("numeric", 1, 1.125), ("timestamp", "2024-01-01 10:00:00", "2024-01-01 10:00:00.123456789")],
)
@pytest.mark.parametrize("kind", ["audit", "timestamp"])
def test_matches_real_run_when_column_widens(workspace, create_source, kind, column_type, old_value, new_value):
    harness = TableJobHarness(workspace, create_source("sqlite"), kind).create(
        f"id int PRIMARY KEY, name {column_type}"
    )
    harness.insert((1, old_value), (2, old_value))
    harness.run()
    harness.update(f"name = '{new_value}'", "id = 1")
    dry_load, _ = assert_dry_run_matches_real_run(harness)
    assert (dry_load.counts.rows_read, dry_load.counts.updated) == (2, 1)


def test_reports_duplicate_key(workspace, create_source):
    harness = TableJobHarness(workspace, create_source("sqlite"), "audit").create("id int, name text", rows=2, key="id")
    harness.run()
    harness.insert((1, "duplicate"))
    with pytest.raises(RunError, match="Several rows for items have the key id = 1"):
        harness.run(dry_run=True)
