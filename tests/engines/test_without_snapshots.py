"""Without snapshot isolation, concurrent writes cause no false change and no full comparison."""

from datetime import timedelta
from itertools import count

from tests.jobs.tables.support import TABLE_JOB_KINDS, TableJobHarness
from tests.support import trail
from trailhouse.engines.mysql.source import MysqlDriver

OLD_TIMESTAMP = "2024-01-01 10:00:00"


def test_writes_between_statements_cause_no_false_deletes(create_workspace, mariadb, monkeypatch):
    for kind in TABLE_JOB_KINDS:
        mariadb.execute("DROP TABLE IF EXISTS items, audit_items")
        harness = TableJobHarness(create_workspace("duckdb"), mariadb, kind).create(rows=200)
        mariadb.execute(*(f"ALTER TABLE {name} ENGINE = MyISAM" for name in mariadb.fetch_column("SHOW TABLES")))
        harness.run_and_compare()
        harness.execute("DELETE FROM items WHERE id = 200")
        with monkeypatch.context() as patch:
            patch.setattr(MysqlDriver, "fetch_batches", inject_writes_before(harness, MysqlDriver.fetch_batches))
            harness.run()
        assert ([id_ for mode, id_, _ in harness.fetch_changes() if mode == "R"], harness.load.notes) == ([200], ()), (
            kind
        )
        assert [
            finding.code for finding in harness.workspace.project.check().findings if finding.code != "no_index"
        ] == ["no_snapshot"]
        assert [mode for mode, _, _ in harness.run_and_compare() if mode == "R"] == []


def test_late_row_during_purge_planning_is_not_purged(duckdb_workspace, mariadb, monkeypatch):
    trail.create_audit_item_table(mariadb)
    trail.configure_trail_table_job(duckdb_workspace, mariadb)
    mariadb.execute(
        "ALTER TABLE S_AUDIT_ITEM ENGINE = MyISAM",
        trail.build_audit_insert(trail.make_audit_row("A", OLD_TIMESTAMP), trail.make_audit_row("B")),
    )
    duckdb_workspace.run()
    assert "1 rows can go" in duckdb_workspace.project.source_audit(keep=timedelta(days=1))[0]

    def fetch_with_writes(source, expressions, clauses, binary, fetch_batches=MysqlDriver.fetch_batches):
        if "purged" in clauses:
            mariadb.execute(trail.build_audit_insert(trail.make_audit_row("late", OLD_TIMESTAMP)))
        return fetch_batches(source, expressions, clauses, binary)

    monkeypatch.setattr(MysqlDriver, "fetch_batches", fetch_with_writes)
    [purge] = duckdb_workspace.project.source_audit(keep=timedelta(days=1))
    assert ("DELETE" in purge, "ask again" in purge) == (False, True)


def inject_writes_before(harness, fetch_batches):
    row_ids = count(1)

    def fetch_with_writes(*arguments):
        row_id = next(row_ids)
        harness.update("name = 'concurrent'", f"id = {row_id}")
        harness.insert((1000 + row_id, "new"))
        return fetch_batches(*arguments)

    return fetch_with_writes
