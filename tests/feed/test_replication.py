"""`pull_into` replicates a job's table to another database."""

from datetime import date, datetime
from decimal import Decimal

import pytest

from tests.feed.support import configure_feed_jobs, create_feed, load_table_snapshot, select_columns, serve_feed
from tests.support.harness import DatabaseHarness
from tests.support.postgres import PASSWORD
from trailhouse import TrailhouseError, UsageError
from trailhouse.feed import Feed, Server
from trailhouse.operations.demo.consumer import CONSUMER_DATABASE, pull_into_consumer_database

REPLICA_QUERY = "SELECT id, qty FROM stock ORDER BY id"


@pytest.fixture(params=["duckdb", "postgres", "sqlite", "mariadb", "general"])
def target(request, create_source, tmp_path):
    if request.param != "duckdb":
        return create_source(request.param)
    database = DatabaseHarness("duckdb", tmp_path / "target.duckdb")
    database.url = f"duckdb:///{database.location}"
    return database


@pytest.fixture
def sqlite_target(create_source):
    return create_source("sqlite")


def create_subscribed_feed(workspace, **options):
    feed = configure_feed_jobs(workspace, **options)
    feed.add_consumer("bi", ["stock"])
    return feed


def test_replicates_rows_and_schema_changes(duckdb_workspace, target):
    feed = create_subscribed_feed(duckdb_workspace, key=["code"])

    def replicate_rows(*rows, header):
        sid = load_table_snapshot(duckdb_workspace, *rows, header=header)
        assert feed.pull_into(target.url, "stock", "bi").through == sid
        assert target.fetch_value("SELECT audit_sid FROM trailhouse_positions") == sid
        return sorted(target.fetch_rows(f"SELECT {header} FROM stock"), key=lambda row: row[0] or "")

    assert replicate_rows("a,1,", "A,2,", ",3,", header="code,qty,n") == [
        (None, 3, None),
        ("A", 2, None),
        ("a", 1, None),
    ]
    rows = replicate_rows("a,1,,:x 100% 東京😀", ',4,,""', header="code,qty,n,note")
    assert rows == [(None, 4, None, ""), ("a", 1, None, ":x 100% 東京😀")]
    precise_value, header = "12345678901234567890.123456789", "code,qty,n,day,updated_at"
    unchanged_row, inserted_row = replicate_rows(
        "a,1,,,", f"b,{precise_value},7,2024-02-29,2024-02-29 10:00:00.000001", header=header
    )
    assert (Decimal(unchanged_row[1]), Decimal(inserted_row[1]), inserted_row[2]) == (1, Decimal(precise_value), 7)
    assert [str(value) for value in inserted_row[3:]] == [
        str(date(2024, 2, 29)),
        str(datetime(2024, 2, 29, 10, 0, 0, 1)),
    ]
    assert select_columns(feed.consumers(), ["pending"]) == [(0,)]


def test_sqlite_stores_times_and_decimals_as_text(duckdb_workspace, sqlite_target):
    feed = create_subscribed_feed(duckdb_workspace)
    header = "id,qty,tiny,day,clock,zoned"
    load_table_snapshot(
        duckdb_workspace, "1,0.000001,0.00000001,2024-02-29,10:00:01,2024-02-29 10:00:00+01", "2,0,0,,,", header=header
    )
    feed.pull_into(sqlite_target.url, "stock", "bi")
    assert sqlite_target.fetch_rows(f"SELECT {header} FROM stock ORDER BY id") == [
        (1, "0.000001", "0.00000001", "2024-02-29", "10:00:01.000000", "2024-02-29 09:00:00.000000"),
        (2, "0.000000", "0.00000000", None, None, None),
    ]


def test_failed_pull_rolls_back_and_records_failure(duckdb_workspace, target):
    feed = create_subscribed_feed(duckdb_workspace)
    first_sid = load_table_snapshot(duckdb_workspace, "1,10", "2,20")
    feed.pull_into(target.url, "stock", "bi")
    target.execute("CREATE UNIQUE INDEX unique_qty ON stock (qty)")
    last_sid = load_table_snapshot(duckdb_workspace, "1,30", "3,30")
    with pytest.raises(TrailhouseError, match=r"^Target") as error:
        feed.pull_into(target.url, "stock", "bi")
    assert target.fetch_rows(REPLICA_QUERY) == [(1, 10), (2, 20)]
    assert target.fetch_value("SELECT audit_sid FROM trailhouse_positions") == first_sid
    assert duckdb_workspace.fetch_rows("SELECT audit_sid, message FROM feed_fetches WHERE status = 'failed'") == [
        (last_sid, str(error.value))
    ]
    load_table_snapshot(duckdb_workspace, "1,30", "3,31")
    feed.pull_into(target.url, "stock", "bi")
    assert target.fetch_rows(REPLICA_QUERY) == [(1, 30), (3, 31)]


def test_lost_ack_is_resent_without_reapplying_changes(workspace, sqlite_target):
    class InterruptedAckFeed(Feed):
        def ack(self, *_, **__):
            raise KeyboardInterrupt

    feed = create_subscribed_feed(workspace, key=())
    load_table_snapshot(workspace, "1,10", "1,10")
    feed.pull_into(sqlite_target.url, "stock", "bi")
    last_sid = load_table_snapshot(workspace, "1,10", "2,20")
    with pytest.raises(KeyboardInterrupt):
        InterruptedAckFeed(workspace.project.config, workspace.directory).pull_into(sqlite_target.url, "stock", "bi")
    assert select_columns(feed.consumers(), ["pending"]) == [(1,)]
    assert feed.pull_into(sqlite_target.url, "stock", "bi", through=last_sid).count == 0
    assert (sqlite_target.fetch_rows(REPLICA_QUERY), select_columns(feed.consumers(), ["position"])) == (
        [(1, 10), (2, 20)],
        [(last_sid,)],
    )


def test_concurrent_pull_raises_conflict(duckdb_workspace, sqlite_target):
    class RacingFeed(Feed):
        def pull(self, *arguments, **options):
            result = super().pull(*arguments, **options)
            load_table_snapshot(duckdb_workspace, "1,11")
            feed.pull_into(sqlite_target.url, "stock", "bi")
            return result

    feed = create_subscribed_feed(duckdb_workspace)
    load_table_snapshot(duckdb_workspace, "1,10")
    with pytest.raises(TrailhouseError, match="another pull"):
        RacingFeed(duckdb_workspace.project.config, duckdb_workspace.directory).pull_into(
            sqlite_target.url, "stock", "bi"
        )
    assert sqlite_target.fetch_rows(REPLICA_QUERY) == [(1, 11)]


def test_remote_pull_recreates_dropped_table(workspace, sqlite_target):
    token = configure_feed_jobs(workspace).add_consumer("bi", ["stock"])
    with serve_feed(workspace) as url:
        server = Server(url, token)
        assert server.pull_into(sqlite_target.url, "stock").through is None
        load_table_snapshot(workspace, "1,10", "2,20")
        server.pull_into(sqlite_target.url, "stock")
        last_sid = load_table_snapshot(workspace, "1,11", "3,30")
        assert server.pull_into(sqlite_target.url, "stock").count == 4
        assert sqlite_target.fetch_rows(REPLICA_QUERY) == [(1, 11), (3, 30)]
        sqlite_target.execute("DROP TABLE stock")
        server.pull_into(sqlite_target.url, "stock")
    assert (
        sqlite_target.fetch_rows(REPLICA_QUERY),
        select_columns(create_feed(workspace).consumers(), ["position"]),
    ) == (
        [(1, 11), (3, 30)],
        [(last_sid,)],
    )


def test_unrelated_table_is_not_overwritten(create_workspace, sqlite_target):
    first_project, second_project = create_workspace("duckdb"), create_workspace("duckdb")
    feeds = create_subscribed_feed(first_project), create_subscribed_feed(second_project)
    assert load_table_snapshot(first_project, "1,10") == load_table_snapshot(second_project, "2,20")
    sqlite_target.execute("CREATE TABLE unmanaged (n integer)")
    with pytest.raises(UsageError, match=r"no pull created.*--table"):
        feeds[0].pull_into(sqlite_target.url, "stock", "bi", table="unmanaged", snapshot=True)
    feeds[0].pull_into(sqlite_target.url, "stock", "bi")
    with pytest.raises(UsageError, match=r"never published.*--snapshot"):
        feeds[1].pull_into(sqlite_target.url, "stock", "bi")
    assert sqlite_target.fetch_rows(REPLICA_QUERY) == [(1, 10)]
    feeds[1].pull_into(sqlite_target.url, "stock", "bi", snapshot=True)
    assert sqlite_target.fetch_rows(REPLICA_QUERY) == [(2, 20)]


@pytest.mark.parametrize("engine", ["postgres", "general", "mariadb"])
def test_error_redacts_password(duckdb_workspace, create_source, engine):
    feed = create_subscribed_feed(duckdb_workspace)
    with pytest.raises(TrailhouseError, match=r"^Target.*password") as error:
        feed.pull_into(create_source(engine).url.replace(PASSWORD, "wrong@Secret-6"), "stock", "bi")
    assert "Secret-6" not in str(error.value)


def test_demo_consumer_replicates_table(duckdb_workspace):
    feed = configure_feed_jobs(duckdb_workspace)
    load_table_snapshot(duckdb_workspace, "1,10")
    assert [pull_into_consumer_database(feed, duckdb_workspace.directory, "stock").count for _ in range(2)] == [1, 0]
    assert DatabaseHarness("duckdb", duckdb_workspace.directory / CONSUMER_DATABASE).fetch_rows(REPLICA_QUERY) == [
        (1, 10)
    ]
