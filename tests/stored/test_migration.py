"""The migration from format 1: its atomicity, when it runs, and what it preserves."""

import itertools
import json
import signal
from functools import partial

import pytest

import trailhouse
from tests.stored.make import restore_archive
from tests.support.fault_injection import run_with_faults, signal_at_step
from trailhouse import TrailhouseError
from trailhouse.warehouse.migrations import CURRENT_FORMAT

FORMAT_QUERY = "SELECT format FROM _trailhouse.meta"
TABLES_QUERY = """
    SELECT table_schema, table_name FROM information_schema.tables
    WHERE table_schema IN ('main', 'public', '_trailhouse')
"""


@pytest.fixture
def old_project(workspace):
    restore_archive(workspace, 1)
    return workspace


def read_all_tables(harness):
    """Return the column names and the rows of every table and view."""
    tables = {}
    with harness.connect() as connection:
        for schema, name in connection.execute(TABLES_QUERY).fetchall():
            cursor = connection.execute(f'SELECT * FROM "{schema}"."{name}"')
            columns = [column[0] for column in cursor.description]
            tables[schema, name] = (columns, sorted(map(repr, cursor.fetchall())))
    return tables


def test_migration_killed_at_any_statement_leaves_format_1_and_then_succeeds(old_project):
    original_tables = read_all_tables(old_project)
    for step_number in itertools.count(1):
        kill = partial(signal_at_step, step_number, every_statement=True)
        result = run_with_faults(old_project, kill, arguments=["loads"])
        if old_project.fetch_value(FORMAT_QUERY) == CURRENT_FORMAT:
            break
        assert result.exit_code == -signal.SIGKILL, result.output
        assert read_all_tables(old_project) == original_tables, step_number
    assert step_number > 20
    old_project.run()
    assert old_project.project.verify().equal


def test_read_command_migrates_the_warehouse(old_project):
    load_count = old_project.fetch_value("SELECT count(*) FROM loads")
    assert len(old_project.project.sql("SELECT * FROM loads")) == load_count
    assert old_project.fetch_value(FORMAT_QUERY) == CURRENT_FORMAT


def test_dry_run_commits_no_migration(old_project):
    original_tables = read_all_tables(old_project)
    result = old_project.run_command("run", "--dry-run")
    assert result.returncode in (0, 3), result.stderr
    assert read_all_tables(old_project) == original_tables


def test_dry_runs_of_undo_and_erase_commit_no_migration(old_project):
    audit_sid = old_project.fetch_value("SELECT max(audit_sid) FROM loads WHERE job = 'trail' AND rows_loaded > 0")
    original_tables = read_all_tables(old_project)
    assert old_project.project.undo(audit_sid, dry_run=True).loads[0].counts.deleted
    assert old_project.project.erase("stock", 1, dry_run=True).loads[0].counts.deleted
    assert read_all_tables(old_project) == original_tables


def test_user_who_does_not_own_the_tables_is_told_how_to_upgrade(create_workspace, server):
    harness = create_workspace("postgres")
    restore_archive(harness, 1)
    server.execute_as_admin("CREATE ROLE migration_reader LOGIN PASSWORD 'sesame' IN ROLE pg_read_all_data")
    reader_url = f"postgresql://migration_reader:sesame@{harness.location.partition('@')[2]}"
    project = trailhouse.open(harness.directory, warehouse=reader_url)
    for command in (project.loads, partial(project.run, "stock")):
        with pytest.raises(TrailhouseError, match=r"older format 1.*once as their owner") as failure:
            command()
        assert str(failure.value).count("older format") == 1
    assert harness.fetch_value(FORMAT_QUERY) == 1
    harness.project.loads()
    assert len(project.loads())


def test_user_views_and_grants_survive(old_project):
    tables = ["loads", "dim_audit", "rejects", "feed_requests", "feed_fetches", "stock", "stock_changes", "trail"]
    granted_tables = [*tables, "_trailhouse.jobs", "_trailhouse.files"] if old_project.engine == "postgres" else []
    old_project.execute(*(f"CREATE VIEW my_{name} AS SELECT * FROM {name}" for name in tables))
    old_project.execute(*(f"GRANT SELECT ON {name} TO pg_monitor" for name in granted_tables))
    original_tables = read_all_tables(old_project)

    old_project.project.loads()

    assert old_project.fetch_value(FORMAT_QUERY) == CURRENT_FORMAT
    for (schema, name), contents in read_all_tables(old_project).items():
        if name == "my_rejects":  # The migration recomputes digests.
            assert len(contents[1]) == len(original_tables[schema, name][1])
        elif name.startswith("my_"):
            assert contents == original_tables[schema, name], name
    for name in granted_tables:
        assert old_project.fetch_value(f"SELECT has_table_privilege('pg_monitor', '{name}', 'SELECT')"), name


def test_file_statuses_replace_special_digests(old_project):
    old_project.execute("""
        INSERT INTO _trailhouse.files (job, path, signature, digest, settings, audit_sid, first_sid) VALUES
            ('other', 'a', 's', 'd', '123', 901, 901), ('other', 'b', 's', 'd', '', 902, 902),
            ('other', 'c', 's', 'd', 'undone', 903, 903), ('other', 'c', '', '', '', 904, 903),
            ('other', 'c', '', '', 'undone', 905, 903)
    """)
    old_project.project.loads()
    statuses = old_project.fetch_column("SELECT status FROM _trailhouse.files WHERE job = 'other' ORDER BY audit_sid")
    assert statuses == ["loaded", "reread", "undone", "linked", "linked"]


def test_migrated_job_gets_its_column_map_at_its_next_load(old_project):
    query = "SELECT column_map FROM _trailhouse.jobs WHERE job = 'stock'"
    old_project.project.loads()
    assert old_project.fetch_value(query) is None
    old_project.run("stock")
    assert json.loads(old_project.fetch_value(query)) == {"id": "id", "amount": "amount"}
