"""Values that the driver reads with COPY convert back to the server's text representation."""

import random
from contextlib import closing

import pytest

from trailhouse.conversion.casts import convert_to_text
from trailhouse.engines.postgres import driver

BOUNDARY_VALUES = {
    "bigint": ["-9223372036854775808", "9223372036854775807", "0"],
    "smallint": ["-32768", "7"],
    "numeric(38,6)": ["0", "0.000001", "-0.000001", "9" * 32 + ".999999"],
    "numeric(20,7)": ["0", "0.0000001"],
    "numeric(2,2)": ["0", "-0.99"],
    "numeric(5)": ["0", "10000"],
    "numeric": ["1.50", "1e30"],
    "date": ["0001-01-01", "9999-12-31"],
    "timestamp": ["2024-03-01 10:00:00", "2024-03-01 10:00:00.5"],
}
# For each type: an ordinary value, followed by special values.
SPECIAL_VALUES = {"numeric(9,2)": ["1.5", "NaN"], "date": ["2024-03-01", "infinity", "0044-03-15 BC", "10000-01-01"]}


@pytest.fixture
def connection(create_postgres_database):
    with closing(driver.connect_postgres(create_postgres_database())) as postgres_connection:
        yield postgres_connection


def round_trip_values(connection, type_, values):
    """Store `values` as `type_`, and return their text as read with COPY and as cast by the server."""
    connection.execute(f"DROP TABLE IF EXISTS t; CREATE TABLE t (v {type_})".encode())
    connection.execute(f"INSERT INTO t SELECT unnest($1::text[])::{type_}".encode(), [values])
    [(_, column_type)] = driver.describe_query(connection, "SELECT v FROM t")
    batches = driver.stream_copy_batches(connection, "SELECT v FROM t", [column_type])
    actual = [text for batch in batches for text in convert_to_text(batch[0]).to_pylist()]
    return actual, [text for (text,) in connection.execute("SELECT v::text FROM t")]


def test_parsed_values_convert_to_server_text(connection):
    cases = list(BOUNDARY_VALUES.items())
    for type_, (ordinary_value, *special_values) in SPECIAL_VALUES.items():
        cases.extend((type_, [ordinary_value, value]) for value in special_values)
    for type_, values in cases:
        actual, expected = round_trip_values(connection, type_, [*values, None])
        assert actual == expected, type_


def test_random_text_round_trips(connection):
    generator = random.Random(4)
    fragments = [*'\\\\\\Nnrtbfvx0.,"\b\f\n\r\t\v\x01\ufeffé ', "\\N", "\\."]
    for max_length in (0, 1, 2, 8):
        texts = ["".join(generator.choices(fragments, k=generator.randint(0, max_length))) for _ in range(400)]
        assert round_trip_values(connection, "text", [*texts, None])[0] == [*texts, None]
    for text in ("\\", "\\n", "\n", "a\\"):
        assert round_trip_values(connection, "text", [text, "n"])[0] == [text, "n"]
