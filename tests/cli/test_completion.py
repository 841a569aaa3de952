"""Shell completion with the script that `--show-completion` prints."""

import os
import subprocess
import sys
from pathlib import Path

PROJECT_YAML = "jobs: {sales: {kind: file, files: a}, stock: {kind: file, files: b}, trail: {kind: siebel, files: c}}"
COMPLETION_SCRIPT = """
    eval "$(trailhouse --show-completion; true)"
    for line; do
        COMP_WORDS=(trailhouse $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _trailhouse_completion trailhouse; echo "${COMPREPLY[@]}"
    done
"""


def test_bash_completes_commands_options_and_jobs(tmp_path):
    (tmp_path / "trailhouse.yml").write_text(PROJECT_YAML)
    (tmp_path / "other.yml").write_text(PROJECT_YAML.replace("sales", "sums"))
    (tmp_path / "broken.yml").write_text("jobs: [")
    expected = {
        "feed p": "pull",
        "run --dry": "--dry-run",
        "run trail s": "sales stock",
        "history -c other.yml s": "sums stock",
        "-c other.yml check su": "sums",
        "run -c broken.yml s": "",
    }
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    result = subprocess.run(
        ["bash", "-c", COMPLETION_SCRIPT, "bash", *expected],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert (result.stdout.splitlines(), result.stderr) == (list(expected.values()), "")
