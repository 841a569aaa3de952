"""An inbox of many small files: the load time of the last files against the first, and of a run with no new file."""

from functools import partial
from itertools import islice

from benchmarks.measure import report_results, run_trailhouse
from benchmarks.table_data import SMALL_FILE_ROW_COUNT, generate_orders_csv, split_csv
from benchmarks.workspace import DUCKDB_FILE, create_project, run_in_new_database
from tests.support import postgres

_ROWS_PER_FILE_RATIO = 200  # The default of --rows gives 10,000 files.


def _measure_warehouse(row_count, key, engine, warehouse):
    file_count = row_count // _ROWS_PER_FILE_RATIO
    sample_count = file_count // 20
    file_counts_by_step = {
        f"the first {sample_count:,} files": sample_count,
        "the files in between": file_count - 2 * sample_count,
        f"the last {sample_count:,} files": sample_count,
        "no new files": 0,
    }
    job = {"kind": "file", "files": "inbox/*.csv", "key": key}
    directory = create_project(warehouse=warehouse, jobs={"orders": job})
    (directory / "inbox").mkdir()
    files = split_csv(generate_orders_csv(row_count))
    results = {}
    for step, new_file_count in file_counts_by_step.items():
        for name, content in islice(files, new_file_count):
            (directory / "inbox" / name).write_bytes(content)
        measurement = run_trailhouse(directory, "run")
        expected = f" {new_file_count * SMALL_FILE_ROW_COUNT:,} inserted" if new_file_count else "nothing new"
        if expected not in measurement.output:
            raise SystemExit(f"Expected {expected!r} in the output for {new_file_count} files:\n{measurement.output}")
        results[step] = measurement
    key_description = "with a key" if key else "with no key"
    report_results(f"{file_count:,} files of {SMALL_FILE_ROW_COUNT} rows {key_description} to {engine}", results)


def measure_inbox(options):
    with postgres.run_postgres_server() as server:
        for key in ([], ["order_id"]):
            _measure_warehouse(options.row_count, key, "DuckDB", DUCKDB_FILE)
            run_in_new_database(server, partial(_measure_warehouse, options.row_count, key, "PostgreSQL"))


BENCHMARKS = {"inbox": measure_inbox}
