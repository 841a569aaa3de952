"""A PostgreSQL table is read exactly, in one snapshot and through one connection."""

import random
import threading
from contextlib import contextmanager

import pytest

from tests.engines.test_connections import terminate_connections
from tests.engines.test_values import COMMON_TYPE_CASES, ENGINE_TYPE_CASES, LONG_TEXT
from tests.support.harness import DatabaseHarness
from tests.support.postgres import PASSWORD
from trailhouse import ConnectionLost
from trailhouse.conversion.casts import convert_to_text
from trailhouse.conversion.record_stream import ParseOptions
from trailhouse.core.retry import wait_until
from trailhouse.engines.postgres import driver
from trailhouse.engines.sources import open_source_database

ROW_COUNT = 2000
ALL_NUMBERS = list(range(1, ROW_COUNT + 1))
CONNECTION_COUNT_QUERY = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'trailhouse'"
)
# For each type: common values, and rare values of which a table gets at most one.
VALUES = {
    "smallint": (["-32768", "32767", "0"], ["-32640"]),
    "integer": (["-2147483648", "7"], ["-2139062144"]),
    "bigint": (["-9223372036854775808", "9223372036854775807"], ["-9187201950435737472"]),
    "numeric(9,2)": (["0", "-1234567.89", "NaN"], []),
    "numeric": (["1.50", "1e30", "Infinity"], ["1e20000"]),
    "date": (["0001-01-01", "9999-12-31", "1970-01-01"], ["infinity", "0001-12-31 BC", "10000-01-01"]),
    "timestamp": (
        ["0001-01-01", "9999-12-31 23:59:59.999999", "2000-01-01", "1969-12-31 23:59:50.10"],
        ["-infinity", "0001-12-31 23:59:59.999999 BC", "10000-01-01"],
    ),
    "timestamptz": (["2024-03-01 10:00:00.5+05:30", "1800-01-01 00:00+00"], ["infinity", "0001-01-01 00:00+01"]),
    "text": (["", " ", "\\N", "é\t東\n", "\6\6"], ["\5", "a\5b", "\6", "\5\6", "x" * 10_000]),
    "bytea": (["\\x", "\\x0506"], []),
    "char(2)": (["", "a"], ["\5"]),
    "boolean": (["t", "f"], []),
}


@pytest.fixture
def source(create_source):
    harness = create_source("postgres")
    harness.execute(f"CREATE TABLE t AS SELECT n FROM generate_series(1, {ROW_COUNT}) n")
    return harness


@contextmanager
def open_table(url, name="t"):
    with open_source_database("crm", url, None) as database, database.open_snapshot():
        yield database, database.get_table(name)


def read_rows(database, table, condition=None, typed=True):
    rows = []
    for batch in database.read_table(table, table.columns, condition, ParseOptions(), typed).batches:
        columns = [convert_to_text(batch[name], "backslashreplace").to_pylist() for name in table.columns]
        rows.extend(zip(*columns, strict=True))
    return rows


def read_numbers(url, name="t"):
    with open_table(url, name) as (database, table):
        return sorted(int(row[0]) for row in read_rows(database, table))


def wait_for_disconnect(source):
    return wait_until(lambda: source.fetch_value(CONNECTION_COUNT_QUERY) == 0, timeout_seconds=10)


def test_every_type_has_the_same_text_in_typed_and_untyped_reads(source):
    cases = [case for case in COMMON_TYPE_CASES + ENGINE_TYPE_CASES["postgres"] if case[2] != LONG_TEXT]
    cases += [("inet", "'192.0.2.1'", None), ("pair", "'(,)'", None), ("name", "'x'", None)]
    source.execute(
        "CREATE DOMAIN cents AS numeric(9,2); CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE pair AS (a int, b int)",
        f"CREATE TABLE u (id int NOT NULL, {', '.join(f'c{n} {case[0]}' for n, case in enumerate(cases))})",
        f"INSERT INTO u VALUES (1, {', '.join(case[1] for case in cases)}); INSERT INTO u (id) VALUES (2)",
    )
    with open_table(source.url, "u") as (database, table):
        rows = read_rows(database, table)
        assert len(rows) == 2
        assert rows == read_rows(database, table, "true") == read_rows(database, table, typed=False)


def test_random_values_are_read_once_and_in_order(source, monkeypatch):
    monkeypatch.setattr(driver, "_COPY_CHUNK_BYTES", 8000)
    for seed in range(40):
        generator = random.Random(seed)
        types = generator.sample(sorted(VALUES), 3)
        columns = [
            generator.choices([*VALUES[name][0], *generator.choice([[], [None]])], k=ROW_COUNT) for name in types
        ]
        if rare_values := VALUES[types[0]][1]:
            columns[0][generator.randrange(ROW_COUNT)] = generator.choice(rare_values)
        first_deleted, last_deleted = sorted(generator.choices([0, *generator.sample(ALL_NUMBERS, 4), ROW_COUNT], k=2))
        with source.connect() as connection:
            connection.execute(f"DROP TABLE t; CREATE TABLE t (a {types[0]}, b {types[1]}, c {types[2]}, n int)")
            casts = ", ".join(f"{name}::{type_}" for name, type_ in zip("abc", types, strict=True))
            arrays = "unnest(%s::text[], %s::text[], %s::text[]) WITH ORDINALITY u(a, b, c, n)"
            connection.execute(f"INSERT INTO t SELECT {casts}, n FROM {arrays}", columns)
            connection.execute("DELETE FROM t WHERE n BETWEEN %s AND %s", [first_deleted, last_deleted])
        with open_table(source.url) as (database, table):
            rows = read_rows(database, table)
            assert rows == read_rows(database, table, "true", typed=False), seed
        expected_numbers = [number for number in ALL_NUMBERS if not first_deleted <= number <= last_deleted]
        assert sorted(int(row[3]) for row in rows) == expected_numbers, seed


def test_null_in_a_not_null_column_stays_null(source):
    for type_ in ("int", "text"):
        source.execute(
            f"DROP TABLE t; CREATE TABLE t (v {type_}); INSERT INTO t VALUES (NULL)",
            "UPDATE pg_attribute SET attnotnull = true WHERE attrelid = 't'::regclass",  # as NOT VALID does, from 18 on
        )
        with open_table(source.url) as (database, table):
            assert read_rows(database, table) == [(None,)]


@pytest.mark.parametrize("name", ["rows", "a{0}%s$1"])
def test_table_name_may_be_a_keyword_or_contain_placeholders(source, name):
    source.execute(f'CREATE TABLE "{name}" AS SELECT n, n AS first, n AS rows FROM t')
    assert read_numbers(source.url, name) == ALL_NUMBERS


def test_read_sees_the_snapshot(source):
    with open_table(source.url) as (database, table):
        source.execute("DELETE FROM t WHERE n % 2 = 0; INSERT INTO t SELECT -n FROM t")
        assert read_rows(database, table) == [(str(number),) for number in ALL_NUMBERS]
        assert database.count_rows("t") == ROW_COUNT
    assert wait_for_disconnect(source)


def test_text_in_another_encoding_is_read_as_utf8(server):
    server.execute_as_admin("CREATE DATABASE western ENCODING 'WIN1252' TEMPLATE template0")
    try:
        source = DatabaseHarness("postgres", server.build_url("western"))
        source.execute("CREATE TABLE t AS SELECT unnest(ARRAY['é€', NULL, 'ÿ']) AS v")
        with open_table(source.url) as (database, table):
            assert read_rows(database, table) == [("é€",), (None,), ("ÿ",)]
    finally:
        server.drop_database(server.build_url("western"))


@pytest.mark.parametrize(
    "ddl",
    [
        "CREATE VIEW u AS TABLE t",
        "CREATE TABLE u (n int) PARTITION BY LIST (n); ALTER TABLE u ATTACH PARTITION t DEFAULT",
        "CREATE TABLE u AS SELECT * FROM t WHERE n = 1; DELETE FROM t WHERE n = 1; ALTER TABLE t INHERIT u",
        "CREATE TABLE u AS SELECT n, '' AS v FROM t; ALTER TABLE u ALTER v SET STORAGE external;"
        "UPDATE u SET v = repeat('x', 5000) WHERE n = 7",
        "CREATE TABLE u AS SELECT n, " + ", ".join(f"0 AS c{n}" for n in range(200)) + " FROM t",
        "CREATE TABLE u AS TABLE t; ALTER TABLE u ADD v text DEFAULT repeat('x', 5000),"
        "ADD w text DEFAULT repeat('y', 5000)",
    ],
    ids=["view", "partitions", "inheritance", "toast", "many_columns", "large_defaults"],
)
def test_all_rows_are_read_from_any_kind_of_relation(source, ddl):
    source.execute(ddl)
    assert read_numbers(source.url, "u") == ALL_NUMBERS


@pytest.mark.parametrize(
    ("grants", "row_count"),
    [
        ("GRANT SELECT ON t TO {0}; ALTER ROLE {0} CONNECTION LIMIT 1", ROW_COUNT),
        ("GRANT SELECT (n) ON t TO {0}", ROW_COUNT),
        ("GRANT SELECT ON t TO {0}; ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (n < 9)", 8),
    ],
)
def test_restricted_user_reads_all_visible_rows(source, grants, row_count):
    role = f"reader_{source.url.rsplit('/', 1)[1]}"
    source.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'", grants.format(role))
    assert read_numbers(source.url.replace("owner", role)) == ALL_NUMBERS[:row_count]


def test_waiting_alter_table_does_not_block_the_read(source):
    alter_thread = threading.Thread(target=source.execute, args=["ALTER TABLE t ADD v int"])
    waiting_locks_query = "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND NOT granted"
    with open_table(source.url) as (database, table):
        alter_thread.start()
        assert wait_until(lambda: source.fetch_value(waiting_locks_query), timeout_seconds=30)
        assert len(read_rows(database, table)) == ROW_COUNT
    alter_thread.join()


def test_value_format_survives_a_pooler_that_changes_the_session(source, monkeypatch):
    source.execute("CREATE TABLE u AS SELECT interval '1 day' AS v FROM t")
    connect = driver.connect_postgres
    monkeypatch.setattr(driver, "connect_postgres", lambda url: connect(url).execute("RESET ALL").connection)
    with open_table(source.url, "u") as (database, table):
        assert set(read_rows(database, table)) == {("P1D",)}


def test_read_does_not_override_the_idle_transaction_timeout(source):
    with open_table(source.url) as (database, table):
        database.driver.execute("SET idle_in_transaction_session_timeout = '1min'")
        assert len(read_rows(database, table)) == ROW_COUNT
        assert database.driver.execute_query("SHOW idle_in_transaction_session_timeout") == [("1min",)]


@pytest.mark.parametrize("is_terminated", [True, False])
def test_terminated_or_abandoned_read_leaves_no_connection(source, is_terminated):
    source.execute("CREATE TABLE u AS SELECT repeat('x', 9000) AS v FROM generate_series(1, 20000)")
    with open_table(source.url, "u") as (database, table):
        batches = iter(database.read_table(table, ["v"], None, ParseOptions()).batches)
        next(batches)
        assert source.fetch_value(CONNECTION_COUNT_QUERY) == 1
        if is_terminated:
            terminate_connections(source)
            with pytest.raises(ConnectionLost):
                list(batches)
    assert wait_for_disconnect(source)


def test_job_reads_only_changed_ranges_after_the_first_load(workspace, source):
    job = {"kind": "checksum", "source": "s", "table": "t", "key": ["n"]}
    workspace.configure(sources={"s": source.url}, jobs={"t": job})
    assert workspace.run().counts.inserted == ROW_COUNT
    source.execute("UPDATE t SET n = 0 WHERE n = 5")
    counts = workspace.run().counts
    assert (counts.inserted, counts.deleted) == (1, 1)
    assert counts.rows_read < 100


@pytest.mark.parametrize("declared", ["text", "date", "timestamp", "timestamptz"])
def test_parsed_and_text_timestamps_load_identically(create_workspace, source, declared):
    source.execute(
        "CREATE TABLE u (id int PRIMARY KEY, a timestamp, b timestamptz)",
        "INSERT INTO u VALUES (1, '2024-03-01', NULL), (2, '2024-03-01 10:00:00.5', NULL), (3, '0099-03-01', NULL),"
        "(4, NULL, '2024-03-01 00:00+00'), (5, NULL, '2024-03-01 10:00:00.5+02'), (6, NULL, NULL)",
    )
    workspace = create_workspace("duckdb")
    job = {"kind": "checksum", "source": "s", "table": "u", "columns": {"a": declared, "b": declared}}
    workspace.configure(sources={"s": source.url}, jobs={"parsed": job, "text": job | {"decimal": "."}})
    workspace.project.run()
    rows_query = "SELECT id, a::text, b::text FROM {} ORDER BY id"
    rejects_query = "SELECT reason, raw FROM rejects WHERE job = '{}' ORDER BY position"
    for query in (rows_query, rejects_query):
        assert workspace.fetch_rows(query.format("parsed")) == workspace.fetch_rows(query.format("text"))
