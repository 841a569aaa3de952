"""`history` for table jobs: the changes of one row, and its state at a given time."""

from datetime import date, timedelta

import pytest

from tests.jobs.tables.support import TableJobHarness
from trailhouse import UsageError


def test_lists_field_changes_and_state_as_of_each_load(workspace, sqlite):
    harness = TableJobHarness(workspace, sqlite, "audit").create(
        "id text, day date, name text, n int", key=["id", "day"], exclude="stamp"
    )
    harness.insert(("o'x", "2024-01-31", "a", None), ("o'x", None, "undated", 1), ("y", "2024-01-31", "other", 2))
    harness.run()
    harness.update("name = 'b', n = 7", "name = 'a'")
    harness.run()
    harness.execute("DELETE FROM items WHERE name = 'b'")
    harness.run()
    history = workspace.project.history
    rows = list(history("items", "o'x", "2024-01-31"))
    assert [
        (row["audit_sid"], row["operation"], row["field_name"], row["old_value"], row["new_value"]) for row in rows
    ] == [
        (1, "insert", "name", None, "a"),
        (2, "update", "name", "a", "b"),
        (2, "update", "n", None, "7"),
        (3, "delete", "name", "b", None),
        (3, "delete", "n", "7", None),
    ]
    assert str(rows[-1]["changed_at"])[:19] == sqlite.fetch_value("SELECT max(audit_stamp) FROM audit_items")[:19]
    assert [row["new_value"] for row in history("items", "o'x", "NULL")] == ["undated", "1"]
    assert len(history("items", "o'x")) == 7

    load_times = workspace.fetch_column("SELECT started_at FROM loads ORDER BY audit_sid")
    states = [
        history("items", "o'x", date(2024, 1, 31), as_of=time)
        for time in [load_times[0] - timedelta(seconds=1), *load_times]
    ]
    assert [[(row["name"], row["n"]) for row in state] for state in states] == [[], [("a", None)], [("b", 7)], []]
    assert "in load time (UTC)" in states[1].notes[0]
    assert states[3].notes[1] == "items held no row with id = o'x, day = 2024-01-31 then."


def test_reports_invalid_or_unknown_key(checksum_harness):
    checksum_harness.create(rows=1).run()
    with pytest.raises(UsageError, match="id is bigint, so it cannot be '1 OR true'"):
        checksum_harness.workspace.project.history("items", "1 OR true")
    with pytest.raises(UsageError, match="The key of items is id"):
        checksum_harness.workspace.project.history("items", 1, 2)
    assert checksum_harness.workspace.project.history("items", 2).notes == (
        "items has no history of a row with id = 2.",
    )
