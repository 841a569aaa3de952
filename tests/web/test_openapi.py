"""Requests that are generated from the OpenAPI document cause no server error, and get documented responses."""

import subprocess
import sys

from tests.feed.support import configure_feed_jobs, load_table_snapshot, serve_feed

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"
# Without a dictionary, no generated request would name an existing job.
SETTINGS = """
[dictionaries.jobs]
values = ["stock"]
[parameters]
"path.job" = { dictionary = "jobs", probability = 0.8 }
"query.wait" = 0
"""


def test_schemathesis_checks_pass(workspace):
    token = configure_feed_jobs(workspace).add_consumer("bi", ["stock"])
    load_table_snapshot(workspace, "1,10")
    load_table_snapshot(workspace, "1,11")
    workspace.write_file("schemathesis.toml", SETTINGS)
    with serve_feed(workspace) as url:
        options = ["--checks", CHECKS, "--phases", "fuzzing", "--max-examples", "20", "--generation-deterministic"]
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json", *options]
        result = subprocess.run(
            [*command, "--header", f"Authorization: Bearer {token}"],
            cwd=workspace.directory,
            capture_output=True,
            text=True,
        )
    assert result.returncode == 0, result.stdout + result.stderr
    assert workspace.fetch_value("SELECT count(*) FROM feed_fetches") > 0
