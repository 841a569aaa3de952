"""Table jobs and `verify` on other data shapes, into both warehouses."""

from dataclasses import dataclass

from benchmarks.measure import report_results, run_psql, run_trailhouse
from benchmarks.table_source import SETTINGS_BY_KIND, build_job
from benchmarks.workspace import DUCKDB_FILE, create_project
from tests.support import postgres
from tests.support.harness import DatabaseHarness

_WIDE_EXPRESSIONS = [
    "n * {seed}",
    "'v' || n % (97 + {seed})",
    "CAST(n % 9973 * 0.01 AS numeric(12,2))",
    "DATE '2020-01-01' + n % {seed}",
]
_WIDE_COLUMNS = ", ".join(f"{_WIDE_EXPRESSIONS[index % 4].format(seed=index)} AS c{index}" for index in range(1, 298))
_LONG_TEXT_COLUMN = "(SELECT string_agg(md5(n || ':' || i), E'\\n') FROM generate_series(1, 300) i) AS body"
_WIDE_KEY_COLUMNS = """
    md5(n::text) AS emplid, 'SETID' || n % 7 AS setid, repeat('unit ', 8) || n % 50 AS unit,
    nullif(DATE '2020-01-01' + n % 900, DATE '2020-01-01') AS effdt
"""
_NON_ASCII_COLUMNS = ", ".join(f"'東京都Ω' || chr(19968 + n % {index}999) AS c{index}" for index in range(1, 7))
_UPDATE_ONE_PERCENT = "UPDATE items SET revision = 1, updated_at = updated_at + interval '9 years' WHERE n % 100 = 1"


@dataclass(frozen=True)
class Shape:
    """A table whose `columns` are SQL expressions of the row number `n`. It has `row_fraction` of `--rows` rows."""

    row_fraction: float
    columns: str
    key: str = "n"


SHAPES = {
    "10 rows": Shape(0, "'name ' || n AS name"),
    "300 columns": Shape(0.025, _WIDE_COLUMNS),
    "long text": Shape(0.005, _LONG_TEXT_COLUMN),
    "wide text keys": Shape(0.25, _WIDE_KEY_COLUMNS, key="setid, unit, emplid, effdt"),
    "all non-ASCII": Shape(0.25, _NON_ASCII_COLUMNS),
}


def _create_source(server, shape, row_count):
    source = DatabaseHarness("postgres", server.create_database())
    source.execute(
        f"""
        CREATE TABLE items AS
        SELECT n, 0 AS revision, timestamp '2024-01-01' + n * interval '1 s' AS updated_at, {shape.columns}
        FROM generate_series(1, {row_count}) n
        """,
        f"CREATE UNIQUE INDEX ON items ({shape.key})",
        "CREATE INDEX ON items (updated_at)",
        "VACUUM ANALYZE",
    )
    return source


def _run_jobs(directories_by_engine):
    return {
        f"{kind}, {engine}": run_trailhouse(directory, "run", f"by_{kind}")
        for engine, directory in directories_by_engine.items()
        for kind in SETTINGS_BY_KIND
    }


def _measure_shape(server, name, shape, row_count):
    source = _create_source(server, shape, row_count)
    jobs = {f"by_{kind}": build_job(kind, "items") for kind in SETTINGS_BY_KIND}
    warehouses = {"DuckDB": DUCKDB_FILE, "PostgreSQL": server.create_database()}
    directories = {
        engine: create_project(engine.lower(), warehouse=warehouse, sources={"shop": source.url}, jobs=jobs)
        for engine, warehouse in warehouses.items()
    }
    run_trailhouse(directories["DuckDB"], "triggers", "by_audit", "--apply")

    results = _run_jobs(directories)
    results["lower bound: COPY out"] = run_psql(directories["DuckDB"], source.url, r"\copy items TO items.csv CSV")
    report_results(f"{name} ({row_count:,}), first load", results)

    source.execute(_UPDATE_ONE_PERCENT, "VACUUM ANALYZE")
    report_results(f"{name}, 1% changed", _run_jobs(directories))

    # If a table differs from its source, the exit code of `verify` fails the benchmark.
    results = {engine: run_trailhouse(directory, "verify", "by_audit") for engine, directory in directories.items()}
    report_results(f"{name}, verify", results)


def measure_table_shapes(options):
    with postgres.run_postgres_server() as server:
        for name, shape in SHAPES.items():
            _measure_shape(server, name, shape, max(int(options.row_count * shape.row_fraction), 10))


BENCHMARKS = {"table-shapes": measure_table_shapes}
