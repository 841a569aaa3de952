"""Every common type of every source engine loads without loss into both warehouses."""

import math
import struct
from datetime import date, datetime, time
from decimal import Decimal

import pytest

LONG_TEXT = "é" * 40_000


def round_to_float32(number):
    return struct.unpack("f", struct.pack("f", number))[0]


# (column type, SQL literal, expected value)
COMMON_TYPE_CASES = [
    ("smallint", "-32768", -32768),
    ("integer", "2147483647", 2147483647),
    ("bigint", "-9223372036854775807", -9223372036854775807),
    ("decimal(18,6)", "44.123456", Decimal("44.123456")),
    ("decimal(18,6)", "5000000000.000001", Decimal("5000000000.000001")),
    ("decimal(18,9)", "0.000000001", Decimal("0.000000001")),
    ("double precision", "0.30000000000000004", 0.30000000000000004),
    ("double precision", "1.5e300", 1.5e300),
    ("text", "''", ""),
    ("text", "' '", " "),
    ("varchar(9)", "'007'", "007"),
    ("varchar(9)", "'NULL'", "NULL"),
    ("varchar(9)", "'\\.'", "\\."),
    ("varchar(30)", "'\ufeffa,\"b\"\r\n\\N 東京🙂 '", '\ufeffa,"b"\r\n\\N 東京🙂 '),
    ("varchar(300)", f"'{'x' * 251}'", "x" * 251),
    ("date", "'1000-01-01'", date(1000, 1, 1)),
    ("date", "'9999-12-31'", date(9999, 12, 31)),
    ("time(6)", "'23:59:59.999999'", time(23, 59, 59, 999999)),
    ("json", """'{"a": [1.5, null]}'""", '{"a": [1.5, null]}'),
]
TIMESTAMP_CASE = ("'1969-12-31 23:59:59.000001'", datetime(1969, 12, 31, 23, 59, 59, 1))
UUID = "0f8fad5b-d9cb-469f-a165-70867728950e"
POSTGRES_TYPE_CASES = [
    ("boolean", "false", False),
    ("numeric", "12345678901234567890.123456789", Decimal("12345678901234567890.123456789")),
    ("numeric", "1" * 45 + ".5", "1" * 45 + ".5"),
    ("numeric(5,-2)", "1200", 1200),
    ("cents", "-1.25", Decimal("-1.25")),
    ("real", "0.5", 0.5),
    ("double precision", "'-Infinity'", -math.inf),
    ("double precision", "'NaN'", math.nan),
    ("char(3)", "'a'", "a  "),
    ("text", f"'{LONG_TEXT}'", LONG_TEXT),
    ("timestamp", *TIMESTAMP_CASE),
    ("timestamptz", "'2024-03-01 10:00:00.5+05:30'", datetime(2024, 3, 1, 4, 30, 0, 500000)),
    ("timetz", "'10:00:00+02'", "10:00:00+02"),
    ("bytea", r"'\x00ff5c'", b"\0\xff\\"),
    ("bytea", "''", b""),
    ("uuid", f"'{UUID}'", UUID),
    ("json", """'{"a": [1.10, null]}'""", '{"a": [1.10, null]}'),
    ("jsonb", "'null'", "null"),
    ("int[]", "'{1,NULL}'", "{1,NULL}"),
    ("mood", "'calm'", "calm"),
    ("cidr", "'192.0.2.0/24'", "192.0.2.0/24"),
    ("bit(3)", "'010'", "010"),
    ("int4range", "'[1,5)'", "[1,5)"),
    ("point", "'(1,2)'", "(1,2)"),
]
ENGINE_TYPE_CASES = {
    "general": POSTGRES_TYPE_CASES,
    "postgres": [
        *POSTGRES_TYPE_CASES,
        ("real", "1.0000001", round_to_float32(1.0000001)),
        ("money", "-1234.5", Decimal("-1234.5")),
        ("interval", "'1 month 2 seconds'", "P1MT2S"),
    ],
    "mariadb": [
        ("boolean", "2", 2),
        ("tinyint unsigned", "255", 255),
        ("smallint unsigned", "65535", 65535),
        ("mediumint unsigned", "16777215", 16777215),
        ("int unsigned", "4294967295", 4294967295),
        ("bigint unsigned", "18446744073709551615", 18446744073709551615),
        ("int(5) zerofill", "7", 7),
        ("decimal(6,2) zerofill", "7.5", Decimal("7.5")),
        ("decimal(65,9)", "12345678901234567890.123456789", Decimal("12345678901234567890.123456789")),
        ("decimal(65,0)", "9" * 65, "9" * 65),
        ("float", "1.0000001", round_to_float32(1.0000001)),
        ("float(7,2)", "0.1", round_to_float32(0.1)),
        ("bit(1)", "1", True),
        ("bit(64)", "18446744073709551615", 18446744073709551615),
        ("year", "2024", 2024),
        ("date", "'0000-00-00'", None),
        ("datetime(6)", "'0000-00-00'", None),
        ("datetime(6)", *TIMESTAMP_CASE),
        ("timestamp(1) NULL", "from_unixtime(86400.5)", datetime(1970, 1, 2, 0, 0, 0, 500000)),
        ("varchar(10)", "'0000-00-00'", "0000-00-00"),
        ("varchar(9) CHARACTER SET latin1", "'é€'", "é€"),
        ("mediumtext", f"'{LONG_TEXT}'", LONG_TEXT),
        ("longblob", "repeat(x'fb', 70000)", b"\xfb" * 70000),
        ("binary(3)", "x'ff'", b"\xff\0\0"),
        ("enum('calm', 'unsigned')", "'calm'", "calm"),
        ("set('a', 'b')", "'b,a'", "a,b"),
        ("uuid", f"'{UUID}'", UUID),
        ("point", "point(1, 2)", struct.pack("<IBIdd", 0, 1, 1, 1, 2)),
    ],
    "sqlite": [
        ("boolean", "1", True),
        ("numeric", "9007199254740993", 9007199254740993),
        ("decimal(4,2)", "12345.678", Decimal("12345.678")),
        ("real", "9e999", math.inf),
        ("datetime", *TIMESTAMP_CASE),
        ("blob", "x'00ff'", b"\0\xff"),
        ("", "1.5", "1.5"),
    ],
}


def load_table(workspace, source, **job):
    workspace.configure(sources={"s": source.url}, jobs={"t": {"kind": "checksum", "source": "s", "table": "t", **job}})
    return workspace.run().counts


def test_all_types_round_trip_and_rerun_loads_nothing(workspace, any_source):
    cases = COMMON_TYPE_CASES + ENGINE_TYPE_CASES[any_source.engine]
    if any_source.engine in ("postgres", "general"):
        any_source.execute("CREATE DOMAIN cents AS numeric(9,2)", "CREATE TYPE mood AS ENUM ('calm')")
    any_source.execute(
        f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{index} {case[0]}' for index, case in enumerate(cases))})",
        "INSERT INTO t (id) VALUES (0)",
        f"INSERT INTO t VALUES (1, {', '.join(case[1] for case in cases)})",
    )
    counts = load_table(workspace, any_source)
    assert workspace.fetch_column("SELECT reason FROM rejects") == []
    time_zone_types = ("timestamptz", "timestamp(1) NULL")
    expressions = [
        f"c{index} AT TIME ZONE 'UTC'" if case[0] in time_zone_types else f"c{index}"
        for index, case in enumerate(cases)
    ]
    null_row, value_row = workspace.fetch_rows(f"SELECT {', '.join(expressions)} FROM t ORDER BY id")
    assert set(null_row) == {None}
    for (type_, _, expected), value in zip(cases, value_row, strict=True):
        value = round_to_float32(value) if type_ in ("real", "float", "float(7,2)") else value
        assert math.isnan(value) if expected is math.nan else value == expected, type_
    assert (counts.inserted, workspace.run().counts.rows_loaded) == (2, 0)


@pytest.mark.parametrize("engine", ["postgres", "mariadb", "general"])
def test_detects_change_in_last_decimal_digit(workspace, create_source, engine):
    source = create_source(engine)
    source.execute(
        f"CREATE TABLE t (id int PRIMARY KEY, v {'decimal(50,9)' if engine == 'mariadb' else 'numeric'})",
        "INSERT INTO t VALUES (1, 12345678901234567890.123456789)",
    )
    load_table(workspace, source)
    source.execute("UPDATE t SET v = v - 0.000000001")
    assert workspace.run().counts.updated == 1
    assert workspace.fetch_value("SELECT v FROM t") == Decimal("12345678901234567890.123456788")


def test_column_keeps_type_after_all_null_batches(duckdb_workspace, any_source):
    any_source.execute(
        "CREATE TABLE n (n int)",
        f"INSERT INTO n VALUES {', '.join(f'({index})' for index in range(100))}",
        "CREATE TABLE t (id int PRIMARY KEY, padding text, v decimal(9,2))",
        f"INSERT INTO t SELECT 100 * a.n + b.n, '{'x' * 1000}', NULL FROM n a, n b",
        "INSERT INTO t VALUES (10000, '', 1.25)",
    )
    load_table(duckdb_workspace, any_source)
    assert duckdb_workspace.fetch_rows("SELECT id, v, typeof(v) FROM t WHERE v IS NOT NULL") == [
        (10000, 1.25, "DECIMAL(9,2)")
    ]


@pytest.mark.parametrize("engine", ["sqlite", "mariadb"])
def test_nul_character_is_stored_or_rejected_with_position(workspace, create_source, engine):
    source = create_source(engine)
    rows = [f"({index}, {'char(97, 0, 98)' if index == 42 else index})" for index in range(100)]
    source.execute("CREATE TABLE t (id int PRIMARY KEY, v text)", f"INSERT INTO t VALUES {', '.join(rows)}")
    counts = load_table(workspace, source)
    if workspace.engine == "duckdb":
        assert (counts.inserted, workspace.fetch_value("SELECT v FROM t WHERE id = 42")) == (100, "a\0b")
    else:
        [(position, reason)] = workspace.fetch_rows("SELECT position, reason FROM rejects")
        assert (counts.inserted, position, reason.startswith("column v holds U+0000")) == (99, 43, True)


UNREPRESENTABLE_VALUES = [
    ("timestamp", "infinity"),
    ("date", "0044-03-15 BC"),
    ("numeric(9,2)", "NaN"),
    ("numeric", "Infinity"),
]


@pytest.mark.parametrize(
    ("engine", "cases"),
    [
        ("postgres", UNREPRESENTABLE_VALUES),
        ("general", UNREPRESENTABLE_VALUES),
        ("mariadb", [("date", "2024-00-15"), ("time", "-100:00:00")]),
        ("sqlite", [("integer", "seven"), ("date", "soon")]),
    ],
)
def test_unrepresentable_value_is_rejected_unless_declared_text(create_workspace, create_source, engine, cases):
    source = create_source(engine)
    source.execute(
        f"CREATE TABLE t (id int PRIMARY KEY, {', '.join(f'c{index} {case[0]}' for index, case in enumerate(cases))})"
    )
    source.execute("INSERT INTO t (id) VALUES (-1)")
    source.execute(
        *(f"INSERT INTO t (id, c{index}) VALUES ({index}, '{text}')" for index, (_, text) in enumerate(cases))
    )
    workspace = create_workspace("duckdb")
    assert load_table(workspace, source).inserted == 1
    reasons = workspace.fetch_column("SELECT reason FROM rejects ORDER BY reason")
    assert [reason.split(" does not fit")[0] for reason in reasons] == [
        f"column c{index}: '{text}'" for index, (_, text) in enumerate(cases)
    ]
    load_table(workspace, source, columns={f"c{index}": "text" for index in range(len(cases))})
    assert [workspace.fetch_value(f"SELECT max(c{index}) FROM t") for index in range(len(cases))] == [
        text for _, text in cases
    ]


def test_integer_is_parsed_with_date_format(duckdb_workspace, any_source):
    any_source.execute("CREATE TABLE t (id int PRIMARY KEY, day int)", "INSERT INTO t VALUES (1, 31012024)")
    load_table(duckdb_workspace, any_source, columns={"day": "date"}, date_format="DDMMYYYY")
    assert duckdb_workspace.fetch_rows("SELECT day FROM t") == [(date(2024, 1, 31),)]
