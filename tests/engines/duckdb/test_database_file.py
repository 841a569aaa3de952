"""A DuckDB warehouse file is recognized by its content, not by its extension."""

from contextlib import closing

import duckdb
import pytest

import trailhouse
from tests.support.harness import DatabaseHarness


@pytest.fixture
def csv_path(tmp_path):
    path = tmp_path / "sales.csv"
    path.write_text("id,name\n1,x\n")
    return path


@pytest.mark.parametrize("file_name", ["other.csv", "campus.db", "campus.duckdb"])
def test_rejects_other_format_without_modifying_file(tmp_path, csv_path, file_name):
    for sqlite_name in ("campus.db", "campus.duckdb"):
        DatabaseHarness("sqlite", tmp_path / sqlite_name).execute("CREATE TABLE t (id int)")
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    warehouse_path = tmp_path / file_name
    original_bytes = warehouse_path.read_bytes()
    with pytest.raises(trailhouse.TrailhouseError, match="is not a DuckDB database"):
        trailhouse.open(warehouse=warehouse_path).load(csv_path, table="sales")
    assert warehouse_path.read_bytes() == original_bytes


def test_accepts_any_extension_while_caller_has_file_open(tmp_path, csv_path):
    warehouse_path = tmp_path / "custom.db"
    project = trailhouse.open(warehouse=warehouse_path)
    project.load(csv_path, table="first")
    with closing(duckdb.connect(warehouse_path)) as caller_connection:
        project.load(csv_path, table="second")
        rows = caller_connection.execute("SELECT id FROM first UNION ALL SELECT id FROM second").fetchall()
        assert rows == [(1,), (1,)]
