"""The values that format 2 stores for a job."""

import json

import pytest

from tests.support.files import configure_file_job, write_inbox_file
from trailhouse import RunError
from trailhouse.core.hashing import hash_settings
from trailhouse.warehouse.table_metadata import TableMetadata


def test_settings_digest_is_pinned_and_ignores_key_order():
    assert hash_settings({"b": [1, None], "a": "é"}) == hash_settings({"a": "é", "b": (1, None)}) == 4371775396725412211


def test_settings_digest_rejects_values_that_are_not_json():
    with pytest.raises(TypeError):
        hash_settings({"key": {"id"}})


def test_table_metadata_survives_serialization():
    metadata = TableMetadata("kind", ["a"], ["b"], "c", "d", ["e"], ["f"], True, 7)
    assert TableMetadata.from_json(metadata.to_json()) == metadata


def test_column_map_accumulates_exact_source_names(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "1,10", header="Order ID,Amount")
    write_inbox_file(workspace, "b", "2,x", header="orderId,Note")
    workspace.run()
    column_map = json.loads(workspace.fetch_value("SELECT column_map FROM _trailhouse.jobs"))
    assert column_map == {"Order ID": "order_id", "orderId": "order_id", "Amount": "amount", "Note": "note"}


def test_first_reject_has_its_own_column_and_appears_in_the_load_error(workspace):
    configure_file_job(workspace, columns={"amount": "integer"})
    write_inbox_file(workspace, "a", "1,confidential")
    with pytest.raises(RunError) as failure:
        workspace.run()
    [(error, first_reject)] = workspace.fetch_rows("SELECT error, first_reject FROM _trailhouse.load_details")
    assert "rejected" in error and "confidential" not in error
    assert "confidential" in first_reject
    assert workspace.fetch_value("SELECT error FROM loads") == failure.value.run.loads[0].error
