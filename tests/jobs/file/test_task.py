"""Each file is a load, and `dim_audit` accounts for each of its records."""

import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import trailhouse
from tests.support.files import configure_file_job, fetch_load_statuses, fetch_sales, write_inbox_file
from tests.support.trail import get_run_row_counts
from trailhouse import RunError


def test_records_all_counters_in_dim_audit(workspace):
    configure_file_job(
        workspace, files="inbox/*.gz", filter="amount > 0", columns={"amount": "integer"}, process_id="nightly"
    )
    content = b"id,amount\n1,10\n2,-5\n3,many\n4\n5,50\n5,50\n"
    path = workspace.write_file("inbox/a.csv.gz", gzip.compress(content))
    start_time = datetime.now(UTC).replace(tzinfo=None)
    run = workspace.run()
    assert (get_run_row_counts(run), run.exit_code) == ((6, 3, 0, 1, 2), 3)
    [audit_row] = workspace.fetch_rows("SELECT * FROM dim_audit")
    audit_sid, created_at, date_key, process_id, status, milliseconds, *other_columns = audit_row
    assert (audit_sid, date_key, process_id, status) == (1, int(f"{created_at:%Y%m%d}"), "nightly", 1)
    assert start_time <= created_at <= datetime.now(UTC).replace(tzinfo=None)
    assert milliseconds == round(run.loads[0].seconds * 1000)
    assert other_columns[:8] == [6, 0, 3, None, 1, path.stat().st_size, len(content), 2]
    assert other_columns[8:] == ["inbox/a.csv.gz", "sales", None, trailhouse.__version__, None, None, None, None, None]
    assert fetch_sales(workspace) == [(1, 10), (5, 50), (5, 50)]
    assert workspace.fetch_rows('SELECT "position", raw FROM rejects ORDER BY 1') == [(4, "3,many"), (5, "4")]


def test_loads_files_once_in_natural_order(workspace):
    configure_file_job(workspace)
    for number in (10, 9, 1):
        write_inbox_file(workspace, f"s{number}", f"{number},1")
    workspace.run()
    assert workspace.fetch_column("SELECT id FROM sales ORDER BY audit_sid") == [1, 9, 10]
    write_inbox_file(workspace, "s9", "9,1")
    assert workspace.run().loads == ()


def test_failed_file_does_not_block_others(workspace):
    configure_file_job(workspace)
    workspace.write_file("inbox/a.csv", b"id,amount\n1,caf\xe9\n")
    write_inbox_file(workspace, "b", "2,20")
    with pytest.raises(RunError, match="encoding"):
        workspace.run()
    assert fetch_load_statuses(workspace) == [("inbox/a.csv", "failed"), ("inbox/b.csv", "loaded")]
    assert fetch_sales(workspace) == [(2, 20)]


def test_fails_above_max_rejects_or_when_all_rejected(workspace):
    configure_file_job(workspace, max_rejects=1)
    write_inbox_file(workspace, "a", "1,10", "2", "3")
    write_inbox_file(workspace, "b", "4")
    with pytest.raises(RunError, match=r"(?s)more than 1 bad records.*All 1 records"):
        workspace.run()
    assert workspace.fetch_value("SELECT count(*) FROM rejects") == 0


def test_schema_evolution(workspace):
    """Later files may add, omit, reorder and widen columns."""
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "1,10,2024-01-31,", header="id,amount,Sold On,note")
    write_inbox_file(workspace, "b", "north,1.25,2,2024-02-01 10:30:00,7", header="Region,AMOUNT,ID,sold_on,Note")
    write_inbox_file(workspace, "c", "3,x", "4,5", header="id,amount")
    assert workspace.run().counts.rows_rejected == 1
    assert workspace.fetch_rows("SELECT id, amount, sold_on, note, region FROM sales_history ORDER BY id") == [
        (1, 10, datetime(2024, 1, 31), None, None),
        (2, Decimal("1.25"), datetime(2024, 2, 1, 10, 30), 7, "north"),
        (4, 5, None, None, None),
    ]
    assert "columns" in workspace.fetch_value("SELECT reason FROM rejects")


def test_settings_change_reloads_without_duplicates(workspace):
    for reupload in ("replace", "append"):
        configure_file_job(workspace, reupload=reupload, filter="amount > 10")
        write_inbox_file(workspace, "a", "1,10", "2,20")
        workspace.run()
        configure_file_job(workspace, reupload=reupload)
        workspace.run()
        assert fetch_sales(workspace) == [(1, 10), (2, 20)]


@pytest.mark.parametrize("column", [1, "Batch"])
def test_replaces_audit_sid_column_of_file(workspace, column):
    configure_file_job(workspace, audit_sid_column=column)
    write_inbox_file(workspace, "a", "1,99,10", header="id,Batch,amount")
    workspace.run()
    assert list(workspace.project.sql("SELECT * FROM sales")) == [
        {"id": 1, "amount": 10, "_row_id": 1, "audit_sid": 1, "_replaces": None}
    ]


def test_prefixes_reserved_column_names(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "99,7,2024-01-31", header="audit_sid,_row_id,select")
    workspace.run()
    assert workspace.fetch_rows('SELECT source_audit_sid, source__row_id, "select", audit_sid FROM sales') == [
        (99, 7, date(2024, 1, 31), 1)
    ]


def test_reloads_dropped_table(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "1,10")
    workspace.run()
    workspace.execute("DROP VIEW sales_history", "DROP VIEW sales_changes", "DROP TABLE sales")
    workspace.run()
    assert fetch_sales(workspace) == [(1, 10)]


def test_pattern_excludes_warehouse_file(duckdb_workspace):
    configure_file_job(duckdb_workspace, files="w*")
    duckdb_workspace.write_file("week.csv", "id,amount\n1,10\n")
    duckdb_workspace.run()
    duckdb_workspace.run()
    assert fetch_load_statuses(duckdb_workspace) == [("week.csv", "loaded")]


def test_accepts_sql_keyword_as_job_name(workspace):
    workspace.configure(
        jobs={name: {"kind": "file", "files": "inbox/*", "key": "id"} for name in ("table", "schema", "t")}
    )
    for amount in (10, 11):
        write_inbox_file(workspace, "a", f"1,{amount}")
        workspace.run()
    assert [workspace.fetch_value(f'SELECT amount FROM "{name}"') for name in ("table", "schema", "t")] == [11, 11, 11]


def test_retry_of_json_rejects_preserves_column_map(workspace):
    """A JSON reject contains warehouse column names, which must not be recorded as source names."""
    configure_file_job(workspace, files="inbox/*.jsonl", columns={"net_amount": "integer"})
    workspace.write_file("inbox/a.jsonl", '{"Order ID": 1, "Net Amount": 10}\n{"Order ID": 2, "Net Amount": 0.5}\n')
    assert workspace.run().counts.rows_rejected == 1
    configure_file_job(workspace, files="inbox/*.jsonl", columns={"net_amount": "decimal(9,1)"})

    assert workspace.project.retry().counts.rows_loaded == 1

    column_map = json.loads(workspace.fetch_value("SELECT column_map FROM _trailhouse.jobs"))
    assert column_map == {"Order ID": "order_id", "Net Amount": "net_amount"}
