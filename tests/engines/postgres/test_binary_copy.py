"""COPY into PostgreSQL preserves values, in the binary format and in the fallback for other column types."""

from contextlib import closing
from datetime import UTC
from decimal import Decimal
from urllib.parse import urlsplit
from uuid import UUID

import pg8000.native
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from trailhouse.core import column_types
from trailhouse.engines.base.warehouse import build_column_definitions
from trailhouse.engines.base.warehouse_settings import WarehouseSettings
from trailhouse.engines.postgres import warehouse as postgres


def build_decimal_column(precision, scale):
    max_unscaled = 10**precision - 1
    unscaled_values = st.integers(-max_unscaled, max_unscaled) | st.sampled_from([0, 1, -1, max_unscaled])
    return pa.decimal128(precision, scale), unscaled_values.map(lambda number: Decimal(f"{number}e-{scale}"))


def build_integer_column(bit_width):
    limit = 2 ** (bit_width - 1)
    return pa.type_for_alias(f"int{bit_width}"), st.integers(-limit, limit - 1)


# Each column is an Arrow type and a strategy for its values.
COLUMNS = [
    *(build_decimal_column(*size) for size in [(38, 0), (38, 38), (38, 9), (18, 6), (18, 4), (4, 3)]),
    *(build_integer_column(bit_width) for bit_width in (16, 32, 64)),
    (pa.float32(), st.sampled_from([0.5, -1024.0, float("inf")])),
    (pa.float64(), st.floats(allow_nan=False)),
    (pa.bool_(), st.booleans()),
    (pa.date32(), st.dates()),
    (pa.time64("us"), st.times()),
    (column_types.TIMESTAMP, st.datetimes()),
    (column_types.TIMESTAMPTZ, st.datetimes(timezones=st.just(UTC))),
    (column_types.TEXT, st.text(st.characters(codec="utf-8", min_codepoint=1))),
    (pa.binary(), st.binary()),
    (pa.null(), st.none()),
]
SCHEMA = pa.schema({f"c{index}": arrow_type for index, (arrow_type, _) in enumerate(COLUMNS)})
ROW_STRATEGY = st.tuples(*(strategy | st.none() for _, strategy in COLUMNS))


def connect_with_pg8000(url):
    parts = urlsplit(url)
    connection = pg8000.native.Connection(parts.username, parts.hostname, parts.path[1:], parts.port, parts.password)
    connection.run("SET TimeZone = 'UTC'")
    return closing(connection)


def test_all_types_round_trip_through_independent_driver(create_postgres_database):
    url = create_postgres_database()
    with postgres.connect(WarehouseSettings(url), write=True) as warehouse, connect_with_pg8000(url) as reader:
        warehouse.execute(f"CREATE TABLE t ({build_column_definitions(SCHEMA)}, n serial, sid bigint)")

        @settings(max_examples=40)
        @given(st.lists(ROW_STRATEGY, min_size=1, max_size=6))
        def check_round_trip(rows):
            batch = pa.record_batch([list(values) for values in zip(*rows, strict=True)], schema=SCHEMA)
            warehouse.execute("DELETE FROM t")
            warehouse.append_batches("t", SCHEMA, [batch[:1], batch[:0], batch[1:]], {"sid": 7})
            stored_rows = reader.run(f"SELECT {', '.join(SCHEMA.names)}, sid FROM t ORDER BY n")
            assert list(stored_rows) == [[*row, 7] for row in rows]

        check_round_trip()


def test_server_converts_values_for_other_column_types(create_postgres_database):
    uuid = UUID(int=5)
    batch = pa.record_batch({"id": [str(uuid), None], "tags": ["{a}", "{}"], "n": [1, 2], "text": ["", None]})
    with postgres.connect(WarehouseSettings(create_postgres_database()), write=True) as warehouse:
        warehouse.execute("CREATE TABLE t (id uuid, tags varchar(5)[], n numeric, text text)")
        warehouse.append_batches("t", batch.schema, [batch])
        assert warehouse.fetch_all("SELECT * FROM t ORDER BY n") == [(uuid, ["a"], 1, ""), (None, [], 2, None)]
