"""The timeline and the point-in-time state of a record in a trail."""

from datetime import datetime

import pytest

from tests.support import trail
from tests.support.trail import build_csv_export, encode_audit_log, make_audit_row
from trailhouse import UsageError


@pytest.fixture
def project(workspace):
    def make_event(row_id, day, item_number, operation="Modify", **fields):
        changed_at = f"2024-03-{day:02} 10:00:00"
        return make_audit_row(
            row_id, changed_at, OPERATION_CD=operation, AUDIT_LOG=encode_audit_log(**fields), ITEM_IDEN_NUM=item_number
        )

    trail.configure_trail_export_job(workspace)
    rows = [
        make_event("1-A", 20, 11, "Delete", STAGE=("Won", None)),
        make_event("1-B", 10, 10, STAGE=("Quoted", "Won")),
        make_event("1-C", 10, 9, STAGE=("New", "Quoted"), OWNER=("U1", "U2")),
        make_event("1-Z", 5, 1, "New Record", STAGE=(None, "New")),
        make_event("1-Y", 5, 2, STAGE=("a", "b")) | {"RECORD_ID": "it's"},
    ]
    workspace.write_file("exports/a.csv", build_csv_export(*rows))
    workspace.run()
    return workspace.project


def test_orders_timeline_by_event_not_row_id(project):
    assert [row["new_value"] for row in project.history("Trail", "R1")] == ["New", "Quoted", "U2", "Won", None]
    assert [row["new_value"] for row in project.history("trail", "it's")] == ["b"]
    assert project.history("trail", "R9").notes == ("trail holds no change of record R9.",)


def test_as_of_uses_source_clock(project):
    def get_state(as_of):
        result = project.history("trail", "R1", as_of=as_of)
        assert "source's clock" in result.notes[0]
        return {row["field_name"]: row["value"] for row in result} or result.notes[-1]

    assert "not created until" in get_state("2024-03-01")
    assert get_state("2024-03-06") == {"OWNER": "U1", "STAGE": "New"}
    assert (
        get_state(datetime(2024, 3, 10, 10)) == get_state("2024-03-10T11:00+01:00") == {"OWNER": "U2", "STAGE": "Won"}
    )
    assert get_state("2024-03-10") == {"OWNER": "U2", "STAGE": "Won"}
    assert "had been deleted" in get_state("2024-04-01")
    with pytest.raises(UsageError, match="Write it as 2024-03-31"):
        get_state("03/04/2024")
