"""The warehouse's DuckDB settings are temporary, and compatible with the calling program's own connections."""

import subprocess
import sys
from contextlib import closing

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.harness import DatabaseHarness
from trailhouse.config import Config
from trailhouse.warehouse import connect_warehouse

SETTINGS_QUERY = "SELECT name, value FROM duckdb_settings()"


@pytest.mark.parametrize("write", [True, False])
def test_caller_can_connect_while_warehouse_is_open(duckdb_workspace, write):
    duckdb_workspace.execute("CREATE TABLE t AS SELECT 7 AS n")
    with (
        connect_warehouse(Config(), duckdb_workspace.directory, write=write),
        duckdb.connect(duckdb_workspace.location, read_only=not write) as caller_connection,
    ):
        assert caller_connection.execute("FROM t").fetchall() == [(7,)]


@pytest.mark.parametrize("read_only", [True, False])
def test_caller_keeps_file_lock_after_warehouse_closes(duckdb_workspace, read_only):
    duckdb_workspace.execute("CREATE TABLE t AS SELECT 7 AS n")
    with closing(duckdb.connect(duckdb_workspace.location, read_only)):
        with connect_warehouse(Config(), duckdb_workspace.directory, write=False) as warehouse:
            assert warehouse.fetch_all("FROM t") == [(7,)]
        writer_command = [
            sys.executable,
            "-c",
            "import duckdb, sys; duckdb.connect(sys.argv[1])",
            duckdb_workspace.location,
        ]
        assert "lock" in subprocess.run(writer_command, capture_output=True, text=True).stderr


def test_restores_caller_settings(duckdb_workspace):
    duckdb_workspace.configure(
        sources={"s": "sqlite:///s.db"}, jobs={"t": {"kind": "checksum", "source": "s", "table": "t"}}
    )
    DatabaseHarness("sqlite", duckdb_workspace.directory / "s.db").execute("CREATE TABLE t AS SELECT 1 AS n")
    with closing(duckdb.connect(duckdb_workspace.location)) as caller_connection:
        caller_connection.execute("SET memory_limit = '3GiB'; SET threads = 7")
        original_settings = caller_connection.execute(SETTINGS_QUERY).fetchall()
        duckdb_workspace.run()
        duckdb_workspace.project.loads()
        assert caller_connection.execute(SETTINGS_QUERY).fetchall() == original_settings


def test_zstd_applies_only_to_job_with_long_strings(duckdb_workspace):
    table_sizes = {"long": (600, 1000), "short": (130_000, 1)}
    for name, (row_count, repeat_count) in table_sizes.items():
        table = pa.table({"v": [f"{index:07} " * repeat_count for index in range(row_count)]})
        pq.write_table(table, duckdb_workspace.directory / f"{name}.parquet")
    duckdb_workspace.configure(jobs={name: {"kind": "file", "files": f"{name}.parquet"} for name in table_sizes})
    duckdb_workspace.project.run()
    compression_query = "SELECT DISTINCT compression FROM pragma_storage_info('{}') WHERE segment_type = 'VARCHAR'"
    assert duckdb_workspace.fetch_column(compression_query.format("long")) == ["ZSTD"]
    assert duckdb_workspace.fetch_column(compression_query.format("short")) == ["DICT_FSST"]
