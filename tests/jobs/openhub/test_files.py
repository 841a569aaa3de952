"""Ordering, deduplication and SAP formats in open hub files."""

from datetime import date, time
from decimal import Decimal

from tests.jobs.openhub.support import (
    HEADER_WITHOUT_IDS,
    configure_hub_file_job,
    fetch_orders,
    load_hub_file,
    run_and_count_rows,
    run_expecting_error,
    write_hub_file,
)
from tests.support.background_watch import watch_in_background


def format_long_request_id(sequence_number):
    return f"2025010112000000000{sequence_number:04}"


def test_orders_long_and_padded_ids_numerically(workspace):
    configure_hub_file_job(workspace)
    rows = [
        *[f"{format_long_request_id(2)},1,1,,1,last,1", f"{format_long_request_id(1)},2,1,,1,a,1", "9,1,1,,1,b,1"],
        *["10,10,1,,2,last,1", "10,9,7,,2,a,1", "0009,11,1,,2,b,1"],
        *["10,000001,10,,3,last,1", "10,1,9,,3,a,1"],
    ]
    load_hub_file(workspace, "1", *rows)
    assert fetch_orders(workspace, "status") == [("last",)] * 3
    row_counts = load_hub_file(
        workspace, "2", "9,011,0001,,2,b,1", "9.0,11.00,1,,2,b,1", f"{format_long_request_id(3)}.0,1,1,,2,b,1"
    )
    assert row_counts == (0, 2, 0, 1)


def test_late_package_never_overrides_newer_request(workspace):
    configure_hub_file_job(workspace, key_figures="AMOUNT")
    load_hub_file(workspace, "1", *(f"1,1,{doc},N,{doc},first,10" for doc in range(1, 6)))
    load_hub_file(
        workspace, "2", "3,1,1,,1,first,10", "3,1,2,D,2,,", "3,1,3,A,3,,1", "3,1,4,A,4,newer,1", "3,1,5,,5,newer,50"
    )
    load_hub_file(
        workspace, "3", "2,1,1,,1,late,20", "2,1,2,,2,late,20", "2,1,3,,3,late,20", "2,1,4,D,4,,", "2,1,5,A,5,late,2"
    )
    assert fetch_orders(workspace) == [(1, "first", 10), (3, "late", 21), (4, "newer", 1), (5, "newer", 50)]


def test_deduplicates_overlapping_files_and_reused_names(workspace):
    configure_hub_file_job(workspace, key_figures="AMOUNT")
    load_hub_file(workspace, "delta", "1,1,1,A,1,a,1", "1,1,2,N,2,a,1")
    assert load_hub_file(workspace, "delta", "2,1,1,A,1,a,10", "2,1,1,A,1,a,10") == (1, 1, 0, 0)
    assert load_hub_file(workspace, "all", "1,1,1,A,1,a,1", "2,1,1,A,1,a,10", "1,2,1,A,1,a,100") == (1, 2, 0, 0)
    assert fetch_orders(workspace) == [(1, "a", 111), (2, "a", 1)]
    assert workspace.fetch_column("SELECT DISTINCT status FROM loads") == ["loaded"]


def test_rejects_id_reused_with_another_key(duckdb_workspace):
    configure_hub_file_job(duckdb_workspace)
    load_hub_file(duckdb_workspace, "1", "1,1,1,N,1,a,1")
    assert load_hub_file(duckdb_workspace, "2", "1,1,1,N,2,a,1", "1,1,2,N,3,a,1") == (1, 0, 0, 1)
    assert duckdb_workspace.fetch_column("SELECT code FROM rejects") == ["reused_id"]


def test_deduplicates_by_file_content_without_ids(workspace):
    configure_hub_file_job(workspace, key_figures="AMOUNT")
    duplicate_rows = ["A,1,a,1", "A,1,a,1"]
    assert load_hub_file(workspace, "delta", *duplicate_rows, header=HEADER_WITHOUT_IDS) == (2, 0, 0, 0)
    load_hub_file(workspace, "delta", "A,1,b,1", ",2,a,1", ",2,b,1", header=HEADER_WITHOUT_IDS)
    assert load_hub_file(workspace, "delta", *duplicate_rows, header=HEADER_WITHOUT_IDS) == (0, 2, 0, 0)
    assert load_hub_file(workspace, "copy", *duplicate_rows, header=HEADER_WITHOUT_IDS) == (0, 2, 0, 0)
    assert fetch_orders(workspace) == [(1, "b", 3), (2, "b", 1)]


def test_deduplicates_by_request_without_ids(workspace):
    configure_hub_file_job(workspace, request="GUID", key_figures="AMOUNT")
    header = f"GUID,{HEADER_WITHOUT_IDS}"
    load_hub_file(workspace, "1", "F1,A,1,a,1", header=header)
    load_hub_file(workspace, "2", "B2,A,1,b,1", "B2,,2,newer,1", header=header)
    all_rows = ["F1,,2,older,1", "F1,A,1,a,1", "F1,A,1,a,1", "B2,A,1,b,1"]
    assert load_hub_file(workspace, "3", *all_rows, header=header) == (2, 2, 0, 0)
    assert fetch_orders(workspace) == [(1, "b", 3), (2, "newer", 1)]
    configure_hub_file_job(workspace, key_figures="AMOUNT")
    assert "Restore the previous value of request" in run_expecting_error(workspace)


def test_orders_custom_request_column_numerically(duckdb_workspace):
    configure_hub_file_job(duckdb_workspace, request="DELTA")
    load_hub_file(duckdb_workspace, "1", "10,,1,newer,1", header=f"DELTA,{HEADER_WITHOUT_IDS}")
    row_counts = load_hub_file(
        duckdb_workspace, "2", "9,,1,older,1", "x,,1,odd,1", header=f"DELTA,{HEADER_WITHOUT_IDS}"
    )
    assert row_counts == (1, 0, 0, 1)
    assert fetch_orders(duckdb_workspace) == [(1, "newer", 1)]


def test_order_by_takes_precedence_over_ids(workspace):
    configure_hub_file_job(workspace, order_by="LOADED")
    header = "OHREQUID,DATAPAKID,RECORD,LOADED,DOC,STATUS"
    load_hub_file(
        workspace, "1", "1,1,1,2025-01-02 00:00:00.5,1,newer", "2,1,1,2025-01-02 00:00:00.25,1,older", header=header
    )
    row_counts = load_hub_file(workspace, "2", "3,1,1,2025-01-01 23:00:00,1,late", "3,1,2,,1,unplaced", header=header)
    assert row_counts == (1, 0, 0, 1)
    assert fetch_orders(workspace, "status") == [("newer",)]


def test_failed_file_blocks_later_files_without_ids(duckdb_workspace):
    configure_hub_file_job(duckdb_workspace)
    write_hub_file(duckdb_workspace, "1", "Q,1,older,1", header=HEADER_WITHOUT_IDS)
    write_hub_file(duckdb_workspace, "2", ",1,newer,1", header=HEADER_WITHOUT_IDS)
    assert "inbox/2.csv must wait for inbox/1.csv" in run_expecting_error(duckdb_workspace)
    load_hub_file(duckdb_workspace, "1", "N,1,older,1", header=HEADER_WITHOUT_IDS)
    assert fetch_orders(duckdb_workspace) == [(1, "newer", 1)]


def test_loads_headerless_internal_format_and_skips_control_file(workspace):
    columns = {"DOC": "text", "RECORDMODE": "text", "DUE": "date", "AT": "time", "AMOUNT": "decimal(17,2)"}
    configure_hub_file_job(workspace, columns=columns)
    workspace.write_file("inbox/S_ORDERS.CSV", "FIELDNAME;KEY\nDOC;X\n")
    workspace.write_file(
        "inbox/ORDERS.CSV", "0000004711;N;20250131;235959;12.50-\n4711; ;00000000;000000;0000007.00 \n"
    )
    assert run_and_count_rows(workspace) == (2, 0, 0, 0)
    assert fetch_orders(workspace, 'doc, due, "at", amount') == [
        ("0000004711", date(2025, 1, 31), time(23, 59, 59), Decimal("-12.50")),
        ("4711", None, time(0), 7),
    ]
    workspace.write_file("inbox/ORDERS.CSV", "")
    assert run_and_count_rows(workspace) == (0, 0, 0, 0)
    workspace.write_file("inbox/ORDERS.CSV", "1;N;20250131;235959;1.00;extra\n")
    assert "has 6 columns and no header, but columns names 5" in run_expecting_error(workspace)


def test_watch_skips_control_file(duckdb_workspace):
    configure_hub_file_job(duckdb_workspace, settle="0")
    duckdb_workspace.write_file("inbox/S_ORDERS.CSV", "DOC;X\nFIELDNAME;KEY\n")
    duckdb_workspace.write_file("inbox/Z_ORDERS.CSV", "DOC,AMOUNT\n1,10\n")
    with watch_in_background(duckdb_workspace, interval=3600) as wait_for_load:
        assert wait_for_load().file == "inbox/Z_ORDERS.CSV"


def test_infers_sap_formats_without_declared_columns(workspace):
    configure_hub_file_job(workspace, key=["DOC", "CALDAY"])
    header = "DOC;CALDAY;ITEM;DUE;PAID;QTY;AMOUNT"
    selected_columns = "doc, calday, item, due, paid, qty, amount"
    load_hub_file(workspace, "1", "20250101;20250102;000010;99991231;00000000;5-;1.234,50-", header=header)
    load_hub_file(workspace, "2", "20250199;20250103;000020;00000000;20250301;7;2,00", header=header)
    assert fetch_orders(workspace, selected_columns) == [
        ("20250101", date(2025, 1, 2), "000010", date(9999, 12, 31), None, -5, Decimal("-1234.50")),
        ("20250199", date(2025, 1, 3), "000020", None, date(2025, 3, 1), 7, 2),
    ]


def test_invalid_date_prevents_date_inference(duckdb_workspace):
    configure_hub_file_job(duckdb_workspace)
    load_hub_file(duckdb_workspace, "1", "1,20250101,00000000", "2,20250132,00000012", header="DOC,A,B")
    assert fetch_orders(duckdb_workspace, "a, b") == [(20250101, "00000000"), (20250132, "00000012")]


def test_orders_late_records_after_schema_change(workspace):
    configure_hub_file_job(workspace, key_figures="AMOUNT")
    load_hub_file(workspace, "1", "3,1,1,A,1,,1")
    header = "OHREQUID,DATAPAKID,RECORD,RECORDMODE,DOC,STATUS,AMOUNT,NOTE"
    load_hub_file(workspace, "2", "2,1,1,N,1,7,0.25,late", "2,1,2,N,1.5,7,1,other", header=header)
    assert fetch_orders(workspace, "doc, status, amount, note") == [(1, 7, 1.25, "late"), (1.5, 7, 1, "other")]


def test_reloads_dropped_table(duckdb_workspace):
    configure_hub_file_job(duckdb_workspace, key_figures="AMOUNT")
    load_hub_file(duckdb_workspace, "1", "A,1,a,1", header=HEADER_WITHOUT_IDS)
    duckdb_workspace.execute("DROP TABLE orders")
    assert run_and_count_rows(duckdb_workspace) == (1, 0, 0, 0)
    assert fetch_orders(duckdb_workspace) == [(1, "a", 1)]
