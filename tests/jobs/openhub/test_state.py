"""What an `openhub` job stores between loads, which later releases must keep reading."""

import hashlib

import pytest

from tests.jobs.openhub.support import configure_hub_file_job, load_hub_file
from trailhouse.jobs.openhub.state import IdScheme, OpenHubState, Ordering, RequestOrder
from trailhouse.warehouse.migrations.format_2_openhub import convert_state


@pytest.mark.parametrize(
    ("old_ordering", "request_order", "columns"),
    [
        (["ohrequid", "record"], None, ["ohrequid", "record"]),
        (["(by number)", "record"], RequestOrder.NUMBER, ["record"]),
        (["(by arrival)"], RequestOrder.ARRIVAL, []),
    ],
)
def test_format_1_state_keeps_its_ordering_and_forces_a_full_read(old_ordering, request_order, columns):
    old_state = {"request": "guid", "ordering": old_ordering, "newest": "011", "settings": 5, "tallies": {"'1'": "1 2"}}

    assert OpenHubState.model_validate(convert_state(old_state)) == OpenHubState(
        id_scheme=IdScheme(request_column="guid"),
        ordering=Ordering(request_order=request_order, columns=columns),
        max_sort_key="011",
    )


def test_format_1_state_distinguishes_no_request_column_from_no_load():
    assert OpenHubState.model_validate(convert_state({})) == OpenHubState()
    assert OpenHubState.model_validate(convert_state({"request": None})).id_scheme == IdScheme(request_column=None)


def test_record_id_and_key_fingerprint_are_stable_across_releases(duckdb_workspace):
    configure_hub_file_job(duckdb_workspace)
    load_hub_file(duckdb_workspace, "1", "0041,002,3,N,7,open,1")

    fingerprint = int.from_bytes(hashlib.md5(b"7").digest(), "little") >> 65
    assert duckdb_workspace.fetch_rows("SELECT id, mark FROM _trailhouse.orders_seen") == [("41/2/3", fingerprint)]
