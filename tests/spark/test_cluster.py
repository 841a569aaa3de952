"""Spark with two executor processes gives the same results as a local run. All tests share one cluster."""

import json
import os
import random
import sys
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark import TaskContext
from pyspark.sql import SparkSession

import trailhouse
import trailhouse.spark
from tests.support import paired_jobs, postgres
from tests.support.background_watch import watch_in_background
from tests.support.trail import (
    build_audit_insert,
    build_csv_export,
    create_audit_item_table,
    encode_audit_log,
    make_audit_row,
)
from trailhouse import UsageError
from trailhouse.jobs.siebel.dataset import table_ranges
from trailhouse.jobs.siebel.dataset.spark import SparkWorkerPool

MASTER = "local-cluster[2,1,2048]"
JDBC_JAR = Path(os.environ.get("POSTGRES_JDBC_JAR", "/usr/share/java/postgresql.jar"))
LOG4J_CONFIG = """
rootLogger.level = off
rootLogger.appenderRef.file.ref = file
logger.jdbc.name = org.apache.spark.sql.execution.datasources.jdbc
logger.jdbc.level = debug
appender.file.type = File
appender.file.name = file
appender.file.fileName = LOG_DIRECTORY/jdbc.log
appender.file.layout.type = PatternLayout
appender.file.layout.pattern = %t %m%n
"""

# PySpark leaves the sockets of its results to the garbage collector.
pytestmark = [
    pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas >= 3.0.0:FutureWarning"),
    pytest.mark.xdist_group("spark"),
    pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"),
]


@pytest.fixture(scope="module")
def event_directory(tmp_path_factory):
    """The directory of the event log, which contains everything that the Spark UI displays."""
    return tmp_path_factory.mktemp("events")


@pytest.fixture(scope="module")
def log_directory(tmp_path_factory):
    """The directory in which every JVM writes its JDBC debug log."""
    directory = tmp_path_factory.mktemp("logs")
    (directory / "log4j2.properties").write_text(LOG4J_CONFIG.replace("LOG_DIRECTORY", directory.as_posix()))
    return directory


@pytest.fixture(scope="module")
def spark(event_directory, log_directory):
    # JIT compilation dominates a short-lived JVM. The JVM and session time zones differ from UTC to expose conversions.
    java_options = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Duser.timezone=Pacific/Auckland"
    java_options += f" -Dlog4j2.configurationFile={log_directory / 'log4j2.properties'}"
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.log.level": "OFF",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.extraJavaOptions": java_options,
        "spark.executor.extraJavaOptions": java_options,
        "spark.sql.session.timeZone": "America/New_York",
        "spark.sql.shuffle.partitions": "2",
        "spark.sql.adaptive.enabled": "false",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": str(event_directory),
    }
    if JDBC_JAR.exists():
        settings["spark.jars"] = str(JDBC_JAR)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        session = SparkSession.builder.master(MASTER).config(map=settings).getOrCreate()
    yield session
    gateway = session.sparkContext._gateway
    session.stop()
    gateway.shutdown()
    gateway.proc.stdin.close()
    gateway.proc.wait()


def make_random_rows(count):
    """Return `count` random audit rows, some within New York's daylight saving time transition."""
    rng = random.Random(count)
    records = []
    for number in range(count):
        stage = (rng.choice(["Lead", "Quote", None]), rng.choice(["Lead", "Quote", 'Won\r\n"é"']))
        columns = {
            "RECORD_ID": f"R{rng.randrange(12)}",
            "OPERATION_CD": rng.choice(["Modify"] * 6 + ["New Record", "Delete"]),
            "AUDIT_LOG": encode_audit_log(STAGE=stage, **({"NOTE": ("a,b", "2*C1")} if number % 3 else {})),
            "ITEM_IDEN_NUM": number % 5,
        }
        records.append(
            make_audit_row(f"1-{number}", f"2024-03-{rng.choice([10, 25])} 0{rng.randrange(4)}:30:00", **columns)
        )
    return records


def fail_first_attempt(task):
    """Wrap `task` so that its first attempt runs to completion and then raises OSError."""

    def run_attempt(*arguments):
        result = task(*arguments)
        if TaskContext.get().attemptNumber() == 0:
            raise OSError("injected disk failure")
        return result

    return run_attempt


def read_finished_tasks(event_directory):
    lines = (line for path in event_directory.rglob("events_*") for line in path.read_text().splitlines(keepends=True))
    events = (json.loads(line) for line in lines if line.endswith("\n"))
    return [event["Task Info"] for event in events if event["Event"] == "SparkListenerTaskEnd"]


def test_exports_match_warehouse_loads_rejects_and_durations(spark, event_directory, duckdb_workspace):
    records = make_random_rows(120)
    invalid_row = make_audit_row("bad", AUDIT_LOG="2*C19*STAT", ITEM_IDEN_NUM=1)
    day_first_rows = [
        row | {"OPERATION_DT": f"{datetime.fromisoformat(row['OPERATION_DT']):%d/%m/%Y %H:%M}"} for row in records
    ]
    siebel_7_row = make_audit_row("seven", AUDIT_LOG=None, FIELD_NAME="Status", OLD_VAL="Open", NEW_VAL="Lost")
    duckdb_workspace.write_file(
        "exports/1.csv", build_csv_export(*records[:50], records[7], invalid_row, records[8] | {"RECORD_ID": "other"})
    )
    duckdb_workspace.write_file("exports/2.csv", build_csv_export(*day_first_rows[40:90], invalid_row).encode("utf-16"))
    duckdb_workspace.write_file(
        "exports/3.csv", build_csv_export(siebel_7_row, siebel_7_row | {"ROW_ID": "away", "BUSCOMP_NAME": "Account"})
    )
    settings = {"buscomps": ["Opportunity"], "columns": {"ITEM_IDEN_NUM": "integer"}, "max_rejects": 2}
    paired_jobs.configure_paired_jobs(duckdb_workspace, filter="field_name <> 'NOTE'", **settings)
    assert paired_jobs.run_ignoring_errors(duckdb_workspace, spark=MASTER).for_job("lake").counts.rows_rejected == 2
    paired_jobs.assert_same_results(duckdb_workspace)

    duckdb_workspace.write_file(
        "exports/4.csv", build_csv_export(*records[80:], make_audit_row("bad", ITEM_IDEN_NUM=1))
    )
    duckdb_workspace.write_file(
        "exports/5.csv", build_csv_export(records[0], *(invalid_row | {"ROW_ID": name} for name in "xyz"))
    )
    paired_jobs.configure_paired_jobs(duckdb_workspace, **settings)
    loads = paired_jobs.run_ignoring_errors(duckdb_workspace, spark=MASTER).for_job("lake").loads
    assert [load.exit_code for load in loads] == [3, 0, 0, 0, 1]
    paired_jobs.assert_same_results(duckdb_workspace)

    periods = trailhouse.spark.durations(spark.read.parquet(str(duckdb_workspace.directory / "data/lake"))).toArrow()
    expected = duckdb_workspace.project.sql("SELECT * FROM trail_durations").to_arrow()
    assert expected.num_rows > 100 and paired_jobs.sort_table(periods).equals(paired_jobs.sort_table(expected))
    assert {task["Executor ID"] for task in read_finished_tasks(event_directory)} == {"0", "1"}


def test_retried_task_counts_once(spark, event_directory, duckdb_workspace, monkeypatch):
    original_map = SparkWorkerPool.map
    original_shuffle = SparkWorkerPool.run_shuffle

    def map_with_failure(pool, task, items):
        return original_map(pool, fail_first_attempt(task), items)

    def shuffle_with_failure(pool, *arguments):
        *leading_arguments, task, last_argument = arguments
        return original_shuffle(pool, *leading_arguments, fail_first_attempt(task), last_argument)

    monkeypatch.setattr(SparkWorkerPool, "map", map_with_failure)
    monkeypatch.setattr(SparkWorkerPool, "run_shuffle", shuffle_with_failure)
    duckdb_workspace.write_file("exports/1.csv", build_csv_export(*make_random_rows(20)))
    paired_jobs.configure_paired_jobs(duckdb_workspace)
    duckdb_workspace.project.run(spark=MASTER)
    paired_jobs.assert_same_results(duckdb_workspace)
    assert [path.suffix for path in (duckdb_workspace.directory / "data/lake.trailhouse/lake").iterdir()] == [".seen"]
    assert any(task["Failed"] for task in read_finished_tasks(event_directory))


def test_watch_submits_new_files_to_cluster(spark, event_directory, duckdb_workspace):
    paired_jobs.configure_paired_jobs(duckdb_workspace, settle="0")
    (duckdb_workspace.directory / "exports").mkdir()
    with watch_in_background(duckdb_workspace, "lake", interval=3600, spark=MASTER) as wait_for_load:
        for number in (1, 2):
            task_count = len(read_finished_tasks(event_directory))
            temp_path = duckdb_workspace.write_file("next", build_csv_export(*make_random_rows(10)[: 5 * number]))
            temp_path.replace(duckdb_workspace.directory / f"exports/{number}.csv")
            assert wait_for_load().counts.rows_loaded == 5
            assert len(read_finished_tasks(event_directory)) > task_count
    duckdb_workspace.run("trail")
    paired_jobs.assert_same_results(duckdb_workspace)


@pytest.mark.skipif(not JDBC_JAR.exists(), reason="install libpostgresql-jdbc-java, or set POSTGRES_JDBC_JAR")
def test_jdbc_read_loads_late_rows_and_hides_password(
    spark, event_directory, log_directory, create_workspace, create_source, monkeypatch, caplog
):
    caplog.set_level("DEBUG")
    monkeypatch.setattr(table_ranges, "MIN_RANGE_ROWS", 10)
    workspace = create_workspace("postgres")
    source = create_source("postgres")
    create_audit_item_table(
        source, DB_LAST_UPD="timestamptz", ITEM_IDEN_NUM="numeric", X_BYTES="bytea", X_FLAG="boolean"
    )
    edge_case_row = make_audit_row(
        "odd", "1500-03-01 10:00:00.000001", ITEM_IDEN_NUM=2**63 + 1, X_BYTES=r"\x00ff", X_FLAG=True
    )
    source.execute(
        build_audit_insert(*make_random_rows(40)),
        build_audit_insert(edge_case_row),
        build_audit_insert(make_audit_row("bad", AUDIT_LOG="junk"), make_audit_row("null", DB_LAST_UPD=None)),
    )
    paired_jobs.configure_paired_jobs(workspace, source)
    workspace.project.run(spark=MASTER)
    assert len(paired_jobs.list_dataset_files(workspace)) > 1
    # In the JVM's zone, this row's date is the following day.
    source.execute(build_audit_insert(make_audit_row("late", "2024-03-10 23:00:00")))
    assert workspace.project.run(spark=MASTER).for_job("lake").counts.rows_loaded == 1
    paired_jobs.assert_same_results(workspace)

    event_log = "".join(path.read_text() for path in event_directory.rglob("events_*"))
    assert "JDBCRelation" in event_log and postgres.PASSWORD not in event_log
    debug_log = (log_directory / "jdbc.log").read_text() + caplog.text
    assert "Executor task" in debug_log and "py4j" in debug_log and postgres.PASSWORD not in debug_log

    jdbc_url = source.url.replace("postgresql://", "jdbc:postgresql://").replace(f"owner:{postgres.PASSWORD}@", "")
    paired_jobs.configure_paired_jobs(workspace, source, lake_settings={"jdbc": f"{jdbc_url}_gone"})
    assert '_gone" does not exist' in paired_jobs.run_ignoring_errors(workspace, "lake", spark=MASTER).loads[0].error
    assert workspace.fetch_value("SELECT status FROM loads ORDER BY audit_sid DESC LIMIT 1") == "failed"


def test_decode_dataframe_matches_decode_file(spark, tmp_path):
    records = [row | {"FIELD_NAME": None} for row in make_random_rows(30)]
    records += [records[0] | {"AUDIT_LOG": "junk"}, records[1] | {"AUDIT_LOG": None, "FIELD_NAME": "Status"}]
    records += [records[2] | {"OPERATION_DT": "2024-02-30"}]
    for row in records:
        row["DB_LAST_UPD"] = datetime.fromisoformat(row["DB_LAST_UPD"]).replace(tzinfo=UTC)
        row["x.Note"] = "kept"
    path = tmp_path / "trail.parquet"
    pq.write_table(pa.Table.from_pylist(records), path)
    expected = trailhouse.decode_file(path)
    changes, rejects = trailhouse.spark.decode(spark.read.parquet(str(path)))
    assert changes.toArrow().drop_columns("tbl_name").equals(expected.fields.to_arrow())
    assert rejects.toArrow().equals(expected.rejects.to_arrow().select(rejects.columns))
    assert expected.rejects.to_arrow().num_rows == 2


def test_dataframe_errors_name_required_options(spark):
    frame = spark.sql("""
        SELECT *, '2*C11*A2*N11*x2*O11*y' AS audit_log
        FROM VALUES ('a', '03/04/2024'), ('b', '2024-04-03 10:00:00.1234567') AS t(row_id, operation_dt)
    """).coalesce(1)
    date_reason, nanosecond_reason = (reject.reason for reject in trailhouse.spark.decode(frame).rejects.collect())
    assert "date_format" in date_reason and "nanoseconds=True" in nanosecond_reason
    changes = trailhouse.spark.decode(frame, date_format="DD/MM/YYYY", nanoseconds=True).changes
    assert [(row.operation_dt, row.operation_dt_ns) for row in changes.collect()] == [
        (datetime(2024, 4, 3), None),
        (datetime(2024, 4, 3, 10, 0, 0, 123456), 700),
    ]
    with pytest.raises(trailhouse.SourceError, match="no column AUDIT_LOG"):
        trailhouse.spark.decode(frame.drop("audit_log"))
    with pytest.raises(UsageError, match="no column record_id"):
        trailhouse.spark.durations(frame)
    with pytest.raises(UsageError, match="not a Decoded"):
        trailhouse.spark.durations(trailhouse.spark.decode(frame))


def test_refuses_other_master_during_active_session(spark, duckdb_workspace):
    duckdb_workspace.write_file("exports/1.csv", build_csv_export(make_audit_row("a")))
    paired_jobs.configure_paired_jobs(duckdb_workspace)
    run = paired_jobs.run_ignoring_errors(duckdb_workspace, "lake", spark="local[1]")
    assert "session runs on local-cluster" in run.loads[0].error
