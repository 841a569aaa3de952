"""`erase` removes a record's values from the entire warehouse, and keeps later loads from restoring them."""

import pytest

from tests.support import trail
from tests.support.files import configure_file_job, write_inbox_file
from tests.support.harness import DatabaseHarness
from tests.support.trail import build_csv_export, encode_audit_log, get_run_row_counts, make_audit_row
from trailhouse import RunError

SECRET = "Zq7-private"


def find_secret(harness):
    """Return the names of the tables, views and DuckDB files that contain `SECRET`."""
    tables = harness.fetch_rows("""
        SELECT table_schema, table_name FROM information_schema.tables
        WHERE table_schema IN ('main', 'public', '_trailhouse')
    """)
    locations = []
    with harness.connect() as connection:
        for schema, name in tables:
            rows = connection.execute(f"SELECT * FROM {schema}.{name}").fetchall()
            if SECRET in str(rows):
                locations.append(name)
    for path in harness.directory.glob("warehouse.duckdb*"):
        if SECRET.encode() in path.read_bytes():
            locations.append(path.name)
    return locations


def test_erases_keyed_record_everywhere_and_filters_it_from_later_loads(workspace):
    configure_file_job(workspace, key="id", columns={"n": "integer"})
    header = "id,name,n"
    write_inbox_file(workspace, "a", f"17,{SECRET},1", "2,kept,1", "170,other,x", header=header)
    write_inbox_file(workspace, "b", f"17,{SECRET} again,2", "3,kept,1", header=header)
    write_inbox_file(workspace, "c", f"17,{SECRET},x", f"17,{SECRET}", "4,kept,17", "5,kept,x17 17", header=header)
    write_inbox_file(workspace, "d", f"17,x,{SECRET}", header=header).rename(workspace.directory / "bad.csv")
    workspace.run()
    with pytest.raises(RunError):
        workspace.project.load(workspace.directory / "bad.csv", table="sales")
    assert {"sales", "sales_past", "rejects", "loads"} <= set(find_secret(workspace))
    assert workspace.engine != "duckdb" or "warehouse.duckdb" in find_secret(workspace)

    [load] = workspace.project.erase("sales", 17).loads
    assert find_secret(workspace) == []
    changes_query = f"SELECT id, name, n, _recordmode FROM sales_changes WHERE audit_sid = {load.audit_sid}"
    assert workspace.fetch_rows(changes_query) == [(17, None, None, "R")]
    assert [reject["source_key"] for reject in workspace.project.rejects()] == ["170", "5"]

    write_inbox_file(workspace, "e", f"17,{SECRET},5", f"17,{SECRET}", "6,new,1", header=header)
    assert get_run_row_counts(workspace.run()) == (3, 1, 0, 1, 1)
    assert find_secret(workspace) == []
    assert workspace.fetch_column("SELECT id FROM sales ORDER BY id") == [2, 3, 4, 6]
    with pytest.raises(RunError, match="cannot be undone"):
        workspace.project.undo(2)


def test_erases_rejects_with_key_in_any_text_format(duckdb_workspace):
    configure_file_job(duckdb_workspace, key=["day", "id"])
    header = "day;id;name;n"
    write_inbox_file(duckdb_workspace, "a", f"31.01.2025;17;{SECRET};1", "30.01.2025;17;kept;1", header=header)
    invalid_rows = [f"31.01.2025;17;{SECRET};x", f"31.1.2025; 17;{SECRET};x", f"31.01.2025;17;{SECRET}"]
    write_inbox_file(duckdb_workspace, "b", *invalid_rows, "30.01.2025;17;kept;x", "30.01.2025;3;kept;1", header=header)
    duckdb_workspace.run()
    duckdb_workspace.project.erase("sales", "2025-01-31", 17)
    write_inbox_file(duckdb_workspace, "c", *invalid_rows, "30.01.2025;4;kept;1", header=header)
    duckdb_workspace.run()
    assert find_secret(duckdb_workspace) == []
    assert [reject["raw"] for reject in duckdb_workspace.project.rejects()] == ["30.01.2025;17;kept;x"]


def test_erases_all_field_changes_of_siebel_record(workspace):
    trail.configure_trail_export_job(workspace)
    secret_log = encode_audit_log(NAME=("x", SECRET))
    rows = [
        make_audit_row("A", AUDIT_LOG=secret_log),
        make_audit_row("B", RECORD_ID="R2"),
        make_audit_row("C", AUDIT_LOG=secret_log + "?"),
    ]
    workspace.write_file("exports/a.csv", build_csv_export(*rows))
    workspace.run()
    workspace.project.erase("trail", "R1", "R7")
    new_rows = [make_audit_row("D", AUDIT_LOG=secret_log), make_audit_row("E", RECORD_ID="R7", AUDIT_LOG=secret_log)]
    workspace.write_file("exports/b.csv", build_csv_export(*rows, *new_rows))
    assert get_run_row_counts(workspace.run()) == (5, 0, 1, 4, 0)
    assert find_secret(workspace) == []
    assert trail.fetch_loaded_ids(workspace) == ["B"]
    deletes_query = "SELECT audit_row_id, record_id, _changed_by FROM trail_changes WHERE _recordmode = 'R'"
    assert workspace.fetch_rows(deletes_query) == [("A", None, None)]


@pytest.mark.parametrize("job_settings", [{"kind": "checksum"}, {"kind": "timestamp", "cursor": "effdt"}], ids=str)
def test_key_prefix_erases_all_matching_rows(workspace, source, job_settings):
    source.execute(
        "CREATE TABLE job (emplid text, effdt date, name text, PRIMARY KEY (emplid, effdt))",
        f"INSERT INTO job VALUES ('01', '2020-01-01', '{SECRET}'), ('01', '2021-01-01', '{SECRET}'), "
        "('02', '2020-01-01', 'b'), ('02', '2021-01-01', 'b')",
    )
    workspace.configure(sources={"hr": source.url}, jobs={"job": {"source": "hr", "table": "job", **job_settings}})
    workspace.run()
    workspace.project.erase("job", "01")
    workspace.project.erase("job", "02", "2020-01-01")
    source.execute(f"INSERT INTO job VALUES ('01', '2022-01-01', '{SECRET}')")
    workspace.run()
    workspace.project.run(resync=True)
    assert find_secret(workspace) == []
    assert workspace.fetch_value("SELECT count(*) FROM job") == 1
    assert workspace.project.verify().exit_code == 0


def test_undo_cannot_restore_erased_record(duckdb_workspace):
    source = DatabaseHarness("sqlite", duckdb_workspace.directory / "s.db")
    source.execute("CREATE TABLE t (id int PRIMARY KEY, name text)", f"INSERT INTO t VALUES (1, '{SECRET}'), (2, '')")
    duckdb_workspace.configure(sources={"s": source.url}, jobs={"t": {"kind": "checksum", "source": "s", "table": "t"}})
    duckdb_workspace.run()
    source.execute("DELETE FROM t WHERE id = 1")
    duckdb_workspace.run()
    duckdb_workspace.project.erase("t", 1)
    with pytest.raises(RunError, match="same rows: 3"):
        duckdb_workspace.project.undo(2)


def test_command_prints_plan_and_requires_confirmation(duckdb_workspace):
    configure_file_job(duckdb_workspace, key="id")
    write_inbox_file(duckdb_workspace, "a", f"1,{SECRET}")
    duckdb_workspace.run()
    result = duckdb_workspace.run_command("erase", "sales", 1)
    assert result.returncode == 2
    assert "deletes 1 rows of sales" in result.stderr
    assert find_secret(duckdb_workspace)
    assert duckdb_workspace.run_command("erase", "sales", 1, "--yes").returncode == 0
    assert find_secret(duckdb_workspace) == []
