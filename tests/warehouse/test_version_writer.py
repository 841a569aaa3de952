"""Row versioning and schema evolution, on each warehouse."""

from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from trailhouse.config import Config, Job
from trailhouse.jobs.task import FunctionTask
from trailhouse.runtime.executor import LoadExecutor
from trailhouse.warehouse import open_warehouse, version_writer
from trailhouse.warehouse.table_metadata import TableSpec

CHANGES_QUERY = "SELECT audit_sid, _recordmode, k, v FROM t_changes ORDER BY audit_sid, _seq"


@pytest.fixture
def upsert_rows(workspace):
    """Return a function that merges columns of values into the table `t`, whose key is `k`."""

    def run_load(*, replaceable="true", delete_condition=None, **columns):
        rows = pa.record_batch(columns)

        def apply_changes(load):
            writer = load.prepare_table(rows.schema, TableSpec("file", ["k"]))
            with writer.stage_rows([rows]) as staged:
                load.table.require_unique_keys(staged.name, ["k"])
                writer.merge_rows(staged, replaceable=replaceable)
            if delete_condition:
                writer.delete_rows(delete_condition)

        with open_warehouse(Config(warehouse=workspace.location), workspace.directory, write=True) as warehouse:
            return LoadExecutor(warehouse, "t", Job(kind="file")).execute_task(FunctionTask(apply_changes))

    return run_load


def test_versions_only_changed_rows_with_unique_sequence_numbers(workspace, upsert_rows):
    upsert_rows(k=[1, 2, None], v=["a", None, "n"])
    counts = upsert_rows(k=[None, 2, 1, 3], v=["n", "", "a", "c"], delete_condition="t.k = 1").counts
    assert (counts.inserted, counts.updated, counts.deleted) == (1, 1, 1)
    assert workspace.fetch_rows(CHANGES_QUERY)[3:] == [
        (2, "X", 2, None),
        (2, "", 2, ""),
        (2, "N", 3, "c"),
        (2, "R", 1, "a"),
    ]
    assert workspace.fetch_value("SELECT count(DISTINCT _seq) FROM t_changes") == 7
    first_start, second_start = workspace.fetch_column("SELECT started_at FROM loads ORDER BY audit_sid")
    assert workspace.fetch_rows("SELECT _valid_from, _valid_to FROM t_history WHERE k = 2 ORDER BY 1") == [
        (first_start, second_start),
        (second_start, None),
    ]


def test_sliced_merge_applies_all_rows(workspace, upsert_rows, monkeypatch):
    monkeypatch.setattr(version_writer, "SLICE_ROWS", 2)
    upsert_rows(k=[1, 2, 3], v=["a", "b", "c"])
    upsert_rows(k=[3, 4, 2, 5, 1], v=["z", "d", "b", "e", "y"])
    expected = [("X", 3, "c"), ("", 3, "z"), ("N", 4, "d"), ("N", 5, "e"), ("X", 1, "a"), ("", 1, "y")]
    assert [change[1:] for change in workspace.fetch_rows(CHANGES_QUERY)[3:]] == expected


def test_keeps_row_that_is_not_replaceable(workspace, upsert_rows):
    upsert_rows(k=[1, 2], v=["a", "b"])
    upsert_rows(k=[1, 2], v=["x", "y"], replaceable="t.k = 2")
    assert workspace.fetch_rows("SELECT k, v FROM t ORDER BY k") == [(1, "a"), (2, "y")]


def test_key_can_repeat_across_loads_but_not_within_one(workspace, upsert_rows):
    assert [upsert_rows(k=[1, 2], v=[number, number]).counts.updated for number in range(4)] == [0, 2, 2, 2]
    assert "have the key k = 1" in upsert_rows(k=[1, 1], v=[8, 9]).error
    assert workspace.fetch_rows("SELECT k, v FROM t ORDER BY k") == [(1, 3), (2, 3)]


@pytest.mark.parametrize(
    ("old_values", "new_values", "widened_value"),
    [
        (pa.array([7], pa.int16()), pa.array([2**40]), 7),
        (pa.array([2**62]), pa.array([Decimal("0.125")]), Decimal(2**62)),
        (pa.array([date(2024, 2, 29)]), pa.array([datetime(2024, 1, 1, 8)]), datetime(2024, 2, 29)),
        (pa.nulls(1), pa.array([date(2024, 1, 1)]), None),
        (pa.array([Decimal("10.500")]), pa.array(["n/a"]), "10.5"),
    ],
    ids=lambda value: str(getattr(value, "type", "")),
)
def test_widening_converts_past_versions(workspace, upsert_rows, old_values, new_values, widened_value):
    upsert_rows(k=[1], v=old_values)
    assert upsert_rows(k=[1], v=new_values).error is None
    assert workspace.fetch_rows(CHANGES_QUERY) == [
        (1, "N", 1, widened_value),
        (2, "X", 1, widened_value),
        (2, "", 1, new_values[0].as_py()),
    ]


def test_rejects_lossy_type_change(workspace, upsert_rows):
    upsert_rows(k=[1], v=["007"])
    upsert_rows(k=[1], v=["8"])
    assert "stored values do not all fit bigint" in upsert_rows(k=[2], v=[9]).error
    assert workspace.fetch_column("SELECT v FROM t_history ORDER BY v") == ["007", "8"]


def test_removed_column_becomes_null_and_added_column_appears_in_views(workspace, upsert_rows):
    upsert_rows(k=[1, 2], v=["a", None])
    assert upsert_rows(k=[1, 2], w=[5, None]).counts.updated == 1
    assert workspace.fetch_rows("SELECT _recordmode, v, w FROM t_changes WHERE k = 1 ORDER BY _seq") == [
        ("N", "a", None),
        ("X", "a", None),
        ("", None, 5),
    ]
