"""A dataset job under `run --watch`."""

from tests.support import paired_jobs
from tests.support.background_watch import watch_in_background
from tests.support.harness import DatabaseHarness
from tests.support.trail import build_audit_insert, build_csv_export, create_audit_item_table, make_audit_row


def write_atomically(workspace, name, *rows):
    workspace.write_file("next", build_csv_export(*rows)).replace(workspace.directory / name)


def read_row_ids(workspace):
    return sorted(paired_jobs.read_dataset(workspace)["audit_row_id"].to_pylist())


def test_loads_new_files_and_ignores_own_output(duckdb_workspace):
    paired_jobs.configure_paired_jobs(duckdb_workspace, files="data/**/*", settle="0")
    duckdb_workspace.write_file("data/1.csv", build_csv_export(make_audit_row("a")))
    duckdb_workspace.write_file("data/2.csv", build_csv_export(make_audit_row("bad", AUDIT_LOG="junk")))
    with watch_in_background(duckdb_workspace, "lake", interval=3600) as wait_for_load:
        loads = [wait_for_load(), wait_for_load()]
        write_atomically(duckdb_workspace, "data/2.csv", make_audit_row("a"), make_audit_row("b"))
        loads.append(wait_for_load())
        write_atomically(duckdb_workspace, "data/3.csv", make_audit_row("c"))
        loads.append(wait_for_load())
    assert [(load.file, load.status, load.counts.rows_loaded) for load in loads] == [
        ("data/1.csv", "loaded", 1),
        ("data/2.csv", "failed", 0),
        ("data/2.csv", "loaded", 1),
        ("data/3.csv", "loaded", 1),
    ]
    assert (read_row_ids(duckdb_workspace), duckdb_workspace.fetch_value("SELECT count(*) FROM loads")) == (
        ["a", "b", "c"],
        4,
    )


def test_polls_source_table_on_interval(duckdb_workspace):
    source = DatabaseHarness("sqlite", duckdb_workspace.directory / "crm.db")
    create_audit_item_table(source)
    source.execute(build_audit_insert(make_audit_row("a")))
    paired_jobs.configure_paired_jobs(duckdb_workspace, source)
    with watch_in_background(duckdb_workspace, "lake", interval=0.1) as wait_for_load:
        assert wait_for_load().counts.rows_loaded == 1
        source.execute(build_audit_insert(make_audit_row("late", "2020-01-01 00:00:00")))
        while not wait_for_load().counts.rows_loaded:
            pass
    assert read_row_ids(duckdb_workspace) == ["a", "late"]
