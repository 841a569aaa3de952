"""The row hash that a source computes differs for distinct rows."""

import pytest

from trailhouse.engines.sources import open_source_database

TEXTS = ["''", "' '", "'a'", "'A'", "'a '", "'á'", "'NULL'"]
POSTGRES_VALUES = {
    "text": TEXTS,
    "text COLLATE caseless": TEXTS,
    "bpchar": TEXTS,
    "bigint": ["0", "1", "-1", "4294967295", "4294967296", "4294967297"],
    "numeric": ["0", "1", "1.0", "-1", "'NaN'", "'Infinity'", "12345678901234567890.123456789", "1e20"],
    "numeric(30,9)": ["0", "5", "-5", "'NaN'", "12345678901234567890.123456789", "12345678901234567890.123456788"],
    "float8": ["0", "'-0'", "0.1", "0.10000000000000002", "'NaN'"],
    "real": ["0", "1", "1.0000001"],
    "boolean": ["true", "false"],
    "date": ["'1970-01-01'", "'1970-01-02'", "'4713-01-01 BC'", "'5874897-12-31'", "'infinity'", "'-infinity'"],
    "timestamp": ["'2000-01-01'", "'2000-01-01 00:00:00.000001'", "'infinity'"],
    "interval": ["'1 day'", "'24 hours'"],
    "json": ["'null'", "'{}'", "'{ }'"],
    "jsonb": ["'null'", "'[1]'", "'[1.0]'", "'[-1]'"],
    "int[]": ["'{}'", "'{NULL}'", "'{1,2}'", "'{{1},{2}}'"],
    "point": ["'(1,2)'", "'(2,1)'"],
    "money": ["1", "-1"],
    "bytea": ["''", r"'\x00'"],
}
MARIADB_VALUES = {
    "varchar(9)": [*TEXTS, "'\\'", "'\\\\'"],
    "text CHARACTER SET latin1": TEXTS,
    "longtext": [*TEXTS, "repeat(x'27', 9000000)", "repeat(x'27', 9000001)"],
    "bigint unsigned": ["0", "18446744073709551615", "18446744073709551614"],
    "decimal(65,30)": ["0", "5", "-5", "12345678901234567890.123456789", "12345678901234567890.123456788"],
    "double": ["0", "0.1", "0.10000000000000002"],
    "float": ["0", "1", "1.0000001"],
    "datetime(6)": ["'2000-01-01'", "'2000-01-01 00:00:00.000001'", "'0000-00-00'"],
    "bit(9)": ["0", "256"],
    "blob": ["''", "x'00'", "x'fe'", "x'ff'"],
}


@pytest.fixture(params=["postgres", "mariadb"])
def source_and_values(request, create_source):
    source = create_source(request.param)
    if request.param == "mariadb":
        return source, MARIADB_VALUES
    source.execute("CREATE COLLATION caseless (provider = icu, locale = 'und-u-ks-level1', deterministic = false)")
    return source, POSTGRES_VALUES


def fetch_hashes(source, name):
    with open_source_database("s", source.url, None) as database, database.open_snapshot():
        table = database.get_table(name)
        rows = database.fetch_rows([database.build_row_hash(list(table.columns.values()))], f"FROM {table.sql}")
    return [int(row_hash) for (row_hash,) in rows]


def test_distinct_values_have_distinct_hashes(source_and_values):
    source, cases = source_and_values
    for index, (type_, values) in enumerate(cases.items()):
        inserts = (f"INSERT INTO t{index} VALUES ({value})" for value in ["NULL", *values])
        source.execute(f"CREATE TABLE t{index} (v {type_})", *inserts)
        assert len(set(fetch_hashes(source, f"t{index}"))) == len(values) + 1, type_


def test_hash_depends_on_column_boundaries(source_and_values):
    source, _ = source_and_values
    rows = ["('b', NULL)", "(NULL, 'b')", "('b', '')", "('', 'b')", "('a,', 'b')", "('a', ',b')", "(NULL, NULL)"]
    source.execute("CREATE TABLE t (a text, b text)", f"INSERT INTO t VALUES {', '.join(rows)}")
    assert len(set(fetch_hashes(source, "t"))) == len(rows)


def test_swapping_values_between_rows_changes_checksum(source_and_values):
    source, _ = source_and_values
    source.execute("CREATE TABLE t (id int, v int)", "INSERT INTO t VALUES (1, 10), (2, 20)")
    original_checksum = sum(fetch_hashes(source, "t"))
    source.execute("UPDATE t SET v = 30 - v")
    assert (sum(fetch_hashes(source, "t")) - original_checksum) % 2**64


def test_hash_includes_last_column_of_wide_table(source_and_values):
    source, _ = source_and_values
    source.execute(f"CREATE TABLE t ({', '.join(f'c{n} bigint' for n in range(900))})")
    source.execute("INSERT INTO t (c0, c899) VALUES (1, 1), (1, 2), (2, 1)")
    assert len(set(fetch_hashes(source, "t"))) == 3
