"""The current code reads a warehouse of every released format completely, and continues loading into it."""

import json

import pytest

from tests.stored.make import EXPECTED_FILE, RELEASED_FORMATS, restore_archive, run_and_pull, serialize_rows
from trailhouse.warehouse.migrations import CURRENT_FORMAT


def test_only_the_current_format_can_be_unreleased():
    assert set(range(1, CURRENT_FORMAT)) <= set(RELEASED_FORMATS)


@pytest.mark.parametrize("format_version", RELEASED_FORMATS)
def test_released_format_keeps_its_rows_and_accepts_a_run_and_a_pull(workspace, format_version):
    restore_archive(workspace, format_version)
    project = workspace.project
    expected = json.loads((workspace.directory / EXPECTED_FILE).read_text())
    for name, (columns, expected_rows) in expected["tables"].items():
        assert serialize_rows(project.sql(f"SELECT * FROM {name}"), columns) == expected_rows, name
    assert run_and_pull(project) == expected["then"]
    assert project.verify().equal
