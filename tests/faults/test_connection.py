"""Server restarts and dropped connections."""

import threading

import pytest

import trailhouse
from tests.support import postgres
from tests.support.files import configure_file_job, fetch_load_statuses, fetch_sales, write_inbox_file
from tests.support.harness import DatabaseHarness, ProjectHarness
from tests.support.proxy import run_disconnecting_proxy
from trailhouse import RunError
from trailhouse.runtime import runner

COMMIT_MARKERS = ('INSERT INTO "public"."feed_requests"', "COMMIT")
EXPECTED_ROWS = [(1, 10), (2, 20)]


@pytest.fixture(autouse=True)
def short_retry_delay(monkeypatch):
    monkeypatch.setattr(runner, "INITIAL_RETRY_SECONDS", 0.01)


@pytest.fixture
def postgres_project(create_workspace):
    workspace = create_workspace("postgres")
    configure_file_job(workspace, reupload="append", log_folder="logs")
    write_inbox_file(workspace, "a", "1,10")
    write_inbox_file(workspace, "b", "2,20")
    return workspace


@pytest.mark.parametrize(
    ("markers", "options", "expected_failures"),
    [
        (["CREATE SCHEMA"], {}, 0),
        (["PGCOPY"], {}, 1),
        (COMMIT_MARKERS, {}, 1),
        (COMMIT_MARKERS, {"close_server_socket": False}, 1),
        (COMMIT_MARKERS, {"forward_last_message": True}, 0),
        (COMMIT_MARKERS, {"forward_last_message": True, "close_server_socket": False}, 0),
    ],
)
def test_run_retries_and_loads_each_file_once(postgres_project, server, markers, options, expected_failures):
    with run_disconnecting_proxy(server, postgres_project.location, *markers, **options) as url:
        run = trailhouse.open(postgres_project.directory, warehouse=url).run()
    assert [(load.file, load.status) for load in run.loads] == [("inbox/a.csv", "loaded"), ("inbox/b.csv", "loaded")]
    assert run.loads[-1].notes == ("lost its connection, and made 2 attempts",)
    assert [status for _, status in fetch_load_statuses(postgres_project)] == ["failed"] * expected_failures + [
        "loaded"
    ] * 2
    assert fetch_sales(postgres_project) == EXPECTED_ROWS


def test_ad_hoc_load_reports_commit_outcome(postgres_project, server):
    """A disconnect during COMMIT never loads the file twice."""

    def load_through_proxy(**options):
        with run_disconnecting_proxy(server, postgres_project.location, *COMMIT_MARKERS, **options) as url:
            return trailhouse.open(postgres_project.directory, warehouse=url).load(
                postgres_project.directory / "inbox/a.csv", table="sales"
            )

    assert load_through_proxy(forward_last_message=True).counts.inserted == 1
    with pytest.raises(RunError, match=r"that the server is up, then run again\.$"):
        load_through_proxy()
    assert fetch_sales(postgres_project) == [(1, 10)]
    with pytest.raises(RunError, match="Load 3 was being committed, and may have been"):
        load_through_proxy(forward_last_message=True, refuse_reconnects=True)
    assert [status for _, status in fetch_load_statuses(postgres_project)] == ["loaded", "failed", "loaded"]


def test_disconnected_dry_run_commits_nothing(postgres_project, server):
    postgres_project.run()
    write_inbox_file(postgres_project, "c", "3,30")
    with run_disconnecting_proxy(server, postgres_project.location, "PGCOPY") as url:
        assert trailhouse.open(postgres_project.directory, warehouse=url).run(dry_run=True).counts.inserted == 1
    assert (fetch_sales(postgres_project), len(fetch_load_statuses(postgres_project))) == (EXPECTED_ROWS, 2)


def test_retries_after_source_disconnect(workspace, server, create_postgres_database):
    source = DatabaseHarness("postgres", create_postgres_database())
    source.execute("CREATE TABLE sales (id int PRIMARY KEY, amount int)", "INSERT INTO sales VALUES (1, 10), (2, 20)")
    with run_disconnecting_proxy(server, source.url, "TO STDOUT", forward_last_message=True) as url:
        workspace.configure(sources={"db": url}, jobs={"sales": {"kind": "checksum", "source": "db", "table": "sales"}})
        workspace.run()
    assert fetch_sales(workspace) == EXPECTED_ROWS


@pytest.fixture(scope="module")
def restartable_server():
    with postgres.run_postgres_server(fsync="off", shared_buffers="1MB") as server:
        yield server


def build_restart_callback(server, monkeypatch, retry_count):
    """Return a progress callback that stops `server` once. It restarts after `retry_count` retry delays."""
    stopped = threading.Event()
    retry_delays = []

    def stop_server(_):
        if not stopped.is_set():
            stopped.set()
            server.stop()

    def record_delay(seconds):
        retry_delays.append(seconds)
        if len(retry_delays) == retry_count:
            server.start()

    monkeypatch.setattr(runner, "sleep", record_delay)
    return stop_server


def test_retries_until_warehouse_restarts(restartable_server, tmp_path, monkeypatch):
    workspace = ProjectHarness("postgres", restartable_server.create_database(), tmp_path)
    configure_file_job(workspace, reupload="append")
    write_inbox_file(workspace, "a", "1,10")
    workspace.run()
    write_inbox_file(workspace, "b", "2,20")
    [load] = workspace.project.run(
        progress=build_restart_callback(restartable_server, monkeypatch, retry_count=3)
    ).loads
    assert (load.notes, fetch_sales(workspace)) == (("lost its connection, and made 4 attempts",), EXPECTED_ROWS)


def test_retries_until_source_restarts(workspace, restartable_server, monkeypatch):
    source = DatabaseHarness("postgres", restartable_server.create_database())
    source.execute("CREATE TABLE sales (id int PRIMARY KEY, amount int)", "INSERT INTO sales VALUES (1, 10), (2, 20)")
    workspace.configure(
        sources={"db": source.url}, jobs={"sales": {"kind": "checksum", "source": "db", "table": "sales"}}
    )
    [load] = workspace.project.run(
        progress=build_restart_callback(restartable_server, monkeypatch, retry_count=2)
    ).loads
    assert (load.notes, fetch_sales(workspace)) == (("lost its connection, and made 3 attempts",), EXPECTED_ROWS)
