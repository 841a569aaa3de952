"""A destination that is not a SQL database needs only two methods and one registry entry."""

import pytest

from tests.feed.support import configure_feed_jobs, load_table_snapshot, select_columns
from trailhouse import UsageError
from trailhouse.destinations.base import Checkpoint, Destination
from trailhouse.destinations.registry import DESTINATION_FACTORIES


class MemoryDestination(Destination):
    def __init__(self):
        self.rows_by_id = {}
        self.checkpoint = None
        self.snapshot_count = 0

    def read_checkpoint(self, job):
        return self.checkpoint or Checkpoint(job)

    def write_changes(self, changes, previous):
        if changes.is_snapshot:
            self.rows_by_id.clear()
            self.snapshot_count += 1
        for batch in changes.iter_deleted_row_ids():
            for row_id in batch["_row_id"].to_pylist():
                self.rows_by_id.pop(row_id, None)
        for batch in changes.iter_inserted_rows():
            self.rows_by_id.update((row["_row_id"], row) for row in batch.to_pylist())
        types = {column.name: column.type for column in changes.schema}
        self.checkpoint = Checkpoint(changes.job, changes.audit_sid, changes.loaded_at, types, previous.version + 1)


@pytest.fixture
def destination(monkeypatch):
    instance = MemoryDestination()
    monkeypatch.setitem(DESTINATION_FACTORIES, "memory", lambda url, table: instance)
    return instance


def test_registered_destination_stays_equal_to_the_table(workspace, destination):
    feed = configure_feed_jobs(workspace)
    feed.add_consumer("bi", ["stock"])
    # The first load, then an update, a delete and an insert, and then a change of the type of qty.
    steps = [(["1,10", "2,20"], 1), (["1,11", "3,30"], 1), (["1,11", "3,0.5"], 2)]
    for lines, expected_snapshot_count in steps:
        audit_sid = load_table_snapshot(workspace, *lines)
        feed.pull_into("memory://", "stock", "bi")
        expected_rows = workspace.fetch_rows("SELECT id, qty, _row_id FROM stock ORDER BY id")
        assert sorted(select_columns(destination.rows_by_id.values(), ["id", "qty", "_row_id"])) == expected_rows
        assert destination.snapshot_count == expected_snapshot_count
        assert select_columns(feed.consumers(), ["position"]) == [(audit_sid,)]
    assert feed.pull_into("memory://", "stock", "bi").count == 0


def test_copy_of_another_job_is_replaced_only_by_a_snapshot(duckdb_workspace, destination):
    feed = configure_feed_jobs(duckdb_workspace)
    feed.add_consumer("bi", ["stock", "wages"])
    load_table_snapshot(duckdb_workspace, "1,10")
    load_table_snapshot(duckdb_workspace, "2,20", job="wages")
    feed.pull_into("memory://", "stock", "bi")
    with pytest.raises(UsageError, match="is a copy of stock"):
        feed.pull_into("memory://", "wages", "bi", table="stock")
    feed.pull_into("memory://", "wages", "bi", table="stock", snapshot=True)
    assert select_columns(destination.rows_by_id.values(), ["id", "qty"]) == [(2, 20)]
