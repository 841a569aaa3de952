"""Connection pooling, prefetching and retries in a run of several table jobs."""

import time

import pytest

from tests.jobs.tables.support import TableJobHarness
from tests.support.postgres import PASSWORD
from trailhouse import RunError
from trailhouse.jobs.tables import load as table_load
from trailhouse.runtime import runner

FROM_TRAILHOUSE_SESSIONS = (
    "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'trailhouse'"
)
TABLE_NAMES = [f"t{number}" for number in range(8)]


@pytest.fixture(autouse=True)
def short_retry_delay(monkeypatch):
    monkeypatch.setattr(runner, "INITIAL_RETRY_SECONDS", 0.01)


def configure_checksum_jobs(workspace, url, tables, **settings):
    jobs = {name: {"kind": "checksum", "source": "db", "table": name} for name in tables}
    workspace.configure(sources={"db": url}, jobs=jobs, **settings)


def create_views(source, tables, expression="1"):
    source.execute(*(f"CREATE VIEW {name} AS SELECT {expression} AS n" for name in tables))


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def prefetch_results(monkeypatch):
    """The result of each finished prefetch, by source table."""
    results = {}

    def record_prefetch(open_source, job, *arguments):
        results[job.table] = table_load.prefetch_source(open_source, job, *arguments)
        return results[job.table]

    monkeypatch.setattr("trailhouse.jobs.tables.base_kind.prefetch_source", record_prefetch)
    return results


def test_jobs_share_connections_and_prefetch(workspace, postgres, prefetch_results):
    create_views(postgres, TABLE_NAMES, "pg_backend_pid()")
    # A prefetch releases its connection at once, so these two must be slow to overlap.
    for name in TABLE_NAMES[1:3]:
        postgres.execute(f"CREATE OR REPLACE VIEW {name} AS SELECT pg_backend_pid() AS n FROM pg_sleep(1)")
    configure_checksum_jobs(workspace, postgres.url, TABLE_NAMES, parallel=3)

    def wait_for_prefetches(event):
        if event.job == TABLE_NAMES[0]:
            wait_until(lambda: prefetch_results.keys() >= {"t1", "t2"})

    run = workspace.project.run(progress=wait_for_prefetches)
    assert [(load.job, load.audit_sid) for load in run.loads] == [
        (name, audit_sid) for audit_sid, name in enumerate(TABLE_NAMES, 1)
    ]
    assert len({workspace.fetch_value(f"SELECT n FROM {name}") for name in TABLE_NAMES}) == 3
    wait_until(lambda: postgres.fetch_value(f"SELECT count(*) {FROM_TRAILHOUSE_SESSIONS}") == 0)


def test_discards_prefetch_older_than_concurrent_load(create_workspace, postgres, prefetch_results):
    workspace = create_workspace("postgres")
    postgres.execute("CREATE TABLE first AS SELECT 1 AS n", "CREATE TABLE second AS SELECT 1 AS n")
    configure_checksum_jobs(workspace, postgres.url, ["first", "second"])

    def run_second_job(event):
        if (event.job, event.done) == ("first", 0):
            wait_until(lambda: "second" in prefetch_results)
            postgres.execute("UPDATE second SET n = 2")
            workspace.run("second")

    workspace.project.run(progress=run_second_job)
    assert workspace.fetch_rows("SELECT _recordmode, n FROM second_changes") == [("N", 2)]


@pytest.mark.parametrize(("max_bytes", "expected"), [(table_load.MAX_PREFETCH_BYTES, 1), (0, 2)])
def test_prefetch_holds_no_snapshot_and_skips_large_table(
    duckdb_workspace, postgres, prefetch_results, monkeypatch, max_bytes, expected
):
    monkeypatch.setattr(table_load, "MAX_PREFETCH_BYTES", max_bytes)
    postgres.execute("CREATE TABLE first AS SELECT 1 AS n", "CREATE TABLE second AS SELECT 1 AS n")
    configure_checksum_jobs(duckdb_workspace, postgres.url, ["first", "second"])

    def replace_prefetched_rows(event):
        if (event.job, event.done) == ("first", 0):
            wait_until(lambda: "second" in prefetch_results)
            # TRUNCATE would wait for an open snapshot that has read the table.
            postgres.execute("TRUNCATE second", "INSERT INTO second VALUES (2)")

    duckdb_workspace.project.run(progress=replace_prefetched_rows)
    assert duckdb_workspace.fetch_column("SELECT n FROM second") == [expected]
    duckdb_workspace.run()
    assert duckdb_workspace.fetch_column("SELECT n FROM second") == [2]


def test_prefetched_job_detects_updates_and_deletes(duckdb_workspace, postgres, kind, prefetch_results):
    harness = TableJobHarness(duckdb_workspace, postgres, kind).create(rows=200)
    create_views(postgres, ["first"])
    cursor = {"cursor": "stamp"} if kind == "timestamp" else {}
    jobs = {
        "first": {"kind": "checksum", "source": "db", "table": "first"},
        "items": {"kind": kind, "source": "db", "table": "items", **cursor},
    }
    duckdb_workspace.configure(sources={"db": postgres.url}, jobs=jobs)
    duckdb_workspace.run()
    harness.update("name = 'new'", "id = 5")
    harness.execute("DELETE FROM items WHERE id = 7")
    prefetch_results.clear()
    harness.load = duckdb_workspace.run().loads[1]
    assert prefetch_results["items"] is not None
    assert (harness.fetch_changes(), harness.load.notes) == ([("R", 7, "row 7"), ("X", 5, "row 5"), ("", 5, "new")], ())
    assert harness.load.counts.rows_read < 200


def test_runs_with_connection_limit_of_one(duckdb_workspace, postgres):
    create_views(postgres, TABLE_NAMES)
    user = f"single_{postgres.url.rsplit('/', 1)[1]}"
    postgres.execute(
        f"CREATE USER {user} PASSWORD '{PASSWORD}' CONNECTION LIMIT 1",
        f"GRANT SELECT ON ALL TABLES IN SCHEMA public TO {user}",
    )
    configure_checksum_jobs(duckdb_workspace, postgres.url.replace("owner", user), TABLE_NAMES)
    assert duckdb_workspace.run().counts.inserted == len(TABLE_NAMES)
    assert duckdb_workspace.fetch_column("SELECT DISTINCT status FROM loads") == ["loaded"]


def test_limits_retries_after_source_disconnect(workspace, postgres):
    create_views(postgres, ["flaky", "after"])
    configure_checksum_jobs(workspace, postgres.url, ["flaky"], retries=2)
    pending_disconnects = [True]

    def disconnect_once(event):
        if not event.done and pending_disconnects:
            pending_disconnects.pop()
            postgres.execute(f"SELECT pg_terminate_backend(pid, 5000) {FROM_TRAILHOUSE_SESSIONS}")

    [load] = workspace.project.run(progress=disconnect_once).loads
    assert (load.counts.inserted, load.notes) == (1, ("lost its connection, and made 2 attempts",))
    create_views(postgres, ["fatal"], "pg_terminate_backend(pg_backend_pid())")
    configure_checksum_jobs(workspace, postgres.url, ["fatal", "after"], retries=2)
    with pytest.raises(RunError, match="fatal: Source db") as raised:
        workspace.run()
    assert [load.status for load in raised.value.run.loads] == ["failed", "loaded"]
    assert workspace.fetch_column("SELECT job FROM loads WHERE status = 'failed' ORDER BY audit_sid") == [
        "flaky",
        *["fatal"] * 3,
    ]


def test_retries_after_warehouse_disconnect(create_workspace, sqlite):
    workspace = create_workspace("postgres")
    create_views(sqlite, TABLE_NAMES[:2])
    configure_checksum_jobs(workspace, sqlite.url, TABLE_NAMES[:2])
    pending_disconnects = [True]

    def disconnect_once(_):
        if pending_disconnects:
            pending_disconnects.pop()
            workspace.execute(f"SELECT pg_terminate_backend(pid, 5000) {FROM_TRAILHOUSE_SESSIONS}")

    assert [load.counts.inserted for load in workspace.project.run(progress=disconnect_once).loads] == [1, 1]


def test_authentication_failure_is_not_retried_per_job(duckdb_workspace, postgres, server):
    def count_authentication_failures():
        return (server.directory / "log").read_text().count("password authentication failed")

    initial_failure_count = count_authentication_failures()
    configure_checksum_jobs(duckdb_workspace, postgres.url.replace(PASSWORD, "wrong-Tide-5"), TABLE_NAMES)
    with pytest.raises(RunError, match="password authentication failed") as raised:
        duckdb_workspace.run()
    assert (
        [load.status for load in raised.value.run.loads],
        count_authentication_failures() - initial_failure_count,
    ) == (["failed"] * len(TABLE_NAMES), 1)
