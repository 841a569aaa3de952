"""The PostgreSQL source of the table workload, and the changes that the benchmarks apply to it."""

from contextlib import contextmanager

from benchmarks import table_data
from benchmarks.measure import run_psql
from benchmarks.workspace import WORK_DIRECTORY, create_project
from tests.support import postgres
from tests.support.harness import DatabaseHarness

SETTINGS_BY_KIND = {"timestamp": {"cursor": "updated_at"}, "audit": {}, "checksum": {}}
MISMATCH_COUNT = 200

# Each updated row gets a distinct `updated_at` that is later than every generated one.
_UPDATE_ORDERS = """
    UPDATE orders SET quantity = quantity + 1, updated_at = timestamp '2030-01-01' + order_id * interval '1 ms'
    WHERE order_id % {modulus} = {remainder}
"""


@contextmanager
def open_empty_source():
    with postgres.run_postgres_server() as server:
        yield DatabaseHarness("postgres", server.create_database())


@contextmanager
def open_orders_source(row_count):
    csv_path = table_data.generate_orders_csv(row_count)
    with open_empty_source() as source:
        source.execute(f"CREATE TABLE orders ({table_data.COLUMNS})")
        run_psql(WORK_DIRECTORY, source.url, rf"\copy orders FROM '{csv_path}' CSV HEADER")
        execute_and_vacuum(
            source, "ALTER TABLE orders ADD PRIMARY KEY (order_id)", "CREATE INDEX ON orders (updated_at)"
        )
        yield source


def build_job(kind, table):
    return {"kind": kind, "source": "shop", "table": table, **SETTINGS_BY_KIND[kind]}


def create_orders_project(name, source, kind):
    return create_project(name, sources={"shop": source.url}, jobs={"orders": build_job(kind, "orders")})


def execute_and_vacuum(source, *statements):
    """Execute `statements`, then vacuum and checkpoint, so that the server does no background work during a timing."""
    source.execute(*statements, "VACUUM ANALYZE", "CHECKPOINT")


def update_one_percent(source):
    execute_and_vacuum(source, _UPDATE_ORDERS.format(modulus=100, remainder=1))


def apply_mixed_changes(source, row_count, change_count):
    """Change `change_count` evenly distributed rows: 80% by update, 10% by insert and 10% by delete."""
    modulus = 10 * row_count // change_count
    updates = [_UPDATE_ORDERS.format(modulus=modulus, remainder=modulus * index // 10 + 1) for index in range(8)]
    non_key_columns = ", ".join(table_data.COLUMN_NAMES[1:])
    insert = f"""
        INSERT INTO orders SELECT order_id + {row_count}, {non_key_columns} FROM orders WHERE order_id % {modulus} = 0
    """
    delete = f"DELETE FROM orders WHERE order_id % {modulus} = {modulus - 1}"
    execute_and_vacuum(source, *updates, insert, delete)


def create_mismatches(source, row_count):
    """Update `MISMATCH_COUNT` rows without advancing `updated_at`, so that a `timestamp` job misses them."""
    modulus = row_count // MISMATCH_COUNT
    execute_and_vacuum(source, f"UPDATE orders SET amount = amount + 1 WHERE order_id % {modulus} = 1")
