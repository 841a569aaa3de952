"""The benchmarks of the `siebel` job."""

import sys
from dataclasses import replace
from functools import partial

from benchmarks import trail_data
from benchmarks.measure import (
    PEERS_DIRECTORY,
    fetch_csv_row,
    measure_medians,
    report_medians,
    report_results,
    require_identical,
    run_psql,
    run_timed,
    run_trailhouse,
)
from benchmarks.workspace import (
    DUCKDB_FILE,
    WORK_DIRECTORY,
    create_empty_directory,
    create_project,
    run_in_new_database,
)
from tests.support import postgres

_LOOP_COMMAND = (sys.executable, PEERS_DIRECTORY / "trail_loop.py")
_CREATE_DECODED_TABLE = """
    CREATE TABLE trail (
        audit_row_id varchar(15), record_id text, buscomp_name text, table_name text, operation_cd text,
        operation_dt timestamp, user_id text, field_position int, field_name text, field_kind text, old_value text,
        new_value text, item_number bigint, updated_at timestamp
    )
"""


def _run_first_load(job_settings, **config):
    directory = create_project(jobs={"trail": {"kind": "siebel", **job_settings}}, **config)
    return run_trailhouse(directory, "run")


def _run_loop_script(directory_name, mode, input_path):
    return run_timed([*_LOOP_COMMAND, mode, input_path, DUCKDB_FILE], create_empty_directory(directory_name))


def measure_decoding(options):
    """Time decoding in memory on one core, excluding startup and reading."""
    export_path = trail_data.generate_export(options.row_count)

    def run_decoder(decoder_name):
        measurement = run_timed([*_LOOP_COMMAND, "decode", export_path, decoder_name], WORK_DIRECTORY)
        seconds, field_count = measurement.output.split()
        return replace(measurement, seconds=float(seconds), output=field_count)

    contenders = {"Trailhouse": partial(run_decoder, "kernel"), "plain Python loop": partial(run_decoder, "loop")}
    results = measure_medians(contenders, options.repeats)
    field_counts = {name: int(result.output) for name, result in results.items()}
    require_identical("field counts", field_counts)
    report_results(f"Decode {field_counts['Trailhouse']:,} fields in memory, one core", results)


def measure_parquet_load(options):
    export_path = trail_data.generate_export(options.row_count)
    decoded_path = WORK_DIRECTORY / "decoded.parquet"
    run_trailhouse(WORK_DIRECTORY, "decode", export_path, "--out", decoded_path)
    contenders = {
        "Trailhouse": partial(_run_first_load, {"files": str(export_path)}),
        "Python loop into DuckDB": partial(_run_loop_script, "peer", "load", export_path),
        "lower bound: DuckDB writing decoded rows": partial(_run_loop_script, "lower-bound", "write", decoded_path),
    }
    results = measure_medians(contenders, options.repeats)
    checksums = {
        name: fetch_csv_row(WORK_DIRECTORY / name, trail_data.build_checksum_query(id_column, "trail"))
        for name, id_column in (("run", "audit_row_id"), ("peer", "row_id"))
    }
    require_identical("checksums of the decoded rows", checksums)
    report_results("Trail, Parquet to DuckDB", results)


def measure_other_sources(options):
    """Time loads from CSV, SQLite and PostgreSQL, and a load into PostgreSQL."""
    csv_path = trail_data.generate_export(options.row_count, "csv")
    sqlite_path = trail_data.generate_sqlite_database(options.row_count)
    load_csv = partial(_run_first_load, {"files": str(csv_path)})
    report_medians("Trail, CSV to DuckDB", {"Trailhouse": load_csv}, options.repeats)
    with postgres.run_postgres_server() as server:
        source_urls = {"SQLite": f"sqlite:///{sqlite_path}", "PostgreSQL": _create_postgres_source(server, csv_path)}
        for engine, url in source_urls.items():
            run_first = partial(_run_first_load, {"source": "crm"}, sources={"crm": url})
            run_idle = partial(run_trailhouse, WORK_DIRECTORY / "run", "run")
            report_medians(f"Trail, {engine} to DuckDB", {"Trailhouse": run_first}, options.repeats)
            report_medians(f"Trail, {engine} to DuckDB, no new rows", {"Trailhouse": run_idle}, options.repeats)
        _measure_postgres_load(server, options)


def _create_postgres_source(server, csv_path):
    url = server.create_database()
    run_psql(
        WORK_DIRECTORY,
        url,
        f"CREATE TABLE s_audit_item ({trail_data.COLUMNS})",
        rf"\copy s_audit_item FROM '{csv_path}' CSV HEADER",
        "CREATE INDEX ON s_audit_item (db_last_upd)",
        "VACUUM ANALYZE",
        "CHECKPOINT",
    )
    return url


def _measure_postgres_load(server, options):
    export_path = trail_data.generate_export(options.row_count)
    run_trailhouse(WORK_DIRECTORY, "decode", export_path, "--out", "decoded.csv")

    def load_export(url):
        return _run_first_load({"files": str(export_path)}, warehouse=url)

    def copy_decoded_rows(url):
        return run_psql(WORK_DIRECTORY, url, _CREATE_DECODED_TABLE, r"\copy trail FROM decoded.csv CSV HEADER")

    contenders = {
        "Trailhouse": partial(run_in_new_database, server, load_export),
        r"lower bound: `\copy` of decoded rows, no index": partial(run_in_new_database, server, copy_decoded_rows),
    }
    report_medians("Trail, Parquet to PostgreSQL", contenders, options.repeats)


def measure_large_load(options):
    """Time one load of ten times `options.row_count` rows."""
    row_count = 10 * options.row_count
    measurement = _run_first_load({"files": str(trail_data.generate_export(row_count))})
    report_results(f"Trail of {row_count:,} rows, Parquet to DuckDB", {"Trailhouse": measurement})


BENCHMARKS = {
    "decode": measure_decoding,
    "trail": measure_parquet_load,
    "trail-sources": measure_other_sources,
    "trail-scale": measure_large_load,
}
