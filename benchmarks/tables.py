"""The benchmarks of the jobs that copy a table from PostgreSQL into DuckDB, and of `verify`."""

import itertools
import os
from dataclasses import replace
from functools import partial

from benchmarks import table_data, table_source
from benchmarks.measure import (
    build_psql_command,
    fetch_csv_row,
    measure_medians,
    report_medians,
    report_results,
    require_equal,
    run_peer,
    run_psql,
    run_python,
    run_trailhouse,
)
from benchmarks.table_source import MISMATCH_COUNT, SETTINGS_BY_KIND, open_orders_source
from benchmarks.workspace import (
    DUCKDB_FILE,
    WORK_DIRECTORY,
    copy_project,
    create_empty_directory,
    create_project,
    get_copy_path,
)

_SMALL_TABLE_COUNT = 200
_CHECKSUM_QUERY = "SELECT count(*), sum(order_id * quantity), sum(amount), max(updated_at)::date FROM {table}"
_MIDDLE_PAGE_QUERY = "SELECT relpages / 2 FROM pg_class WHERE relname = 'orders'"
_REPLACE_ROWS = """
    CREATE TABLE old_versions AS FROM orders WHERE order_id % 1000 = 1;
    DELETE FROM orders WHERE order_id % 1000 = 1;
    INSERT INTO orders FROM old_versions
"""
_EXPORT_CHANGES_AND_COUNT = """
    COPY (SELECT * FROM orders WHERE order_id IN (SELECT order_id FROM audit_orders)) TO STDOUT;
    SELECT count(*) FROM orders
"""
_CREATE_SMALL_TABLE = """
    CREATE TABLE {table} ({columns}, PRIMARY KEY (order_id));
    CREATE TABLE audit_{table} (audit_oprid text, audit_stamp timestamp, audit_actn text, order_id bigint);
    INSERT INTO {table} (order_id, customer, updated_at)
    SELECT n, 'Customer ' || n, timestamp '2024-01-01' + n * interval '1 h' FROM generate_series(1, 100) n;
    INSERT INTO audit_{table} SELECT 'SEED', updated_at, 'A', order_id FROM {table}
"""

_DIFF_EXPORT_SCRIPT = """
import duckdb, sys
connection = duckdb.connect("warehouse.duckdb", read_only=True)
replica = connection.sql(f"SELECT {sys.argv[1]} FROM orders")
source = connection.read_csv("source.csv", header=False, dtype=list(map(str, replica.types)), names=replica.columns)
print(len(source.except_(replica).fetchall()))
"""
_PIPE_SCRIPT = """
import duckdb, subprocess, sys
_, columns, *psql_command = sys.argv
with duckdb.connect("warehouse.duckdb") as connection, subprocess.Popen(psql_command, stdout=subprocess.PIPE) as psql:
    connection.execute(f"SET preserve_insertion_order = false; CREATE TABLE orders ({columns})")
    connection.execute(f"COPY orders FROM '/dev/fd/{psql.stdout.fileno()}' (FORMAT csv, AUTO_DETECT false)")
"""
# The source and the warehouse each do their minimum work concurrently, and no rows are transferred between them.
_CONCURRENT_SCRIPT = """
import duckdb, subprocess, sys
_, duckdb_sql, psql, url, *source_statements = sys.argv
processes = [subprocess.Popen([psql, "-X", url, "-c", statement]) for statement in source_statements]
with duckdb.connect("warehouse.duckdb") as connection:
    connection.execute(f"SET preserve_insertion_order = false; SET max_vacuum_tasks = 0; BEGIN; {duckdb_sql}; COMMIT")
sys.exit(max(process.wait() for process in processes))
"""
# This runs in a child process, because processes that are timed later inherit the benchmark's peak memory.
_PRINT_ROW_HASH_SCRIPT = """
import pathlib, sys
from trailhouse.engines.sources import open_source_database
with open_source_database("shop", sys.argv[1], pathlib.Path()) as source, source.open_snapshot():
    print(source.build_row_hash(list(source.get_table("orders").columns.values())))
"""


def _create_project(source, kind):
    directory = table_source.create_orders_project(kind, source, kind)
    if kind == "audit":
        run_trailhouse(directory, "triggers", "orders", "--apply")
    return directory


def _run_first_load(source, kind):
    return run_trailhouse(_create_project(source, kind), "run")


def _run_in_copy(directory):
    return run_trailhouse(copy_project(directory), "run")


def _run_dlt(source, mode, directory):
    return run_peer(directory, "dlt_table.py", mode, source.url)


def _run_concurrently(directory, duckdb_sql, source, source_statements):
    psql = build_psql_command(source.url)[0]
    return run_python(directory, _CONCURRENT_SCRIPT, duckdb_sql, psql, source.url, *source_statements)


def _check_replica(source, directory, table="orders"):
    """Exit unless `table` in the warehouse in `directory` has the same checksum as the source table."""
    actual = fetch_csv_row(directory, _CHECKSUM_QUERY.format(table=table), "--warehouse", DUCKDB_FILE)
    [source_row] = source.fetch_rows(_CHECKSUM_QUERY.format(table="orders"))
    require_equal(f"checksum in {directory}", actual, ",".join(map(str, source_row)))


def _build_hashed_exports(source):
    """Return two psql commands that each export half of the table, with the row hash that a `checksum` job uses."""
    row_hash = run_python(WORK_DIRECTORY, _PRINT_ROW_HASH_SCRIPT, source.url).output.strip()
    middle_page = source.fetch_value(_MIDDLE_PAGE_QUERY)
    return [
        rf"\copy (SELECT *, {row_hash} FROM orders WHERE ctid {operator} '({middle_page},0)') TO '{os.devnull}'"
        for operator in ("<", ">=")
    ]


def measure_first_load(options):
    parquet_path = table_data.generate_orders_parquet(options.row_count)
    with open_orders_source(options.row_count) as source:
        hashed_exports = _build_hashed_exports(source)

        def export_while_writing():
            create_table = f"CREATE TABLE orders AS FROM '{parquet_path}'"
            return _run_concurrently(create_empty_directory("lower-bound"), create_table, source, hashed_exports)

        def pipe_into_duckdb():
            psql_command = build_psql_command(source.url, "COPY orders TO STDOUT CSV")
            return run_python(create_empty_directory("piped"), _PIPE_SCRIPT, table_data.COLUMNS, *psql_command)

        contenders = {f"Trailhouse, {kind}": partial(_run_first_load, source, kind) for kind in SETTINGS_BY_KIND}
        if options.include_peers:
            contenders["dlt"] = lambda: _run_dlt(source, "replace", create_empty_directory("dlt"))
        export_table = rf"\copy orders TO '{os.devnull}' CSV"
        contenders["lower bound: COPY out"] = partial(run_psql, WORK_DIRECTORY, source.url, export_table)
        contenders["lower bound: two COPYs out with hashes, while DuckDB writes"] = export_while_writing
        contenders["COPY piped into DuckDB"] = pipe_into_duckdb
        results = measure_medians(contenders, options.repeats)
        for name in (*SETTINGS_BY_KIND, "piped"):
            _check_replica(source, WORK_DIRECTORY / name)
        if options.include_peers:
            _check_replica(source, WORK_DIRECTORY / "dlt", "peer.orders")
    report_results("PostgreSQL to DuckDB, first load", results)


def measure_timestamp_job(options):
    with open_orders_source(options.row_count) as source:
        directory = _create_project(source, "timestamp")
        dlt_directory = create_empty_directory("dlt")
        run_trailhouse(directory, "run")
        contenders = {"Trailhouse": partial(_run_in_copy, directory)}
        idle_contenders = {"Trailhouse": partial(run_trailhouse, get_copy_path(directory), "run")}
        if options.include_peers:
            _run_dlt(source, "timestamp", dlt_directory)
            contenders["dlt"] = lambda: _run_dlt(source, "timestamp", copy_project(dlt_directory))
            idle_contenders["dlt"] = partial(_run_dlt, source, "timestamp", get_copy_path(dlt_directory))
        import_script = "import duckdb, psycopg, pyarrow.compute"
        idle_contenders["lower bound: importing the libraries"] = partial(run_python, WORK_DIRECTORY, import_script)

        table_source.update_one_percent(source)
        report_medians("By timestamp, 1% updated", contenders, options.repeats)
        _check_replica(source, get_copy_path(directory))
        if options.include_peers:
            _check_replica(source, get_copy_path(dlt_directory), "peer.orders")
        report_medians("By timestamp, no changes", idle_contenders, options.repeats)

        table_source.execute_and_vacuum(source, "DELETE FROM orders WHERE order_id % 1000 = 2")
        contenders.pop("dlt", None)  # dlt does not detect deletes.
        report_medians("By timestamp, 1% updated and 0.1% deleted", contenders, options.repeats)
        _check_replica(source, get_copy_path(directory))


def measure_checksum_job(options):
    with open_orders_source(options.row_count) as source:
        directory = _create_project(source, "checksum")
        dlt_directory = create_empty_directory("dlt")
        run_trailhouse(directory, "run")
        contenders = {"Trailhouse": partial(_run_in_copy, directory)}
        if options.include_peers:
            _run_dlt(source, "scd2", dlt_directory)
            contenders["dlt scd2"] = lambda: _run_dlt(source, "scd2", copy_project(dlt_directory))

        table_source.apply_mixed_changes(source, options.row_count, options.row_count // 100)
        report_medians("By checksum with history, 1% changed", contenders, options.repeats)
        _check_replica(source, get_copy_path(directory))
        if options.include_peers:
            _check_replica(source, get_copy_path(dlt_directory), "peer.orders WHERE _dlt_valid_to IS NULL")


def measure_verify(options):
    with open_orders_source(options.row_count) as source:
        directory = _create_project(source, "timestamp")
        run_trailhouse(directory, "run")
        table_source.create_mismatches(source, options.row_count)

        def run_verify():
            measurement = run_trailhouse(directory, "verify", "--format", "csv", exit_code=1)
            return replace(measurement, output=str(measurement.output.count(",changed,")))

        def export_and_diff():
            export = run_psql(directory, source.url, r"\copy orders TO source.csv CSV")
            diff = run_python(directory, _DIFF_EXPORT_SCRIPT, ", ".join(table_data.COLUMN_NAMES))
            return replace(diff, seconds=export.seconds + diff.seconds)

        contenders = {"Trailhouse": run_verify}
        if options.include_peers:
            # reladiff does not support DuckDB's DATE type.
            columns = [name for name in table_data.COLUMN_NAMES if name != "order_date"]
            contenders["reladiff"] = partial(
                run_peer, directory, "reladiff_table.py", source.url, DUCKDB_FILE, *columns
            )
        contenders["lower bound: export and diff"] = export_and_diff
        results = measure_medians(contenders, options.repeats)
    for name, result in results.items():
        require_equal(f"mismatch count from {name}", int(result.output.split()[-1]), MISMATCH_COUNT)
    report_results(f"Verify, {MISMATCH_COUNT} rows differ", results)


def measure_small_tables(options):
    """Time a project of many 100-row tables, whose jobs cycle through the three kinds."""
    with table_source.open_empty_source() as source:
        jobs = {}
        kinds = itertools.cycle(SETTINGS_BY_KIND)
        for index in range(_SMALL_TABLE_COUNT):
            table = f"t{index}"
            jobs[table] = table_source.build_job(next(kinds), table)
            source.execute(_CREATE_SMALL_TABLE.format(table=table, columns=table_data.COLUMNS))
        table_source.execute_and_vacuum(source)
        run_jobs = partial(run_trailhouse, create_project(sources={"shop": source.url}, jobs=jobs), "run")
        report_results(f"{_SMALL_TABLE_COUNT} small tables, first load", {"Trailhouse": run_jobs()})
        run_jobs()
        report_medians(f"{_SMALL_TABLE_COUNT} small tables, no changes", {"Trailhouse": run_jobs}, options.repeats)


def measure_large_table(options):
    """Time a table of ten times `options.row_count` rows, with the same change count as the other benchmarks."""
    row_count = 10 * options.row_count
    change_count = options.row_count // 100
    with open_orders_source(row_count) as source:
        audit_directory = _create_project(source, "audit")
        checksum_directory = _create_project(source, "checksum")
        first_loads = {
            "Trailhouse, audit": run_trailhouse(audit_directory, "run"),
            "Trailhouse, checksum": run_trailhouse(checksum_directory, "run"),
        }
        report_results(f"{row_count:,} rows, first load", first_loads)

        def export_while_replacing():
            directory = copy_project(checksum_directory)
            return _run_concurrently(directory, _REPLACE_ROWS, source, [_EXPORT_CHANGES_AND_COUNT])

        table_source.apply_mixed_changes(source, row_count, change_count)
        contenders = {
            "Trailhouse": partial(_run_in_copy, audit_directory),
            "lower bound: source export and count, while DuckDB replaces rows": export_while_replacing,
            "checksum job": partial(_run_in_copy, checksum_directory),
        }
        report_medians(f"{change_count:,} changes in {row_count:,} rows, by audit", contenders, options.repeats)
        _check_replica(source, get_copy_path(checksum_directory))
        verification = run_trailhouse(get_copy_path(audit_directory), "verify")
        report_results(f"Verify {row_count:,} rows", {"Trailhouse": verification})


BENCHMARKS = {
    "table-first": measure_first_load,
    "table-timestamp": measure_timestamp_job,
    "table-checksum": measure_checksum_job,
    "table-verify": measure_verify,
    "table-idle": measure_small_tables,
    "table-scale": measure_large_table,
}
