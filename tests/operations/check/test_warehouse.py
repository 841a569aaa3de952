"""The checks of the warehouse, the load history and the directories."""

import json
import re
from datetime import timedelta
from pathlib import Path

import pytest

from tests.jobs.tables.support import TableJobHarness
from tests.support.postgres import PASSWORD
from trailhouse.core.errors import RunError, UsageError
from trailhouse.feed import Feed
from trailhouse.jobs.check import LEVELS
from trailhouse.operations.prune import prune_jobs


def configure_sales_job(workspace, warehouse=None, **job):
    workspace.configure(
        warehouse=warehouse or workspace.location, jobs={"sales": {"kind": "file", "files": "in/*.csv", **job}}
    )


def backdate_loads_by_two_days(workspace):
    workspace.execute(
        "UPDATE dim_audit SET time_created = time_created - INTERVAL '2 days'",
        "UPDATE feed_requests SET loaded_at = loaded_at - INTERVAL '2 days'",
    )


def test_reports_failed_file_until_removed(workspace, get_findings):
    configure_sales_job(workspace, max_rejects=0, columns={"n": "int"})
    invalid_file = workspace.write_file("in/1.csv", "n\nx\n")
    assert get_findings(workspace) == {}
    with pytest.raises(RunError):
        workspace.run()
    assert "Load 1 of in/1.csv failed" in get_findings(workspace)["sales", "load_failed"]
    workspace.write_file("in/2.csv", "n\n1\n")
    with pytest.raises(RunError):
        workspace.run()
    assert list(get_findings(workspace)) == [("sales", "load_failed")]
    invalid_file.unlink()
    assert get_findings(workspace) == {}


def test_distinguishes_not_run_from_no_new_data(workspace, create_source, get_findings):
    harness = TableJobHarness(workspace, create_source("sqlite"), "checksum").create(rows=1, expect_every="1d")
    assert list(get_findings(workspace)) == [("items", "not_run")]
    harness.run()
    assert get_findings(workspace) == {}
    backdate_loads_by_two_days(workspace)
    assert prune_jobs(workspace.project.config, workspace.directory, [], timedelta(days=1)).loads
    assert "for 2d, and expect_every is 1d" in get_findings(workspace)["items", "not_run"]
    harness.run()
    assert list(get_findings(workspace)) == [("items", "silent")]
    harness.insert((2, "new"))
    harness.run()
    assert get_findings(workspace) == {}


def test_reports_overdue_files(workspace, get_findings):
    configure_sales_job(workspace, expect_every="1d", key="n")
    workspace.write_file("in/1.csv", "n\n1\n")
    workspace.run()
    backdate_loads_by_two_days(workspace)
    workspace.run()
    assert list(get_findings(workspace)) == [("sales", "silent")]
    workspace.write_file("in/2.csv", "n\n1\n")
    workspace.run()
    assert get_findings(workspace) == {}


def test_reports_lagging_failed_and_expired_consumers(workspace, get_findings):
    configure_sales_job(workspace)
    for number in (1, 2):
        workspace.write_file(f"in/{number}.csv", "n\n1\n")
    workspace.run()
    feed = Feed(workspace.project.config, workspace.directory)
    feed.add_consumer("bi", ["sales"])
    assert get_findings(workspace) == {}
    backdate_loads_by_two_days(workspace)
    assert "bi is 2d behind" in get_findings(workspace)["sales", "consumer_lags"]
    assert get_findings(workspace, lag=timedelta(days=3)) == {}
    feed.ack("sales", "bi", through=2, failed=True, message="disk full")
    feed.ack("sales", "bi", through=1)
    assert "disk full" in get_findings(workspace)["sales", "consumer_failed"]
    prune_jobs(workspace.project.config, workspace.directory, [], timedelta(), force=True)
    assert set(get_findings(workspace)) == {("sales", "consumer_expired"), ("sales", "consumer_failed")}
    feed.ack("sales", "bi", through=2)
    assert get_findings(workspace) == {}


def test_reports_unusable_directories(duckdb_workspace, get_findings):
    duckdb_workspace.write_file("plain", "")
    configure_sales_job(duckdb_workspace, archive="plain/old", log_folder="plain")
    assert list(get_findings(duckdb_workspace)) == [("sales", "archive"), ("sales", "inbox"), ("sales", "log_folder")]
    configure_sales_job(duckdb_workspace, files="in/one.csv", log_folder="new/logs")
    assert "one.csv is missing" in get_findings(duckdb_workspace)["sales", "inbox"]
    duckdb_workspace.write_file("in/one.csv", "n\n1\n")
    assert get_findings(duckdb_workspace) == {}
    configure_sales_job(duckdb_workspace, "plain/warehouse.duckdb")
    assert list(get_findings(duckdb_workspace)) == [(None, "warehouse_privilege")]
    assert sorted(path.name for path in duckdb_workspace.directory.iterdir()) == ["in", "plain", "trailhouse.yml"]


def test_reports_unmatched_pattern_but_not_emptied_inbox(duckdb_workspace, get_findings):
    file = duckdb_workspace.write_file("in/sales_1.csv", "n\n1\n")
    configure_sales_job(duckdb_workspace, files="in/sale_*.csv")
    assert "No file matches in/sale_*.csv" in get_findings(duckdb_workspace)["sales", "inbox"]
    configure_sales_job(duckdb_workspace, files="in/sales_*.csv")
    duckdb_workspace.run()
    file.unlink()
    assert get_findings(duckdb_workspace) == {}


def test_reports_missing_or_unmanaged_table(workspace, get_findings):
    workspace.write_file("in/1.csv", "n\n1\n")
    configure_sales_job(workspace, create_table=False)
    assert list(get_findings(workspace)) == [("sales", "missing_table")]
    workspace.execute("CREATE TABLE sales (n int)")
    assert list(get_findings(workspace)) == [("sales", "table_taken")]
    configure_sales_job(workspace, adopt=True)
    assert get_findings(workspace) == {}


def test_suggested_grants_allow_a_run(create_workspace, server, get_findings):
    workspace = create_workspace("postgres")
    workspace.write_file("in/1.csv", "n\n1\n")
    for role in ("unprivileged_loader", "read_only_user"):
        server.execute_as_admin(f"CREATE ROLE {role} LOGIN PASSWORD 'sesame'")
    url = workspace.location.replace(f"owner:{PASSWORD}", "{}:sesame")
    configure_sales_job(workspace, url.format("unprivileged_loader"))
    workspace.execute(get_findings(workspace)[None, "warehouse_privilege"].partition("run: ")[2])
    assert get_findings(workspace) == {}
    workspace.run()

    workspace.execute("GRANT pg_read_all_data TO read_only_user")
    configure_sales_job(workspace, url.format("read_only_user"))
    findings = get_findings(workspace)
    assert "INSERT, UPDATE ON public.dim_audit" in findings[None, "warehouse_privilege"]
    assert "does not own public.sales" in findings["sales", "warehouse_privilege"]
    configure_sales_job(
        workspace, url.format("unprivileged_loader") + "?options=-c%20default_transaction_read_only%3Don"
    )
    assert "read-only" in get_findings(workspace)[None, "warehouse_privilege"]
    configure_sales_job(workspace, url.format("nobody"))
    assert list(get_findings(workspace)) == [(None, "warehouse_connection")]
    assert "sesame" not in str(get_findings(workspace))


def test_command_prints_json_and_sets_exit_code(duckdb_workspace, get_findings):
    configure_sales_job(duckdb_workspace, log_folder="trailhouse.yml")
    result = duckdb_workspace.run_command("check", "--format", "json")
    findings = json.loads(result.stdout)
    assert (result.returncode, list(findings[0])) == (1, ["job", "level", "code", "what", "what_to_do"])
    assert [(finding["level"], finding["code"]) for finding in findings] == [
        ("error", "inbox"),
        ("warning", "log_folder"),
    ]
    duckdb_workspace.write_file("in/1.csv", "n\n1\n")
    result = duckdb_workspace.run_command("check")
    assert (result.returncode, result.stdout.splitlines()[0]) == (3, "sales: warning log_folder")
    with pytest.raises(UsageError, match="Did you mean sales"):
        get_findings(duckdb_workspace, "sale")


def test_locked_warehouse_is_a_warning(duckdb_workspace):
    duckdb_workspace.write_file("in/1.csv", "n\n1\n")
    duckdb_workspace.configure(lock_timeout="0s", jobs={"sales": {"kind": "file", "files": "in/*.csv"}})
    with duckdb_workspace.connect():
        result = duckdb_workspace.run_command("check")
    assert (result.returncode, result.stdout.splitlines()[0]) == (3, "warehouse: warning warehouse_busy")


def test_every_finding_is_documented():
    manual = (Path(__file__).parents[3] / "docs/check.md").read_text()
    assert dict(re.findall(r"^\| `(\w+)` \| (error|warning) \|", manual, re.MULTILINE)) == LEVELS
