"""The rows that each pull mode returns, and how acknowledgments advance a consumer's position."""

import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.feed.support import configure_feed_jobs, create_feed, load_table_snapshot, select_columns
from tests.support.files import configure_file_job, write_inbox_file
from trailhouse import RunError, TrailhouseError, UsageError
from trailhouse.feed import Expired, Forbidden


@pytest.fixture
def feed(workspace):
    feed = configure_feed_jobs(workspace)
    feed.add_consumer("bi", ["stock"])
    return feed


def test_only_loads_with_changes_publish_requests(workspace, feed):
    assert (list(feed.pull("stock", "bi")), feed.pull("stock", "bi", snapshot=True).delta.through) == ([], None)
    first_sid = load_table_snapshot(workspace, "1,10", "2,20")
    load_table_snapshot(workspace, "2,20", "1,10")
    last_sid = load_table_snapshot(workspace, "1,11", "3,30")
    with pytest.raises(RunError):
        load_table_snapshot(workspace, "4,1", "4,2")
    columns = ["audit_sid", "job", "status", "inserted", "updated", "deleted"]
    assert select_columns(feed.requests(), columns) == [
        (first_sid, "stock", "published", 2, 0, 0),
        (last_sid, "stock", "published", 1, 1, 1),
    ]


def test_only_ack_advances_position(workspace, feed):
    first_sid = load_table_snapshot(workspace, "1,10")
    other_job_sid = load_table_snapshot(workspace, "9,9", job="wages")
    last_sid = load_table_snapshot(workspace, "1,11")
    assert feed.pull("stock", "BI").delta.through == last_sid
    assert feed.ack("stock", "bi", through=last_sid, failed=True, message="disk 'full'") is None
    for unpublished_sid in (other_job_sid, last_sid + 1):
        with pytest.raises(UsageError, match="not a published request"):
            feed.ack("stock", "bi", through=unpublished_sid)
    assert select_columns(feed.consumers(), ["position", "pending"]) == [(None, 2)]
    assert [feed.ack("stock", "bi", through=sid) for sid in (first_sid, last_sid, last_sid, first_sid)] == [
        first_sid,
        last_sid,
        last_sid,
        last_sid,
    ]
    empty_result = feed.pull("stock", "bi")
    assert (len(empty_result), empty_result.delta.through, empty_result.schema.names[:2]) == (0, None, ["id", "qty"])
    assert workspace.fetch_rows(
        "SELECT audit_sid, status, message FROM feed_fetches ORDER BY fetched_at, audit_sid"
    ) == [
        (first_sid, "fetched", "all"),
        (last_sid, "fetched", "all"),
        (last_sid, "failed", "disk 'full'"),
        (first_sid, "acknowledged", None),
        (last_sid, "acknowledged", None),
    ]


def test_latest_mode_returns_net_change_per_key(workspace, feed):
    start_sid = load_table_snapshot(workspace, "1,10", "2,20", "3,30", ",70")
    load_table_snapshot(workspace, "1,11", "4,40", "5,50", ",71")
    load_table_snapshot(workspace, "1,12", "2,21", "5,51", ",72")
    net_changes = {
        row["id"]: (row["_recordmode"], row["_change_type"], row["qty"])
        for row in feed.pull("stock", from_=start_sid + 1, mode="latest")
    }
    assert net_changes == {
        1: ("", "update_postimage", 12),
        2: ("", "update_postimage", 21),
        3: ("R", "delete", 30),
        4: ("R", "delete", 40),
        5: ("N", "insert", 51),
        None: ("", "update_postimage", 72),
    }


def test_keyless_table_uses_row_id_as_key(workspace):
    feed = configure_feed_jobs(workspace, key=())
    load_table_snapshot(workspace, "1,10", "1,10", "2,20")
    load_table_snapshot(workspace, "1,10", "2,21")
    result = feed.pull("stock", mode="latest")
    assert result.delta.key == ("_row_id",)
    assert sorted(select_columns(result)) == [("N", 1, 10), ("N", 2, 21), ("R", 1, 10), ("R", 2, 20)]


def test_signed_values_sum_to_table_total(workspace):
    job = {
        "kind": "checksum",
        "files": "stock/*",
        "key": ["id"],
        "columns": {"qty": "smallint", "price": "decimal(38,30)"},
    }
    workspace.configure(jobs={"stock": job})
    precise_price = "1234567." + "1" * 30
    load_table_snapshot(workspace, f"1,-32768,{precise_price},a", "2,5,,b", header="id,qty,price,note")
    load_table_snapshot(workspace, "1,7,0.25,a", header="id,qty,price,note")
    feed = create_feed(workspace)
    rows = list(feed.pull("stock", signed=["Qty", "price"]))
    assert (sum(row["qty"] for row in rows), len(rows)) == (7, 5)
    assert [row["price"] for row in rows if row["_recordmode"] == "X"] == [Decimal(f"-{precise_price}")]
    for column, message in {"id": "part of the key", "note": "is text", "qtty": "Did you mean qty"}.items():
        with pytest.raises(UsageError, match=message):
            feed.pull("stock", signed=column)


def test_snapshot_returns_table_as_of_request(workspace, feed):
    load_table_snapshot(workspace, "1,10", "2,20", "3,30")
    middle_sid = load_table_snapshot(workspace, "1,11", "3,30")
    last_sid = load_table_snapshot(workspace, "1,11")
    feed.ack("stock", "bi", through=last_sid)
    columns = ["_recordmode", "id", "qty", "audit_sid"]
    assert select_columns(feed.pull("stock", "bi", snapshot=True), columns) == [("N", 1, 11, last_sid)]
    earlier_snapshot = feed.pull("stock", "bi", snapshot=True, through=middle_sid)
    assert select_columns(earlier_snapshot, columns) == [("N", 3, 30, middle_sid), ("N", 1, 11, middle_sid)]


def test_replay_survives_schema_changes(workspace, feed):
    first_sid = load_table_snapshot(workspace, "1,10,red", header="id,qty,color")
    original_rows = list(feed.pull("stock", through=first_sid))
    last_sid = load_table_snapshot(workspace, "1,10.5,L", header="id,qty,size")
    assert list(feed.pull("stock", through=first_sid)) == [original_rows[0] | {"size": None}]
    assert select_columns(feed.pull("stock", from_=last_sid), ["color", "qty", "size"]) == [
        ("red", 10, None),
        (None, 10.5, "L"),
    ]


def test_adopted_table_publishes_all_rows(workspace):
    workspace.execute(
        "CREATE TABLE sales (id integer, amount integer, audit_sid integer)",
        "INSERT INTO sales VALUES (1, 10, 0), (2, 20, 7), (3, 30, 7), (4, 40, NULL)",
    )
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "5,50")
    workspace.run()
    feed = create_feed(workspace)
    feed.add_consumer("bi", ["sales"])
    assert select_columns(feed.requests(), ["audit_sid", "inserted"]) == [(0, 1), (7, 2), (8, 1), (9, 1)]
    for options in ({}, {"mode": "latest"}, {"snapshot": True}):
        assert sorted(row["id"] for row in feed.pull("sales", "bi", **options)) == [1, 2, 3, 4, 5]


def test_file_output_preserves_precision_and_nulls(workspace, feed, tmp_path):
    load_table_snapshot(workspace, '1,12345678901234567890.123456789,""', header="id,qty,note")
    load_table_snapshot(workspace, "1,0.000000001,", header="id,qty,note")
    expected = feed.pull("stock").to_arrow()
    for extension in ("parquet", "arrow", "csv"):
        assert feed.pull_to(tmp_path / f"out.{extension}", "stock", "bi").count == 3
    assert pa.parquet.read_table(tmp_path / "out.parquet").to_pylist() == expected.to_pylist()
    assert pa.ipc.open_file(tmp_path / "out.arrow").read_all() == expected
    lines = [line.split(",") for line in (tmp_path / "out.csv").read_text().splitlines()]
    assert [(*line[1:3], line[6]) for line in lines] == [
        ("qty", "note", "_recordmode"),
        ("12345678901234567890.123456789", '""', "N"),
        ("12345678901234567890.123456789", '""', "X"),
        ("0.000000001", "", '""'),
    ]


@pytest.mark.parametrize(("type_", "value"), [("date", "infinity"), ("numeric", "1" * 50)])
def test_unsupported_parquet_value_is_written_as_text(create_workspace, tmp_path, type_, value):
    workspace = create_workspace("postgres")
    workspace.execute(f"CREATE TABLE sales (odd {type_}, audit_sid bigint)", f"INSERT INTO sales VALUES ('{value}', 1)")
    configure_file_job(workspace)
    workspace.write_file("inbox/empty.csv", "odd\n")
    workspace.run()
    create_feed(workspace).pull_to(tmp_path / "out.parquet", "sales")
    assert pa.parquet.read_table(tmp_path / "out.parquet")["odd"].to_pylist() == [value]


def test_large_pull_is_ordered_by_seq(workspace, tmp_path):
    feed = configure_feed_jobs(workspace)
    row_count = 70_000
    load_table_snapshot(workspace, *(f"{number},1" for number in range(row_count)))
    load_table_snapshot(workspace, *(f"{number},2" for number in reversed(range(row_count))))
    feed.pull_to(tmp_path / "out.parquet", "stock")
    sequence_numbers = pa.parquet.read_table(tmp_path / "out.parquet")["_seq"].to_numpy()
    assert len(sequence_numbers) == 3 * row_count and (sequence_numbers[1:] > sequence_numbers[:-1]).all()


def test_request_with_missing_rows_raises_expired(workspace, feed, tmp_path):
    load_table_snapshot(workspace, "1,10", "2,20")
    workspace.execute("DELETE FROM stock WHERE id = 2")
    for mode in ("all", "after", "latest"):
        with pytest.raises(Expired, match=r"published with 2 changes but have 1.*--snapshot"):
            feed.pull_to(tmp_path / "out.parquet", "stock", "bi", mode=mode)
    assert (list(tmp_path.iterdir()), workspace.fetch_rows("SELECT * FROM feed_fetches")) == ([], [])
    assert select_columns(feed.pull("stock", "bi", snapshot=True)) == [("N", 1, 10)]


def test_dropped_table_requires_snapshot(workspace, feed):
    feed.ack("stock", "bi", through=load_table_snapshot(workspace, "1,10"))
    workspace.execute("DROP VIEW stock_history", "DROP VIEW stock_changes", "DROP TABLE stock")
    workspace.run("stock")
    with pytest.raises(Expired, match=r"expired.*--snapshot"):
        feed.pull("stock", "bi")
    feed.ack("stock", "bi", through=feed.pull("stock", "bi", snapshot=True).delta.through)
    load_table_snapshot(workspace, "1,10", "2,20")
    assert select_columns(feed.pull("stock", "bi")) == [("N", 2, 20)]


def test_later_load_of_other_job_does_not_skip_slow_load(create_workspace):
    workspace = create_workspace("postgres")
    feed = configure_feed_jobs(workspace)
    feed.add_consumer("bi", ["stock", "wages"])
    workspace.write_file("stock/slow.csv", "id,qty\n1,10\n")
    observations = []

    def load_other_job(_):
        if not observations and workspace.fetch_value("SELECT last_audit_sid FROM _trailhouse.meta"):
            observations.append(feed.ack("wages", "bi", through=load_table_snapshot(workspace, "9,90", job="wages")))
            observations.append(len(feed.pull("stock", "bi")))

    workspace.project.run("stock", progress=load_other_job)
    assert observations == [2, 0]
    assert select_columns(feed.pull("stock", "bi"), ["audit_sid", "id"]) == [(1, 1)]


def test_pull_during_table_rewrite_is_complete(create_workspace):
    workspace = create_workspace("postgres")
    feed = configure_feed_jobs(workspace)
    load_table_snapshot(workspace, "1,10", "2,20")
    waiting_locks_query = "SELECT count(*) FROM pg_locks WHERE NOT granted"
    with workspace.connect() as load_connection, ThreadPoolExecutor(1) as pool:
        load_connection.execute("BEGIN; ALTER TABLE stock ADD COLUMN noise double precision DEFAULT random()")
        pull_future = pool.submit(feed.pull, "stock", snapshot=True)
        while not (workspace.fetch_value(waiting_locks_query) or pull_future.done()):
            time.sleep(0.01)
        load_connection.execute("LOCK stock_changes; COMMIT")
        assert sorted(select_columns(pull_future.result())) == [("N", 1, 10), ("N", 2, 20)]


def test_invalid_arguments_raise_descriptive_errors(duckdb_workspace, tmp_path):
    feed = configure_feed_jobs(duckdb_workspace)
    with pytest.raises(UsageError, match="Run a job first"):
        feed.pull("stock")
    assert not (duckdb_workspace.directory / "warehouse.duckdb").exists()
    feed.add_consumer("bi", ["stock"])
    sid = load_table_snapshot(duckdb_workspace, "1,10")
    calls_by_message = {
        "Did you mean stock": lambda: feed.pull("stok"),
        "no consumer nobody": lambda: feed.pull("stock", "nobody"),
        "comes after through": lambda: feed.pull("stock", from_=2, through=1),
        "either from or snapshot": lambda: feed.pull("stock", from_=2, snapshot=True),
        "mode": lambda: feed.pull("stock", mode="newest"),
        "through": lambda: feed.ack("stock", "bi", through=10**30),
        "--consumer": lambda: feed.ack("stock", through=sid),
        "2,000 characters": lambda: feed.ack("stock", "bi", through=sid, message="x" * 2001),
        "Cannot determine the output format": lambda: feed.pull_to(tmp_path / "out.txt", "stock"),
        "bi already": lambda: feed.add_consumer("BI", ["stock"]),
        "must start with a letter": lambda: feed.add_consumer("a'b", ["stock"]),
        "at least one job": lambda: feed.add_consumer("x", []),
        "DuckDB has no roles": lambda: feed.grant("bi"),
    }
    for message, call in calls_by_message.items():
        with pytest.raises(UsageError, match=message):
            call()
    with pytest.raises(Forbidden):
        feed.pull("wages", "bi")
    with pytest.raises(TrailhouseError, match="Cannot write"):
        feed.pull_to(tmp_path / "absent/out.csv", "stock")
