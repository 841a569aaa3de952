"""The benchmarks of loading CSV files."""

from functools import partial

import psycopg

from benchmarks import table_data
from benchmarks.measure import (
    fetch_csv_row,
    measure_medians,
    report_results,
    require_equal,
    require_identical,
    run_peer,
    run_psql,
    run_python,
    run_trailhouse,
)
from benchmarks.table_data import generate_orders_csv
from benchmarks.workspace import DUCKDB_FILE, WORK_DIRECTORY, create_empty_directory, generate_once, run_in_new_database
from tests.support import postgres

_CHECKSUM_QUERY = """
    SELECT count(*), count(note), CAST(sum(order_id + quantity) AS bigint), CAST(sum(round(amount * 100)) AS bigint),
           count(DISTINCT order_date), count(DISTINCT city)
    FROM {table}
"""
_EXECUTE_STATEMENTS_SCRIPT = """
import duckdb
with duckdb.connect("warehouse.duckdb") as connection, open("statements.sql") as statements:
    for statement in statements:
        connection.execute(statement)
"""
_LINE_CORRUPTIONS = [
    lambda line: line.split(b",", 1)[1],  # Too few fields.
    lambda line: b"1," + line,  # Too many fields.
    lambda line: b'"1"' + line,  # Text after a closing quote.
    lambda line: b"no." + line,  # An invalid order_id.
    lambda line: line.rsplit(b",", 1)[0] + b",soon\n",  # An invalid updated_at.
]
_REJECTS_EXIT_CODE = 3


def run_duckdb_statements(*statements):
    """Time a process that only executes `statements` on a new DuckDB file."""
    directory = create_empty_directory("lower-bound")
    lines = [statement.replace("\n", " ") for statement in statements]
    (directory / "statements.sql").write_text("\n".join(lines))
    return run_python(directory, _EXECUTE_STATEMENTS_SCRIPT)


def run_psql_copy(csv_path, column_definitions, url):
    """Time psql creating the table `orders` and copying `csv_path` into it."""
    create_table = f"CREATE TABLE orders ({column_definitions})"
    return run_psql(WORK_DIRECTORY, url, create_table, rf"\copy orders FROM '{csv_path}' CSV HEADER")


def _load_file(path, *arguments, exit_code=0):
    return run_trailhouse(create_empty_directory(), "load", path, "--table", "orders", *arguments, exit_code=exit_code)


def _load_with_dlt(path, warehouse):
    return run_peer(create_empty_directory("peer"), "dlt_csv.py", path, warehouse)


def measure_duckdb_load(options):
    path = generate_orders_csv(options.row_count)
    contenders = {"Trailhouse": partial(_load_file, path)}
    tables_by_directory = {"run": "orders", "lower-bound": "orders"}
    if options.include_peers:
        contenders["dlt"] = partial(_load_with_dlt, path, DUCKDB_FILE)
        tables_by_directory["peer"] = "peer.orders"
    read_csv = f"CREATE TABLE orders AS FROM read_csv('{path}')"
    contenders["lower bound: `read_csv`"] = partial(run_duckdb_statements, read_csv)
    results = measure_medians(contenders, options.repeats)
    checksums = {
        name: fetch_csv_row(WORK_DIRECTORY / name, _CHECKSUM_QUERY.format(table=table))
        for name, table in tables_by_directory.items()
    }
    require_identical("checksums of the loaded tables", checksums)
    report_results("CSV to DuckDB", results)


def measure_postgres_load(options):
    path = generate_orders_csv(options.row_count)
    loaders = {"Trailhouse": partial(_load_file, path, "--warehouse")}
    if options.include_peers:
        loaders["dlt"] = partial(_load_with_dlt, path)
    loaders[r"lower bound: `\copy`"] = partial(run_psql_copy, path, table_data.COLUMNS)
    checksums = {}

    def load_and_check(name, url):
        measurement = loaders[name](url)
        table = "peer.orders" if name == "dlt" else "orders"
        with psycopg.connect(url) as connection:
            checksums[name] = connection.execute(_CHECKSUM_QUERY.format(table=table)).fetchone()
        require_identical("checksums of the loaded tables", checksums)
        return measurement

    with postgres.run_postgres_server() as server:
        contenders = {name: partial(run_in_new_database, server, partial(load_and_check, name)) for name in loaders}
        results = measure_medians(contenders, options.repeats)
    report_results("CSV to PostgreSQL", results)


def _write_corrupted_copy(source_path, path):
    """Copy `source_path` to `path`, applying the next of `_LINE_CORRUPTIONS` to every hundredth line."""
    with source_path.open("rb") as lines, path.open("wb") as file:
        for index, line in enumerate(lines):
            if index % 100 == 99:
                corrupt_line = _LINE_CORRUPTIONS[index // 100 % len(_LINE_CORRUPTIONS)]
                line = corrupt_line(line)
            file.write(line)


def measure_rejects(options):
    valid_path = generate_orders_csv(options.row_count)
    corrupted_path = generate_once(f"orders-{options.row_count}-bad.csv", partial(_write_corrupted_copy, valid_path))
    column_types = ["--column", "order_id:bigint", "--column", "updated_at:timestamp"]
    contenders = {
        "no invalid rows": partial(_load_file, valid_path, *column_types),
        "1% invalid rows": partial(_load_file, corrupted_path, *column_types, exit_code=_REJECTS_EXIT_CODE),
    }
    results = measure_medians(contenders, options.repeats)
    reject_count = int(fetch_csv_row(WORK_DIRECTORY / "run", "SELECT count(*) FROM rejects"))
    require_equal("reject count", reject_count, (options.row_count + 1) // 100)
    report_results("CSV to DuckDB, with and without rejects", results)


def measure_large_load(options):
    """Time one load of ten times `options.row_count` rows."""
    row_count = 10 * options.row_count
    measurement = _load_file(generate_orders_csv(row_count))
    require_equal("row count", int(fetch_csv_row(WORK_DIRECTORY / "run", "SELECT count(*) FROM orders")), row_count)
    report_results(f"CSV of {row_count:,} rows to DuckDB", {"Trailhouse": measurement})


def measure_large_keyed_load(options):
    """Time a keyed load of ten times `options.row_count` rows, and a reload of the file, which compares every row."""
    row_count = 10 * options.row_count
    directory = create_empty_directory()
    arguments = ["load", generate_orders_csv(row_count), "--table", "orders", "--key", "order_id"]
    results = {name: run_trailhouse(directory, *arguments) for name in ("first load", "reload")}
    counts = fetch_csv_row(directory, "SELECT sum(inserted), sum(rows_unchanged) FROM loads")
    require_equal("counts of inserted and unchanged rows", counts, f"{row_count},{row_count}")
    report_results(f"CSV of {row_count:,} rows with a key to DuckDB", results)


BENCHMARKS = {
    "csv": measure_duckdb_load,
    "csv-postgres": measure_postgres_load,
    "bad-rows": measure_rejects,
    "csv-scale": measure_large_load,
    "keyed-scale": measure_large_keyed_load,
}
