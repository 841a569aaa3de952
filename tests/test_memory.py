"""Batches are bounded in bytes, so large records need no more memory than small ones."""

import random
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from trailhouse import WarehouseError
from trailhouse.config import Config
from trailhouse.engines.duckdb import warehouse as duckdb
from trailhouse.warehouse import connect_warehouse

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")


def measure_peak_gibibytes(workspace):
    script = "import trailhouse; trailhouse.open().run(); print(open('/proc/self/status').read().split('VmHWM:')[1])"
    result = subprocess.run([sys.executable, "-c", script], cwd=workspace.directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return int(result.stdout.split()[0]) / 2**20


def write_logs(workspace, name, row_ids, field_count):
    """Write an export with one 1 MB audit log per row id, divided evenly among `field_count` values."""
    value_size = 1_000_000 // field_count
    generator = random.Random(1)
    header = b"%d*C%d" % (len(str(field_count)) + 1, field_count)
    with pa.CompressedOutputStream(workspace.write_file(f"exports/{name}.csv.zst", b""), "zstd") as file:
        file.write(b"ROW_ID,RECORD_ID,OPERATION_DT,AUDIT_LOG\n")
        for row_id in row_ids:
            random_text = generator.randbytes(10_000).hex().encode() * 50
            values = b"".join(
                b"%d*%s" % (value_size, random_text[offset : offset + value_size])
                for offset in range(0, len(random_text), value_size)
            )
            file.write(
                b"%d,R,2024-01-31,%s%s%s\n"
                % (row_id, header + b"1*A" * field_count, header.replace(b"C", b"N"), values)
            )


def measure_peak_memory_for_logs(workspace, megabytes):
    write_logs(workspace, "a", range(megabytes), field_count=1000)
    peak = measure_peak_gibibytes(workspace)
    assert workspace.fetch_value("SELECT count(*) FROM trail") == megabytes * 1000
    return peak


def test_large_logs_load_under_minimum_memory_limit(workspace):
    """`scripts/soak` loads 2 GB of them under the default limit."""
    workspace.configure(memory_limit="512MiB", jobs={"trail": {"kind": "siebel", "files": "exports/*"}})
    assert measure_peak_memory_for_logs(workspace, 400) < {"duckdb": 1.1, "postgres": 0.85}[workspace.engine]


def test_large_values_exceeding_duckdb_memory_limit(duckdb_workspace):
    duckdb_workspace.configure(memory_limit="512MiB", jobs={"trail": {"kind": "siebel", "files": "exports/*"}})
    for name, row_ids in {"a": range(300), "b": range(295, 305)}.items():
        write_logs(duckdb_workspace, name, row_ids, field_count=1)
        duckdb_workspace.run()
    assert list(duckdb_workspace.project.sql("SELECT sum(length(new_value)) AS n FROM trail")) == [{"n": 305_000_000}]


def test_wide_table_exceeding_duckdb_memory_limit(duckdb_workspace):
    duckdb_workspace.configure(memory_limit="512MiB", jobs={"wide": {"kind": "file", "files": "wide.parquet"}})
    values = pa.array(range(40_000))
    pq.write_table(
        pa.table({f"c{index}": values for index in range(450)}),
        duckdb_workspace.directory / "wide.parquet",
        use_dictionary=False,
    )
    duckdb_workspace.run()
    assert list(duckdb_workspace.project.sql("SELECT max(c449) AS n FROM wide")) == [{"n": 39_999}]


def test_scattered_deletes_commit_and_survive_kill(duckdb_workspace):
    row_count = 36_000_000
    script = f"""if True:
        import os, pathlib, trailhouse.config, trailhouse.warehouse
        config = trailhouse.config.Config(memory_limit="512MiB")
        with trailhouse.warehouse.connect_warehouse(config, pathlib.Path(), write=True) as warehouse:
            warehouse.execute("CREATE TABLE t AS SELECT range AS n FROM range({row_count})")
            with warehouse.transaction():
                warehouse.delete_rows(warehouse.names.qualify_public("t"), "n % 2000 = 0")
            os._exit(0)
    """
    subprocess.run([sys.executable, "-c", script], cwd=duckdb_workspace.directory, check=True)
    duckdb_workspace.configure(memory_limit="512MiB")
    assert list(duckdb_workspace.project.sql("SELECT count(*) AS n FROM t")) == [{"n": row_count - row_count // 2000}]


def test_lookup_memory_limit_is_temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(duckdb, "LOOKUP_LIMIT_MIN_FILE_BYTES", 0)
    limit_query = "SELECT current_setting('memory_limit')"
    keys_query = "(SELECT 1)"
    with connect_warehouse(Config(), tmp_path, write=True) as warehouse:
        warehouse.execute("CREATE TABLE light AS SELECT 'x' AS v; CREATE TABLE heavy AS SELECT repeat('x', 99999) AS v")
        default_limit = warehouse.fetch_all(limit_query)
        with warehouse.limit_lookup_memory("heavy", keys_query):
            assert warehouse.fetch_all(limit_query) == default_limit
        with (
            pytest.raises(WarehouseError, match="stop"),
            warehouse.transaction(),
            warehouse.limit_lookup_memory("light", keys_query),
        ):
            assert float(warehouse.fetch_all(limit_query)[0][0].removesuffix(" MiB")) < 60
            warehouse.fetch_all("SELECT error('stop')")
        assert warehouse.fetch_all(limit_query) == default_limit
