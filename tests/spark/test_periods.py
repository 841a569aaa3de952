"""The computation of periods for one partition, without a Spark session."""

import random

import pyarrow as pa

from tests.support import paired_jobs
from tests.support.trail import build_csv_export, configure_trail_export_job, encode_audit_log, make_audit_row
from trailhouse.jobs.siebel.columns import BASE_SCHEMA
from trailhouse.spark import periods


def test_chunked_partition_matches_durations_view(duckdb_workspace, monkeypatch):
    rng = random.Random(1)
    changes = [
        make_audit_row(
            f"1-{day}",
            f"2024-03-{day:02}",
            RECORD_ID=f"R{rng.randrange(6)}",
            AUDIT_LOG=encode_audit_log(A=("x", str(day))),
        )
        for day in range(1, 31)
    ]
    duckdb_workspace.write_file("exports/1.csv", build_csv_export(*changes))
    configure_trail_export_job(duckdb_workspace)
    duckdb_workspace.run()
    monkeypatch.setattr(periods, "ROWS_PER_QUERY", 4)
    query = periods._DurationsQuery.from_schema(BASE_SCHEMA)
    partition = duckdb_workspace.project.sql("SELECT * FROM trail ORDER BY record_id").to_arrow().to_batches(3)
    batches = list(query.compute_periods(partition))
    expected = duckdb_workspace.project.sql("SELECT * FROM trail_durations").to_arrow()
    assert len(batches) > 2
    actual = pa.Table.from_batches(batches, query.output_schema)
    assert paired_jobs.sort_table(actual).equals(paired_jobs.sort_table(expected))
