"""The feed over HTTP, on a real socket."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from urllib.parse import urlsplit

import httpx
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.feed.support import configure_feed_jobs, create_http_client, load_table_snapshot, select_columns, serve_feed
from tests.support import postgres
from trailhouse import TrailhouseError, UsageError
from trailhouse.feed import Expired, Forbidden, Server, UnknownToken
from trailhouse.web.feed import TOKEN_CONCURRENCY_LIMIT
from trailhouse.web.server import Service


@contextmanager
def open_feed_session(workspace, **settings):
    """Publish request 1, and yield the feed, an HTTP client for consumer bi, and its token."""
    feed = configure_feed_jobs(workspace, **settings)
    token = feed.add_consumer("bi", ["stock"])
    load_table_snapshot(workspace, "1,10", "2,20")
    with serve_feed(workspace) as url, create_http_client(url, token) as http:
        yield feed, http, token


def test_formats_have_same_rows_and_content_length(workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with open_feed_session(workspace) as (feed, http, _):
        load_table_snapshot(workspace, "1,11", "2,20")
        expected = feed.pull("stock", signed="qty").to_arrow().to_pylist()
        responses = {
            name: http.get("/feed/stock/pull", params={"format": name, "signed": "qty"})
            for name in ("csv", "json", "arrow", "parquet")
        }
    for response in responses.values():
        assert int(response.headers["Content-Length"]) == len(response.content)
        assert [response.headers[f"Trailhouse-{name}"] for name in ("Through", "Rows", "Key")] == ["2", "4", '["id"]']
    assert pa.ipc.open_file(responses["arrow"].content).read_all().to_pylist() == expected
    assert pa.parquet.read_table(pa.BufferReader(responses["parquet"].content)).to_pylist() == expected
    assert select_columns(responses["json"].json()) == select_columns(expected)
    assert re.search(r'\n1,-10,\d+,2,\d+,X,.*\n1,11,\d+,2,\d+,"",', responses["csv"].text)
    assert list(tmp_path.iterdir()) == []


def test_error_statuses_leak_no_other_consumer(workspace):
    with (
        open_feed_session(workspace) as (feed, http, token),
        create_http_client(str(http.base_url)) as anonymous_client,
    ):
        feed.add_consumer("payroll", ["stock", "wages"])
        wages_sid = load_table_snapshot(workspace, "9,90", job="wages")
        responses = [
            (401, anonymous_client.get("/feed/stock/pull")),
            (401, anonymous_client.get("/feed/requests", headers={"Authorization": f"Bearer th_{'0' * 64}"})),
            (403, http.get("/feed/wages/pull")),
            (403, http.get("/feed/requests?job=wages")),
            (403, http.get("/feed/stock/pull?consumer=payroll")),
            (403, http.post("/feed/wages/ack", json={"through": wages_sid})),
            (403, http.post("/feed/stock/ack?consumer=payroll", json={"through": 1})),
            (400, http.post("/feed/stock/ack", json={"through": wages_sid})),
            (400, http.post("/feed/stock/ack", json={"through": True})),
            (400, http.post("/feed/stock/ack", json={"through": 1, "message": "\0"})),
            (400, http.get("/feed/stock/pull?trough=1")),
            (400, http.get("/feed/stock/pull?signed=qty%22;--%00,x")),
            (413, http.post("/feed/stock/ack", json={"through": 1, "message": "x" * 40_000})),
        ]
        assert workspace.fetch_rows("SELECT * FROM feed_fetches") == []
        assert http.get("/feed/consumers").json() == [
            {"consumer": "bi", "job": "stock", "position": None, "pending": 1}
        ]
        workspace.execute("UPDATE feed_requests SET status = 'expired'")
        responses.append((410, http.get("/feed/stock/pull")))
        server = Server(str(http.base_url), token)
        for error_type, job in ((Expired, "stock"), (Forbidden, "wages")):
            with pytest.raises(error_type):
                server.pull(job)
        feed.revoke("bi")
        with pytest.raises(UnknownToken):
            server.requests()
    assert [response.status_code for _, response in responses] == [status for status, _ in responses]
    assert not any(secret in response.text for _, response in responses for secret in ("wages", "payroll", token))


def test_long_poll_returns_on_publish(workspace):
    with open_feed_session(workspace) as (feed, http, _), ThreadPoolExecutor(1) as pool:
        feed.ack("stock", "bi", through=1)
        assert http.get("/feed/requests?wait=0.2").json() == []
        long_poll = pool.submit(http.get, "/feed/requests?wait=300")
        load_table_snapshot(workspace, "9,90", job="wages")
        time.sleep(0.5)
        assert not long_poll.done()
        audit_sid = load_table_snapshot(workspace, "1,11")
        assert select_columns(long_poll.result().json(), ["audit_sid", "updated", "deleted"]) == [(audit_sid, 1, 1)]


def test_token_concurrency_limit_and_graceful_shutdown(duckdb_workspace):
    token = configure_feed_jobs(duckdb_workspace).add_consumer("bi", ["stock"])
    with ThreadPoolExecutor(TOKEN_CONCURRENCY_LIMIT + 1) as pool, create_http_client("", token) as http:
        with serve_feed(duckdb_workspace) as url:
            polls = [pool.submit(http.get, f"{url}/feed/requests?wait=300") for _ in range(TOKEN_CONCURRENCY_LIMIT + 1)]
            assert next(as_completed(polls)).result().status_code == 429
        assert sorted(poll.result().status_code for poll in polls) == [200] * TOKEN_CONCURRENCY_LIMIT + [429]


def test_locked_warehouse_responds_busy(duckdb_workspace):
    lock_script = "import duckdb, sys; connection = duckdb.connect(sys.argv[1]); print(flush=True); input()"
    with open_feed_session(duckdb_workspace, lock_timeout="200ms") as (_, http, _):
        command = [sys.executable, "-c", lock_script, duckdb_workspace.location]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as lock_holder:
            lock_holder.stdout.readline()
            busy_response, health = http.get("/feed/stock/pull"), http.get("/health")
            lock_holder.communicate(b"\n")
        assert (busy_response.status_code, busy_response.headers["Retry-After"], health.json()) == (
            503,
            "2",
            {"status": "busy"},
        )
        assert "busy" in busy_response.text and duckdb_workspace.location not in busy_response.text
        assert http.get("/feed/stock/pull").status_code == 200


def test_run_succeeds_during_concurrent_pulls(duckdb_workspace):
    feed = configure_feed_jobs(duckdb_workspace, lock_timeout="30s")
    tokens = [feed.add_consumer(name, ["stock"]) for name in ("one", "two")]
    load_table_snapshot(duckdb_workspace, "1,10")
    duckdb_workspace.write_file("stock/later.csv", "id,qty\n1,11\n")
    run_finished = threading.Event()

    def pull_until_finished(token):
        results = set()
        with create_http_client(url, token) as http:
            while not run_finished.is_set():
                response = http.get("/feed/stock/pull?mode=latest&format=json")
                results.add("busy" if response.status_code == 503 else tuple(select_columns(response.json())))
        return results

    with serve_feed(duckdb_workspace) as url, ThreadPoolExecutor(50) as pool:
        responses = pool.map(pull_until_finished, tokens * 25)
        result = duckdb_workspace.run_command("run", "stock")
        run_finished.set()
        results = set().union(*responses)
    assert result.returncode == 0, result.stderr
    assert results - {"busy", (("N", 1, 10),)} == {(("N", 1, 11),)}


def test_truncated_download_is_detected(duckdb_workspace, tmp_path):
    def run_truncating_proxy(listener, port):
        for _ in range(3):
            with listener.accept()[0] as downstream, socket.create_connection(("127.0.0.1", port)) as upstream:
                upstream.sendall(downstream.recv(1 << 16).replace(b"\r\n", b"\r\nConnection: close\r\n", 1))
                downstream.sendall(b"".join(iter(lambda: upstream.recv(1 << 16), b""))[:-20])

    with open_feed_session(duckdb_workspace) as (_, http, token), socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=run_truncating_proxy, args=(listener, http.base_url.port), daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with create_http_client(url, token) as proxy_client, pytest.raises(httpx.RemoteProtocolError):
            proxy_client.get("/feed/stock/pull")
        for extension in ("parquet", "csv"):
            with pytest.raises(TrailhouseError, match="download was incomplete"):
                Server(url, token).pull_to(tmp_path / f"out.{extension}", "stock")
    assert list(tmp_path.iterdir()) == []


def test_unavailable_warehouse_leaks_no_details(create_workspace, server, caplog):
    workspace = create_workspace("postgres")
    with open_feed_session(workspace) as (_, http, _):
        assert http.get("/health").json() == {"status": "ok"}
        server.execute_as_admin(f"ALTER DATABASE {urlsplit(workspace.location).path[1:]} ALLOW_CONNECTIONS false")
        response = http.get("/feed/stock/pull")
        while (health := http.get("/health")).status_code == 200:
            time.sleep(0.05)
    assert (health.status_code, health.json(), response.status_code) == (503, {"status": "unavailable"}, 503)
    assert "127.0.0.1" not in response.text
    assert "not currently accepting" in caplog.text and postgres.PASSWORD not in caplog.text


def test_invalid_settings_fail_at_startup(duckdb_workspace):
    configure_feed_jobs(duckdb_workspace)
    with serve_feed(duckdb_workspace) as url, pytest.raises(TrailhouseError, match="--port"):
        Service(duckdb_workspace.project, port=urlsplit(url).port)
    with pytest.raises(UsageError, match="certificate"):
        Service(duckdb_workspace.project, port=0, certificate=duckdb_workspace.write_file("bad.pem", "no"))
    assert not (duckdb_workspace.directory / "warehouse.duckdb").exists()


def test_serve_and_pull_commands(duckdb_workspace, create_source):
    configure_feed_jobs(duckdb_workspace)
    load_table_snapshot(duckdb_workspace, "1,10")
    token = duckdb_workspace.run_command("feed", "add-consumer", "bi", "--jobs", "stock", "wages").stdout.strip()
    target = create_source("sqlite")
    serve = [sys.executable, "-m", "trailhouse", "serve", "--port", "0"]
    with subprocess.Popen(serve, cwd=duckdb_workspace.directory, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            link = re.search(rf"{url}/login\S+", process.stderr.readline())[0]
            with create_http_client(url) as http:
                assert "Overview" in http.get(link, follow_redirects=True).text
            pulled = duckdb_workspace.run_command(
                "feed", "pull", "stock", "--server", url, "--into", target.url, TRAILHOUSE_TOKEN=token
            )
        finally:
            os.kill(process.pid, signal.SIGTERM)
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert (pulled.returncode, target.fetch_rows("SELECT id, qty FROM stock")) == (0, [(1, 10)])
    assert duckdb_workspace.fetch_column("SELECT job FROM _trailhouse.subscriptions ORDER BY job") == ["stock", "wages"]
