"""Merges of several versions of a key in one load, and the cost of a small merge."""

import random
from collections import Counter

import pyarrow as pa
import pytest

from trailhouse.config import Config, Job
from trailhouse.jobs.task import FunctionTask
from trailhouse.runtime.executor import LoadExecutor
from trailhouse.warehouse import open_warehouse, version_writer
from trailhouse.warehouse.change_queries import DELETED_COLUMN
from trailhouse.warehouse.staging import stage_query
from trailhouse.warehouse.table_metadata import TableSpec

SCHEMA = pa.schema({"k": pa.int64(), "v": pa.string()})
LOG_SCHEMA = SCHEMA.append(pa.field(DELETED_COLUMN, pa.bool_()))


def run_writer(harness, write):
    """Call `write(load, writer)` in a load into the table `t`, whose key is `k`."""

    def apply_changes(load):
        write(load, load.prepare_table(SCHEMA, TableSpec("file", ["k"])))

    with open_warehouse(Config(warehouse=harness.location), harness.directory, write=True) as warehouse:
        result = LoadExecutor(warehouse, "t", Job(kind="file")).execute_task(FunctionTask(apply_changes))
    assert result.error is None
    return result


def merge_events(writer, events):
    """Merge `events`, each a tuple of key, value and whether it is a delete."""
    batch = pa.record_batch(list(zip(*events, strict=True)), schema=LOG_SCHEMA)
    with writer.stage_rows([batch], is_change_log=True) as staged:
        writer.merge_rows(staged)


def load_events(harness, events):
    return run_writer(harness, lambda _, writer: merge_events(writer, events))


def apply_to_model(model, events):
    """Apply `events` to the dictionary `model`, and return the expected rows of `t_changes`."""
    changes = []
    for key, value, is_delete in events:
        if is_delete:
            if key in model:
                changes.append(("R", key, model.pop(key)))
            continue
        if key not in model:
            changes.append(("N", key, value))
        elif model[key] != value:
            changes += [("X", key, model[key]), ("", key, value)]
        model[key] = value
    return changes


def generate_events(generator):
    keys = [None, 1, 2, 3, 4]
    return [(generator.choice(keys), generator.choice([None, "a", "b"]), generator.random() < 0.3) for _ in range(25)]


def fetch_changes(harness, audit_sid):
    return harness.fetch_rows(f"SELECT _recordmode, k, v FROM t_changes WHERE audit_sid = {audit_sid} ORDER BY _seq")


@pytest.mark.parametrize("slice_rows", [7, 1000])
def test_change_log_matches_model(workspace, monkeypatch, slice_rows):
    monkeypatch.setattr(version_writer, "SLICE_ROWS", slice_rows)
    generator = random.Random(slice_rows)
    model = {}
    expected_versions = Counter()
    for _ in range(4):
        events = generate_events(generator)
        expected = apply_to_model(model, events)
        result = load_events(workspace, events)
        assert fetch_changes(workspace, result.audit_sid) == expected
        modes = Counter(mode for mode, _, _ in expected)
        counts = result.counts
        assert (counts.inserted, counts.updated, counts.deleted) == (modes["N"], modes[""], modes["R"])
        assert Counter(workspace.fetch_rows("SELECT k, v FROM t")) == Counter(model.items())
        expected_versions.update((key, value) for mode, key, value in expected if mode in ("N", ""))
    assert Counter(workspace.fetch_rows("SELECT k, v FROM t_history")) == expected_versions
    assert workspace.fetch_value("SELECT count(*) - count(DISTINCT _seq) FROM t_changes") == 0
    replacements = "SELECT _row_id, _replaces FROM t UNION ALL SELECT _row_id, _replaces FROM _trailhouse.t_past"
    before_images = workspace.fetch_rows("SELECT _seq + 1, _row_id FROM t_changes WHERE _recordmode = 'X'")
    assert {row for row in workspace.fetch_rows(replacements) if row[1] is not None} == set(before_images)


def test_feed_pull_and_undo_of_change_log(workspace):
    workspace.configure(jobs={"t": {"kind": "file", "files": "*.csv", "key": ["k"]}})
    initial_rows = [(1, "a"), (2, "a"), (3, "a"), (4, "a")]
    model = dict(initial_rows)
    load_events(workspace, [(key, value, False) for key, value in initial_rows])
    events = [
        *[(1, "b", False), (1, "c", False)],
        *[(2, "b", False), (2, None, True)],
        *[(3, None, True), (3, "b", False)],
        *[(5, "a", False), (5, "b", False), (5, None, True)],
        *[(6, "a", False), (6, "b", False)],
    ]
    expected = apply_to_model(model, events)
    audit_sid = load_events(workspace, events).audit_sid

    def pull_changes(**options):
        return [(row["_recordmode"], row["k"], row["v"]) for row in workspace.project.feed.pull("t", **options)]

    def replay_feed(mode):
        replica = {}
        for record_mode, key, value in pull_changes(from_=1, mode=mode):
            if record_mode == "R":
                replica.pop(key, None)
            elif record_mode != "X":
                replica[key] = value
        return replica

    assert pull_changes(from_=audit_sid) == expected
    assert replay_feed("all") == replay_feed("latest") == model
    workspace.project.undo(audit_sid)
    assert workspace.fetch_rows("SELECT k, v FROM t ORDER BY k") == initial_rows
    assert replay_feed("all") == replay_feed("latest") == dict(initial_rows)


def test_small_merge_reads_postgres_table_through_key_index(create_workspace):
    harness = create_workspace("postgres")
    row_count = 100_000
    rows = pa.record_batch([range(row_count), ["old"] * row_count], schema=SCHEMA)
    run_writer(harness, lambda _, writer: writer.append_rows([rows]))
    load_events(harness, [(0, "creates the index", False)])
    statistics = []

    def write_small_changes(load, writer):
        with writer.stage_rows([pa.record_batch([[1, 2, -1], ["new"] * 3], schema=SCHEMA)]) as staged:
            writer.merge_rows(staged)
        with stage_query(load.warehouse, "keys", "SELECT CAST(3 AS bigint) AS k") as deleted_keys:
            writer.delete_keys(deleted_keys)
        merge_events(writer, [(4, "new", False), (4, "newer", False), (5, None, True)])
        query = "SELECT seq_tup_read, idx_tup_fetch FROM pg_stat_xact_user_tables WHERE relname = 't'"
        statistics.extend(load.warehouse.fetch_all(query))

    counts = run_writer(harness, write_small_changes).counts
    assert (counts.inserted, counts.updated, counts.deleted) == (1, 4, 2)
    [(scanned_count, fetched_count)] = statistics
    assert scanned_count == 0
    assert fetched_count < 100
