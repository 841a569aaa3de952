"""`retry` loads open rejects again, optionally from a file of corrections."""

from datetime import date
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import trailhouse
from tests.support import trail
from tests.support.files import configure_file_job, fetch_sales, write_inbox_file
from tests.support.harness import DatabaseHarness
from tests.support.trail import build_csv_export, fetch_loaded_ids, get_run_row_counts, make_audit_row
from trailhouse import RunError, UsageError
from trailhouse.core.rows import Rows

INTEGER_AMOUNT = {"amount": "integer"}


def write_corrections(harness, replacements, extension="csv"):
    """Export the open rejects with `replacements` applied to `raw`, and return the file's path."""
    rejects = harness.project.rejects()
    rows = list(rejects)
    for row in rows:
        for old_text, new_text in replacements.items():
            row["raw"] = row["raw"].replace(old_text, new_text)
    path = harness.directory / f"corrected.{extension}"
    Rows.from_dicts(rejects.schema, rows).write(path)
    return path


@pytest.mark.parametrize("extension", ["csv", "xlsx"])
def test_loads_corrected_rejects_once_and_keeps_others_open(workspace, extension):
    configure_file_job(workspace, columns=INTEGER_AMOUNT)
    write_inbox_file(workspace, "a", "1,10", "2,two", "3", '4,"fo\nur"', "5,five", "Total,60")
    workspace.run()
    corrections_path = write_corrections(workspace, {"two": "20", "3": "3,30", "five": "fünf"}, extension)
    run = workspace.project.retry(corrected=corrections_path)
    assert get_run_row_counts(run) == (4, 2, 2, 0, 0)
    assert run.exit_code == 3
    assert get_run_row_counts(workspace.project.retry(corrected=corrections_path)) == (2, 0, 2, 0, 0)
    assert fetch_sales(workspace) == [(1, 10), (2, 20), (3, 30)]
    assert workspace.fetch_column('SELECT mended_sid FROM rejects ORDER BY "position"') == [2, 2, None, None, None]
    assert "fünf" in list(workspace.project.rejects())[1]["reason"]


def test_uses_current_settings_after_file_is_archived(workspace):
    configure_file_job(workspace, columns=INTEGER_AMOUNT, archive="done", settle="0")
    write_inbox_file(workspace, "a", "1,10", "2,2.5")
    workspace.run()
    assert workspace.project.retry().exit_code == 3
    configure_file_job(workspace, columns={"amount": "decimal(9,2)"})
    assert workspace.project.retry("sales").exit_code == 0
    assert workspace.project.retry().loads == ()
    assert fetch_sales(workspace) == [(1, 10), (2, Decimal("2.5"))]


def test_retried_rows_belong_to_their_file_and_undo_reopens_rejects(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "1,10", "2")
    workspace.run()
    corrections_path = write_corrections(workspace, {"2": "2,20"})
    workspace.project.undo(workspace.project.retry(corrected=corrections_path).loads[0].audit_sid)
    assert fetch_sales(workspace) == [(1, 10)]
    assert len(workspace.project.rejects()) == 1
    workspace.project.retry(corrected=corrections_path)
    write_inbox_file(workspace, "a", "1,10", "2,21", "3")
    workspace.run()
    assert fetch_sales(workspace) == [(1, 10), (2, 21)]
    corrections_path = write_corrections(workspace, {"3": "3,30"})
    write_inbox_file(workspace, "a", "3,31")
    workspace.run()
    assert workspace.project.retry(corrected=corrections_path).loads == ()


def test_retried_row_does_not_overwrite_newer_row(workspace):
    configure_file_job(workspace, key="id", columns=INTEGER_AMOUNT)
    write_inbox_file(workspace, "a", "1,10", "2,20", "3,30")
    write_inbox_file(workspace, "b", "1,x", "2,x", "3,x", "4,40")
    write_inbox_file(workspace, "c", "1,12", "2,20")
    workspace.run()
    run = workspace.project.retry(corrected=write_corrections(workspace, {"x": "99"}))
    assert get_run_row_counts(run) == (3, 1, 2, 0, 0)
    assert fetch_sales(workspace) == [(1, 12), (2, 20), (3, 99), (4, 40)]


def test_reuses_parse_options_inferred_from_original_file(duckdb_workspace, monkeypatch):
    monkeypatch.chdir(duckdb_workspace.directory)
    duckdb_workspace.write_file("a.csv", "Report\n\nid|Net Amount|Day\n1|1.000,50|31/01/2024\n2|1.234\n")
    trailhouse.open().load("a.csv", table="sales", null="?")
    [reject] = trailhouse.open().rejects()
    duckdb_workspace.write_file("fix.csv", f"audit_sid,position,raw\n1,{reject['position']},?|1.234|03/04/2024\n")
    assert duckdb_workspace.run_command("rejects", "--retry", "--from", "fix.csv").returncode == 0
    rows = duckdb_workspace.fetch_rows("SELECT id, net_amount, day FROM sales WHERE audit_sid = 2")
    assert rows == [(None, 1234, date(2024, 4, 3))]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('{"id": 1, "amount": 10}\n{"id": 2, "amount": "xx"}\n', {}),
        ("id amount\n1  10\n2  xx\n", {"widths": [3, 6]}),
        ("1,10\n2,xx\n", {"header": False, "columns": {"id": "integer"} | INTEGER_AMOUNT}),
        (pa.table({"ID": [1, 2], "Amount": ["10", "xx"]}), {}),
    ],
    ids=["jsonl", "fixed_width", "no_header", "parquet"],
)
def test_supports_every_file_format(duckdb_workspace, content, options):
    configure_file_job(duckdb_workspace, files="a.*", **{"columns": INTEGER_AMOUNT} | options)
    if isinstance(content, str):
        duckdb_workspace.write_file("a.data", content)
    else:
        pq.write_table(content, duckdb_workspace.directory / "a.data")
    duckdb_workspace.run()
    duckdb_workspace.project.retry(corrected=write_corrections(duckdb_workspace, {"xx": "20"}))
    assert fetch_sales(duckdb_workspace) == [(1, 10), (2, 20)]


def test_invalid_corrections_load_nothing(duckdb_workspace):
    configure_file_job(duckdb_workspace)
    write_inbox_file(duckdb_workspace, "a", "1,10", "2")
    duckdb_workspace.run()
    with pytest.raises(RunError, match="1 rejects of load 1 make 2 records"):
        duckdb_workspace.project.retry(corrected=write_corrections(duckdb_workspace, {"2": "2,20\n3,30"}))
    with pytest.raises(UsageError, match="no reject at position 9"):
        duckdb_workspace.project.retry(
            corrected=duckdb_workspace.write_file("fix.csv", "audit_sid,position,raw\n1,9,x\n")
        )
    assert fetch_sales(duckdb_workspace) == [(1, 10)]


@pytest.mark.parametrize("source_type", ["table", "export"])
def test_corrects_siebel_audit_log_and_timestamp(workspace, source_type):
    rows = [
        make_audit_row("A"),
        make_audit_row("B", AUDIT_LOG="2*C11*X2*N11*2"),
        make_audit_row("C", OPERATION_DT="never"),
        make_audit_row("D", AUDIT_LOG="?"),
    ]
    if source_type == "export":
        trail.configure_trail_export_job(workspace)
        workspace.write_file("exports/a.csv", build_csv_export(*rows))
    else:
        source = DatabaseHarness("sqlite", workspace.directory / "crm.db")
        trail.create_audit_item_table(source)
        source.execute(trail.build_audit_insert(*rows))
        trail.configure_trail_table_job(workspace, source)
    workspace.run()
    workspace.project.retry(corrected=write_corrections(workspace, {"N11*2": "N11*22*O11*1", "never": "2024-01-01"}))
    assert workspace.project.run(resync=True).counts.rows_loaded == 0
    assert fetch_loaded_ids(workspace) == ["A", "B", "C"]
    assert [reject["source_key"] for reject in workspace.project.rejects()] == ["D"]


def test_resolves_reject_after_source_row_is_fixed(workspace):
    source = DatabaseHarness("sqlite", workspace.directory / "s.db")
    trail.create_audit_item_table(source)
    source.execute(trail.build_audit_insert(make_audit_row("A"), make_audit_row("B", AUDIT_LOG="?")))
    source.execute("CREATE TABLE t (id int PRIMARY KEY, amount int)", "INSERT INTO t VALUES (1, 1), (2, 'x'), (3, 'y')")
    jobs = {"trail": {"kind": "siebel", "source": "s"}, "sales": {"kind": "checksum", "source": "s", "table": "t"}}
    workspace.configure(sources={"s": source.url}, jobs=jobs)
    workspace.run()
    with pytest.raises(RunError, match="Correct the rows there"):
        workspace.project.retry("sales", corrected=write_corrections(workspace, {}))
    source.execute("UPDATE t SET amount = 2 WHERE id = 2", "UPDATE S_AUDIT_ITEM SET AUDIT_LOG = ''")
    workspace.project.retry("sales")
    workspace.run("trail")
    assert [reject["source_key"] for reject in workspace.project.rejects()] == ["3"]
