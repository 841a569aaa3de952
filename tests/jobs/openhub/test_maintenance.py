"""`undo`, `retry` and `erase` on an `openhub` job, and the demo data."""

import pytest

from tests.jobs.openhub.support import (
    HEADER_WITHOUT_IDS,
    HUB_TABLE,
    configure_hub_file_job,
    fetch_orders,
    load_hub_file,
    run_and_count_rows,
    run_expecting_error,
    write_hub_file,
)
from tests.support.harness import DatabaseHarness
from trailhouse import RunError
from trailhouse.operations.demo import bw


def test_undone_request_does_not_override_older_request(workspace):
    configure_hub_file_job(workspace, key_figures="AMOUNT")
    load_hub_file(workspace, "1", "1,1,1,N,1,first,1")
    load_hub_file(workspace, "2", "9,1,1,,1,wrong,9", "9,1,2,A,1,,9")
    workspace.project.undo(2)
    load_hub_file(workspace, "3", "2,1,1,,1,right,2")
    assert fetch_orders(workspace) == [(1, "right", 2)]


def test_undo_is_refused_after_no_op_record_for_same_key(workspace):
    configure_hub_file_job(workspace)
    load_hub_file(workspace, "1", "1,1,1,N,1,same,1")
    load_hub_file(workspace, "2", "2,1,1,,1,same,1")
    with pytest.raises(RunError, match="same rows: 2"):
        workspace.project.undo(1)


def test_retried_reject_is_applied_once_in_order(workspace):
    configure_hub_file_job(workspace, key_figures="AMOUNT", columns={"AMOUNT": "integer"})
    load_hub_file(workspace, "1", "1,1,1,N,1,a,1", "1,1,2,A,1,a,0.5", "1,1,3,N,2,older,0.5", "2,1,1,,2,newer,2")
    configure_hub_file_job(workspace, key_figures="AMOUNT", columns={"AMOUNT": "decimal(9,1)"})
    assert workspace.project.retry().counts.rows_loaded == 2
    assert run_and_count_rows(workspace) == (0, 4, 0, 0)
    assert fetch_orders(workspace) == [(1, "a", 1.5), (2, "newer", 2)]


def test_retried_reject_without_id_keeps_its_position(duckdb_workspace):
    configure_hub_file_job(duckdb_workspace, key_figures="AMOUNT", columns={"AMOUNT": "integer"})
    load_hub_file(
        duckdb_workspace,
        "1",
        "A,1,a,1",
        "A,2,a,1",
        "A,1,b,0.5",
        ",2,older,0.5",
        ",2,newer,2",
        header=HEADER_WITHOUT_IDS,
    )
    configure_hub_file_job(duckdb_workspace, key_figures="AMOUNT", columns={"AMOUNT": "decimal(9,1)"})
    assert duckdb_workspace.project.retry().counts.rows_loaded == 2
    assert run_and_count_rows(duckdb_workspace) == (0, 5, 0, 0)
    assert fetch_orders(duckdb_workspace) == [(1, "b", 1.5), (2, "newer", 2)]


def test_partially_written_additions_are_not_applied_twice(workspace):
    configure_hub_file_job(workspace, key_figures="AMOUNT")
    load_hub_file(workspace, "delta", "A,1,a,1", "A,2,,2", "A,3,a,3", header=HEADER_WITHOUT_IDS)
    write_hub_file(workspace, "delta", "A,1,a,1", "A,2,,2", "A,3,a,30", "A,4,a,4", header=HEADER_WITHOUT_IDS)
    assert "repeats 2 of the 3 additive records that it had in load 1" in run_expecting_error(workspace)
    workspace.project.undo(1)
    run_and_count_rows(workspace)
    assert fetch_orders(workspace, "doc, amount") == [(1, 1), (2, 2), (3, 30), (4, 4)]


def test_erased_key_is_not_reloaded(workspace):
    configure_hub_file_job(workspace, key_figures="AMOUNT")
    load_hub_file(workspace, "1", "1,1,1,N,7,secret,1", "1,1,2,N,2,a,1", "1,1,3,Q,7,secret,1", "1,1,4,A,7,secret,1")
    workspace.project.erase("orders", "7")
    applied_keys = workspace.fetch_column("SELECT doc FROM _trailhouse.orders_applied")
    assert applied_keys == workspace.fetch_column("SELECT doc FROM orders")
    assert load_hub_file(workspace, "2", "2,1,1,,7,secret,2") == (0, 0, 1, 0)
    assert fetch_orders(workspace) == [(2, "a", 1)]
    assert workspace.fetch_column("SELECT raw FROM rejects") == [None]


def test_second_demo_request_updates_adds_and_reverses(duckdb_workspace):
    job = {"kind": "openhub", "source": "bw", "table": "/BIC/OHZORDERS", "key": ["DOC_NUMBER", "ITEM"]}
    job |= {"key_figures": ["QUANTITY", "NET_VALUE"], "columns": {"SHIP_DATE": "date"}}
    duckdb_workspace.configure(sources={"bw": "sqlite:///bw.db"}, jobs={"orders": job})
    bw.write_first_request(duckdb_workspace.directory / "bw.db")
    hub = DatabaseHarness("sqlite", duckdb_workspace.directory / "bw.db")
    assert duckdb_workspace.run().counts.inserted == hub.fetch_value(f"SELECT count(*) FROM {HUB_TABLE}")
    bw.write_second_request(duckdb_workspace.directory / "bw.db")
    counts = duckdb_workspace.run().counts
    modes = dict(hub.fetch_rows(f"SELECT RECORDMODE, count(*) FROM {HUB_TABLE} GROUP BY 1"))
    assert (counts.inserted, counts.updated, counts.deleted) == (0, modes[""] + modes["A"], modes["R"])
    changes = [
        (change["field_name"], change["new_value"])
        for change in duckdb_workspace.project.history("orders", *bw.ORDER_ITEM_KEY)
    ]
    assert changes[-1] == ("ship_date", "2025-12-02")
