"""`prune --source-audit` generates statements that delete only audit rows that are already loaded."""

from datetime import date, timedelta

import pytest

from tests.support import trail
from trailhouse.core.errors import UsageError
from trailhouse.operations import source_audit

RECENT_TIMESTAMP = f"{date.today()} 00:00:00"


@pytest.fixture
def sqlite(create_source):
    return create_source("sqlite")


def plan_purges(workspace, *jobs):
    return source_audit.plan_purges(workspace.project.config, workspace.directory, jobs, timedelta(days=30))


def execute_purge(workspace, source, *jobs):
    """Plan one purge, execute its printed form on `source`, and return it."""
    [purge] = plan_purges(workspace, *jobs)
    if purge.statement:
        source.execute(str(purge))
    return purge


class SharedAuditHarness:
    """One audit job per name in `tables`. All jobs share the audit table `changes`."""

    def __init__(self, workspace, source, tables="a", **job):
        self.workspace = workspace
        self.source = source
        stamp_type = "datetime(6)" if source.engine == "mariadb" else "timestamp"
        source.execute(
            *(f"CREATE TABLE {table} (id int PRIMARY KEY, v varchar(9))" for table in tables),
            f"CREATE TABLE changes (audit_stamp {stamp_type}, audit_actn char(1), audit_recname varchar(9), id int)",
        )
        settings = {"kind": "audit", "source": "db", "audit_table": "changes", **job}
        workspace.configure(sources={"db": source.url}, jobs={name: {"table": name, **settings} for name in tables})

    def insert_row(self, table, row_id, day, value="1", record_name=None):
        timestamp = f"2020-01-{day:02} 10:00:{row_id:02}" if day else RECENT_TIMESTAMP
        self.source.execute(
            f"INSERT INTO {table} VALUES ({row_id}, '{value}')",
            f"INSERT INTO changes VALUES ('{timestamp}', 'A', '{record_name or table.upper()}', {row_id})",
        )

    def fetch_audit_ids(self):
        return self.source.fetch_column("SELECT id FROM changes ORDER BY id")

    def run_incrementally(self):
        """Run all jobs, assert that none needs a full comparison, and return their changed row counts."""
        loads = self.workspace.run().loads
        assert [load.notes for load in loads] == [()] * len(loads)
        return [load.counts.inserted + load.counts.updated + load.counts.deleted for load in loads]


def test_purges_loaded_rows_without_forcing_full_comparison(duckdb_workspace, any_source):
    harness = SharedAuditHarness(duckdb_workspace, any_source)
    for row_id, day in enumerate([1, 1, 2, 3], 1):
        harness.insert_row("a", row_id, day)
    duckdb_workspace.run()
    assert plan_purges(duckdb_workspace)[0].rows == 3
    assert harness.fetch_audit_ids() == [1, 2, 3, 4]
    execute_purge(duckdb_workspace, any_source)
    assert harness.fetch_audit_ids() == [4]
    harness.insert_row("a", 5, None)
    harness.insert_row("a", 6, None)
    assert harness.run_incrementally() == [2]
    execute_purge(duckdb_workspace, any_source)
    assert harness.fetch_audit_ids() == [5, 6]
    assert harness.run_incrementally() == [0]


def test_keeps_unread_late_row(workspace, source):
    harness = SharedAuditHarness(workspace, source)
    for row_id, day in enumerate([1, 2, 3, None], 1):
        harness.insert_row("a", row_id, day)
    workspace.run()
    [stale_purge] = plan_purges(workspace)
    harness.insert_row("a", 5, 2)
    source.execute(stale_purge.statement)
    assert harness.fetch_audit_ids() == [1, 2, 3, 4, 5]
    assert "from 2020-01-02 on" in str(execute_purge(workspace, source))
    assert harness.fetch_audit_ids() == [2, 3, 4, 5]
    assert harness.run_incrementally() == [1]


def test_shared_table_keeps_rows_needed_by_any_job(duckdb_workspace, source):
    harness = SharedAuditHarness(duckdb_workspace, source, "ab")
    source.execute("INSERT INTO changes VALUES ('2020-01-01 09:00:00', 'A', 'NO_JOBS', 0)")
    for row_id, (table, day) in enumerate([("a", 1), ("b", 1), ("b", 2), ("a", 3), ("a", 4), ("a", None)], 1):
        harness.insert_row(table, row_id, day)
    duckdb_workspace.run()
    harness.insert_row("b", 7, 4)
    duckdb_workspace.run("a")
    assert execute_purge(duckdb_workspace, source, "a").jobs == ("a", "b")
    assert harness.fetch_audit_ids() == [0, 3, 4, 5, 6, 7]
    assert harness.run_incrementally() == [0, 1]
    execute_purge(duckdb_workspace, source)
    assert harness.fetch_audit_ids() == [0, 6, 7]
    assert harness.run_incrementally() == [0, 0]


def test_blank_record_name_row_causes_no_checksum_mismatch(duckdb_workspace, sqlite):
    """One job retains a row that both jobs read; neither needs a full comparison afterward."""
    harness = SharedAuditHarness(duckdb_workspace, sqlite, "ab")
    harness.insert_row("a", 1, 1)
    harness.insert_row("b", 2, 2, record_name=" ")
    harness.insert_row("a", 3, 3)
    harness.insert_row("a", 4, None)
    duckdb_workspace.run()
    execute_purge(duckdb_workspace, sqlite)
    assert harness.fetch_audit_ids() == [2, 3, 4]
    assert harness.run_incrementally() == [0, 0]


@pytest.mark.parametrize(
    ("job", "expected_reason"),
    [({"filter": "v = '1'"}, "filter"), ({"columns": {"v": "int"}}, "verify a"), ({"recheck": "1d"}, "recheck")],
)
def test_keeps_rows_not_proven_loaded(duckdb_workspace, sqlite, job, expected_reason):
    harness = SharedAuditHarness(duckdb_workspace, sqlite, **job)
    harness.insert_row("a", 1, 1, value="x")
    harness.insert_row("a", 2, None)
    duckdb_workspace.project.load(duckdb_workspace.write_file("other.csv", "n\n1\n"), table="other")
    assert "yet to read this table" in str(plan_purges(duckdb_workspace)[0])
    duckdb_workspace.run()
    assert expected_reason in str(execute_purge(duckdb_workspace, sqlite))
    assert harness.fetch_audit_ids() == [1, 2]


def fetch_trail_ids(source):
    return sorted(source.fetch_column("SELECT ROW_ID FROM S_AUDIT_ITEM"))


def test_siebel_keeps_filtered_rejected_and_unread_rows(workspace, source):
    trail.create_audit_item_table(source)
    trail.configure_trail_table_job(workspace, source, buscomps=["Opportunity"])
    rows = [
        trail.make_audit_row("A", "2020-01-01 10:00:00"),
        trail.make_audit_row("B", "2020-01-01 11:00:00", BUSCOMP_NAME="Account"),
        trail.make_audit_row("C'", "2020-01-02 10:00:00", AUDIT_LOG="9*"),
        trail.make_audit_row("D", "2020-01-03 10:00:00"),
        trail.make_audit_row("E", "2020-01-04 10:00:00"),
        trail.make_audit_row("F", RECENT_TIMESTAMP),
    ]
    source.execute(trail.build_audit_insert(*rows))
    workspace.run()
    source.execute(trail.build_audit_insert(trail.make_audit_row("G", "2020-01-04 09:00:00")))
    assert execute_purge(workspace, source).rows == 2
    assert fetch_trail_ids(source) == ["B", "C'", "E", "F", "G"]
    run = workspace.run()
    assert (run.counts.inserted, run.counts.deleted, run.counts.rows_rejected, run.loads[0].notes) == (1, 0, 0, ())
    assert trail.fetch_loaded_ids(workspace) == ["A", "D", "E", "F", "G"]

    trail.configure_trail_table_job(workspace, source)
    assert "settings" in str(execute_purge(workspace, source))
    assert fetch_trail_ids(source) == ["B", "C'", "E", "F", "G"]


def test_keeps_buscomp_matched_only_by_source_collation(duckdb_workspace, mariadb):
    trail.create_audit_item_table(mariadb)
    trail.configure_trail_table_job(duckdb_workspace, mariadb, buscomps=["Resume", "Account"])
    names = {"A": "Resume", "B": "Résumé", "C": "ACCOUNT"}
    mariadb.execute(
        trail.build_audit_insert(*(trail.make_audit_row(row_id, BUSCOMP_NAME=name) for row_id, name in names.items()))
    )
    mariadb.execute(trail.build_audit_insert(trail.make_audit_row("D", RECENT_TIMESTAMP)))
    duckdb_workspace.run()
    execute_purge(duckdb_workspace, mariadb)
    assert (trail.fetch_loaded_ids(duckdb_workspace), fetch_trail_ids(mariadb)) == (["A", "C"], ["A", "B", "D"])


def test_erased_record_does_not_block_purge(duckdb_workspace, sqlite):
    harness = SharedAuditHarness(duckdb_workspace, sqlite)
    for row_id in (1, 2, 3):
        harness.insert_row("a", row_id, row_id)
    duckdb_workspace.run()
    duckdb_workspace.project.erase("a", 1)
    assert execute_purge(duckdb_workspace, sqlite).rows == 2
    assert harness.run_incrementally() == [0]


def test_purges_long_trail_in_steps_without_full_scan(duckdb_workspace, sqlite):
    trail.create_audit_item_table(sqlite)
    trail.configure_trail_table_job(duckdb_workspace, sqlite, buscomps=["Opportunity"])
    days = [f"{date(2018, 1, 1) + timedelta(days=index)} 10:00:00" for index in range(520)] + [RECENT_TIMESTAMP]
    for name in ("Opportunity", "Account"):
        sqlite.execute(
            trail.build_audit_insert(
                *(
                    trail.make_audit_row(f"{name}{index}", timestamp, BUSCOMP_NAME=name)
                    for index, timestamp in enumerate(days)
                )
            )
        )
    duckdb_workspace.run()
    for expected_row_count in (400, 120):
        assert execute_purge(duckdb_workspace, sqlite).rows == expected_row_count
        assert duckdb_workspace.run().counts.rows_read == expected_row_count + 2


def test_command_prints_statement_without_executing(duckdb_workspace, sqlite):
    harness = SharedAuditHarness(duckdb_workspace, sqlite)
    harness.insert_row("a", 1, 1)
    harness.insert_row("a", 2, 2)
    duckdb_workspace.run()
    process = duckdb_workspace.run_command("prune", "--source-audit", "--keep", "30d")
    assert (process.returncode, harness.fetch_audit_ids()) == (0, [1, 2])
    with sqlite.connect() as connection:
        connection.executescript(process.stdout)
    assert harness.fetch_audit_ids() == [2]
    with pytest.raises(UsageError, match="no audit job"):
        plan_purges(duckdb_workspace, "nothing")
