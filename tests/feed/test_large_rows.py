"""Rows for which DuckDB needs extra memory, written to a database that has no metadata schema."""

import pytest

from tests.feed.support import configure_feed_jobs, load_table_snapshot
from tests.support import trail
from tests.support.harness import DatabaseHarness


@pytest.mark.parametrize(("column_count", "value_length"), [(1, 40_000), (500, 1)])
def test_pull_into_duckdb_loads_large_rows(workspace, tmp_path, column_count, value_length):
    feed = configure_feed_jobs(workspace)
    target = DatabaseHarness("duckdb", tmp_path / "target.duckdb")
    feed.add_consumer("bi", ["stock"])
    header = ",".join(["id", *(f"c{index}" for index in range(column_count))])
    for character in "xy":
        values = [character * value_length] * column_count
        load_table_snapshot(workspace, ",".join(["1", *values]), header=header)
        feed.pull_into(f"duckdb:///{target.location}", "stock", "bi")
        assert target.fetch_rows(f"SELECT {header} FROM stock") == [(1, *values)]


def test_pull_into_duckdb_creates_no_metadata_schema_for_small_rows(duckdb_workspace, tmp_path):
    feed = configure_feed_jobs(duckdb_workspace)
    target = DatabaseHarness("duckdb", tmp_path / "target.duckdb")
    feed.add_consumer("bi", ["stock"])
    load_table_snapshot(duckdb_workspace, "1,10")
    feed.pull_into(f"duckdb:///{target.location}", "stock", "bi")
    assert target.fetch_rows("SELECT schema_name FROM duckdb_schemas() WHERE NOT internal") == []


def test_report_reads_large_values(workspace):
    stage = "x" * 40_000
    trail.configure_trail_export_job(workspace)
    workspace.write_file(
        "exports/1.csv",
        trail.build_csv_export(trail.make_audit_row("A", AUDIT_LOG=trail.encode_audit_log(STATUS_CD=("Open", stage)))),
    )
    workspace.run()
    assert [row["stage"] for row in workspace.project.report("pipeline")] == [stage]
