"""Starting Spark from the command line, and the errors for missing prerequisites."""

import importlib
import sys

import pytest

from tests.support import paired_jobs
from tests.support.trail import build_audit_insert, build_csv_export, create_audit_item_table, make_audit_row
from trailhouse import UsageError

FAST_JVM_SETTINGS = {"spark_conf": {"spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"}}


def test_source_without_jdbc_uses_python_driver(duckdb_workspace, create_source):
    source = create_source("sqlite")
    create_audit_item_table(source)
    source.execute(
        build_audit_insert(make_audit_row("a"), make_audit_row("b"), make_audit_row("bad", AUDIT_LOG="junk"))
    )
    paired_jobs.configure_paired_jobs(duckdb_workspace, source, lake_settings=FAST_JVM_SETTINGS)
    result = duckdb_workspace.run_command("run", "--spark", "local[1]", "--format", "csv")
    assert (result.returncode, len(result.stdout.splitlines())) == (3, 3), result.stderr
    paired_jobs.assert_same_results(duckdb_workspace)


def test_reports_missing_java(duckdb_workspace):
    paired_jobs.configure_paired_jobs(duckdb_workspace)
    duckdb_workspace.write_file("exports/1.csv", build_csv_export(make_audit_row("a")))
    result = duckdb_workspace.run_command(
        "run", "lake", "--spark", "local[1]", JAVA_HOME=str(duckdb_workspace.directory)
    )
    assert result.returncode == 2
    assert "needs Java 17" in result.stderr
    assert "Traceback" not in result.stderr
    assert duckdb_workspace.fetch_column("SELECT status FROM loads") == ["failed"]


def test_reports_missing_spark_extra(duckdb_workspace, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("trailhouse.") and "spark" in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "pyspark", None)
    paired_jobs.configure_paired_jobs(duckdb_workspace)
    assert (
        "spark extra with: "
        in paired_jobs.run_ignoring_errors(duckdb_workspace, "lake", spark="local[1]").loads[0].error
    )
    with pytest.raises(UsageError, match="spark extra"):
        importlib.import_module("trailhouse.spark")
