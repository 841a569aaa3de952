"""The overhead of the audit triggers on a source's writes. Only the writes are timed, with asynchronous commits."""

import time
from contextlib import contextmanager
from functools import partial

import trailhouse
from benchmarks import table_data
from benchmarks.measure import Measurement, report_medians
from benchmarks.table_source import build_job
from benchmarks.workspace import create_empty_directory, create_project
from tests.support import mariadb, postgres
from tests.support.harness import DatabaseHarness

_COLUMNS = table_data.COLUMNS.replace("updated_at timestamp", "updated_at timestamp NULL")
_INSERT_ROWS = """
    INSERT INTO {table}
    SELECT n, 'Customer ' || n, 'c' || n || '@example.com', 'Leeds', 'open', NULL, 12.5, NULL, 3, 7, '2024-01-01',
           '2024-01-01 10:00:00'
    FROM numbers
"""
_UPDATE_ROWS = "UPDATE {table} SET quantity = quantity + 1"
_BULK_ROWS_PER_SINGLE_UPDATE = 40


@contextmanager
def _open_sources():
    with (
        postgres.run_postgres_server(synchronous_commit="off") as postgres_server,
        mariadb.run_mariadb_server(innodb_flush_log_at_trx_commit=0) as mariadb_server,
    ):
        yield {
            "PostgreSQL": DatabaseHarness("postgres", postgres_server.create_database()),
            "MariaDB": DatabaseHarness("mariadb", mariadb_server.create_database()),
            "SQLite": DatabaseHarness("sqlite", create_empty_directory("source") / "source.db"),
        }


def _create_tables(source, row_count):
    """Create the empty tables `unaudited` and `audited`, and the table `numbers` with `row_count` rows."""
    source.execute("CREATE TABLE numbers (n int)", "INSERT INTO numbers VALUES (0)")
    for exponent in range(row_count.bit_length()):
        offset = 2**exponent
        source.execute(f"INSERT INTO numbers SELECT n + {offset} FROM numbers WHERE n + {offset} < {row_count}")
    for table in ("unaudited", "audited"):
        source.execute(f"CREATE TABLE {table} ({_COLUMNS}, PRIMARY KEY (order_id))")
    directory = create_project(sources={"shop": source.url}, jobs={"orders": build_job("audit", "audited")})
    trailhouse.open(directory).triggers("orders", apply=True)


def _time_writes(source, table, setup_statements, timed_statements):
    """Empty `table`, execute `setup_statements`, and time `timed_statements`. Both contain the placeholder {table}."""
    with source.connect() as connection:
        truncate = "TRUNCATE"
        if source.engine == "sqlite":
            truncate = "DELETE FROM"
            connection.execute("PRAGMA journal_mode = wal")
            connection.execute("PRAGMA synchronous = normal")
        connection.execute(f"{truncate} {table}")
        connection.execute(f"{truncate} audit_audited")
        for statement in setup_statements:
            connection.execute(statement.format(table=table))
        start_time = time.perf_counter()
        for statement in timed_statements:
            connection.execute(statement.format(table=table))
        return Measurement(time.perf_counter() - start_time)


def measure_trigger_overhead(options):
    """Time bulk writes of a tenth of `options.row_count` rows, and single-row updates of some of them."""
    row_count = options.row_count // 10
    single_update_count = row_count // _BULK_ROWS_PER_SINGLE_UPDATE
    workloads = {
        f"bulk insert of {row_count:,} rows": ([], [_INSERT_ROWS]),
        f"bulk update of {row_count:,} rows": ([_INSERT_ROWS], [_UPDATE_ROWS]),
        f"{single_update_count:,} updates, one per commit": (
            [f"{_INSERT_ROWS} WHERE n < {single_update_count}"],
            [f"{_UPDATE_ROWS} WHERE order_id = {order_id}" for order_id in range(single_update_count)],
        ),
    }
    with _open_sources() as sources:
        for engine, source in sources.items():
            _create_tables(source, row_count)
            for workload, (setup_statements, timed_statements) in workloads.items():
                contenders = {
                    "no triggers": partial(_time_writes, source, "unaudited", setup_statements, timed_statements),
                    "audit triggers": partial(_time_writes, source, "audited", setup_statements, timed_statements),
                }
                report_medians(f"{engine}, {workload}", contenders, options.repeats)


BENCHMARKS = {"triggers": measure_trigger_overhead}
