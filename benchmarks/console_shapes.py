"""The console's pages on other data shapes, on both warehouses."""

from dataclasses import dataclass
from urllib.parse import urlencode

from benchmarks.console import fetch_json_row, run_console
from benchmarks.measure import report_results, run_trailhouse
from benchmarks.shapes import NON_ASCII_EXPRESSION
from benchmarks.table_data import connect_duckdb
from benchmarks.workspace import DUCKDB_FILE, create_project
from tests.support import postgres

_WIDE_COLUMNS = ", ".join(f"'w' || hash(i, load, {index}) % 999 AS c{index}" for index in range(300))
_LONG_TEXT_COLUMNS = "i, array_to_string([md5(concat(i, load, n)) FOR n IN range(300)], ' ') AS body"
_WIDE_KEY_COLUMNS = "sha256('a' || i) AS account, sha256('b' || i) AS item, load AS amount"
_NON_ASCII_COLUMNS = f"""
    {NON_ASCII_EXPRESSION.format(seed=0)} || i AS name, {NON_ASCII_EXPRESSION.format(seed=1)} || load AS note
"""
_SINGLE_RECORD_TRAIL_COLUMNS = """
    load || '-' || i AS row_id, 'R' AS record_id, 'U' || i % 50 AS user_id,
    TIMESTAMP '2024-01-01' + to_minutes(i) AS operation_dt,
    '2*C29*STATUS_CD4*RATE2*N21*' || (i + 1) % 7 || '1*' || (i + 1) % 9
        || '2*O21*' || i % 7 || '1*' || i % 9 AS audit_log
"""


@dataclass(frozen=True)
class Shape:
    """A table whose `columns` are SQL expressions of the row number `i` and the load number `load`.

    The first load has `row_fraction` of `--rows` rows, and each later load 1% of that. A shape with no `key` is a
    Siebel trail.
    """

    row_fraction: float
    columns: str
    key: tuple[str, ...] = ("i",)
    load_count: int = 2


SHAPES = {
    "300 columns": Shape(1 / 20, f"i, {_WIDE_COLUMNS}"),
    "text values of 10 kB": Shape(1 / 100, _LONG_TEXT_COLUMNS),
    "a text key of 128 characters": Shape(1 / 2, _WIDE_KEY_COLUMNS, key=("account", "item")),
    "all non-ASCII": Shape(1 / 2, _NON_ASCII_COLUMNS, key=("name",)),
    "1,000 loads": Shape(1 / 100, "i, load AS amount, md5(concat(i, load)) AS note", load_count=1000),
    "a trail of one record": Shape(1 / 20, _SINGLE_RECORD_TRAIL_COLUMNS, key=()),
}


def _load_shape(shape, base_row_count, warehouse):
    """Return the directory of a new project in which the job `items` has loaded `shape`."""
    job = {"kind": "file", "key": list(shape.key)} if shape.key else {"kind": "siebel"}
    directory = create_project("console", warehouse=warehouse, jobs={"items": job | {"files": "*.parquet"}})
    first_row_count = max(int(base_row_count * shape.row_fraction), 100)
    with connect_duckdb() as connection:
        for load_index in range(shape.load_count):
            row_count = first_row_count if load_index == 0 else first_row_count // 100
            query = f"SELECT {shape.columns} FROM range({row_count}) numbers(i), (SELECT {load_index}) loads(load)"
            connection.execute(f"COPY ({query}) TO '{directory}/{load_index}.parquet'")
    run_trailhouse(directory, "run")
    run_trailhouse(directory, "feed", "add-consumer", "reporting", "--jobs", "items")
    return directory


def _build_page_paths(shape, directory):
    key_columns = ", ".join(shape.key) or "record_id"
    last_changed_key = fetch_json_row(directory, f"SELECT {key_columns} FROM items ORDER BY _row_id DESC LIMIT 1")
    key_parameters = urlencode({"key": list(last_changed_key.values())}, doseq=True)
    return {
        "Overview": "/",
        "Loads": "/loads?job=items",
        "The first load": "/loads/1",
        "The last load": f"/loads/{shape.load_count}",
        "Recent records": "/records",
        "A search": "/records?q=1",
        "One record": f"/records/items?{key_parameters}",
        "Days in stage": "/pipeline",
        "Feed": "/consumers",
    }


def measure_console_shapes(options):
    """Request each page once, from one server for each shape and warehouse."""
    with postgres.run_postgres_server() as server:
        for name, shape in SHAPES.items():
            warehouses = {"DuckDB": DUCKDB_FILE, "PostgreSQL": server.create_database()}
            for engine, warehouse in warehouses.items():
                directory = _load_shape(shape, options.row_count, warehouse)
                page_paths = _build_page_paths(shape, directory)
                with run_console(directory) as measure_request:
                    results = {page: measure_request(path) for page, path in page_paths.items()}
                report_results(f"{name}, {engine}", results)


BENCHMARKS = {"console-shapes": measure_console_shapes}
