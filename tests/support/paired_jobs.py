"""Two jobs on one audit trail: `trail` loads it into the warehouse, and `lake` into Parquet files."""

import pyarrow as pa
import pyarrow.parquet as pq

from trailhouse import RunError

_METADATA_COLUMNS = ["_row_id", "audit_sid", "_replaces"]
_LOADS_QUERY = """
    SELECT file, status, rows_read, rows_loaded, rows_unchanged, rows_filtered, rows_rejected, inserted,
           replace(error, job, 'JOB')
    FROM loads WHERE job = '{}' ORDER BY audit_sid
"""
_REJECTS_QUERY = """
    SELECT l.file, CASE WHEN l.file IS NOT NULL THEN r."position" END, reason, raw, code, source_key, fault_offset,
           record, m.file, mended_sid IS NULL
    FROM rejects r JOIN loads l USING (audit_sid) LEFT JOIN loads m ON m.audit_sid = r.mended_sid WHERE r.job = '{}'
"""


def configure_paired_jobs(workspace, source=None, lake_settings=(), **job):
    job = {"kind": "siebel", **({"source": "crm"} if source else {"files": "exports/*"}), **job}
    jobs = {"trail": job, "lake": {**job, "output": "data/lake", **dict(lake_settings)}}
    workspace.configure(sources={"crm": source.url} if source else {}, jobs=jobs)


def run_ignoring_errors(workspace, *jobs, **options):
    try:
        return workspace.project.run(*jobs, **options)
    except RunError as error:
        return error.run


def list_dataset_files(workspace):
    return sorted(path for path in (workspace.directory / "data/lake").rglob("*"))


def read_dataset(workspace):
    """Read the output directory. Fail unless all of its files are Parquet files with the same schema."""
    return pa.concat_tables(map(pq.read_table, list_dataset_files(workspace)))


def sort_table(table):
    return table.sort_by([(name, "ascending") for name in table.column_names])


def assert_same_rows(workspace):
    table = workspace.project.sql("SELECT * FROM trail").to_arrow()
    lake = read_dataset(workspace)
    assert dict(zip(lake.schema.names, lake.schema.types, strict=True)) == {
        field.name: field.type for field in table.schema
    }
    assert sort_table(lake.select(table.column_names).drop_columns(_METADATA_COLUMNS)).equals(
        sort_table(table.drop_columns(_METADATA_COLUMNS))
    )
    assert len(lake["_row_id"].unique()) == lake.num_rows
    row_counts_by_load = {entry["values"]: entry["counts"] for entry in lake["audit_sid"].value_counts().to_pylist()}
    assert row_counts_by_load == dict(
        workspace.fetch_rows("SELECT audit_sid, inserted FROM loads WHERE job = 'lake' AND inserted > 0")
    )


def assert_same_results(workspace):
    """Assert that both jobs have the same loads, rejects and rows."""
    assert workspace.fetch_rows(_LOADS_QUERY.format("lake")) == workspace.fetch_rows(_LOADS_QUERY.format("trail"))
    assert sorted(workspace.fetch_rows(_REJECTS_QUERY.format("lake")), key=str) == sorted(
        workspace.fetch_rows(_REJECTS_QUERY.format("trail")), key=str
    )
    assert_same_rows(workspace)
