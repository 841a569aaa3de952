"""The `load` command."""

import json

import pytest
import yaml

import trailhouse
from tests.support.files import configure_file_job, fetch_load_statuses, fetch_sales, write_inbox_file
from tests.support.harness import run_cli

CSV = "id,amount\n1,10\n"


def test_reloads_file_without_project_file(workspace):
    workspace.write_file("a.csv", CSV)
    for expected in ("1 inserted, 0 updated, 0 deleted", "1 inserted, 0 updated, 1 deleted"):
        result = workspace.run_command("load", "*.csv", "--table", "Sales", "--warehouse", workspace.location)
        assert (result.returncode, result.stderr) == (0, "")
        assert expected in result.stdout
    assert fetch_load_statuses(workspace) == [("a.csv", "superseded"), ("a.csv", "loaded")]


def test_file_identity_ignores_working_directory(workspace, monkeypatch):
    for directory, name, amount in (("jan", "a.csv", 1), ("feb", "a.csv", 2), (".", "jan/a.csv", 3)):
        workspace.write_file(f"{directory}/{name}", f"id,amount\n1,{amount}\n")
        monkeypatch.chdir(workspace.directory / directory)
        trailhouse.open(warehouse=workspace.location).load(name, table="sales")
    assert fetch_sales(workspace) == [(1, 2), (1, 3)]
    configure_file_job(workspace, files="*/a.csv")
    assert workspace.run().loads == ()


def test_stdin_always_appends(duckdb_workspace):
    for _ in range(2):
        result = duckdb_workspace.run_command("load", "-", "--table", "sales", "--format", "json", stdin=CSV + "2\n")
        [load] = json.loads(result.stdout)
        assert (result.returncode, load["file"], load["rows_rejected"]) == (3, "(standard input)", 1)
    assert fetch_sales(duckdb_workspace) == [(1, 10), (1, 10)]


def test_inherits_table_key_and_job_settings(duckdb_workspace, monkeypatch):
    monkeypatch.chdir(duckdb_workspace.directory)
    trailhouse.open().load(write_inbox_file(duckdb_workspace, "a", "1,10"), table="sales", key="id")
    trailhouse.open().load(write_inbox_file(duckdb_workspace, "b", "1,11"), table="sales")
    configure_file_job(duckdb_workspace, key="id", filter="amount > 0", archive="done")
    trailhouse.open().load(write_inbox_file(duckdb_workspace, "c", "2,-1", "3,30"), table="sales")
    assert fetch_sales(duckdb_workspace) == [(1, 11), (3, 30)]
    assert not (duckdb_workspace.directory / "done").exists()


def test_accepts_smartloader_options_and_field_list(duckdb_workspace):
    fields = "".join(
        f"    - !field\n      name: {name}\n      type: {type_}\n{extra_lines}"
        for name, type_, extra_lines in [
            ("id", "Long", ""),
            ("amount", "String", "      size: 3\n"),
            ("audit_sid", "Long", "      generated: true\n"),
        ]
    )
    duckdb_workspace.write_file("old.yml", f"table:\n  anything:\n{fields}")
    duckdb_workspace.write_file("a.csv", "id,sid,amount\n1,0,10\n2,0,1000\n")
    arguments = ["load", "a.csv", "--table", "sales", "--fields", "old.yml", "-addAuditSid", "-processId=nightly"]
    arguments += ["-auditSidColumnNumber", "1"]
    assert "create_table is off" in duckdb_workspace.run_command(*arguments, "-createTable", "false").stderr
    assert duckdb_workspace.run_command(*arguments, "-createTable").returncode == 3
    assert duckdb_workspace.fetch_rows("SELECT id, amount, process_id FROM sales JOIN dim_audit USING (audit_sid)") == [
        (1, "10", "nightly")
    ]


@pytest.mark.parametrize("flag", ["--generate-config", "-generateConfigOnly"])
def test_generated_project_file_runs_unmodified(duckdb_workspace, flag):
    duckdb_workspace.write_file("a.csv", "Zip;Net Amount;Sold\n01220;1,5;03/04/2024\n")
    result = duckdb_workspace.run_command("load", "*.csv", "--table", "sales", "--date-format", "DD/MM/YYYY", flag)
    assert [path.name for path in duckdb_workspace.directory.iterdir()] == ["a.csv"]
    assert yaml.safe_load(result.stdout)["jobs"]["sales"] == {
        "kind": "file",
        "date_format": "DD/MM/YYYY",
        "files": ["*.csv"],
        "columns": {"zip": "text", "net_amount": "decimal(18,1)", "sold": "date"},
    }
    duckdb_workspace.write_file("trailhouse.yml", result.stdout)
    assert duckdb_workspace.run().counts.rows_loaded == 1


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        (["b.csv"], 1, "Cannot read b.csv: No such file"),
        (["*.tsv"], 1, "No file matches *.tsv"),
        (["a.csv", "--key", "idd"], 2, "Did you mean id?"),
        (["a.csv", "--column", "amount:money"], 2, "money is not a type"),
        (["a.csv", "--filter", "amount >"], 2, "The filter amount > cannot be applied"),
        (["a.csv", "--audit-sid-column", "2"], 2, "has columns 0 to 1"),
        (["a.csv", "--table", "my table"], 2, "letters, digits and _"),
    ],
)
def test_reports_invalid_arguments(tmp_path, arguments, exit_code, message):
    (tmp_path / "a.csv").write_text(CSV)
    result = run_cli(tmp_path, "load", "--table", "sales", *arguments)
    assert (result.returncode, message in result.stderr) == (exit_code, True), result.stderr
