"""PostgreSQL query plans of the mart views. The tests compare row counts, not durations."""

import pytest

from tests.siebel.marts.support import build_trail_job, load_audit_rows, make_audit_event

RECORD_COUNT = 20
FIELD_COUNT = 20
DAY_COUNT = 3
TOTAL_ROWS = RECORD_COUNT * FIELD_COUNT * DAY_COUNT


def walk_plan(node):
    yield node
    for child in node.get("Plans", []):
        yield from walk_plan(child)


@pytest.fixture
def workspace(create_workspace):
    workspace = create_workspace("postgres")
    workspace.configure(jobs=build_trail_job())
    changes = [
        make_audit_event(day, f"R{record}", **{f"F{field}": (str(day), str(day + 1)) for field in range(FIELD_COUNT)})
        for record in range(RECORD_COUNT)
        for day in range(1, DAY_COUNT + 1)
    ]
    load_audit_rows(workspace, *changes, make_audit_event(9, "R1", "Delete"))
    return workspace


def test_predicates_are_pushed_down_to_all_scans(workspace):
    def get_max_node_rows(view, condition):
        [plan] = workspace.fetch_value(
            f"EXPLAIN (ANALYZE, TIMING false, FORMAT json) SELECT * FROM {view} WHERE {condition}"
        )
        return max(node["Actual Rows"] for node in walk_plan(plan["Plan"]))

    for view in ("trail_durations", "trail_latest", "trail_fact"):
        assert get_max_node_rows(view, "true") >= TOTAL_ROWS
        for condition in (
            "field_name = 'F1'",
            "record_id = 'R1'",
            "field_name IN ('F1', 'F2')",
        ):
            assert 0 < get_max_node_rows(view, condition) < TOTAL_ROWS / 5, (view, condition)
        assert get_max_node_rows(view, "buscomp_name = 'Account'") < TOTAL_ROWS / 5, view


def test_audit_sid_and_row_id_conditions_use_index(workspace):
    with workspace.connect() as connection:
        connection.execute("SET enable_seqscan = off")
        for condition in ("audit_sid = 2", "_row_id > 1000"):
            [[plan]] = connection.execute(f"EXPLAIN (FORMAT json) SELECT * FROM trail WHERE {condition}").fetchone()
            assert any("Index Cond" in node for node in walk_plan(plan["Plan"])), condition
