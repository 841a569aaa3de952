"""The registry selects an engine by URL scheme and role, and one record is enough to add an engine."""

import sqlite3
from contextlib import closing, nullcontext

import pyarrow as pa
import pytest

from trailhouse import UsageError
from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.engines import registry
from trailhouse.engines.base.engine import Engine
from trailhouse.engines.base.source import SourceColumn, SourceDatabase, TableName
from trailhouse.engines.base.source.catalog import SourceCatalog
from trailhouse.engines.base.source.dialect import SourceDialect
from trailhouse.engines.base.source.driver import SourceDriver
from trailhouse.engines.base.source.table import UniqueIndex
from trailhouse.engines.sources import create_source_database, get_triggers_class

PEOPLE = TableName(None, "people")


class ExampleDriver(SourceDriver):
    def connect(self):
        path = self.base_directory / self.url.removeprefix("example://")
        self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)

    def close(self):
        self._connection.close()

    def translate_errors(self):
        return nullcontext()

    def begin_snapshot(self):
        self.execute("BEGIN")
        return True

    def rollback(self):
        self._connection.rollback()

    def execute(self, statement):
        return self._connection.execute(statement).fetchmany


class ExampleCatalog(SourceCatalog):
    def list_tables(self, schema, name=None):
        return [PEOPLE]

    def reflect_columns(self, tables):
        yield PEOPLE, SourceColumn("id", "id", ColumnType(pa.int64()))
        yield PEOPLE, SourceColumn("name", "name", ColumnType(column_types.TEXT))

    def reflect_unique_indexes(self, tables):
        yield UniqueIndex(PEOPLE, ("id",), primary=True)


def create_example_source(name, url, base_directory):
    return SourceDatabase(ExampleDriver(name, url, base_directory), SourceDialect(), ExampleCatalog())


@pytest.fixture
def example_engine(monkeypatch):
    engine = Engine(name="example", url_schemes="example", create_source=create_example_source)
    monkeypatch.setattr(registry, "ENGINES", [*registry.ENGINES, engine])


def test_registered_engine_copies_a_table(example_engine, duckdb_workspace):
    duckdb_workspace.configure(
        sources={"s": "example://people.db"}, jobs={"people": {"kind": "checksum", "source": "s", "table": "PEOPLE"}}
    )
    with closing(sqlite3.connect(duckdb_workspace.directory / "people.db", isolation_level=None)) as connection:
        connection.executescript("CREATE TABLE people (id, name); INSERT INTO people VALUES (1, 'Ann'), (2, 'Bob')")
        assert duckdb_workspace.run().counts.inserted == 2
        connection.executescript("UPDATE people SET name = 'Zoë' WHERE id = 1; DELETE FROM people WHERE id = 2")
    counts = duckdb_workspace.run().counts
    assert (counts.updated, counts.deleted) == (1, 1)
    assert duckdb_workspace.fetch_rows("SELECT id, name FROM people") == [(1, "Zoë")]


def test_engine_without_triggers_raises_a_usage_error(example_engine, tmp_path):
    with pytest.raises(UsageError, match="writes no triggers"):
        get_triggers_class(create_source_database("s", "example://people.db", tmp_path))


@pytest.mark.parametrize(
    ("scheme", "source", "destination", "warehouse"),
    [
        ("duckdb", "generic", "duckdb", "duckdb"),
        ("postgres", "postgres", "postgres", "postgres"),
        ("postgresql+psycopg2", "postgres", "postgres", "postgres"),
        ("postgresql+pg8000", "generic", "generic", "postgres"),
        ("mariadb+pymysql", "mysql", "mysql", None),
        ("mysql+mysqlconnector", "generic", "mysql", None),
        ("sqlite+pysqlite", "sqlite", "sqlite", None),
        ("oracle+cx_oracle", "oracle", "oracle", None),
        ("mssql+pyodbc", "mssql", "mssql", None),
        ("ibm_db_sa", "db2", "db2", None),
        ("hana+hdbcli", "hana", "hana", None),
        ("firebird", "generic", "generic", None),
    ],
)
def test_scheme_selects_an_engine_for_each_role(scheme, source, destination, warehouse):
    url = f"{scheme}:///db"
    warehouse_engine = registry.find_warehouse_engine(url)
    assert registry.find_engine(url).name == source
    assert registry.find_destination_engine(url).name == destination
    assert (warehouse_engine and warehouse_engine.name) == warehouse
