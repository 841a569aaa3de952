"""The benchmarks of the star schema on the trail workload: each report, one record's history, and a BI query."""

from functools import partial

from benchmarks import trail_data
from benchmarks.measure import fetch_csv_row, report_medians, run_python, run_trailhouse
from benchmarks.workspace import DUCKDB_FILE, create_project
from tests.support import postgres

_STAR_JOIN_QUERY = """
    SELECT dim_user.login, dim_date.month, count(*), sum(fact.new_number - fact.old_number)
    FROM trail_fact fact JOIN dim_user USING (user_key) JOIN dim_date USING (date_key)
    WHERE fact.buscomp_name = 'Opportunity' AND fact.field_name = 'SUM_REVN_AMT' GROUP BY 1, 2
"""
_DURATIONS_QUERY = "SELECT * FROM trail_durations"
# The memory limit is the part of the default `memory_limit` that Trailhouse assigns to DuckDB.
_EXPORT_SCRIPT = f"""
import duckdb
with duckdb.connect("warehouse.duckdb", read_only=True, config={{"memory_limit": "524MiB"}}) as connection:
    connection.execute("COPY ({_DURATIONS_QUERY}) TO 'export.parquet'")
"""


def run_on_duckdb_trail(benchmark, options):
    """Load the trail into DuckDB, and call `benchmark(directory, engine, repeats)`."""
    benchmark(_load_trail(options.row_count, DUCKDB_FILE), "DuckDB", options.repeats)


def run_on_postgres_trail(benchmark, options):
    """Load the trail into PostgreSQL, and call `benchmark(directory, engine, repeats)`."""
    with postgres.run_postgres_server() as server:
        benchmark(_load_trail(options.row_count, server.create_database()), "PostgreSQL", options.repeats)


def _load_trail(row_count, warehouse):
    job = {"kind": "siebel", "files": str(trail_data.generate_export(row_count))}
    directory = create_project("marts", warehouse=warehouse, jobs={"trail": job})
    run_trailhouse(directory, "run")
    return directory


def measure_queries(directory, engine, repeats):
    record_id = fetch_csv_row(directory, "SELECT record_id FROM trail LIMIT 1")
    commands = {
        **{f"`report {kind}`": ["report", kind] for kind in ("stages", "flows", "users", "stalled")},
        "`report pipeline`": ["report", "pipeline", "--as-of", "2024-06-30"],
        "One record's `history`": ["history", "trail", record_id],
        "A star join on one field": ["sql", _STAR_JOIN_QUERY],
        "A full scan of the trail": ["sql", "SELECT count(*) FROM trail WHERE field_name = 'SUM_REVN_AMT'"],
        "Startup only": ["sql", "SELECT 1"],
    }
    for workload, arguments in commands.items():
        report_medians(f"{workload}, {engine}", {"Trailhouse": partial(run_trailhouse, directory, *arguments)}, repeats)

    exporters = {
        "Trailhouse": partial(run_trailhouse, directory, "sql", _DURATIONS_QUERY, "--out", "durations.parquet")
    }
    if engine == "DuckDB":
        exporters["lower bound: native export"] = partial(run_python, directory, _EXPORT_SCRIPT)
    report_medians(f"Export of `trail_durations`, {engine}", exporters, repeats)


BENCHMARKS = {
    "marts": partial(run_on_duckdb_trail, measure_queries),
    "marts-postgres": partial(run_on_postgres_trail, measure_queries),
}
