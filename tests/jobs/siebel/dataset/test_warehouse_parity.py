"""A dataset job produces the same loads, rows and rejects as a job that writes to the warehouse."""

import io
import os
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import paired_jobs
from tests.support.trail import (
    build_audit_insert,
    build_csv_export,
    create_audit_item_table,
    encode_audit_log,
    make_audit_row,
)
from trailhouse.core import batches
from trailhouse.jobs.siebel.dataset import deduplication, read_tasks, table_ranges

FILTERS = [None, "field_name = 'A'", "field_name <> 'C'", "field_name <> 'A'"]


@pytest.fixture
def small_partitions(monkeypatch):
    """Lower the thresholds, so that a few records are segmented and partitioned like millions."""
    monkeypatch.setattr(batches, "BATCH_ROWS", 8)
    monkeypatch.setattr(read_tasks, "MAX_SEGMENT_RECORDS", 8)
    monkeypatch.setattr(deduplication, "MAX_BROADCAST_CANDIDATES", 30)
    monkeypatch.setattr(deduplication, "MIN_PARTITION_IDS", 10)
    monkeypatch.setattr(table_ranges, "MIN_RANGE_ROWS", 2)


def make_random_row(rng):
    """Return a row with one of only 40 ids, so that duplicates, invalid duplicates and reused ids are frequent."""
    number = rng.randrange(40)
    field_names = random.Random(number).sample("ABC", 1 + number % 3)
    log = encode_audit_log(**{name: ("old", name) for name in field_names})
    mutations = [{"AUDIT_LOG": log[:-1]}, {"AUDIT_LOG": "junk"}, {"RECORD_ID": "R2"}, {"ROW_ID": ""}, {"USER_ID": "U2"}]
    columns = {"AUDIT_LOG": log, "BUSCOMP_NAME": "Account" if number % 7 == 0 else "Opportunity"}
    if rng.random() < 0.3:
        columns |= rng.choice(mutations)
    return make_audit_row(f"1-{number}", **columns)


def build_parquet_export(records):
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), sink)
    return sink.getvalue()


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRAILHOUSE_SEEDS", 2))))
def test_random_exports_and_settings_match_warehouse(duckdb_workspace, small_partitions, seed):
    rng = random.Random(seed)
    duckdb_workspace.write_file(
        "exports/0.csv",
        build_csv_export(make_audit_row("first", AUDIT_LOG=encode_audit_log(A=("a", "b"), B=("a", "b")))),
    )
    for _ in range(3):
        settings = {"filter": rng.choice(FILTERS), "buscomps": rng.choice([None, ["opportunity"]])}
        settings["max_rejects"] = rng.choice([None, 3])
        paired_jobs.configure_paired_jobs(duckdb_workspace, **{key: value for key, value in settings.items() if value})
        for file_number in rng.sample(range(1, 6), 3):
            records = [make_random_row(rng) for _ in range(rng.choice([1, 10, 25]))]
            content = build_csv_export(*records) if file_number % 2 else build_parquet_export(records)
            duckdb_workspace.write_file(f"exports/{file_number}", content)
        paired_jobs.run_ignoring_errors(duckdb_workspace)
        paired_jobs.assert_same_results(duckdb_workspace)


def test_schema_changes_apply_to_all_files(duckdb_workspace):
    paired_jobs.configure_paired_jobs(duckdb_workspace)
    duckdb_workspace.write_file("exports/1.csv", build_csv_export(make_audit_row("a", ITEM_IDEN_NUM=None, GROUP_NUM=1)))
    duckdb_workspace.run()
    duckdb_workspace.write_file(
        "exports/2.csv",
        build_csv_export(make_audit_row("b", "2024-03-01 10:00:00.123456789", ITEM_IDEN_NUM=7, GROUP_NUM=1.5)),
    )
    duckdb_workspace.write_file(
        "exports/3.csv", build_csv_export(make_audit_row("c", ITEM_IDEN_NUM="x", NODE_NAME="HQ"), make_audit_row("d"))
    )
    assert duckdb_workspace.run("trail", "lake").for_job("lake").counts.rows_rejected == 1
    paired_jobs.assert_same_results(duckdb_workspace)
    assert paired_jobs.read_dataset(duckdb_workspace)["operation_dt_ns"].to_pylist() == [None, 789, None]

    paired_jobs.configure_paired_jobs(duckdb_workspace, columns={"ITEM_IDEN_NUM": "text"})
    duckdb_workspace.run()
    paired_jobs.assert_same_results(duckdb_workspace)
    assert sorted(paired_jobs.read_dataset(duckdb_workspace)["item_iden_num"].drop_null().to_pylist()) == ["7", "x"]


def test_failed_file_is_isolated(workspace):
    """A failed file neither blocks later files nor adds its ids to the dedup index."""
    paired_jobs.configure_paired_jobs(workspace, max_rejects=1, archive="done", settle=0)
    invalid_rows = [make_audit_row(name, AUDIT_LOG="junk") for name in "xy"]
    workspace.write_file("exports/1.csv", build_csv_export(make_audit_row("a"), *invalid_rows))
    workspace.write_file("exports/2.csv", "NAME,CITY\nAda,Leeds\n")
    workspace.write_file("exports/3.csv", build_csv_export(make_audit_row("a"), make_audit_row("b"), invalid_rows[0]))
    workspace.write_file("exports/4.csv", build_csv_export(invalid_rows[1]))
    workspace.write_file("exports/5.csv", build_csv_export(make_audit_row("x")))
    run = paired_jobs.run_ignoring_errors(workspace, "lake")
    assert [load.exit_code for load in run.loads] == [1, 1, 3, 1, 0]
    assert "more than 1 bad" in run.loads[0].error and "no column ROW_ID" in run.loads[1].error
    assert paired_jobs.read_dataset(workspace)["audit_row_id"].to_pylist() == ["a", "b", "x"]
    assert workspace.fetch_rows("SELECT source_key, mended_sid FROM rejects") == [("x", run.loads[4].audit_sid)]
    assert sorted(path.name for path in (workspace.directory / "done").iterdir()) == ["3.csv", "5.csv"]


def test_parallel_range_reads_load_late_rows(duckdb_workspace, source, small_partitions):
    create_audit_item_table(source)
    paired_jobs.configure_paired_jobs(duckdb_workspace, source, lake_settings={"connections": 3})
    daily_rows = [make_audit_row(f"d{day}", f"2024-03-{day:02} 10:00:00") for day in range(1, 10)]
    source.execute(
        build_audit_insert(
            *daily_rows, make_audit_row("undated", DB_LAST_UPD=None), make_audit_row("bad", AUDIT_LOG="junk")
        )
    )
    duckdb_workspace.run()
    assert len(paired_jobs.list_dataset_files(duckdb_workspace)) == 3
    source.execute(
        build_audit_insert(
            make_audit_row("late", "2024-03-02 09:00:00"),
            make_audit_row("tie", "2024-03-09 10:00:00"),
            make_audit_row("null", DB_LAST_UPD=None),
        ),
        "DELETE FROM S_AUDIT_ITEM WHERE ROW_ID = 'd1'",
    )
    assert duckdb_workspace.run().for_job("lake").counts.rows_loaded == 3
    assert duckdb_workspace.run().for_job("lake").counts.rows_loaded == 0
    assert duckdb_workspace.project.run(resync=True).for_job("lake").counts.rows_unchanged == 13
    paired_jobs.assert_same_results(duckdb_workspace)
