"""Loads of files in other data shapes and formats, on both warehouses, each compared with its lower bound."""

import csv
import shutil
from dataclasses import dataclass
from functools import partial

import psycopg
import xlsxwriter

from benchmarks import table_data
from benchmarks.files import run_duckdb_statements, run_psql_copy
from benchmarks.measure import report_medians, report_results, require_equal, run_python, run_trailhouse, select_median
from benchmarks.table_data import SMALL_FILE_ROW_COUNT, connect_duckdb, generate_orders_csv, split_csv
from benchmarks.workspace import DUCKDB_FILE, WORK_DIRECTORY, create_empty_directory, generate_once, run_in_new_database
from tests.support import postgres

_SYSTEM_COLUMN_COUNT = 3
_DELTA_WORKLOAD = "Then a delta that updates 1% of the rows"
_READ_SHEET_SCRIPT = """
import sys, python_calamine
python_calamine.load_workbook(sys.argv[1]).get_sheet_by_index(0).to_python()
"""
_COPY_OPTIONS = {
    "csv": "FORMAT csv",
    "csv.gz": "FORMAT csv, COMPRESSION gzip",
    "jsonl": "FORMAT json",
    "json": "FORMAT json, ARRAY",
    "parquet": "FORMAT parquet",
}

_WIDE_EXPRESSIONS = [
    "hash(i, {seed}) % 100000",
    "'w' || hash(i, {seed}) % 999",
    "CAST(hash(i, {seed}) % 99999 * 0.01 AS decimal(9,2))",
]
_WIDE_COLUMNS = ", ".join(f"{_WIDE_EXPRESSIONS[index % 3].format(seed=index)} AS c{index}" for index in range(300))
NON_ASCII_EXPRESSION = "translate(left(md5(i || '/{seed}'), 12), '0123456789abcdef', 'äßжяαω東京語한글عبא😀é')"
_NON_ASCII_COLUMNS = ", ".join(f"{NON_ASCII_EXPRESSION.format(seed=index)} AS 列{index}" for index in range(6))
_KEYED_QUERY = """
    SELECT md5(email || order_id) || md5(customer) AS account, sha256(city || order_id) AS item, * FROM orders
"""
# Each query reads the view `orders` or the view `numbers`.
_QUERIES = {
    "orders": "FROM orders",
    "wide": f"SELECT {_WIDE_COLUMNS} FROM numbers",
    "long_text": """
        SELECT i, string_agg(md5(i || '/' || n) || CASE WHEN n % 20 = 0 THEN e', "and"\n' ELSE ' ' END, '') AS body
        FROM numbers, range(300) words(n) GROUP BY i
    """,
    "non_ascii": f"SELECT {_NON_ASCII_COLUMNS} FROM numbers",
    "nested": "SELECT order_id, amount, {'name': customer, 'tags': [city, status]} AS buyer, updated_at FROM orders",
    "keyed": _KEYED_QUERY,
    "delta": f"SELECT * REPLACE (quantity + 1 AS quantity) FROM ({_KEYED_QUERY}) WHERE order_id % 100 = 0",
}


@dataclass(frozen=True)
class Shape:
    """The result of a query in `_QUERIES`, in a file format. Its row count is `row_fraction` of `--rows`.

    `duckdb_reader` is DuckDB's table function for the format, if it has one. The format "files" is a directory of
    small CSV files.
    """

    description: str
    row_fraction: float
    query_name: str = "orders"
    file_format: str = "csv"
    duckdb_reader: str | None = "read_csv"
    key: str | None = None

    @property
    def load_arguments(self):
        return ("--key", self.key) if self.key else ()

    def scale_row_count(self, base_row_count):
        return max(int(base_row_count * self.row_fraction), 10)

    def generate_input(self, base_row_count):
        """Return the path of the input file, or a glob pattern if there are several."""
        path = _generate_data(self.query_name, self.scale_row_count(base_row_count), self.file_format)
        return path / "*.csv" if path.is_dir() else path


SHAPES = {
    "tiny": Shape("A tiny file", 0),
    "wide": Shape("300 columns", 1 / 20, "wide"),
    "long_text": Shape("Text values of 10 kB", 1 / 100, "long_text"),
    "non_ascii": Shape("All non-ASCII", 1 / 2, "non_ascii"),
    "keyed": Shape("A text key of 128 characters", 1 / 2, "keyed", key="account,item"),
    "small_files": Shape(f"Files of {SMALL_FILE_ROW_COUNT} rows", 1 / 2, file_format="files"),
    "gzip": Shape("CSV in gzip", 1, file_format="csv.gz"),
    "jsonl": Shape("JSON Lines", 1 / 4, file_format="jsonl", duckdb_reader="read_json"),
    "nested": Shape("Nested JSON array", 1 / 4, "nested", file_format="json", duckdb_reader="read_json"),
    "xlsx": Shape("xlsx", 1 / 20, file_format="xlsx", duckdb_reader=None),
    "parquet": Shape("Parquet", 1, file_format="parquet", duckdb_reader="read_parquet"),
}


def _generate_data(query_name, row_count, file_format="csv"):
    if file_format == "xlsx":
        write_data = partial(_write_workbook, _generate_data(query_name, row_count))
    elif file_format == "files":
        write_data = partial(_write_small_files, _generate_data(query_name, row_count))
    else:
        write_data = partial(_write_query_result, _QUERIES[query_name], row_count, _COPY_OPTIONS[file_format])
    return generate_once(f"shape-{query_name}-{row_count}.{file_format}", write_data)


def _write_query_result(query, row_count, copy_options, path):
    if "FROM orders" in query:
        types = "{amount: 'decimal(18,2)', discount: 'decimal(18,4)'}"
        create_view = f"CREATE VIEW orders AS FROM read_csv('{generate_orders_csv(row_count)}', types = {types})"
    else:
        create_view = f"CREATE VIEW numbers(i) AS FROM range({row_count})"
    with connect_duckdb() as connection:
        connection.execute(create_view)
        connection.execute(f"COPY ({query}) TO '{path}' ({copy_options})")


def _write_workbook(csv_path, path):
    workbook_options = {"default_date_format": "yyyy-mm-dd hh:mm:ss"}
    with xlsxwriter.Workbook(path, workbook_options) as workbook, connect_duckdb() as connection:
        sheet = workbook.add_worksheet()
        relation = connection.sql(f"FROM '{csv_path}'")
        for row_index, row in enumerate([relation.columns, *relation.fetchall()]):
            sheet.write_row(row_index, 0, row)


def _write_small_files(csv_path, directory):
    directory.mkdir()
    for name, content in split_csv(csv_path):
        (directory / name).write_bytes(content)


def _load_file(path, directory, *arguments, inserted=0, updated=0):
    """Time a load of `path`, and exit unless it inserts `inserted` rows and updates `updated` rows."""
    measurement = run_trailhouse(directory, "load", path, "--table", "loaded", "--format", "csv", *arguments)
    # The output also has the messages from stderr, which have fewer commas than the CSV lines.
    loads = list(csv.DictReader(line for line in measurement.output.splitlines() if line.count(",") > 8))
    for column, expected_count in {"inserted": inserted, "updated": updated}.items():
        require_equal(f"count of rows {column} by {path}", sum(int(load[column]) for load in loads), expected_count)
    return measurement


def _load_delta(row_count, directory, *arguments):
    return _load_file(_generate_data("delta", row_count), directory, *arguments, updated=row_count // 100)


def measure_duckdb_load(shape, options):
    path = shape.generate_input(options.row_count)
    row_count = shape.scale_row_count(options.row_count)

    def load_input():
        return _load_file(path, create_empty_directory(), *shape.load_arguments, inserted=row_count)

    def load_delta():
        directory = create_empty_directory("delta")
        shutil.copy(WORK_DIRECTORY / "run" / DUCKDB_FILE, directory)
        return _load_delta(row_count, directory, *shape.load_arguments)

    contenders = {"Trailhouse": load_input}
    if shape.duckdb_reader:
        statement = f"CREATE TABLE loaded AS FROM {shape.duckdb_reader}('{path}')"
        contenders[f"lower bound: one `{shape.duckdb_reader}`"] = partial(run_duckdb_statements, statement)
    else:
        contenders["lower bound: reading with calamine"] = partial(run_python, WORK_DIRECTORY, _READ_SHEET_SCRIPT, path)
    if shape.file_format == "files":
        statements = [f"CREATE TABLE loaded ({table_data.COLUMNS})"]
        statements += [f"COPY loaded FROM '{file}' (HEADER, AUTO_DETECT false)" for file in path.parent.iterdir()]
        contenders["lower bound: one `COPY` per file, with declared types"] = partial(
            run_duckdb_statements, *statements
        )
    report_medians(f"{shape.description}: {row_count:,} rows to DuckDB", contenders, options.repeats)
    if shape.key:
        report_medians(_DELTA_WORKLOAD, {"Trailhouse": load_delta}, options.repeats)


def measure_postgres_load(shape, options):
    """Time a load, against a copy of the same rows from one CSV file into the column types that Trailhouse chose."""
    path = shape.generate_input(options.row_count)
    row_count = shape.scale_row_count(options.row_count)
    csv_path = _generate_data(shape.query_name, row_count)
    column_definitions = None
    delta_measurements = []

    def load_input(url):
        nonlocal column_definitions
        arguments = (*shape.load_arguments, "--warehouse", url)
        measurement = _load_file(path, create_empty_directory(), *arguments, inserted=row_count)
        column_definitions = _fetch_column_definitions(url)
        if shape.key:
            delta_measurements.append(_load_delta(row_count, create_empty_directory(), *arguments))
        return measurement

    def copy_csv(url):
        return run_psql_copy(csv_path, column_definitions, url)

    with postgres.run_postgres_server() as server:
        contenders = {
            "Trailhouse": partial(run_in_new_database, server, load_input),
            r"lower bound: one `\copy` of CSV": partial(run_in_new_database, server, copy_csv),
        }
        report_medians(f"{shape.description}: {row_count:,} rows to PostgreSQL", contenders, options.repeats)
    if delta_measurements:
        report_results(_DELTA_WORKLOAD, {"Trailhouse": select_median(delta_measurements)})


def _fetch_column_definitions(url):
    with psycopg.connect(url) as connection:
        columns = connection.execute("SELECT * FROM loaded LIMIT 0").description
        return ", ".join(f'"{column.name}" {column.type_display}' for column in columns[:-_SYSTEM_COLUMN_COUNT])


def measure_all_shapes(measure_shape, options):
    for shape in SHAPES.values():
        measure_shape(shape, options)


BENCHMARKS = {
    "shapes": partial(measure_all_shapes, measure_duckdb_load),
    "shapes-postgres": partial(measure_all_shapes, measure_postgres_load),
    "small-files": partial(measure_duckdb_load, SHAPES["small_files"]),
}
