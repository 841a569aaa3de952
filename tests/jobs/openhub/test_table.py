"""Incremental reads of an open hub table."""

from datetime import date

from tests.jobs.openhub.support import (
    HUB_TABLE,
    clear_hub_table,
    configure_hub_table_job,
    fetch_orders,
    insert_hub_rows,
    run_and_count_rows,
    run_expecting_error,
)

FIRST_REQUEST = "20250101120000000001000"
SECOND_REQUEST = "20250101120000000002000"


def test_rereads_only_changed_requests(workspace, source):
    configure_hub_table_job(workspace, source, key_figures="AMOUNT")
    insert_hub_rows(source, (FIRST_REQUEST, "000002", 1, "A", 1, "second", 1))
    assert run_and_count_rows(workspace) == (1, 0, 0, 0)
    insert_hub_rows(source, (SECOND_REQUEST, "000001", 1, None, 2, "newer", 5))
    assert run_and_count_rows(workspace) == (1, 0, 0, 0)
    insert_hub_rows(
        source, (FIRST_REQUEST, "000001", 1, "N", 1, "first", 10), (FIRST_REQUEST, "000001", 2, "N", 2, "late", 1)
    )
    assert run_and_count_rows(workspace) == (2, 1, 0, 0)
    assert run_and_count_rows(workspace) == (0, 0, 0, 0)
    assert fetch_orders(workspace) == [(1, "second", 11), (2, "newer", 5)]


def test_source_truncated_before_each_request(duckdb_workspace, any_source):
    is_mariadb = any_source.engine == "mariadb"
    name = "`/BIC/OHZORDERS`" if is_mariadb else HUB_TABLE
    columns = "OHREQUID decimal(18,0), DATAPAKID int, RECORD int, RECORDMODE char(1), DOC int, AMOUNT int"
    any_source.execute(f"CREATE TABLE {name} ({columns})")
    configure_hub_table_job(duckdb_workspace, any_source, "", key_figures="AMOUNT")
    for requests in ([1], [], [2], [1, 2], [1, 2, 3]):
        inserts = [
            f"INSERT INTO {name} VALUES ({10**17 + request}, 1, 1, 'A', {request % 2}, {request})"
            for request in requests
        ]
        any_source.execute(f"DELETE FROM {name}", *inserts)
        run_and_count_rows(duckdb_workspace)
    assert fetch_orders(duckdb_workspace, "doc, amount") == [(0, 2), (1, 4)]
    assert duckdb_workspace.fetch_column("SELECT rows_read FROM loads ORDER BY audit_sid") == [1, 0, 1, 1, 1]


def test_reads_only_requests_in_requests_table(workspace, source):
    configure_hub_table_job(workspace, source, requests_table="DONE")
    source.execute("CREATE TABLE DONE (OHREQUID integer, note text)")
    insert_hub_rows(source, ("0007", "1", 1, "N", 1, "a", 1), ("0008", "1", 1, "N", 2, "a", 1))
    assert run_and_count_rows(workspace) == (0, 0, 0, 0)
    source.execute("INSERT INTO DONE VALUES (8, '')")
    assert run_and_count_rows(workspace) == (1, 0, 0, 0)
    assert fetch_orders(workspace, "doc") == [(2,)]
    source.execute("INSERT INTO DONE VALUES (7, '')")
    assert run_and_count_rows(workspace) == (1, 0, 0, 0)
    assert fetch_orders(workspace, "doc") == [(1,), (2,)]


def test_requests_table_requires_request_column(duckdb_workspace, create_source):
    source = create_source("sqlite")
    configure_hub_table_job(duckdb_workspace, source, requests_table="DONE")
    source.execute("CREATE TABLE DONE (a integer, b integer)")
    assert "none is named OHREQUID" in run_expecting_error(duckdb_workspace)


def test_reject_is_counted_once_and_applied_after_source_fix(workspace, create_source):
    source = create_source("sqlite")
    configure_hub_table_job(workspace, source)
    insert_hub_rows(
        source, ("1", "1", 1, "N", 1, "a", 1), ("1", "1", 2, "?", 2, "a", 1), (None, "1", 1, "N", 9, "a", 1)
    )
    assert run_and_count_rows(workspace) == (1, 0, 0, 2)
    insert_hub_rows(source, ("1", "1", 3, "N", 3, "a", 1))
    assert run_and_count_rows(workspace) == (1, 2, 0, 0)
    source.execute(f"UPDATE {HUB_TABLE} SET RECORDMODE = 'N'")
    assert run_and_count_rows(workspace) == (1, 2, 0, 0)
    assert fetch_orders(workspace, "doc") == [(1,), (2,), (3,)]


def test_guid_requests_with_order_by_and_no_ids(workspace, create_source):
    source = create_source("sqlite")
    columns = "GUID varchar(32), LOADED decimal(15,0), RECORDMODE varchar(1)"
    configure_hub_table_job(workspace, source, columns, request="GUID", order_by="LOADED", key_figures="AMOUNT")
    insert_hub_rows(source, ("A1", 20250102000000, "A", 1, "newer", 1), ("F0", 20250101000000, "N", 1, "older", 10))
    run_and_count_rows(workspace)
    source.execute(f"ALTER TABLE {HUB_TABLE} ADD COLUMN CITY text DEFAULT ' '")
    insert_hub_rows(source, ("A1", 20250102000000, "A", 1, "newer", 1, "Leeds"))
    run_and_count_rows(workspace)
    assert fetch_orders(workspace) == [(1, "newer", 12)]


def test_order_by_alone_identifies_new_records(duckdb_workspace, source):
    configure_hub_table_job(
        duckdb_workspace, source, "LOADED timestamp, RECORDMODE varchar(1)", order_by="LOADED", key_figures="AMOUNT"
    )
    insert_hub_rows(source, ("2025-01-01 10:00:00", "N", 1, "a", 1), ("2025-01-03 10:00:00", "A", 1, "c", 1))
    run_and_count_rows(duckdb_workspace)
    insert_hub_rows(source, ("2025-01-01 11:00:00", "A", 1, "b", 1))
    assert run_and_count_rows(duckdb_workspace) == (1, 1, 0, 0)
    assert fetch_orders(duckdb_workspace) == [(1, "c", 3)]


def test_unordered_requests_fail_only_on_shared_key(workspace, create_source):
    source = create_source("sqlite")
    configure_hub_table_job(workspace, source, "GUID text", request="GUID")
    insert_hub_rows(source, ("F", 1, "a", 1), ("A", 2, "a", 1))
    run_and_count_rows(workspace)
    clear_hub_table(source)
    insert_hub_rows(source, ("B", 1, "b", 1))
    run_and_count_rows(workspace)
    assert fetch_orders(workspace) == [(1, "b", 1), (2, "a", 1)]
    insert_hub_rows(source, ("C", 1, "c", 1), ("D", 1, "d", 1))
    assert "change the row with doc = 1" in run_expecting_error(workspace)


def test_table_requires_request_column(duckdb_workspace, create_source):
    configure_hub_table_job(duckdb_workspace, create_source("sqlite"), "RECORDMODE text")
    assert "has no column OHREQUID" in run_expecting_error(duckdb_workspace)


def test_parses_sap_formats_in_declared_columns(workspace, source):
    """A reject keeps the original text of its values."""
    declared_types = {"DUE": "date", "NET": "decimal(9,2)"}
    configure_hub_table_job(
        workspace, source, "OHREQUID integer, DUE varchar(8), NET varchar(20)", columns=declared_types
    )
    insert_hub_rows(source, (1, "20250131", "001.50-", 1, "007", 1), (1, "00000000", "2", 2, "a", 1))
    insert_hub_rows(source, (1, "00000000", "x", 3, "a", 1))
    assert run_and_count_rows(workspace) == (2, 0, 0, 1)
    assert fetch_orders(workspace, "doc, due, net, status") == [(1, date(2025, 1, 31), -1.5, "007"), (2, None, 2, "a")]
    assert '"due": "00000000"' in workspace.fetch_value("SELECT raw FROM rejects")
