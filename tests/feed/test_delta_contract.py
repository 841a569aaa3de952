"""The delta contract holds through the CLI, SQL and HTTP."""

import itertools
import json

import pytest
from typer.testing import CliRunner

from tests.feed.support import (
    configure_feed_jobs,
    create_feed,
    create_http_client,
    create_role,
    load_table_snapshot,
    select_columns,
    serve_feed,
)
from tests.support.harness import ProjectHarness
from trailhouse.cli import create_application

FIRST_DELTA = [("N", 1, 10), ("N", 2, 20)]
SECOND_DELTA = [("X", 1, 10), ("", 1, 11), ("N", 3, 30)]
THIRD_DELTA = [("X", 1, 11), ("", 1, 12), ("R", 2, 20)]
_consumer_names = (f"c{number}" for number in itertools.count())


class CliConsumer:
    def __init__(self, workspace, consumer):
        self._common_arguments = ["--consumer", consumer, "-c", workspace.directory / "trailhouse.yml"]

    def _run_command(self, *arguments):
        result = CliRunner().invoke(
            create_application(), ["feed", *map(str, [*arguments, *self._common_arguments])], catch_exceptions=False
        )
        assert result.exit_code == 0, result.output
        return [json.loads(line) for line in result.stdout.splitlines()]

    def list_pending(self):
        return [row["audit_sid"] for row in self._run_command("requests", "stock", "--format", "jsonl")]

    def pull(self, **options):
        return self._run_command(
            "pull", "stock", "--format", "jsonl", *(f"--{name}={value}" for name, value in options.items())
        )

    def ack(self, through):
        self._run_command("ack", "stock", "--through", through)


class HttpConsumer:
    def __init__(self, http):
        self._http = http

    def list_pending(self):
        return [row["audit_sid"] for row in self._http.get("/feed/requests").raise_for_status().json()]

    def pull(self, **options):
        response = self._http.get("/feed/stock/pull", params={**options, "format": "jsonl"}).raise_for_status()
        return [json.loads(line) for line in response.text.splitlines()]

    def ack(self, through):
        self._http.post("/feed/stock/ack", json={"through": through}).raise_for_status()


class SqlConsumer:
    """A consumer that uses the SQL statements in docs/feed.md."""

    def __init__(self, database, consumer):
        self._database, self._consumer = database, consumer

    def list_pending(self):
        return self._database.fetch_column(f"""
            SELECT audit_sid FROM feed_requests r WHERE job = 'stock' AND NOT EXISTS (
                SELECT 1 FROM feed_fetches f
                WHERE consumer = '{self._consumer}' AND f.job = r.job AND f.status = 'acknowledged'
                  AND f.audit_sid >= r.audit_sid
            ) ORDER BY audit_sid
        """)

    def pull(self, **options):
        pending = self.list_pending() or [0]
        range_predicate = (
            f"audit_sid BETWEEN {options.get('from', pending[0])} AND {options.get('through', pending[-1])}"
        )
        mode_predicate = {
            "all": "true",
            "after": "_recordmode <> 'X'",
            "latest": f"_seq IN (SELECT max(_seq) FROM stock_changes WHERE {range_predicate} GROUP BY id)",
        }[options.get("mode", "all")]
        with self._database.connect() as connection:
            cursor = connection.execute(
                f"SELECT * FROM stock_changes WHERE {range_predicate} AND {mode_predicate} ORDER BY audit_sid, _seq"
            )
            return [
                dict(zip((column[0] for column in cursor.description), row, strict=True)) for row in cursor.fetchall()
            ]

    def ack(self, through):
        self._database.execute(
            "INSERT INTO feed_fetches (consumer, job, audit_sid, status) "
            f"VALUES ('{self._consumer}', 'stock', {through}, 'acknowledged')"
        )


@pytest.fixture(scope="module", params=["duckdb", "postgres"])
def served_project(request, tmp_path_factory):
    """Publish requests 1, 3 and 5 of 'stock'. Load 2 belongs to 'wages', and load 4 changes no rows."""
    directory = tmp_path_factory.mktemp("delta_contract")
    if request.param == "postgres":
        location = request.getfixturevalue("server").create_database()
    else:
        location = directory / "w.duckdb"
    workspace = ProjectHarness(request.param, location, directory)
    configure_feed_jobs(workspace)
    load_table_snapshot(workspace, "1,10", "2,20")
    load_table_snapshot(workspace, "9,90", job="wages")
    load_table_snapshot(workspace, "1,11", "2,20", "3,30")
    load_table_snapshot(workspace, "3,30", "2,20", "1,11")
    load_table_snapshot(workspace, "1,12", "3,30")
    with serve_feed(workspace) as url:
        yield workspace, url


@pytest.fixture(params=["cli", "sql", "http"])
def consumer(request, served_project):
    workspace, url = served_project
    name = next(_consumer_names)
    token = create_feed(workspace).add_consumer(name, ["stock"])
    if request.param == "cli":
        yield CliConsumer(workspace, name)
    elif request.param == "http":
        with create_http_client(url, token) as http:
            yield HttpConsumer(http)
    elif workspace.engine == "duckdb":
        yield SqlConsumer(workspace, name)
    else:
        role, role_database = create_role(workspace)
        create_feed(workspace).grant(name, role)
        yield SqlConsumer(role_database, name)


def test_pull_returns_unacknowledged_requests(consumer):
    assert sorted(select_columns(consumer.pull(through=1))) == FIRST_DELTA
    assert consumer.list_pending() == [1, 3, 5]
    consumer.ack(1)
    assert consumer.list_pending() == [3, 5]
    assert sorted(select_columns(consumer.pull())) == sorted(SECOND_DELTA + THIRD_DELTA)
    consumer.ack(5)
    assert consumer.list_pending() == consumer.pull() == []


def test_after_mode_omits_before_images(consumer):
    assert select_columns(consumer.pull(**{"from": 3, "through": 3})) == SECOND_DELTA
    assert select_columns(consumer.pull(**{"from": 3, "through": 3}, mode="after")) == SECOND_DELTA[1:]


def test_deletes_have_recordmode_r(consumer):
    deletes = [row for row in consumer.pull() if row["_recordmode"] == "R"]
    assert select_columns(deletes, ["audit_sid", "id", "qty", "_change_type"]) == [(5, 2, 20, "delete")]


def test_sequence_orders_changes_for_latest_mode(consumer):
    rows = consumer.pull()
    assert [row["_seq"] for row in rows] == sorted({row["_seq"] for row in rows})
    assert [row["qty"] for row in rows if row["id"] == 1] == [10, 10, 11, 11, 12]
    assert sorted(select_columns(consumer.pull(mode="latest"), ["id", "qty", "audit_sid"])) == [
        (1, 12, 5),
        (2, 20, 5),
        (3, 30, 3),
    ]


def test_acknowledged_requests_can_be_replayed(consumer):
    original_rows = consumer.pull()
    consumer.ack(5)
    replayed_rows = [row for sid in (1, 3, 5) for row in consumer.pull(**{"from": sid, "through": sid})]
    assert replayed_rows == original_rows and len(replayed_rows) == len(FIRST_DELTA + SECOND_DELTA + THIRD_DELTA)
