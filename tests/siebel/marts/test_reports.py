"""The built-in reports."""

import csv
from decimal import Decimal

import pytest

from tests.siebel.marts.support import (
    build_trail_job,
    load_audit_rows,
    make_audit_event,
    make_timestamp,
    run_report,
    to_tuples,
)
from tests.support.harness import run_cli
from trailhouse import UsageError


def make_opportunity(record, user, revenue, *transitions):
    """Return the audit rows of one opportunity. Each of `transitions` is a (day, stage, probability) tuple."""
    rows = []
    old_stage = old_probability = None
    for day, stage, probability in transitions:
        fields = {"STATUS_CD": (old_stage, stage), "SUM_WIN_PROB": (old_probability, probability)}
        operation = "Modify"
        if not rows:
            operation = "New Record"
            fields["SUM_REVN_AMT"] = (None, revenue)
        rows.append(make_audit_event(day, record, operation, user, **fields))
        old_stage = stage
        old_probability = probability
    return rows


def load_opportunities(workspace):
    workspace.configure(jobs=build_trail_job())
    load_audit_rows(
        workspace,
        *make_opportunity("R1", "U1", "100", (1, "New", "10"), (3, "Quoted", "50"), (13, "Won", "100")),
        *make_opportunity("R2", "U1", "200.25", (1, "New", "10"), (5, "Quoted", "50"), (25, "Lost", "0")),
        *make_opportunity("R3", "U2", "300", (2, "New", "10"), (14, "Lost", "0"), (15, "Quoted", "50")),
        *make_opportunity("R4", "U2", "400", (20, "New", "10")),
        *make_opportunity("R5", "U2", "500", (39, "New", "10")),
        make_audit_event(10, "R1", SUM_REVN_AMT=("100", "150")),
        make_audit_event(40, "R5", "Delete"),
        make_audit_event(7, "A1", Status=("It's new", "Active")) | {"BUSCOMP_NAME": "Account"},
    )
    return workspace


def test_all_reports_on_five_opportunities(workspace):
    load_opportunities(workspace)
    assert to_tuples(run_report(workspace, "stages")) == [
        ("New", 5, 1, 0, 3, Decimal("9.6"), "Quoted 50%, (deleted) 25%, Lost 25%"),
        ("Quoted", 3, 1, 0, 15, 19, "Lost 50%, Won 50%"),
        ("Lost", 2, 1, 0, 1, 1, "Quoted 100%"),
        ("Won", 1, 1, 0, None, None, None),
    ]
    assert to_tuples(run_report(workspace, "flows"))[:2] == [
        ("New", "Quoted", 2, 50, 3, Decimal("3.8")),
        ("Lost", "Quoted", 1, 100, 1, 1),
    ]
    assert to_tuples(run_report(workspace, "users")) == [
        ("U1", "U1", 15, 2, 4, 7, 17),
        ("U2", "U2", 13, 3, 2, 6.5, Decimal("10.9")),
    ]

    # R2 has been Lost for longer than R3 was, but Lost is a final stage.
    stalled = run_report(workspace, "stalled")
    assert to_tuples(stalled) == [
        ("R3", "Quoted", make_timestamp(15), "U2", 25, 15, 19),
        ("R4", "New", make_timestamp(20), "U2", 20, 4, Decimal("10.4")),
    ]
    assert stalled.notes[1:] == (
        "As of 2024-04-09 10:00:00 on the source's clock, where the trail ends.",
        "Left out as final, or because no record has moved on yet: Lost, Won.",
    )
    assert to_tuples(run_report(workspace, "stalled", final=["new"]), "record_id") == [("R3",), ("R2",)]
    assert to_tuples(run_report(workspace, "stalled", as_of=make_timestamp(20)), "record_id", "days", "p90_days") == [
        ("R2", 15, 10)
    ]

    assert to_tuples(run_report(workspace, "pipeline", as_of="2024-03-03")) == [
        ("R3", "New", make_timestamp(2), 10, 300),
        ("R2", "New", make_timestamp(1), 10, Decimal("200.25")),
        ("R1", "Quoted", make_timestamp(3), 50, 100),
    ]
    assert to_tuples(run_report(workspace, "pipeline"), "record_id", "revenue") == [
        ("R4", 400),
        ("R3", 300),
        ("R2", 200.25),
        ("R1", 150),
    ]

    date_range = {"since": "2024-03-02", "until": "2024-03-05"}
    assert to_tuples(run_report(workspace, "stages", **date_range), "stage", "periods") == [("New", 1), ("Quoted", 2)]
    assert to_tuples(run_report(workspace, "users", **date_range), "login", "changes", "median_days") == [
        ("U1", 4, 3),
        ("U2", 3, None),
    ]
    assert to_tuples(run_report(workspace, "stalled", since="2024-03-16"), "record_id") == [("R4",)]
    assert to_tuples(run_report(workspace, "pipeline", since="2024-03-20"), "record_id") == [("R4",), ("R2",)]
    assert to_tuples(run_report(workspace, "stages", field="sum_win_prob"), "stage")[0] == ("10",)
    for kind in ("stages", "flows", "users", "stalled", "pipeline"):
        assert len(run_report(workspace, kind, since="2030-01-01")) == 0

    account = run_report(workspace, "pipeline", buscomp="account", as_of="2024-03-01")
    assert to_tuples(account) == [("A1", "It's new", None, None, None)]
    assert account.notes[-1] == "No default field for the revenue is audited. Name one with --revenue."


def test_invalid_parameters_suggest_alternatives(duckdb_workspace):
    def assert_usage_error(message, kind="stages", **parameters):
        with pytest.raises(UsageError, match=message):
            run_report(duckdb_workspace, kind, **parameters)

    duckdb_workspace.configure(jobs=build_trail_job())
    duckdb_workspace.project.load(duckdb_workspace.write_file("a.csv", "a\n1\n"), table="sales")
    assert_usage_error("Run a siebel job first")
    load_opportunities(duckdb_workspace)
    assert_usage_error(r"Did you mean stages\?", "stage")
    assert_usage_error("sales is not a siebel job", job="sales")
    assert_usage_error(r"no change of oportunity. Did you mean Opportunity\?", buscomp="oportunity")
    assert_usage_error(r"no change of status in Opportunity. Did you mean STATUS_CD\?", field="status")
    assert_usage_error("Write it as 2024-03-31", since="03/04/2024")
    assert_usage_error("Swap them", since="2024-03-02", until="2024-03-01")
    assert_usage_error("--as-of is for stalled and pipeline", as_of="2024-03-01")

    duckdb_workspace.configure(jobs=build_trail_job() | build_trail_job("other"))
    rows = [
        make_audit_event(1, A=(None, table)) | {"TBL_NAME": table, "BUSCOMP_NAME": name}
        for table in "XY"
        for name in "CD"
    ]
    load_audit_rows(duckdb_workspace, *rows, job="other")
    assert_usage_error("several trails.* Choose from: other, trail")
    assert_usage_error("with --buscomp. Choose from: C, D", job="other")
    assert_usage_error("with --field. Choose from: A, X.A, Y.A", job="other", buscomp="C")
    assert_usage_error("Several fields of C match A.* Choose from: X.A, Y.A", job="other", buscomp="C", field="A")
    assert to_tuples(run_report(duckdb_workspace, "stages", job="other", buscomp="C", field="y.a"), "stage") == [("Y",)]


def test_qualified_field_includes_changes_without_table(workspace):
    workspace.configure(jobs=build_trail_job())
    changes = [(1, "X", (None, "a")), (2, "Y", (None, "other")), (3, None, ("a", "b"))]
    load_audit_rows(
        workspace, *(make_audit_event(day, A=values) | {"TBL_NAME": table} for day, table, values in changes)
    )
    assert to_tuples(run_report(workspace, "flows", field="X.A"), "stage", "next_stage") == [("a", "b")]
    assert to_tuples(run_report(workspace, "pipeline", field="X.A"), "stage") == [("b",)]
    assert to_tuples(run_report(workspace, "pipeline", field="Y.A"), "stage") == [("other",)]


def test_rounds_days_half_up(workspace):
    workspace.configure(jobs=build_trail_job())
    load_audit_rows(
        workspace,
        make_audit_event(1, STATUS_CD=("New", "Open")),
        make_audit_event(1 + 157.265, STATUS_CD=("Open", "Won")),
    )
    assert ("Open", Decimal("157.27")) in to_tuples(run_report(workspace, "flows"), "stage", "median_days")


@pytest.mark.parametrize("numbers", [(10**25 - 1, 10**25), ("9", "010"), (None, None)])
def test_orders_simultaneous_changes_for_any_item_number_type(workspace, numbers):
    workspace.configure(jobs=build_trail_job())
    transitions = [make_audit_event(1, STATUS_CD=("New", "a\\b\t")), make_audit_event(1, STATUS_CD=("a\\b\t", "Won"))]
    row_ids = ("2", "1") if numbers[0] else ("1", "2")
    load_audit_rows(
        workspace,
        *(transitions[index] | {"ITEM_IDEN_NUM": numbers[index], "ROW_ID": row_ids[index]} for index in (1, 0)),
    )
    assert to_tuples(run_report(workspace, "flows"), "stage", "next_stage") == [("New", "a\\b\t"), ("a\\b\t", "Won")]
    assert to_tuples(run_report(workspace, "pipeline"), "stage") == [("Won",)]


def test_cli_renders_bars_and_exports_csv(duckdb_workspace):
    load_opportunities(duckdb_workspace)
    chart_result = duckdb_workspace.run_command("report", "pipeline", "--as-of", "2024-03-03", "--limit", "2")
    assert [line.split() for line in chart_result.stdout.splitlines() if "█" in line] == [
        ["R3", "New", "2024-03-02", "10:00:00", "10", "300.00", "█" * 12],
        ["R2", "New", "2024-03-01", "10:00:00", "10", "200.25", "█" * 8],
        ["New", "2", "500.25", "█" * 12],
        ["Quoted", "1", "100.00", "██▍"],
    ]
    assert "the first 2 of 3 rows" in chart_result.stderr
    ascii_result = duckdb_workspace.run_command(
        "report", "users", "trail", "--buscomp", "Account", PYTHONIOENCODING="ascii"
    )
    assert "#" * 12 in ascii_result.stdout
    assert duckdb_workspace.run_command("report", "stages", "--to", "2024-03-01", "--out", "stages.csv").returncode == 0
    [exported_row] = csv.DictReader((duckdb_workspace.directory / "stages.csv").read_text().splitlines())
    assert (exported_row["stage"], exported_row["median_days"], exported_row["went_next"]) == (
        "New",
        "3.00",
        "Quoted 100%",
    )


def test_demo_prints_stage_report(tmp_path):
    output_lines = run_cli(tmp_path, "demo").stdout.partition("Days in each stage")[2].splitlines()
    assert [line.split()[0] for line in output_lines if "█" in line] == [
        "Prospecting",
        "Qualification",
        "Proposal",
        "Negotiation",
    ]
