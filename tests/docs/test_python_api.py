"""Pins the Python API that the manual shows. A rename that fails a test here breaks users' programs."""

import importlib
import inspect
import sqlite3
import threading
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pyarrow as pa
import pytest

import trailhouse
import trailhouse.feed
from tests.feed.support import serve_feed
from tests.support import trail
from tests.support.files import configure_file_job, write_inbox_file
from tests.support.harness import DatabaseHarness

LOG = "2*C19*STATUS_CD2*N13*Won2*O14*Open"


@pytest.fixture
def project(duckdb_workspace):
    """A project whose keyed file job `sales` has loaded two rows, as load 1."""
    configure_file_job(duckdb_workspace, key="id", settle="0s", columns={"amount": "integer"})
    write_inbox_file(duckdb_workspace, "a", "1,10", "2,20")
    project = trailhouse.open(path=duckdb_workspace.directory / "trailhouse.yml")
    project.run()
    return project


@pytest.fixture
def source_database(tmp_path):
    database = DatabaseHarness("sqlite", tmp_path / "source.db")
    database.execute("CREATE TABLE items (id integer PRIMARY KEY, name text)", "INSERT INTO items VALUES (1, 'a')")
    return database


def get_column(rows, name):
    return [row[name] for row in rows]


def get_amounts(project):
    return get_column(project.sql(query="SELECT amount FROM sales ORDER BY id"), "amount")


def test_decode_and_decode_file(tmp_path):
    [change] = trailhouse.decode(log=LOG)
    assert (change.field_name, change.old_value, change.new_value) == ("STATUS_CD", "Open", "Won")
    (tmp_path / "logs.txt").write_text(f"{LOG}\n2*C1\n")
    decoded = trailhouse.decode_file(path=tmp_path / "logs.txt", encoding="utf-8")
    assert (get_column(decoded.fields, "new_value"), len(decoded.rejects)) == (["Won"], 1)


def test_schema():
    assert "warehouse" in trailhouse.schema()["properties"]


def test_init(source_database, tmp_path):
    trailhouse.init(url=source_database.url, path=tmp_path / "new.yml")
    assert trailhouse.open(tmp_path / "new.yml").run().counts.rows_loaded == 1


def test_demo_and_report(tmp_path):
    trailhouse.demo(folder=tmp_path / "demo")
    project = trailhouse.open(tmp_path / "demo")
    rows = project.report("stages", field="STATUS_CD", since="2025-01-01", until="2030-01-01")
    assert "Open" in get_column(rows, "stage")
    rows = project.report(kind="stalled", job="trail", buscomp="Opportunity", as_of="2025-06-01", final=["Closed Won"])
    assert len(rows) > 0 and "Closed Won" not in get_column(rows, "stage")
    assert len(project.report("pipeline", probability="SUM_WIN_PROB", revenue="SUM_REVN_AMT")) > 0


def test_run_rejects_and_retry(project, duckdb_workspace):
    write_inbox_file(duckdb_workspace, "b", "3,30", "4,invalid")
    assert project.run("sales", dry_run=True).counts.rows_loaded == 1
    run = project.run("sales", resync=False, allow_deletes=True, adopt=False, spark=None)
    assert (run.counts.rows_loaded, run.counts.rows_rejected, run.exit_code) == (1, 1, 3)
    [load] = project.loads(job="sales", limit=1)
    [reject] = project.rejects(job="sales", load=load["audit_sid"], limit=5)
    assert (reject["position"], "invalid" in reject["reason"]) == (3, True)
    assert project.retry(job="sales").counts.rows_read == 1


def test_watch(project, duckdb_workspace):
    write_inbox_file(duckdb_workspace, "b", "3,30")
    stop = threading.Event()
    timer = threading.Timer(60, stop.set)
    timer.start()
    try:
        with closing(project.watch("sales", interval=timedelta(seconds=0.1), stop=stop)) as runs:
            assert next(runs).counts.rows_loaded == 1
    finally:
        timer.cancel()


def test_load_and_generate_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.csv").write_text("id;amount\n1;10\n")
    project = trailhouse.open(warehouse="other.duckdb")
    assert "kind: file" in project.generate_config("a.csv", table="sales", key=["id"])
    assert project.load("a.csv", table="sales", key=["id"], delimiter=";", allow_deletes=True).counts.rows_loaded == 1
    assert (get_amounts(project), Path("other.duckdb").exists()) == ([10], True)


def test_rows(project, tmp_path):
    rows = project.sql("SELECT id, amount FROM sales ORDER BY id")
    expected = [{"id": 1, "amount": 10}, {"id": 2, "amount": 20}]
    assert (type(rows).__name__, list(rows), rows.to_arrow().to_pylist()) == ("Rows", expected, expected)
    assert pa.Table.from_batches(rows.batches()).to_pylist() == expected
    rows.write(path=tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "id,amount\n1,10\n2,20\n"


def test_history(duckdb_workspace):
    trail.configure_trail_export_job(duckdb_workspace)
    duckdb_workspace.write_file(
        "exports/a.csv",
        trail.build_csv_export(trail.make_audit_row("A"), trail.make_audit_row("B", at="2024-04-01 10:00:00")),
    )
    duckdb_workspace.project.run()
    assert get_column(duckdb_workspace.project.history("trail", "R1"), "new_value") == ["A", "B"]
    [state] = duckdb_workspace.project.history("trail", "R1", as_of="2024-03-15")
    assert "A" in state.values()


def test_undo_erase_and_prune(project, duckdb_workspace):
    write_inbox_file(duckdb_workspace, "b", "1,11")
    [load] = project.run().loads
    project.undo(audit_sid=load.audit_sid)
    assert get_amounts(project) == [10, 20]
    project.erase("sales", 2)
    assert project.prune("sales", keep=timedelta(days=30), force=True).exit_code == 0
    assert get_amounts(project) == [10]


def test_triggers_verify_check_and_source_audit(duckdb_workspace, source_database):
    job = {"kind": "audit", "source": "erp", "table": "items"}
    duckdb_workspace.configure(sources={"erp": source_database.url}, jobs={"items": job})
    project = duckdb_workspace.project
    assert "CREATE TRIGGER" in str(project.triggers(job="items", apply=True))
    project.run()
    assert project.check("items", lag=timedelta(days=1)).exit_code == 0
    assert project.verify("items", repair=False).equal
    [purge_script] = project.source_audit("items", keep=timedelta(days=30))
    assert "items" in purge_script.lower()
    source_database.execute("UPDATE items SET name = 'b'")
    verification = project.verify("items", repair=False)
    assert (verification.equal, len(verification.differences)) == (False, 1)
    assert [verdict.job for verdict in verification.verdicts] == ["items"]
    assert project.verify("items", repair=True, allow_deletes=True).equal
    project.triggers(job="items", drop=True)
    assert source_database.fetch_value("SELECT count(*) FROM sqlite_master WHERE type = 'trigger'") == 0


def test_errors(duckdb_workspace):
    jobs = {"broken": {"kind": "file", "files": "a.csv", "key": "absent"}, "valid": {"kind": "file", "files": "a.csv"}}
    duckdb_workspace.configure(jobs=jobs)
    duckdb_workspace.write_file("a.csv", "id,amount\n1,10\n")
    with pytest.raises(trailhouse.RunError) as raised:
        duckdb_workspace.project.run()
    assert {load.job: load.status for load in raised.value.run.loads} == {"broken": "failed", "valid": "loaded"}
    assert issubclass(trailhouse.RunError, trailhouse.TrailhouseError)
    assert issubclass(trailhouse.ConnectionLost, trailhouse.TrailhouseError)


def assert_consumer_methods(feed, output_directory):
    assert get_column(feed.requests(job="sales", consumer="billing", from_=1, through=1, limit=5), "audit_sid") == [1]
    pulled = feed.pull(job="sales", consumer="billing", mode="latest", from_=1, through=1)
    assert (sorted(pulled.to_arrow()["amount"].to_pylist()), pulled.delta.through) == ([10, 20], 1)
    assert len(feed.pull("sales", "billing", signed=["amount"])) == 2
    assert len(feed.pull("sales", "billing", snapshot=True)) == 2
    feed.pull_to(output_directory / "out.jsonl", job="sales", consumer="billing")
    assert len((output_directory / "out.jsonl").read_text().splitlines()) == 2
    assert feed.ack(job="sales", consumer="billing", through=1, failed=True, message="disk full") is None
    assert feed.ack("sales", "billing", through=pulled.delta.through) == 1
    assert feed.pull("sales", "billing").delta.through is None
    target = output_directory / "target.db"
    feed.pull_into(url=f"sqlite:///{target}", job="sales", consumer="billing", table="copy", through=1, snapshot=True)
    with closing(sqlite3.connect(target)) as connection:
        assert connection.execute("SELECT sum(amount) FROM copy").fetchall() == [(30,)]


def test_feed(project, tmp_path):
    feed = project.feed
    token = feed.add_consumer(name="billing", jobs=["sales"])
    feed.set_jobs(name="billing", jobs=["sales"])
    assert_consumer_methods(feed, tmp_path)
    assert get_column(feed.consumers(), "position") == [1]
    assert feed.new_token(name="billing") != token
    with pytest.raises(trailhouse.TrailhouseError, match="PostgreSQL"):
        feed.grant(name="billing", role="analyst")
    feed.revoke(name="billing")
    feed.remove_consumer(name="billing")
    assert list(feed.consumers()) == []


def test_feed_server(project, duckdb_workspace, tmp_path):
    token = project.feed.add_consumer("billing", ["sales"])
    with serve_feed(duckdb_workspace) as url:
        assert_consumer_methods(trailhouse.feed.Server(url=url, token=token), tmp_path)


def test_spark_signatures():
    pytest.importorskip("pyspark")
    spark = importlib.import_module("trailhouse.spark")
    inspect.signature(spark.decode).bind(frame=None, date_format="DD/MM/YYYY", nanoseconds=True, columns={})
    inspect.signature(spark.durations).bind(changes=None)
    assert spark.Decoded._fields == ("changes", "rejects")
