"""The JSON schema accepts what the loader accepts, and rejects common mistakes."""

import json
import subprocess
import sys
from importlib.resources import files

import jsonschema_rs
import pytest
import yaml

import trailhouse
from tests.docs.pages import MANUAL_PAGES, extract_code_blocks

ALTERNATIVE_SYNTAX = """
memory_limit: 2GiB
parallel: ${PARALLEL}
lock_timeout: 0
sources: {crm: x}
jobs:
  Sales:
    kind: file
    files: 2024
    key: [a, 7]
    header: false
    widths: 5,10
    null: [NA]
    adopt: "yes"
    filter:
  trail:
    kind: siebel
    source: crm
    dimensions: {user: W_USER_D}
    labels: {values: {PR_POSTN_ID: S_POSTN}}
  jobs: {kind: timestamp, source: crm, table: PS_JOB, cursor: UPD, full_check: never, recheck: 1.5 d}
"""


@pytest.fixture(scope="module")
def is_valid():
    command = [sys.executable, "-m", "trailhouse", "schema"]
    schema_json = subprocess.run(command, capture_output=True, check=True).stdout
    validator = jsonschema_rs.validator_for(json.loads(schema_json))
    return lambda text: validator.is_valid(json.loads(json.dumps(yaml.safe_load(text))))


def test_accepts_demo_and_documented_examples(is_valid):
    blocks = [block for page in MANUAL_PAGES for block in extract_code_blocks(page, "yaml")]
    examples = [block for block in blocks if "\njobs:" in f"\n{block}"]
    assert len(examples) > 5
    examples.append(files("trailhouse.operations.demo").joinpath("trailhouse.yml").read_text())
    assert [example for example in examples if not is_valid(example)] == []


def test_accepts_alternative_syntax(is_valid, tmp_path, monkeypatch):
    monkeypatch.setenv("PARALLEL", "2")
    (tmp_path / "trailhouse.yml").write_text(ALTERNATIVE_SYNTAX)
    assert list(trailhouse.open(tmp_path).config.jobs) == ["sales", "trail", "jobs"]
    assert is_valid(ALTERNATIVE_SYNTAX)


@pytest.mark.parametrize(
    "invalid_config",
    [
        "warehuose: a.duckdb",
        "parallel: many",
        "lock_timeout: 60",
        "jobs: {2nd: {kind: file, files: a}}",
        "jobs: {t: {files: a}}",
        "jobs: {t: {kind: csv, files: a}}",
        "jobs: {t: {kind: file}}",
        "jobs: {t: {kind: file, files: a, cursor: b}}",
        "jobs: {t: {kind: file, files: a, reupload: merge}}",
        "jobs: {t: {kind: siebel, files: a, dimensions: {user: {table: u, natural: x}}}}",
    ],
)
def test_schema_and_loader_both_reject_invalid_config(is_valid, invalid_config, tmp_path):
    (tmp_path / "trailhouse.yml").write_text(invalid_config)
    with pytest.raises(trailhouse.UsageError):
        trailhouse.open(tmp_path)
    assert not is_valid(invalid_config)
