"""Recovery from a backup that was taken during a run."""

import pytest

from tests.jobs.tables.support import TABLE_JOB_KINDS, TableJobHarness


@pytest.mark.parametrize("kind", TABLE_JOB_KINDS)
def test_detects_delete_with_empty_row_hash_index(create_workspace, create_source, kind):
    """pg_dump writes an empty index if it had to wait for a load that ran a full comparison."""
    harness = TableJobHarness(create_workspace("postgres"), create_source("postgres"), kind).create(rows=200)
    harness.run_and_compare()
    harness.workspace.execute("DELETE FROM _trailhouse.items_ledger")
    harness.execute("DELETE FROM items WHERE id = 7")
    assert harness.run_and_compare() == [("R", 7, "row 7")]
