"""Loads of a trail from CSV and Parquet exports."""

import json
import random
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support import trail
from tests.support.trail import build_csv_export, encode_audit_log, fetch_loaded_ids, get_run_row_counts, make_audit_row
from trailhouse import RunError


@pytest.fixture(autouse=True)
def configure_job(workspace):
    trail.configure_trail_export_job(workspace)


def test_loads_one_row_per_changed_field(workspace):
    log = "2*C21*A1*B2*N23*1,20*2*O20*3*x\ny2*J15*Stage2*L13*Won2*K14*Open"
    workspace.write_file(
        "exports/a.csv",
        build_csv_export(make_audit_row("1-A", AUDIT_LOG=log, TBL_NAME="S_OPTY", ITEM_IDEN_NUM=7, CREATED="")),
    )
    workspace.run()
    changed_at = datetime(2024, 3, 1, 10)
    operation_columns = ("1-A", "R1", "Opportunity", "S_OPTY", "Modify", changed_at, "U1")
    assert workspace.fetch_rows("SELECT * FROM trail ORDER BY _row_id") == [
        (*operation_columns, 1, "A", "column", None, "1,2", changed_at, 7, 1, 1, None),
        (*operation_columns, 2, "B", "column", "x\ny", None, changed_at, 7, 2, 1, None),
        (*operation_columns, 3, "Stage", "joined", "Open", "Won", changed_at, 7, 3, 1, None),
    ]
    assert workspace.fetch_rows(
        "SELECT _seq, audit_sid, _recordmode, _change_type, _changed_at, _changed_by FROM trail_changes ORDER BY _seq"
    ) == [(seq, 1, "N", "insert", changed_at, "U1") for seq in (1, 2, 3)]
    started_at = workspace.fetch_value("SELECT started_at FROM loads")
    assert workspace.fetch_rows("SELECT DISTINCT _valid_from, _valid_to FROM trail_history") == [(started_at, None)]


def test_requires_only_four_columns(workspace):
    workspace.write_file(
        "exports/a.csv", "audit_log;Operation Dt;record_id;Row_Id\n2*C11*A2*N11*x;31.01.2024 10:00;R1;007\n"
    )
    workspace.write_file("exports/b.csv", "ROW_ID,AUDIT_LOG\nB,\n")
    with pytest.raises(RunError, match="csv has no column RECORD_ID, OPERATION_DT"):
        workspace.run()
    assert workspace.fetch_rows(trail.FIELD_CHANGES_QUERY) == [("007", "A", None, "x")]


def test_decodes_mixed_siebel_7_rows_and_empty_logs(workspace):
    empty_siebel_7_columns = {"FIELD_NAME": "", "OLD_VAL": "", "NEW_VAL": ""}
    rows = [
        make_audit_row("A", **empty_siebel_7_columns),
        make_audit_row("B", AUDIT_LOG="", FIELD_NAME="Status", OLD_VAL="Open", NEW_VAL="Lost"),
        make_audit_row("C", AUDIT_LOG="", OPERATION_CD="Associate", **empty_siebel_7_columns),
    ]
    workspace.write_file("exports/a.csv", build_csv_export(*rows))
    workspace.run()
    assert workspace.fetch_rows(trail.FIELD_CHANGES_QUERY) == [
        ("A", "STATUS_CD", "Open", "A"),
        ("B", "Status", "Open", "Lost"),
        ("C", None, None, None),
    ]


def test_deduplicates_within_and_across_exports(workspace):
    workspace.write_file(
        "exports/a.csv", build_csv_export(make_audit_row("A"), make_audit_row("B"), make_audit_row("A"))
    )
    workspace.write_file(
        "exports/b.csv", build_csv_export(make_audit_row("B"), make_audit_row("C"), make_audit_row("C"))
    )
    assert get_run_row_counts(workspace.run()) == (6, 3, 3, 0, 0)
    workspace.write_file("exports/a.csv", build_csv_export(make_audit_row("D")))
    workspace.run()
    assert fetch_loaded_ids(workspace) == ["A", "B", "C", "D"]
    assert workspace.fetch_column("SELECT DISTINCT status FROM loads") == ["loaded"]


def test_result_is_independent_of_export_split(workspace):
    rng = random.Random(3)
    rows = []
    for number in range(40):
        fields = {f"F{index}": (None, str(number)) for index in range(number % 4 + 1)}
        rows.append(make_audit_row(f"{number:02}", AUDIT_LOG=encode_audit_log(**fields)))
    exported_rows = []
    for file_number in range(8):
        valid_rows = rng.choices(rows, k=12)
        exported_rows += valid_rows
        truncated_rows = [row | {"AUDIT_LOG": row["AUDIT_LOG"][:-1]} for row in rng.sample(valid_rows, 3)]
        workspace.write_file(
            f"exports/{file_number}.csv", build_csv_export(*rng.sample(valid_rows + truncated_rows, 15))
        )
    workspace.run()
    row_ids = sorted({row["ROW_ID"] for row in exported_rows})
    assert workspace.fetch_rows(trail.FIELD_CHANGES_QUERY) == [
        (row_id, f"F{index}", None, str(int(row_id))) for row_id in row_ids for index in range(int(row_id) % 4 + 1)
    ]
    assert workspace.fetch_value("SELECT count(*) FROM rejects") == 0


def test_rejects_truncated_log_until_reexported(workspace):
    complete_log = encode_audit_log(NOTE=("x" * 5000, "y"))
    workspace.write_file(
        "exports/a.csv", build_csv_export(make_audit_row("A"), make_audit_row("B", AUDIT_LOG=complete_log[:4000]))
    )
    assert workspace.run().exit_code == 3
    [reject] = workspace.project.rejects()
    assert "ROW_ID B" in reject["reason"] and "cut at 4,000 characters" in reject["reason"]
    assert (reject["position"], reject["raw"], reject["fault_offset"]) == (
        3,
        complete_log[:4000],
        complete_log.index("5000*"),
    )
    assert json.loads(reject["record"])["record_id"] == "R1"
    workspace.write_file("exports/b.csv", build_csv_export(make_audit_row("B", AUDIT_LOG=complete_log)))
    workspace.run()
    assert fetch_loaded_ids(workspace) == ["A", "B"]


def test_rejects_invalid_id_time_and_shape_with_position(workspace):
    workspace.write_file(
        "exports/a.csv",
        build_csv_export(
            make_audit_row("A"), make_audit_row(""), make_audit_row("C", OPERATION_DT="2024-02-30 10:00:00")
        )
        + "D,R1\r\n",
    )
    assert get_run_row_counts(workspace.run()) == (4, 1, 0, 0, 3)
    assert workspace.fetch_rows('SELECT "position", code FROM rejects ORDER BY 1') == [
        (3, "no_key"),
        (4, "type"),
        (5, "shape"),
    ]


def test_nul_handling_depends_on_warehouse(workspace):
    rows = [
        make_audit_row(f"{number:02}", AUDIT_LOG=encode_audit_log(A=(None, "x\0y" if number == 50 else "x")))
        for number in range(100)
    ]
    workspace.write_file("exports/a.csv", build_csv_export(*rows))
    workspace.run()
    if workspace.engine == "duckdb":
        assert workspace.fetch_value("SELECT new_value FROM trail WHERE audit_row_id = '50'") == "x\0y"
    else:
        assert len(fetch_loaded_ids(workspace)) == 99
        assert workspace.fetch_rows("SELECT \"position\" FROM rejects WHERE reason LIKE '%U+0000%'") == [(52,)]


def test_preserves_nanosecond_order(workspace):
    table = pa.Table.from_pylist([make_audit_row("B"), make_audit_row("A")])
    times = pa.array([1_700_000_000_000_000_001, 1_700_000_000_000_000_002], pa.timestamp("ns"))
    pq.write_table(table.set_column(4, "OPERATION_DT", times), workspace.write_file("exports/a.parquet", b""))
    workspace.run()
    assert [change["audit_row_id"] for change in workspace.project.history("trail", "R1")] == ["B", "A"]
    assert workspace.fetch_column("SELECT operation_dt_ns FROM trail ORDER BY audit_row_id") == [2, 1]
