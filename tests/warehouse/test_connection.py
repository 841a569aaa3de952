"""Opening a warehouse: format checks, locks, credentials and read-only queries."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal

import pytest

import trailhouse
from tests.support import postgres
from tests.support.files import configure_file_job, fetch_sales, write_inbox_file
from trailhouse import RunError, TrailhouseError, UsageError, WarehouseError
from trailhouse.config import Config
from trailhouse.warehouse import connect_warehouse, migrations
from trailhouse.warehouse.migrations import runner as migration_runner


@pytest.fixture
def loaded_project(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "1,10")
    workspace.run()
    return workspace


def test_rejects_newer_format_without_writing(loaded_project):
    loaded_project.execute("UPDATE _trailhouse.meta SET format = 99")
    write_inbox_file(loaded_project, "b", "2,20")
    for command in (loaded_project.run, loaded_project.project.loads):
        with pytest.raises(TrailhouseError, match=r"format 99.*Upgrade Trailhouse"):
            command()
    assert loaded_project.fetch_value("SELECT count(*) FROM dim_audit") == 1


def test_migration_is_atomic_and_runs_once(loaded_project, monkeypatch):
    steps = [lambda warehouse: warehouse.execute("CREATE TABLE added (n integer)")] * 2
    next_format = migrations.CURRENT_FORMAT + 1
    for module in (migrations, migration_runner):
        monkeypatch.setattr(module, "CURRENT_FORMAT", next_format)
    monkeypatch.setattr(migration_runner, "list_steps", lambda format_version: steps)
    with pytest.raises(RunError, match="already exists"):
        loaded_project.run()
    with pytest.raises(WarehouseError, match="older format"):
        loaded_project.project.loads()
    steps.pop()
    loaded_project.run()
    loaded_project.run()
    assert loaded_project.fetch_value("SELECT format FROM _trailhouse.meta") == next_format


def test_serializes_concurrent_runs_of_one_job(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "1,10")
    with ThreadPoolExecutor(3) as executor:
        results = list(executor.map(lambda _: workspace.run_command("run"), range(3)))
    assert [result.returncode for result in results] == [0, 0, 0]
    assert fetch_sales(workspace) == [(1, 10)]
    assert workspace.fetch_value("SELECT count(*) FROM loads") == 1


def test_lock_timeout_error_names_lock_holder(workspace):
    workspace.configure(lock_timeout="200ms", jobs={"sales": {"kind": "file", "files": "inbox/*"}})
    write_inbox_file(workspace, "a", "1,10")
    results = []

    def start_second_run(_):
        if not results:
            results.append(workspace.run_command("run"))

    workspace.project.run(progress=start_second_run)
    [result] = results
    assert result.returncode == 1
    assert ("(PID " if workspace.engine == "duckdb" else "server process") in result.stderr
    assert "lock_timeout" in result.stderr


def test_different_jobs_run_concurrently_on_postgres(create_workspace):
    harness = create_workspace("postgres")
    jobs = ["one", "two"]
    harness.configure(jobs={name: {"kind": "file", "files": "inbox/*"} for name in jobs})
    write_inbox_file(harness, "a", "1,10")
    barrier = threading.Barrier(2, timeout=60)

    def wait_for_other_job(progress):
        if not progress.done:
            barrier.wait()

    with ThreadPoolExecutor(2) as executor:
        list(executor.map(lambda job: harness.project.run(job, progress=wait_for_other_job), jobs))
    assert harness.fetch_column("SELECT audit_sid FROM loads WHERE status = 'loaded' ORDER BY 1") == [1, 2]


@pytest.mark.parametrize(
    "statement",
    ["DELETE FROM sales", "SELECT 1; DROP TABLE rejects", "WITH d AS (DELETE FROM sales RETURNING 1) SELECT * FROM d"],
)
def test_sql_rejects_write_statement(loaded_project, statement):
    with pytest.raises(TrailhouseError):
        loaded_project.project.sql(statement)
    assert fetch_sales(loaded_project) == [(1, 10)]
    assert len(loaded_project.project.rejects()) == 0


def test_sql_returns_exact_typed_values(loaded_project):
    query = (
        "SELECT 5000000000.000001 AS n, '' AS blank, CAST(NULL AS text) AS nothing, DATE '2024-01-31' AS day; -- end"
    )
    assert list(loaded_project.project.sql(query)) == [
        {"n": Decimal("5000000000.000001"), "blank": "", "nothing": None, "day": date(2024, 1, 31)}
    ]


def test_read_command_creates_no_warehouse(workspace):
    configure_file_job(workspace)
    with pytest.raises(UsageError, match="Run a job first"):
        workspace.project.loads()
    assert [path.name for path in workspace.directory.iterdir()] == ["trailhouse.yml"]


def test_rejects_name_collision_with_user_table(workspace):
    workspace.execute("CREATE TABLE sales_history (n integer)")
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "1,10")
    with pytest.raises(RunError, match="sales_history that is not this job's"):
        workspace.run()


def test_authentication_error_has_no_password_or_traceback(create_workspace):
    harness = create_workspace("postgres")
    harness.location = harness.location.replace(postgres.PASSWORD, "wrong-Secret-5")
    configure_file_job(harness)
    for command in ("run", "loads"):
        result = harness.run_command(command)
        assert result.returncode == 1
        assert "password authentication failed" in result.stderr
        assert "wrong-Secret-5" not in result.stderr + result.stdout
        assert "Traceback" not in result.stderr
    assert "wrong-Secret-5" not in repr(harness.project.config)


def test_widening_preserves_view_grants(create_workspace):
    harness = create_workspace("postgres")
    configure_file_job(harness)
    write_inbox_file(harness, "a", "1,10")
    harness.run()
    harness.execute("GRANT SELECT ON sales_changes TO pg_monitor")
    write_inbox_file(harness, "b", "2,0.5")
    harness.run()
    assert harness.fetch_value("SELECT has_table_privilege('pg_monitor', 'sales_changes', 'SELECT')")


def test_extension_autoinstall_is_disabled(duckdb_workspace):
    configure_file_job(duckdb_workspace)
    write_inbox_file(duckdb_workspace, "a", "1,10")
    duckdb_workspace.run()
    query = "SELECT current_setting('autoinstall_known_extensions') AS install"
    assert list(trailhouse.open(duckdb_workspace.directory).sql(query)) == [{"install": False}]


def test_rejects_write_from_session_without_locks(create_postgres_database, tmp_path):
    config = Config(warehouse=create_postgres_database())
    with (
        connect_warehouse(config, tmp_path, write=True) as warehouse,
        connect_warehouse(config, tmp_path, write=True) as other_warehouse,
    ):
        warehouse.connection = other_warehouse.connection  # Simulates a pooler in transaction mode.
        with pytest.raises(WarehouseError, match="pool in session mode"), warehouse.transaction():
            warehouse.execute("CREATE TABLE t (n int)")
        assert other_warehouse.get_schema("t") is None
