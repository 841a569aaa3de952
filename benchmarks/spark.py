"""The benchmarks of Spark, on two executor processes. Peak memory is that of the driver's Python process only."""

import re
import statistics
import sys
from dataclasses import replace
from functools import partial

from benchmarks import trail_data
from benchmarks.measure import (
    PEERS_DIRECTORY,
    measure_medians,
    report_results,
    require_identical,
    run_python,
    run_timed,
    run_trailhouse,
)
from benchmarks.workspace import WORK_DIRECTORY, create_empty_directory, create_project

_MASTER_URL = "local-cluster[2,1,2048]"
_UDF_COMMAND = (sys.executable, PEERS_DIRECTORY / "spark_udf.py")
_QUERY_SCRIPT = """
import duckdb, sys
duckdb.execute("SET enable_progress_bar = false")
print(duckdb.sql(sys.argv[1]).fetchall())
"""


def _run_job(export_directory, project_name, *arguments):
    job = {"kind": "siebel", "files": f"{export_directory}/*.parquet", "output": "lake"}
    return run_trailhouse(create_project(project_name, jobs={"trail": job}), "run", *arguments)


def _run_udf_job(export_directory):
    return run_timed([*_UDF_COMMAND, "write", _MASTER_URL, export_directory, "lake"], create_empty_directory("peer"))


def _fetch_checksum(project_name, id_column):
    query = trail_data.build_checksum_query(id_column, "'lake/*.parquet'")
    return run_python(WORK_DIRECTORY / project_name, _QUERY_SCRIPT, query).output


def _measure_decoding(row_count, repeats):
    """Time `decode(df)` in a warm session, excluding startup."""
    export_directory = trail_data.generate_partitioned_export(row_count)
    measurement = run_timed([*_UDF_COMMAND, "decode", _MASTER_URL, export_directory, repeats], WORK_DIRECTORY)
    results = {}
    for name, function_name in {"Trailhouse": "decode_with_kernel", "plain Python UDF": "decode_with_udf"}.items():
        samples = re.findall(rf"{function_name} took (\S+)", measurement.output)
        results[name] = replace(measurement, seconds=statistics.median(map(float, samples)))
    report_results(f"`decode(df)` of {row_count:,} rows in a warm session", results)


def _measure_job(row_count, repeats, copy_count=1):
    export_directory = trail_data.generate_partitioned_export(row_count, copy_count)
    contenders = {
        "Trailhouse": partial(_run_job, export_directory, "run", "--spark", _MASTER_URL),
        "plain Python UDF": partial(_run_udf_job, export_directory),
        "the same job without Spark": partial(_run_job, export_directory, "without-spark"),
    }
    results = measure_medians(contenders, repeats)
    checksums = {"Trailhouse": _fetch_checksum("run", "audit_row_id"), "UDF": _fetch_checksum("peer", "row_id")}
    require_identical("checksums of the decoded rows", checksums)
    report_results(f"`run --spark`, {row_count * copy_count:,} rows from Parquet to Parquet", results)


def measure_spark(options):
    """Time decoding and a job on `options.row_count` rows, and then one job on ten times as many."""
    _measure_decoding(options.row_count, options.repeats)
    _measure_job(options.row_count, options.repeats)
    _measure_job(options.row_count, repeats=1, copy_count=10)


BENCHMARKS = {"spark": measure_spark}
