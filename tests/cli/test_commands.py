"""Commands, exit codes and standard streams."""

import csv
import io
import json
import os
import pty
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support import trail
from tests.support.harness import run_cli
from tests.support.trail import build_csv_export, encode_audit_log, make_audit_row

WON_LOG = "2*C19*STATUS_CD2*N13*Won2*O14*Open"


def test_demo_and_its_suggested_commands_succeed(tmp_path):
    result = run_cli(tmp_path, "demo")
    assert result.returncode == 0, result.stderr
    suggested_commands = [shlex.split(line) for line in result.stdout.split("Try next:")[1].strip().splitlines()]
    assert suggested_commands[0] == ["cd", "trailhouse-demo"] and len(suggested_commands) > 5
    for _, *arguments in suggested_commands[1:]:
        command_result = run_cli(tmp_path / "trailhouse-demo", *arguments)
        assert (command_result.returncode, bool(command_result.stdout)) == (0, True), (arguments, command_result.stderr)


def test_demo_rejects_nonempty_directory(tmp_path):
    (tmp_path / "trailhouse.yml").write_text("existing")
    assert run_cli(tmp_path, "demo", ".").returncode == 2
    assert (tmp_path / "trailhouse.yml").read_text() == "existing"


def test_help_imports_no_heavy_library(tmp_path):
    import_profile = run_cli(tmp_path, "--help", PYTHONPROFILEIMPORTTIME="1").stderr
    module_names = {line.rpartition("|")[2].strip() for line in import_profile.splitlines()}
    assert "typer" in module_names
    assert not module_names & {"duckdb", "numba", "numpy", "pyarrow", "pydantic", "sqlalchemy"}


def test_run_summary_and_query_commands(workspace):
    trail.configure_trail_export_job(workspace, buscomps="Opportunity")
    rows = [
        make_audit_row("A"),
        make_audit_row("A"),
        make_audit_row("B", BUSCOMP_NAME="Account"),
        make_audit_row("C", AUDIT_LOG="\x1b[2J"),
    ]
    workspace.write_file("exports/a.csv", build_csv_export(*rows))
    result = workspace.run_command("run")
    assert result.returncode == 3
    assert result.stdout.startswith(
        "trail: 4 read = 1 loaded + 1 unchanged + 1 filtered + 1 rejected; rows: 1 inserted"
    )
    [load] = json.loads(workspace.run_command("loads", "--format", "json").stdout)
    assert (load["job"], load["file"], load["status"], load["rows_read"]) == ("trail", "exports/a.csv", "loaded", 4)
    assert workspace.run_command("rejects").stdout.endswith("\\x1b[2J\n")
    [change] = csv.DictReader(io.StringIO(workspace.run_command("history", "trail", "R1", "--format", "csv").stdout))
    assert (change["old_value"], change["new_value"]) == ("Open", "A")
    workspace.run_command("sql", "SELECT field_name FROM trail", "--out", "out.parquet")
    assert pq.read_table(workspace.directory / "out.parquet").to_pylist() == [{"field_name": "STATUS_CD"}]


def test_exits_with_2_on_usage_error(duckdb_workspace):
    assert "trailhouse demo" in duckdb_workspace.run_command("run").stderr
    trail.configure_trail_export_job(duckdb_workspace)
    result = run_cli(
        duckdb_workspace.directory.parent, "-c", duckdb_workspace.directory / "trailhouse.yml", "run", "trial"
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert "Did you mean trail?" in result.stderr


@pytest.mark.parametrize("command", ["run", "loads", "serve"])
def test_missing_project_error_names_directory(tmp_path, command):
    result = run_cli(tmp_path, command)
    assert result.returncode == 2
    assert str(tmp_path) in result.stderr and re.search("the project('s)? directory", result.stderr)


def test_rejects_option_before_command(tmp_path):
    result = run_cli(tmp_path, "--warehouse=postgresql://u:hunter2@host/db", "loads")
    assert (result.returncode, "hunter2" in result.stderr) == (2, False)
    assert "Specify a command before --warehouse" in result.stderr


def test_runs_with_closed_standard_streams(duckdb_workspace):
    duckdb_workspace.write_file("a.csv", "id,name\n1,x\n")
    script = '"$0" -m trailhouse load a.csv --table t <&- >&- 2>&-'
    assert subprocess.run(["sh", "-c", script, sys.executable], cwd=duckdb_workspace.directory).returncode == 0
    assert duckdb_workspace.fetch_rows("SELECT id, name FROM t") == [(1, "x")]


def test_escapes_unencodable_characters(tmp_path):
    result = run_cli(tmp_path, "decode", "--text", encode_audit_log(CITY=("Lodz", "Łódź")), PYTHONIOENCODING="ascii")
    assert result.stdout.split()[-1] == r"\u0141\xf3d\u017a"


def test_redirected_output_is_utf_8(tmp_path):
    (tmp_path / "logs.txt").write_text(encode_audit_log(CITY=("Lodz", "Łódź")), "utf-8")
    result = run_cli(tmp_path, "decode", "logs.txt", LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0")
    assert result.stdout.split()[-1] == "Łódź"


def test_decodes_text_option(tmp_path):
    assert json.loads(run_cli(tmp_path, "decode", "--text", WON_LOG, "--format", "jsonl").stdout) == {
        "field_position": 1,
        "field_name": "STATUS_CD",
        "field_kind": "column",
        "old_value": "Open",
        "new_value": "Won",
    }
    result = run_cli(tmp_path, "decode", "--text", WON_LOG[:-1])
    assert (result.returncode, "at offset 28" in result.stderr) == (1, True)


@pytest.mark.parametrize("header", ["", "AUDIT_LOG\n", "log\n"])
def test_decodes_single_column_file(tmp_path, header):
    (tmp_path / "logs.txt").write_text(f"{header}{encode_audit_log(A=('1,2', '3;4'))}\n2*C1\n{WON_LOG}\n")
    result = run_cli(tmp_path, "decode", "logs.txt", "--format", "json")
    first_position = 2 if header else 1
    assert [(row["position"], row["old_value"]) for row in json.loads(result.stdout)] == [
        (first_position, "1,2"),
        (first_position + 2, "Open"),
    ]
    assert result.returncode == 3
    assert "3 read = 2 decoded + 1 rejected" in result.stderr


def test_progress_bar_uses_only_stderr(duckdb_workspace):
    trail.configure_trail_export_job(duckdb_workspace)
    duckdb_workspace.write_file("exports/a.csv", build_csv_export(make_audit_row("A")))
    controller_fd, terminal_fd = pty.openpty()
    arguments = [sys.executable, "-m", "trailhouse", "run"]
    environment = os.environ | {"TERM": "xterm"}
    # The child blocks once the terminal's buffer is full, so the terminal must be read while the child runs.
    with os.fdopen(controller_fd, "rb", buffering=0) as controller, ThreadPoolExecutor(1) as pool:
        terminal_output = pool.submit(read_until_closed, controller)
        try:
            result = subprocess.run(
                arguments,
                cwd=duckdb_workspace.directory,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=terminal_fd,
                timeout=120,
            )
        finally:
            os.close(terminal_fd)
    assert "━" in terminal_output.result().decode(errors="replace")
    assert result.stdout.startswith(b"trail: 1 read")


def read_until_closed(controller):
    output = bytearray()
    with suppress(OSError):  # Linux reports a closed terminal as EIO.
        while chunk := controller.read(1 << 16):
            output += chunk
    return output


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
@pytest.mark.parametrize("arguments", [["--version"], ["schema"], ["decode", "--text", WON_LOG]])
def test_exits_with_1_when_stdout_is_full(arguments):
    with Path("/dev/full").open("w") as stdout:
        result = run_with_stdout(stdout, arguments)
    [line] = result.stderr.splitlines()
    assert (result.returncode, "Check the free space" in line) == (1, True)


@pytest.mark.parametrize("arguments", [["--version"], ["schema"]])
def test_exits_silently_on_broken_pipe(arguments):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with os.fdopen(write_fd, "w") as stdout:
        result = run_with_stdout(stdout, arguments)
    assert (result.returncode, result.stderr) == (1, "")


def run_with_stdout(stdout, arguments):
    command = [sys.executable, "-m", "trailhouse", *arguments]
    return subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, text=True, timeout=120)
