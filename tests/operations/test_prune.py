"""`prune` deletes expired history, and keeps what consumers and later loads need."""

from datetime import timedelta
from pathlib import Path

import duckdb
import psycopg
import pytest

import trailhouse
from tests.jobs.openhub import support as hub
from tests.support import trail
from tests.support.files import configure_file_job, write_inbox_file
from tests.support.harness import DatabaseHarness
from trailhouse import RunError, TrailhouseError, UsageError
from trailhouse.feed import Expired, Feed
from trailhouse.operations.prune import prune_jobs

RETENTION = timedelta(days=400)
PAST_NAMES_QUERY = "SELECT name FROM people_history WHERE _valid_to IS NOT NULL ORDER BY name"
REQUESTS_QUERY = "SELECT audit_sid, status FROM feed_requests ORDER BY audit_sid"
INSERT_FETCH = "INSERT INTO feed_fetches (consumer, job, audit_sid, status, message) VALUES ('bi', 'people', {})"
ACKNOWLEDGE_ALL = "UPDATE feed_fetches SET status = 'acknowledged'"


def backdate_loads(harness, through):
    harness.execute(
        f"UPDATE dim_audit SET time_created = time_created - INTERVAL '500 days' WHERE audit_sid <= {through}",
        f"UPDATE feed_requests SET loaded_at = loaded_at - INTERVAL '500 days' WHERE audit_sid <= {through}",
    )


@pytest.fixture
def people_project(workspace):
    """A project with four loads, harness of which renames person 1. The first three are older than `RETENTION`."""
    workspace.configure(jobs={"people": {"kind": "file", "files": "in/*.csv", "key": "id", "columns": {"id": "int"}}})
    for number, name in enumerate(["Ada", "Bea", "Cleo", "Dot"], 1):
        workspace.write_file(f"in/{number}.csv", f"id,name\n1,{name}\n2,Zed\nbad {number},X\n")
    workspace.run()
    backdate_loads(workspace, through=3)
    return workspace


def run_prune(harness, *jobs, keep=RETENTION, **options):
    return prune_jobs(harness.project.config, harness.directory, jobs, keep, **options)


def open_feed(harness):
    return Feed(harness.project.config, harness.directory)


def test_deletes_only_expired_history(people_project):
    plan_lines = []
    [load] = run_prune(people_project, approve=plan_lines.extend).loads
    assert "people: will drop 2 past versions, 3 requests and 3 rejects (3 still open)." in plan_lines
    assert people_project.fetch_column(PAST_NAMES_QUERY) == ["Cleo"]
    assert people_project.fetch_rows("SELECT id, name FROM people ORDER BY id") == [(1, "Dot"), (2, "Zed")]
    requests = people_project.fetch_rows(REQUESTS_QUERY)
    assert requests == [(1, "expired"), (2, "expired"), (3, "expired"), (4, "published")]
    assert people_project.fetch_column("SELECT audit_sid FROM rejects") == [4]
    new_loads = people_project.fetch_rows("SELECT audit_sid, status FROM loads WHERE audit_sid > 4")
    assert new_loads == [(load.audit_sid, "loaded")]
    actions = people_project.fetch_rows("SELECT audit_sid, target FROM _trailhouse.actions WHERE action = 'prune'")
    assert actions == [(5, 3)]
    assert people_project.run().loads == ()
    with pytest.raises(TrailhouseError, match="has been pruned"):
        people_project.project.undo(3)
    assert run_prune(people_project).loads == ()

    with pytest.raises(Expired, match=r"has expired.*--snapshot"):
        open_feed(people_project).pull("people")
    assert [row["name"] for row in open_feed(people_project).pull("people", from_=4)] == ["Cleo", "Dot"]
    assert sorted(row["name"] for row in open_feed(people_project).pull("people", snapshot=True)) == ["Dot", "Zed"]


def test_unacknowledged_requests_require_force(people_project):
    open_feed(people_project).add_consumer("bi", ["people"])
    run_prune(people_project)
    assert people_project.fetch_column(PAST_NAMES_QUERY) == ["Ada", "Bea", "Cleo"]

    open_feed(people_project).ack("people", "bi", through=2)
    plan_lines = []
    run_prune(people_project, approve=plan_lines.extend)
    assert any("consumer bi" in line and "--force" in line for line in plan_lines)
    assert [row["name"] for row in open_feed(people_project).pull("people", "bi")] == ["Bea", "Cleo", "Cleo", "Dot"]
    assert people_project.fetch_column(PAST_NAMES_QUERY) == ["Bea", "Cleo"]

    run_prune(people_project, force=True)
    with pytest.raises(Expired):
        open_feed(people_project).pull("people", "bi")
    through = open_feed(people_project).pull("people", "bi", snapshot=True).delta.through
    assert open_feed(people_project).ack("people", "bi", through=through) == 4


def test_keeps_requests_of_consumer_added_during_confirmation(people_project):
    run_prune(people_project, approve=lambda _: open_feed(people_project).add_consumer("late", ["people"]))
    assert len(open_feed(people_project).pull("people", "late")) == 8


@pytest.mark.parametrize("workspace", ["postgres"], indirect=True)
def test_granted_role_cannot_acknowledge_past_expired_request(people_project, server):
    server.execute_as_admin("CREATE ROLE pruned_reader LOGIN PASSWORD 'sesame'")
    open_feed(people_project).add_consumer("bi", ["people"])
    open_feed(people_project).grant("bi", "pruned_reader")
    address = people_project.location.partition("@")[2]
    reader = DatabaseHarness("postgres", f"postgresql://pruned_reader:sesame@{address}")
    reader.execute(INSERT_FETCH.format("1, 'acknowledged', NULL"))
    run_prune(people_project, force=True)
    reader.execute(INSERT_FETCH.format("2, 'fetched', NULL"))
    for statement in (INSERT_FETCH.format("4, 'acknowledged', NULL"), ACKNOWLEDGE_ALL):
        with pytest.raises(psycopg.Error, match="of people has expired"):
            reader.execute(statement)
    manual = (Path(__file__).parents[2] / "docs/prune.md").read_text()
    documented_query = manual.split("```sql")[1].split("```")[0]
    snapshot_query = documented_query.replace("sales", "people").replace("<= 6", "<= 3")
    assert sorted(row[:2] for row in reader.fetch_rows(snapshot_query)) == [(1, "Cleo"), (2, "Zed")]
    reader.execute(INSERT_FETCH.format("3, 'acknowledged', 'snapshot'"), INSERT_FETCH.format("4, 'acknowledged', NULL"))
    assert [row["position"] for row in open_feed(people_project).consumers()] == [4]


def test_warehouse_owner_cannot_acknowledge_past_expired_request(people_project):
    people_project.execute(INSERT_FETCH.format("1, 'acknowledged', NULL"))
    run_prune(people_project)
    people_project.execute(INSERT_FETCH.format("2, 'fetched', NULL"), INSERT_FETCH.format("1, 'acknowledged', NULL"))
    for statement in (INSERT_FETCH.format("4, 'acknowledged', NULL"), ACKNOWLEDGE_ALL):
        with pytest.raises((psycopg.Error, duckdb.Error), match=r"Request [23] of people has expired"):
            people_project.execute(statement)
    people_project.execute(
        INSERT_FETCH.format("3, 'acknowledged', 'snapshot'"), INSERT_FETCH.format("4, 'acknowledged', NULL")
    )
    people_project.execute("UPDATE feed_fetches SET message = 'noted'")
    assert people_project.fetch_value("SELECT max(audit_sid) FROM feed_fetches WHERE status = 'acknowledged'") == 4


def test_deletes_row_ownership_of_pruned_versions(people_project):
    people_project.write_file("in/5.csv", "id,name\n2,Yan\n")
    people_project.run()
    assert people_project.fetch_value("SELECT count(*) FROM _trailhouse.people_claims") == 1
    run_prune(people_project, keep=timedelta())
    assert people_project.fetch_value("SELECT count(*) FROM _trailhouse.people_claims") == 0


def test_openhub_delta_log_keeps_only_records_needed_for_late_arrivals(workspace, create_workspace):
    unpruned = create_workspace(workspace.engine)
    for harness in (workspace, unpruned):
        hub.configure_hub_file_job(harness, key_figures=["AMOUNT"])
        hub.load_hub_file(harness, "a", "2,1,1,N,1,a,10", "2,1,2,A,1,,1", "2,1,3,N,2,a,20", "2,1,4,A,3,a,30")
        hub.load_hub_file(harness, "b", "4,1,1,,1,b,100", "4,1,2,A,1,,2", "4,1,3,D,2,,")
    run_prune(workspace, keep=timedelta())
    assert workspace.fetch_column("SELECT doc FROM _trailhouse.orders_applied ORDER BY doc") == [1, 1, 2, 3]
    for harness in (workspace, unpruned):
        hub.load_hub_file(harness, "c", "1,1,1,N,3,old,3", "3,1,1,A,1,,7", "3,1,2,,2,old,5", "5,1,1,A,1,,4")
    assert hub.fetch_orders(workspace) == hub.fetch_orders(unpruned) == [(1, "b", 106), (3, "a", 33)]


def test_keeps_siebel_field_changes_and_dedup_index(workspace):
    trail.configure_trail_export_job(workspace)
    row_a, row_b, row_d = map(trail.make_audit_row, "ABD")
    invalid_row = trail.make_audit_row("C", AUDIT_LOG="9*")
    workspace.write_file("exports/1.csv", trail.build_csv_export(row_a, row_b, invalid_row))
    workspace.run()
    run_prune(workspace, keep=timedelta())
    workspace.write_file("exports/2.csv", trail.build_csv_export(row_a, invalid_row, row_d))
    assert trail.get_run_row_counts(workspace.run()) == (3, 1, 2, 0, 0)
    assert trail.fetch_loaded_ids(workspace) == ["A", "B", "D"]


def test_prunes_only_named_job_without_job_definition(duckdb_workspace):
    project = trailhouse.open(
        duckdb_workspace.write_file("empty/trailhouse.yml", "{}"), warehouse=duckdb_workspace.location
    )
    for value in "ab":
        for table in ("one", "two"):
            project.load(duckdb_workspace.write_file(f"{table}.csv", f"v\n{value}\n"), table=table)
    prune_jobs(project.config, project.directory, ["ONE"], timedelta())
    assert [duckdb_workspace.fetch_value(f"SELECT count(*) FROM {table}_history") for table in ("one", "two")] == [1, 2]
    with pytest.raises(UsageError, match="Did you mean two"):
        prune_jobs(project.config, project.directory, ["twoo"], timedelta())
    assert prune_jobs(project.config, project.directory, [], timedelta(weeks=999_999)).loads == ()


@pytest.mark.parametrize("workspace", ["duckdb"], indirect=True)
def test_command_requires_confirmation(people_project):
    unconfirmed = people_project.run_command("prune", "--keep", "400d")
    assert unconfirmed.returncode == 2
    assert "will drop 2 past versions" in unconfirmed.stderr
    assert "--yes" in unconfirmed.stderr
    assert people_project.fetch_column(PAST_NAMES_QUERY) == ["Ada", "Bea", "Cleo"]
    assert b"Bea" in (people_project.directory / "warehouse.duckdb").read_bytes()
    assert people_project.run_command("prune", "--keep", "400d", "--yes").returncode == 0
    assert b"Bea" not in (people_project.directory / "warehouse.duckdb").read_bytes()
    pull_result = people_project.run_command("feed", "pull", "people")
    assert pull_result.returncode == 1
    assert "--snapshot" in pull_result.stderr


def test_history_and_undo_report_pruned_history(workspace):
    configure_file_job(workspace, key="id")
    for amount in (10, 11):
        write_inbox_file(workspace, "a", f"1,{amount}")
        workspace.run()
    workspace.project.prune(keep=timedelta())
    first_start, second_start = workspace.fetch_column("SELECT started_at FROM loads WHERE audit_sid <= 2 ORDER BY 1")
    with pytest.raises(UsageError, match="has been pruned"):
        workspace.project.history("sales", 1, as_of=first_start)
    assert [row["amount"] for row in workspace.project.history("sales", 1, as_of=second_start)] == [11]
    with pytest.raises(RunError, match="has been pruned"):
        workspace.project.undo(2)
