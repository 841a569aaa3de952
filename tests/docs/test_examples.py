"""Each page's examples run verbatim, in order, in a copy of the demo project."""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import trailhouse
from tests.docs.pages import MANUAL_PAGES, extract_examples

GUIDES = [page for page in MANUAL_PAGES if page.name != "speed.md"]  # Its commands are the benchmarks.
# The examples that cannot run here, by a substring.
SKIPPED_EXAMPLES = {
    "python3.15 -m venv": "installs the project",
    "spark.read.table": "needs a Spark session with a catalogue",
    "--spark spark://host": "needs a cluster",
    "TRAILHOUSE_SOURCE_URL=": "needs the reader's server",
}
# As the manual says, exit code 3 is not a failure. `serve` blocks, so it runs in the background.
SHELL_PRELUDE = """
trailhouse() {
  if [ "$1" = serve ]; then
    (exec trailhouse "$@" --port 8642 >serve.log 2>&1) &
    trap "kill $!" EXIT
    until grep -qs "Open the console" serve.log; do kill -0 $!; sleep 0.1; done
  else
    command trailhouse "$@" || [ $? = 3 ]
  fi
}
"""
SQL_CLIENT = """
import duckdb, sys
with duckdb.connect("warehouse.duckdb") as warehouse:
    for statement in warehouse.extract_statements(sys.argv[1]):
        assert warehouse.execute(statement).fetchall(), f"No rows from {statement.query}"
"""
SHELL_CONVERTERS = {
    "sh": lambda text: text,
    "python": lambda text: shlex.join(["python", "-c", text]),
    "sql": lambda text: shlex.join(["python", "-c", SQL_CLIENT, text]),
    "cron": lambda text: "".join(line.split(maxsplit=5)[5] for line in text.splitlines(keepends=True)),
}


def list_shell_examples(page):
    return [
        SHELL_CONVERTERS[language](text)
        for language, text in extract_examples(page)
        if language in SHELL_CONVERTERS and not any(part in text for part in SKIPPED_EXAMPLES)
    ]


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    return trailhouse.demo(tmp_path_factory.mktemp("demo")).project.directory


def test_every_example_is_run_or_skipped():
    examples = [example for page in GUIDES for example in extract_examples(page)]
    assert {language for language, _ in examples} == {*SHELL_CONVERTERS, "yaml", "text"}
    assert [part for part in SKIPPED_EXAMPLES if sum(part in text for _, text in examples) != 1] == []


@pytest.mark.xdist_group("examples")
@pytest.mark.parametrize("page", list(filter(list_shell_examples, GUIDES)), ids=lambda page: page.name)
def test_examples_run(page, demo_directory, tmp_path):
    shutil.copytree(demo_directory, tmp_path, dirs_exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    script = "\n".join([SHELL_PRELUDE, *list_shell_examples(page)]).replace("/srv/warehouse", ".").replace("8642", port)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    arguments = ["bash", "-euo", "pipefail", "-c", script]
    result = subprocess.run(arguments, cwd=tmp_path, env=environment, input="", capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert not re.search("holds no change|held no row|has no history|no request to pull", result.stderr)
    if page.name == "operations.md":
        query = "SELECT order_id, amount FROM sales WHERE order_id IN (1001, 1002, 2099) ORDER BY 1"
        [undone, fixed] = trailhouse.open(tmp_path).sql(query)
        assert (undone["order_id"], undone["amount"] > 0, fixed["amount"]) == (1001, True, 1200)
