"""Full disks, and read-only directories and servers."""

import os
import random
import re
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pytest

from tests.support import fault_injection
from tests.support.files import configure_file_job, fetch_load_statuses, fetch_sales, write_inbox_file
from tests.support.harness import DatabaseHarness, ProjectHarness
from trailhouse.engines.duckdb import memory
from trailhouse.engines.postgres.warehouse import PostgresWarehouse

MEGABYTE = 1 << 20
DISK_FULL_PATTERN = "(No space left on device|File too large)"


class LimitedDisk:
    """A small tmpfs, if this user can mount one. Otherwise a file size limit simulates a full disk."""

    def __init__(self, directory):
        self.directory = directory
        self.is_mounted = self._mount("-t", "tmpfs", "tmpfs")

    def _mount(self, *options):
        command = ["mount", *options, self.directory]
        return os.geteuid() == 0 and subprocess.run(command, capture_output=True).returncode == 0

    def run(self, workspace, size_bytes, *faults, **options):
        """Run a command with the disk's capacity limited to `size_bytes`."""
        if not self.is_mounted:
            return fault_injection.run_with_faults(
                workspace, partial(fault_injection.limit_file_size, size_bytes), *faults, **options
            )
        assert self._mount("-o", f"remount,size={size_bytes}")
        result = fault_injection.run_with_faults(workspace, *faults, **options)
        assert self._mount("-o", "remount,size=1g")
        return result


@pytest.fixture
def disk():
    with tempfile.TemporaryDirectory(prefix="trailhouse-") as name:  # Accessible to the server's OS user.
        disk = LimitedDisk(Path(name))
        yield disk
        if disk.is_mounted:
            subprocess.run(["umount", "--lazy", disk.directory], check=True)


def write_large_file(workspace, name, megabytes):
    """Write an inbox file of random 1,000-byte rows, and return the row count."""
    generator = random.Random(1)
    write_inbox_file(
        workspace,
        name,
        *(f"{row_id},0,{generator.randbytes(500).hex()}" for row_id in range(megabytes * 1000)),
        header="id,amount,x",
    )
    return megabytes * 1000


def load_first_file(workspace, **settings):
    workspace.configure(jobs={"sales": {"kind": "file", "files": "inbox/*.csv", "reupload": "append"}}, **settings)
    write_inbox_file(workspace, "a", "1,10")
    workspace.run()
    return workspace


def assert_handled_error(result, pattern):
    assert result.exit_code == 1 and "Traceback" not in result.output and "Unexpected" not in result.output, (
        result.output
    )
    assert re.search(pattern, result.output), result.output


def assert_next_run_completes(workspace, row_count):
    assert workspace.fetch_value("SELECT count(*) FROM sales") == 1
    workspace.run()
    assert workspace.fetch_value("SELECT count(*) FROM sales") == 1 + row_count


def test_failed_duckdb_creation_leaves_no_file(disk, tmp_path):
    workspace = ProjectHarness("duckdb", disk.directory / "warehouse.duckdb", tmp_path)
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "1,10")
    assert_handled_error(disk.run(workspace, 4096), f"{DISK_FULL_PATTERN}.*Free some space")
    assert list(disk.directory.iterdir()) == []


def test_duckdb_disk_full_during_load_and_compaction(disk, tmp_path):
    workspace = load_first_file(ProjectHarness("duckdb", disk.directory / "warehouse.duckdb", tmp_path))
    row_count = write_large_file(workspace, "b", 8)
    assert_handled_error(disk.run(workspace, 5 * MEGABYTE), f"{DISK_FULL_PATTERN}.*Free some space")
    assert_next_run_completes(workspace, row_count)
    size_bytes = Path(workspace.location).stat().st_size + MEGABYTE if disk.is_mounted else 2 * MEGABYTE
    result = disk.run(workspace, size_bytes, arguments=["prune", "--keep", "1d", "--yes"])
    assert_handled_error(result, f"until prune is run again.*{DISK_FULL_PATTERN}")
    assert workspace.fetch_value("SELECT count(*) FROM sales") == 1 + row_count
    assert [path.name for path in disk.directory.iterdir()] == ["warehouse.duckdb"]


def test_failed_checkpoint_after_commit_reports_loaded(disk, tmp_path):
    if not disk.is_mounted:
        pytest.skip("requires a tmpfs shared by the WAL and the database file")
    workspace = load_first_file(ProjectHarness("duckdb", disk.directory / "warehouse.duckdb", tmp_path))
    row_count = write_large_file(workspace, "b", 18)
    result = disk.run(workspace, 24 * MEGABYTE, arguments=["load", "inbox/b.csv", "--table", "sales"])
    assert Path(f"{workspace.location}.wal").stat().st_size > 16 * MEGABYTE
    assert result.exit_code == 0, result.output
    assert workspace.fetch_value("SELECT count(*) FROM sales") == 1 + row_count


def test_disk_full_at_commit_is_not_retried(disk, tmp_path):
    workspace = ProjectHarness("duckdb", disk.directory / "warehouse.duckdb", tmp_path)
    source = DatabaseHarness("sqlite", tmp_path / "s.db")
    workspace.configure(sources={"s": source.url}, jobs={"sales": {"kind": "checksum", "source": "s", "table": "t"}})
    source.execute("CREATE TABLE t (v text)", "INSERT INTO t VALUES ('')")
    workspace.run()
    numbers_cte = "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM r WHERE n < 5000)"
    source.execute(f"INSERT INTO t {numbers_cte} SELECT hex(randomblob(500)) FROM r")
    result = disk.run(workspace, Path(workspace.location).stat().st_size + MEGABYTE)
    assert_handled_error(result, f"{DISK_FULL_PATTERN}.*Free some space")
    assert "attempts" not in result.output
    assert_next_run_completes(workspace, 5000)


def reduce_duckdb_memory():
    # MonkeyPatch fails on an unknown attribute. The child process exits, so nothing needs restoring.
    patch = pytest.MonkeyPatch()
    patch.setattr(memory, "_PYTHON_BYTES", 1 << 40)
    patch.setattr(memory, "_MIN_SHARE_BYTES", 24 * MEGABYTE)
    patch.setattr(memory, "_BYTES_PER_THREAD", 24 * MEGABYTE)


def test_duckdb_disk_full_during_spill(disk, tmp_path):
    workspace = ProjectHarness("duckdb", disk.directory / "warehouse.duckdb", tmp_path)
    configure_file_job(workspace, key="id")
    write_inbox_file(workspace, "a", "-1,10")
    workspace.run()
    row_count = write_large_file(workspace, "b", 30)
    assert_handled_error(
        disk.run(workspace, 8 * MEGABYTE, reduce_duckdb_memory), r"warehouse\.duckdb\.tmp.*Free some|free some disk"
    )
    assert_next_run_completes(workspace, row_count)


def test_postgres_disk_full_during_load(disk, create_workspace, server):
    if not disk.is_mounted:
        pytest.skip("requires a tmpfs for the tablespace")
    workspace = create_workspace("postgres")
    shutil.chown(disk.directory, server.directory.owner())
    server.execute_as_admin(f"CREATE TABLESPACE small LOCATION '{disk.directory}'")
    workspace.execute(f"ALTER DATABASE {workspace.location.rsplit('/', 1)[1]} SET default_tablespace = small")
    row_count = write_large_file(load_first_file(workspace), "b", 4)
    assert_handled_error(
        disk.run(workspace, 2 * MEGABYTE), f"{DISK_FULL_PATTERN}.* Free some space on the server's disk"
    )
    assert_next_run_completes(workspace, row_count)
    server.drop_database(workspace.location)
    server.execute_as_admin("DROP TABLESPACE small")


def test_postgres_temp_file_limit_exceeded(create_workspace):
    workspace = create_workspace("postgres")
    configure_file_job(workspace, key="id")
    write_inbox_file(workspace, "a", "-1,10")
    workspace.run()
    row_count = write_large_file(workspace, "b", 1)
    limited_url = f"{workspace.location}?options=-c%20temp_file_limit%3D0"
    result = fault_injection.run_with_faults(workspace, reduce_work_mem, arguments=["run", "--warehouse", limited_url])
    assert_handled_error(result, "temp_file_limit.*Increase that setting")
    assert_next_run_completes(workspace, row_count)


def reduce_work_mem():
    PostgresWarehouse.analyze_table = lambda self, _: self.execute("SET work_mem = '64kB'")


def test_spool_directory_full(workspace, disk):
    row_count = write_large_file(load_first_file(workspace), "b", 6)
    result = disk.run(workspace, 5 * MEGABYTE, partial(fault_injection.force_spool_to_disk, disk.directory))
    assert_handled_error(result, f"{DISK_FULL_PATTERN}.*TMPDIR")
    assert fetch_load_statuses(workspace)[1:] == [("inbox/b.csv", "failed")]
    assert_next_run_completes(workspace, row_count)


@pytest.mark.parametrize("file_mode", [0o444, 0o666])
def test_duckdb_in_read_only_directory(tmp_path, file_mode):
    """Reads succeed, and a load fails with an explanation."""
    workspace = load_first_file(ProjectHarness("duckdb", tmp_path / "read_only/warehouse.duckdb", tmp_path))
    write_inbox_file(workspace, "b", "2,20")
    Path(workspace.location).chmod(file_mode)
    (tmp_path / "read_only").chmod(0o555)
    assert_handled_error(
        fault_injection.run_with_faults(workspace, fault_injection.drop_capabilities),
        "Permission denied.*Give this user write access",
    )
    assert (
        fault_injection.run_with_faults(
            workspace, fault_injection.drop_capabilities, arguments=["feed", "requests"]
        ).exit_code
        == 0
    )
    result = fault_injection.run_with_faults(
        workspace, fault_injection.drop_capabilities, arguments=["feed", "pull", "sales", "--format", "csv"]
    )
    assert (result.exit_code, "1,10," in result.output) == (0, True), result.output
    (tmp_path / "read_only").chmod(0o755)
    Path(workspace.location).chmod(0o644)
    assert_next_run_completes(workspace, 1)


def test_read_only_project_directory(workspace):
    """The file loads, and the log and archive failures are reported."""
    workspace.directory /= "project"
    configure_file_job(workspace, archive="done", settle="0", log_folder="logs")
    write_inbox_file(workspace, "a", "1,10")
    workspace.write_file("output.txt", "")
    workspace.directory.chmod(0o555)
    result = fault_injection.run_with_faults(workspace, fault_injection.drop_capabilities)
    assert_handled_error(result, "(?s)could not write the log.*is loaded, but cannot be moved.*Permission denied")
    workspace.directory.chmod(0o755)
    workspace.run()
    assert (fetch_sales(workspace), (workspace.directory / "done/a.csv").exists()) == ([(1, 10)], True)


def test_read_only_server_rejects_load_and_allows_pull(create_workspace):
    workspace = load_first_file(create_workspace("postgres"))
    write_inbox_file(workspace, "b", "2,20")
    read_only_url = f"{workspace.location}?options=-c%20default_transaction_read_only%3Don"
    assert_handled_error(
        fault_injection.run_with_faults(workspace, arguments=["run", "--warehouse", read_only_url]),
        "read-only transaction",
    )
    assert (
        fault_injection.run_with_faults(
            workspace, arguments=["feed", "pull", "sales", "--warehouse", read_only_url]
        ).exit_code
        == 0
    )
    assert_next_run_completes(workspace, 1)
