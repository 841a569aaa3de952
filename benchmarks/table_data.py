"""The table workload: orders with twelve columns of mixed types, about 115 bytes per row as CSV."""

import re
from contextlib import contextmanager
from functools import partial
from itertools import batched

import duckdb

from benchmarks.workspace import generate_once

COLUMNS = """
    order_id bigint, customer text, email text, city text, status text, note text, amount decimal(18,2),
    discount decimal(18,4), quantity integer, store_id integer, order_date date, updated_at timestamp
"""
COLUMN_NAMES = re.findall(r"(\w+) [a-z]", COLUMNS)
SMALL_FILE_ROW_COUNT = 100

_CREATE_ORDERS_VIEW = """
    CREATE MACRO choose_value(choices, seed) AS choices[1 + CAST(hash(seed) % len(choices) AS int)];
    CREATE VIEW orders AS
    SELECT i + 1 AS order_id,
           'Customer ' || hash(i, 1) % 90000 AS customer,
           'c' || hash(i, 1) % 90000 || '@example.com' AS email,
           choose_value(['Zürich', 'Leeds', 'Dayton', 'Lyon', 'Perth', 'Cork', 'Turin', '東京'], hash(i, 2)) AS city,
           choose_value(['open', 'paid', 'shipped', 'returned'], hash(i, 3)) AS status,
           choose_value(
               ['Call first, then ring', 'Gift', 'Leave at door', '12" box', NULL, NULL, NULL], hash(i, 4)
           ) AS note,
           CAST(hash(i, 5) % 1000000 * 0.01 AS decimal(18,2)) AS amount,
           CASE WHEN hash(i, 6) % 4 > 0 THEN CAST(hash(i, 7) % 3000 * 0.0001 AS decimal(18,4)) END AS discount,
           CAST(1 + hash(i, 8) % 40 AS integer) AS quantity,
           CASE WHEN hash(i, 9) % 10 > 0 THEN CAST(hash(i, 10) % 900 AS integer) END AS store_id,
           DATE '2024-01-01' + CAST(hash(i, 11) % 366 AS integer) AS order_date,
           TIMESTAMP '2024-01-01' + to_seconds(i * 31536000 // {row_count}) AS updated_at
    FROM range({row_count}) numbers(i)
"""


@contextmanager
def connect_duckdb():
    """Yield an in-memory connection that prints no progress bar."""
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        yield connection


def generate_orders_csv(row_count):
    """Return a CSV file with a header and `row_count` orders, sorted by both `order_id` and `updated_at`."""
    return generate_once(f"orders-{row_count}.csv", partial(_write_orders, row_count, "FORMAT csv, HEADER"))


def generate_orders_parquet(row_count):
    copy_options = "FORMAT parquet, COMPRESSION uncompressed"
    return generate_once(f"orders-{row_count}.parquet", partial(_write_orders, row_count, copy_options))


def split_csv(path):
    """Yield the name and content of each file of `SMALL_FILE_ROW_COUNT` rows that the CSV file `path` splits into."""
    with path.open("rb") as lines:
        header = next(lines)
        for index, rows in enumerate(batched(lines, SMALL_FILE_ROW_COUNT, strict=False)):
            yield f"{index:06}.csv", b"".join([header, *rows])


def _write_orders(row_count, copy_options, path):
    with connect_duckdb() as connection:
        connection.execute(_CREATE_ORDERS_VIEW.format(row_count=row_count))
        connection.execute(f"COPY orders TO '{path}' ({copy_options})")
