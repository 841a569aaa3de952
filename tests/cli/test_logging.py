"""`--log-level`, unexpected exceptions, and redaction of command-line arguments."""

import logging
import subprocess
import sys

import pytest
import typer

from tests.feed.support import create_http_client, serve_feed
from tests.support.harness import run_cli
from trailhouse.cli import create_application
from trailhouse.core import redaction
from trailhouse.web.workers import StatusPoller

URL = "postgresql://u:Hunter2@127.0.0.1/db"
FAILING_PROGRAM = """
import os, trailhouse, trailhouse.cli, trailhouse.core.redaction

def raise_error(*arguments, **keywords):
    trailhouse.core.redaction.register_url_secrets(os.environ["URL"])
    raise RuntimeError(f"cannot use {os.environ['URL']}\\nsecond line")

trailhouse.open = trailhouse.schema = raise_error
trailhouse.cli.main()
"""


@pytest.fixture
def run_failing_command(tmp_path, monkeypatch):
    monkeypatch.setenv("URL", URL)

    def run_command(arguments):
        program = [sys.executable, "-c", FAILING_PROGRAM, *arguments.split()]
        return subprocess.run(program, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    return run_command


@pytest.mark.parametrize("arguments", ["schema", "schema --log-level error", "--log-level info schema"])
def test_unexpected_exception_prints_one_redacted_line(run_failing_command, arguments):
    result = run_failing_command(arguments)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert line.startswith("Error: Unexpected RuntimeError: cannot use postgresql://u:***@")
    assert "--log-level debug" in line


@pytest.mark.parametrize(
    "arguments", ["--log-level debug schema", "schema --log-level=debug", "feed --log-level debug consumers"]
)
def test_debug_level_prints_the_redacted_traceback(run_failing_command, arguments):
    result = run_failing_command(arguments)
    assert result.returncode == 1
    assert "Traceback" in result.stderr and "in raise_error" in result.stderr
    assert "Hunter2" not in result.stderr


def test_every_command_has_the_log_level_option():
    commands = [typer.main.get_command(create_application())]
    for subcommand in commands:
        assert sum("--log-level" in option.opts for option in subcommand.params) == 1, subcommand.name
        commands.extend(getattr(subcommand, "commands", {}).values())
    assert len(commands) > 25


def test_invalid_log_level_is_a_usage_error(tmp_path):
    result = run_cli(tmp_path, "load", "a.csv", "--table", "t", "--log-level", "verbose")
    assert (result.returncode, "debug" in result.stderr) == (2, True)


def test_library_configures_no_handlers():
    program = "import logging, trailhouse.cli, trailhouse.project, trailhouse.web.server\n"
    program += "assert not logging.getLogger('trailhouse').hasHandlers()"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)


@pytest.mark.parametrize(
    "arguments",
    [
        ["-c", URL, "run"],
        ["loads", "--warehouse", "host=127.0.0.1 password=Hunter2", "--log-level", "debug"],
        ["sql", "SELECT 1", "--warehouse", "host=127.0.0.1", "password=Hunter2"],
        ["decode", "--text", "", "--out", URL],
        ["loads", f"--limit={URL}"],
        ["u:Hunter2@127.0.0.1/db"],
    ],
)
def test_password_in_an_argument_is_not_printed(tmp_path, arguments):
    result = run_cli(tmp_path, *arguments)
    assert result.returncode == 2
    assert "hunter2" not in (result.stdout + result.stderr).lower()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("level", [logging.WARNING, logging.DEBUG])
def test_server_logs_an_unexpected_exception_and_responds_with_500(duckdb_workspace, monkeypatch, caplog, level):
    def raise_error(self):
        raise RuntimeError(URL)

    redaction.register_url_secrets(URL)
    duckdb_workspace.configure()
    monkeypatch.setattr(StatusPoller, "_poll_warehouse", raise_error)
    caplog.set_level(level, "trailhouse")
    with serve_feed(duckdb_workspace) as url, create_http_client(url) as http:
        response = http.get("/health")
    assert (response.status_code, "RuntimeError" in response.text) == (500, False)
    assert "Unexpected RuntimeError" in caplog.text and "Hunter2" not in caplog.text
    assert ("Traceback" in caplog.text) == (level == logging.DEBUG)
