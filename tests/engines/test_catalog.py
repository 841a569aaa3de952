"""Table, column and key reflection is consistent across engines."""

from contextlib import contextmanager

import pytest

from trailhouse import SourceError
from trailhouse.conversion.record_stream import ParseOptions
from trailhouse.engines.sources import open_source_database


@pytest.fixture
def open_snapshot(tmp_path):
    @contextmanager
    def open_source_snapshot(source):
        with open_source_database("crm", source.url, tmp_path) as database, database.open_snapshot():
            yield database

    return open_source_snapshot


def read_rows(database, name):
    table = database.get_table(name)
    batches = database.read_table(table, table.columns, None, ParseOptions()).batches
    return [row for batch in batches for row in batch.drop_columns("_position").to_pylist()]


def test_key_is_primary_key_or_only_unique_index(any_source, open_snapshot):
    keys_by_definition = {
        "(a int, b int, c int UNIQUE, PRIMARY KEY (b, a))": ("b", "a"),
        "(a integer PRIMARY KEY, b int)": ("a",),
        "(a int, b int, UNIQUE (b, a))": ("b", "a"),
        "(a int UNIQUE, b int UNIQUE)": (),
        "(a int, b int)": (),
    }
    any_source.execute(*(f"CREATE TABLE t{index} {columns}" for index, columns in enumerate(keys_by_definition)))
    any_source.execute("CREATE UNIQUE INDEX again ON t2 (b, a)", "CREATE INDEX plain ON t4 (a)")
    with open_snapshot(any_source) as database:
        assert [database.get_table(f"T{index}").key for index in range(len(keys_by_definition))] == list(
            keys_by_definition.values()
        )
        assert [table.key for table in database.describe_tables(database.list_tables(None))] == list(
            keys_by_definition.values()
        )


@pytest.mark.parametrize("engine", ["sqlite", "postgres", "general"])
def test_partial_or_expression_index_is_not_a_key(create_source, open_snapshot, engine):
    source = create_source(engine)
    source.execute(
        "CREATE TABLE t (a int, b int)",
        "CREATE UNIQUE INDEX i ON t (a) WHERE b > 0",
        "CREATE UNIQUE INDEX j ON t (a, (b + 1))",
    )
    with open_snapshot(source) as database:
        assert database.get_table("t").key == ()


def test_resolves_mixed_case_and_special_names(any_source, open_snapshot):
    name = """"Größe ""x"" `y` 100%s {z} $1 :p ?;'\\.v\""""
    any_source.execute(
        f'CREATE TABLE {name} ({name} int PRIMARY KEY, "Order Date" text, "select" text, "a%%b" json)',
        f"INSERT INTO {name} VALUES (1, 'x', NULL, '[1]')",
    )
    with open_snapshot(any_source) as database:
        assert read_rows(database, name[1:-1].replace('""', '"').replace("Gr", "gR")) == [
            {"größe_x_y_100_s_z_1_p_v": "1", "order_date": "x", "select": None, "a_b": "[1]"}
        ]


def test_reads_view_as_table(any_source, open_snapshot):
    any_source.execute(
        "CREATE TABLE t (a int PRIMARY KEY, b text)",
        "INSERT INTO t VALUES (1, 'x'), (2, 'y')",
        "CREATE VIEW v AS SELECT b, a FROM t WHERE a > 1",
    )
    with open_snapshot(any_source) as database:
        assert read_rows(database, "V") == [{"b": "y", "a": "2"}]
        assert database.get_table("v").key == ()


@pytest.mark.parametrize("engine", ["postgres", "mariadb", "general"])
def test_distinguishes_names_by_schema_and_case(create_source, open_snapshot, engine):
    source = create_source(engine)
    source.execute('CREATE SCHEMA "Other One"')
    for index, name in enumerate(["t", '"Other One".t', '"Other One"."T"']):
        source.execute(f"CREATE TABLE {name} (c{index} int)", f"INSERT INTO {name} VALUES ({index})")
    with open_snapshot(source) as database:
        rows_by_table = [read_rows(database, name) for name in ("T", "OTHER ONE.t", "other one.T")]
    assert rows_by_table == [[{"c0": "0"}], [{"c1": "1"}], [{"c2": "2"}]]


def test_missing_table_error_suggests_closest_name(any_source, open_snapshot):
    any_source.execute("CREATE TABLE orders (a int)")
    with (
        open_snapshot(any_source) as database,
        pytest.raises(SourceError, match=r"no table ordres .* Did you mean orders\?"),
    ):
        database.get_table("ordres")


def test_literal_round_trips_column_value(any_source, open_snapshot):
    literals = ["'it''s'", "'back\\'", "'\\n'", "'100%s %% :x ?'", "'東京 🙂'"]
    any_source.execute("CREATE TABLE t (n int, t varchar(20), i bigint, d decimal(18,2), at timestamp(6))")
    for index, literal in enumerate(literals):
        row = f"{index}, {literal}, {2**53 + index}, {index}.5, '2024-03-01 10:00:00.00000{index}'"
        any_source.execute(f"INSERT INTO t VALUES ({row})")
    with open_snapshot(any_source) as database:
        table = database.get_table("t")
        for row in read_rows(database, "t"):
            for name, column in table.columns.items():
                condition = f"{column.sql} = {database.format_literal(row[name], column.type.type)}"
                assert database.fetch_rows(["n"], f"FROM {table.sql} WHERE {condition}") == [(row["n"],)], condition
