"""Compaction reclaims the space of deleted rows, and removes their values from the warehouse's files."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import duckdb
import pytest

from tests.support.harness import DatabaseHarness
from trailhouse.core.errors import BusyError, WarehouseError
from trailhouse.engines.duckdb.warehouse import DuckDBWarehouse
from trailhouse.warehouse import open_warehouse

SECRET = "Quentin-Zabriskie"
# Compacts the warehouse, and kills itself before the first statement or rename whose description contains argv[1].
COMPACTION_SCRIPT = """
import os, pathlib, signal, sys, trailhouse
from trailhouse.engines.duckdb.warehouse import DuckDBWarehouse
from trailhouse.warehouse import open_warehouse

def inject_kill(function):
    def wrapper(*arguments):
        if sys.argv[1] in f"{function.__name__} {arguments}":
            os.kill(os.getpid(), signal.SIGKILL)
        return function(*arguments)
    return wrapper

DuckDBWarehouse.execute = inject_kill(DuckDBWarehouse.execute)
pathlib.Path.replace = inject_kill(pathlib.Path.replace)
project = trailhouse.open()
with open_warehouse(project.config, project.directory, write=True) as warehouse:
    warehouse.compact_tables([])
"""
CREATE_USER_OBJECTS = """
    CREATE SCHEMA "My own";
    CREATE TYPE mood AS ENUM ('up', 'down');
    CREATE SEQUENCE ids START 5;
    CREATE TABLE zones (id int PRIMARY KEY DEFAULT nextval('ids'), m mood, twice int AS (id * 2), CHECK (id > 0));
    CREATE TABLE areas (zone int REFERENCES zones (id));
    CREATE UNIQUE INDEX one_area ON areas (zone);
    CREATE TABLE "My own"."Staff" (id int PRIMARY KEY, boss int REFERENCES "My own"."Staff" (id));
    CREATE VIEW named AS SELECT * FROM warehouse.main.zones;
    CREATE MACRO next(x) AS x + 1;
    COMMENT ON TABLE zones IS 'user comment';
    CREATE TABLE "My own".log (n int);
    CREATE TABLE "My own".watched (n int);
    CREATE TRIGGER log_insert AFTER INSERT ON "My own".watched FOR EACH STATEMENT INSERT INTO "My own".log VALUES (1);
    INSERT INTO "My own".watched VALUES (1)
"""


def load_and_delete_secret(harness, **settings):
    harness.configure(jobs={"people": {"kind": "file", "files": "people.csv"}}, **settings)
    harness.write_file("people.csv", f"id,name\n1,{SECRET}\n2,Bo\n3,Cy\n")
    harness.run()
    harness.execute("DELETE FROM people WHERE id = 1")


def compact_tables(harness, tables=("people", "no_such_table")):
    with open_warehouse(harness.project.config, harness.directory, write=True) as warehouse:
        warehouse.compact_tables(tables)


def compact_in_subprocess(harness, kill_before):
    return subprocess.run([sys.executable, "-c", COMPACTION_SCRIPT, kill_before], cwd=harness.directory)


def read_stored_bytes(harness):
    if harness.engine == "duckdb":
        return b"".join(path.read_bytes() for path in harness.directory.glob("warehouse.duckdb*") if path.is_file())
    harness.execute("CHECKPOINT")
    return harness.fetch_value("SELECT pg_read_binary_file(pg_relation_filepath('people'))")


def get_stored_size(harness, table):
    if harness.engine == "duckdb":
        return Path(harness.location).stat().st_size
    return harness.fetch_value(f"SELECT pg_table_size('{table}')")


def list_warehouse_files(harness):
    return [path.name for path in harness.directory.glob("warehouse*")]


def test_removes_deleted_value_from_files(workspace):
    load_and_delete_secret(workspace)
    assert SECRET.encode() in read_stored_bytes(workspace)
    compact_tables(workspace)
    assert SECRET.encode() not in read_stored_bytes(workspace)
    assert workspace.fetch_rows("SELECT id, name FROM people") == [(2, "Bo"), (3, "Cy")]
    workspace.write_file("people.csv", "id,name\n4,Di\n")
    workspace.run()
    assert workspace.fetch_column("SELECT name FROM people") == ["Di"]


def test_reclaims_space(workspace):
    load_and_delete_secret(workspace)
    workspace.execute(
        "CREATE TABLE big AS SELECT n, md5(CAST(n AS text)) AS t FROM generate_series(1, 200000) g (n)",
        "DELETE FROM big WHERE n % 100 > 0",
    )
    original_size = get_stored_size(workspace, "big")
    compact_tables(workspace, ["big"])
    assert get_stored_size(workspace, "big") < original_size / 2
    assert workspace.fetch_value("SELECT count(*) FROM big") == 2000


def test_preserves_user_objects_and_file_mode(duckdb_workspace):
    load_and_delete_secret(duckdb_workspace)
    duckdb_workspace.execute(
        CREATE_USER_OBJECTS,
        "INSERT INTO zones (m) VALUES ('up'), ('down')",
        "INSERT INTO areas VALUES (5)",
        *(f'INSERT INTO "My own"."Staff" VALUES ({row})' for row in ("3, NULL", "2, 3", "1, 2")),
    )
    Path(duckdb_workspace.location).chmod(0o640)
    queries = [
        "SELECT sql, comment FROM duckdb_tables() WHERE database_name = 'warehouse'",
        "SELECT sql, comment FROM duckdb_indexes() WHERE database_name = 'warehouse'",
        "SELECT schema_name, trigger_name FROM duckdb_triggers()",
        *(f"FROM {name}" for name in ('"My own".log', "named", "areas", '"My own"."Staff"', "people_changes", "loads")),
    ]
    original_results = [sorted(duckdb_workspace.fetch_rows(query), key=str) for query in queries]

    compact_tables(duckdb_workspace)

    assert [sorted(duckdb_workspace.fetch_rows(query), key=str) for query in queries] == original_results
    assert duckdb_workspace.fetch_rows("SELECT nextval('ids'), next(1)") == [(7, 2)]
    with pytest.raises(duckdb.ConstraintException):
        duckdb_workspace.execute("INSERT INTO areas VALUES (99)")
    assert Path(duckdb_workspace.location).stat().st_mode & 0o777 == 0o640
    assert list_warehouse_files(duckdb_workspace) == ["warehouse.duckdb"]


def test_aborts_on_concurrent_write_before_rename(duckdb_workspace, monkeypatch):
    """A platform that cannot replace an open file has to release the file lock before the rename."""
    monkeypatch.setattr("trailhouse.engines.duckdb.compaction.REPLACES_OPEN_FILES", False)
    load_and_delete_secret(duckdb_workspace)
    modified_copy = shutil.copy(duckdb_workspace.location, duckdb_workspace.directory / "modified.duckdb")
    DatabaseHarness("duckdb", modified_copy).execute("DELETE FROM people WHERE id = 2")
    original_execute = DuckDBWarehouse.execute

    def execute_and_modify_after_detach(self, statement, *parameters):
        row_count = original_execute(self, statement, *parameters)
        if statement == 'DETACH "warehouse"':
            shutil.copy(modified_copy, duckdb_workspace.location)
        return row_count

    with monkeypatch.context() as patch:
        patch.setattr(DuckDBWarehouse, "execute", execute_and_modify_after_detach)
        with pytest.raises(BusyError, match="as it was being compacted"):
            compact_tables(duckdb_workspace)
    compact_tables(duckdb_workspace)
    assert duckdb_workspace.fetch_column("SELECT name FROM people") == ["Cy"]
    assert SECRET.encode() not in read_stored_bytes(duckdb_workspace)


def test_fails_while_caller_has_connection_open(duckdb_workspace):
    load_and_delete_secret(duckdb_workspace)
    with duckdb_workspace.connect() as caller_connection:
        with pytest.raises(BusyError, match="Close that connection"):
            compact_tables(duckdb_workspace)
        caller_connection.execute("DELETE FROM people WHERE id = 2")
    assert duckdb_workspace.fetch_column("SELECT name FROM people") == ["Cy"]


@pytest.mark.parametrize("step", ["CHECKPOINT", "replace", "DETACH"])
def test_kill_loses_no_rows(duckdb_workspace, step):
    load_and_delete_secret(duckdb_workspace)
    assert compact_in_subprocess(duckdb_workspace, kill_before=step).returncode == -signal.SIGKILL
    assert duckdb_workspace.fetch_column("SELECT name FROM people") == ["Bo", "Cy"]
    compact_tables(duckdb_workspace)
    assert SECRET.encode() not in read_stored_bytes(duckdb_workspace)
    assert list_warehouse_files(duckdb_workspace) == ["warehouse.duckdb"]


def test_waiting_process_reopens_replaced_file(duckdb_workspace, monkeypatch):
    load_and_delete_secret(duckdb_workspace)
    original_connect = duckdb.connect

    def connect_after_compaction(path=None, **options):
        """Open the file at `path`, but acquire its lock only after another process has compacted it."""
        if path is None:
            return original_connect(**options)
        monkeypatch.undo()
        with path.open("rb") as old_file:
            compact_in_subprocess(duckdb_workspace, kill_before="never").check_returncode()
            return original_connect(duckdb_workspace.write_file("old.duckdb", old_file.read()), **options)

    duckdb_workspace.write_file("people.csv", "id,name\n4,Di\n")
    project = duckdb_workspace.project
    monkeypatch.setattr(duckdb, "connect", connect_after_compaction)
    project.run()
    assert duckdb_workspace.fetch_column("SELECT name FROM people") == ["Di"]
    with pytest.raises(duckdb.Error):
        original_connect(duckdb_workspace.directory / "old.duckdb")


def test_preserves_hard_linked_backup(duckdb_workspace):
    load_and_delete_secret(duckdb_workspace)
    os.link(duckdb_workspace.location, duckdb_workspace.directory / "backup.duckdb")
    compact_tables(duckdb_workspace)
    with duckdb.connect(duckdb_workspace.directory / "backup.duckdb") as backup:
        assert backup.execute("SELECT name FROM people").fetchall() == [("Bo",), ("Cy",)]


def test_timeout_error_names_process_with_older_snapshot(create_workspace):
    harness = create_workspace("postgres")
    load_and_delete_secret(harness, lock_timeout="0.2s")
    with harness.connect() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        [(pid,)] = reader.execute("SELECT pg_backend_pid()")
        harness.execute("DELETE FROM people WHERE id = 2")
        with pytest.raises(BusyError, match=f"server process {pid},"):
            compact_tables(harness)


def test_reports_missing_privilege(create_workspace):
    harness = create_workspace("postgres")
    load_and_delete_secret(harness)
    harness.configure(warehouse=f"{harness.location}?options=-c%20role%3Dpg_read_all_data")
    with pytest.raises(WarehouseError, match=r"may not compact people\. Connect as owner"):
        compact_tables(harness)
