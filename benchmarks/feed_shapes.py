"""The feed on other data shapes, pulls into other databases, and maintenance commands on a large table."""

from functools import partial

from benchmarks.feed_harness import generate_updated_orders, prepare_pending_updates, run_on_both_warehouses
from benchmarks.measure import measure_medians, report_results, require_equal, run_python
from benchmarks.shapes import SHAPES
from benchmarks.workspace import write_project_file

_SHAPE_NAMES = ("tiny", "wide", "long_text", "non_ascii", "keyed", "small_files")
_FORMATS = ("parquet", "arrow", "csv", "jsonl")
_LIBRARY_PULL_SCRIPT = """
import sys, trailhouse
_, warehouse, job = sys.argv
print(len(trailhouse.open(warehouse=warehouse).feed.pull(job, "bi")))
"""
_SQLITE_COPY_SCRIPT = """
import sqlite3
with sqlite3.connect("replica.db") as source, sqlite3.connect("") as destination:
    rows = source.execute("SELECT * FROM orders")
    destination.execute(source.execute("SELECT sql FROM sqlite_master WHERE name = 'orders'").fetchone()[0])
    destination.executemany(f"INSERT INTO orders VALUES ({', '.join('?' * len(rows.description))})", rows)
"""


def measure_shape_pulls(harness, options):
    """Time pulls of one job for each shape. The `small_files` job has one request for each file."""
    for job in _SHAPE_NAMES:
        shape = SHAPES[job]
        harness.run_command("load", shape.generate_input(options.row_count), "--table", job, *shape.load_arguments)
    harness.add_consumer(",".join(_SHAPE_NAMES))

    with harness.run_server() as server:
        for job in _SHAPE_NAMES:
            contenders = {f"as {name}": partial(harness.pull_to_file, f"cli.{name}", job) for name in _FORMATS}
            changes_query = f"SELECT * FROM {job}_changes ORDER BY audit_sid, _seq"
            contenders |= {
                "over HTTP, as parquet": partial(harness.pull_over_http, server, job=job),
                "library": partial(run_python, harness.directory, _LIBRARY_PULL_SCRIPT, harness.warehouse, job),
                "lower bound: native export": partial(harness.export_natively, changes_query),
            }
            results = measure_medians(contenders, options.repeats)
            row_count = SHAPES[job].scale_row_count(options.row_count)
            require_equal("row count of the pull", int(results["library"].output), row_count)
            report_results(f"Pull: {SHAPES[job].description}, {row_count:,} rows, {harness.engine}", results)


def measure_pull_into(harness, options):
    prepare_pending_updates(harness, options.row_count)
    pull_into = partial(harness.run_command, "feed", "pull", "orders", "--consumer", "bi", "--into")
    results = {}
    for url in ("duckdb:///replica.duckdb", "sqlite:///replica.db"):
        results[f"{url}, snapshot"] = pull_into(url, "--through", 1)
        results[f"{url}, 25% updated"] = pull_into(url)
    results["lower bound: SQLite's driver copying the rows"] = run_python(harness.directory, _SQLITE_COPY_SCRIPT)
    report_results(f"Pull of {options.row_count:,} rows into another database, {harness.engine}", results)


def measure_maintenance(harness, options):
    """Time the maintenance commands. `undo` runs right after its load, while the planner's statistics are stale."""
    row_count = options.row_count
    prepare_pending_updates(harness, row_count)
    path = generate_updated_orders(row_count, row_count // 2)
    write_project_file(harness.directory, jobs={"orders": {"kind": "file", "files": str(path), "key": "order_id"}})
    results = {
        "load that updates 25% of the rows": harness.load_orders(path),
        "undo of that load": harness.run_command("undo", 3, "--yes"),
        "check": harness.run_command("check"),
        "erase of one record": harness.run_command("erase", "orders", 1, "--yes"),
        "prune of all history": harness.run_command("prune", "--keep", 0, "--force", "--yes"),
    }
    version_count = harness.fetch_integer("SELECT count(*) FROM orders_history")
    require_equal("count of remaining versions", version_count, row_count - 1)
    report_results(f"Maintenance of {row_count:,} rows, {harness.engine}", results)


BENCHMARKS = {
    "feed-shapes": partial(run_on_both_warehouses, measure_shape_pulls),
    "feed-into": partial(run_on_both_warehouses, measure_pull_into),
    "repairs": partial(run_on_both_warehouses, measure_maintenance),
}
