"""The benchmarks of `openhub` jobs, compared with `file` jobs that load the same files."""

import shutil
from decimal import Decimal
from functools import partial

from benchmarks.measure import (
    fetch_csv_row,
    measure_medians,
    report_medians,
    report_results,
    require_equal,
    require_identical,
    run_trailhouse,
)
from benchmarks.table_data import connect_duckdb, generate_orders_csv
from benchmarks.workspace import DUCKDB_FILE, WORK_DIRECTORY, create_project, generate_once

_PACKAGE_SIZE = 50_000
# The number and the query of each open hub request.
_REQUESTS = {
    "first": (1, "SELECT 'N' AS RECORDMODE, * FROM orders"),
    "delta": (2, "SELECT '' AS RECORDMODE, * REPLACE (amount + 1 AS amount) FROM orders WHERE order_id % 100 = 0"),
    "additions": (2, "SELECT 'A' AS RECORDMODE, * FROM orders"),
}
_KEYED_JOBS = {
    "openhub job": {"kind": "openhub", "key": "order_id"},
    "file job with a key": {"kind": "file", "key": "order_id"},
}
_JOBS = _KEYED_JOBS | {"file job with no key": {"kind": "file"}}


def _generate_request(name, row_count):
    write_request = partial(_write_request, generate_orders_csv(row_count), *_REQUESTS[name])
    return generate_once(f"openhub-{name}-{row_count}.csv", write_request)


def _write_request(orders_path, request_number, query, path):
    with connect_duckdb() as connection:
        connection.execute(f"CREATE VIEW orders AS FROM read_csv('{orders_path}', types = {{amount: 'decimal(18,2)'}})")
        connection.execute(f"""
            COPY (
                SELECT '20250101120000{request_number:06}000' AS OHREQUID,
                       lpad(CAST(1 + row_index // {_PACKAGE_SIZE} AS text), 6, '0') AS DATAPAKID,
                       1 + row_index % {_PACKAGE_SIZE} AS RECORD,
                       * EXCLUDE (row_index)
                FROM (SELECT row_number() OVER () - 1 AS row_index, * FROM ({query}))
            ) TO '{path}' (FORMAT csv, HEADER)
        """)


def _run_job(job, request_path, project_name, base_project_name=None):
    """Time `job` in the new project `project_name`, starting from a copy of the warehouse of `base_project_name`."""
    directory = create_project(project_name, jobs={"orders": job | {"files": str(request_path)}})
    if base_project_name:
        shutil.copy(WORK_DIRECTORY / base_project_name / DUCKDB_FILE, directory)
    return run_trailhouse(directory, "run")


def _check_tables_match(project_names):
    query = "SELECT count(*), sum(amount), count(note) FROM orders"
    checksums = {name: fetch_csv_row(WORK_DIRECTORY / name, query) for name in project_names}
    require_identical("checksums of the loaded tables", checksums)


def _fetch_total_amount(project_name):
    return Decimal(fetch_csv_row(WORK_DIRECTORY / project_name, "SELECT sum(amount) FROM orders"))


def measure_first_load_and_delta(options):
    first_path = _generate_request("first", options.row_count)
    delta_path = _generate_request("delta", options.row_count)
    contenders = {name: partial(_run_job, job, first_path, name) for name, job in _JOBS.items()}
    report_medians("First open hub request, from CSV to DuckDB", contenders, options.repeats)
    _check_tables_match(_JOBS)

    contenders = {name: partial(_run_job, job, delta_path, f"{name}, delta", name) for name, job in _KEYED_JOBS.items()}
    results = measure_medians(contenders, options.repeats)
    _check_tables_match(f"{name}, delta" for name in _KEYED_JOBS)
    report_results("A request that changes 1% of the rows", results)


def measure_additive_records(options):
    """Time a request in which every record adds to an existing row."""
    job = {"kind": "openhub", "key": "order_id", "key_figures": ["amount", "quantity"]}
    _run_job(job, _generate_request("first", options.row_count), "before")
    load_additions = partial(_run_job, job, _generate_request("additions", options.row_count), "after", "before")
    results = measure_medians({"openhub job": load_additions}, options.repeats)
    require_equal("total amount", _fetch_total_amount("after"), 2 * _fetch_total_amount("before"))
    report_results("An additive record for every row", results)


BENCHMARKS = {"openhub": measure_first_load_and_delta, "openhub-additions": measure_additive_records}
