"""The effect of each record mode on the target table."""

from decimal import Decimal

from tests.jobs.openhub.support import (
    configure_hub_file_job,
    fetch_orders,
    load_hub_file,
    run_and_count_rows,
    run_expecting_error,
    write_hub_file,
)


def test_applies_every_record_mode(workspace):
    configure_hub_file_job(workspace, key_figures="AMOUNT")
    assert load_hub_file(workspace, "1", *(f"1,1,{doc},N,{doc},open,10" for doc in range(1, 8))) == (7, 0, 0, 0)
    delta = [
        "2,1,1,X,1,open,10-",
        "2,1,2,,1,paid,11",
        '2,1,3," ",2,paid,12',
        "2,1,4,X,3,open,10-",
        "2,1,5,R,4,open,10-",
        "2,1,6,D,5,,",
        "2,1,7,A,6,,3-",
        "2,1,8,A,8,new,4",
        "2,1,9,D,9,,",
        "2,1,10,,7,open,10",
    ]
    assert load_hub_file(workspace, "2", *delta) == (10, 0, 0, 0)
    assert fetch_orders(workspace) == [
        *[(1, "paid", 11), (2, "paid", 12), (3, "open", 10)],
        *[(6, "open", 7), (7, "open", 10), (8, "new", 4)],
    ]
    assert workspace.fetch_rows("SELECT inserted, updated, deleted FROM loads ORDER BY audit_sid") == [
        (7, 0, 0),
        (1, 3, 2),
    ]
    assert workspace.project.sql("SELECT * FROM orders").schema.names[:4] == ["doc", "status", "amount", "_row_id"]


def test_applies_odp_change_modes(workspace):
    configure_hub_file_job(workspace)
    header = "ODQ_CHANGEMODE,ODQ_ENTITYCNTR,DOC,STATUS,AMOUNT"
    load_hub_file(workspace, "1", "C,1,1,open,10", "C,1,2,open,20", ",0,3,open,30", header=header)
    load_hub_file(workspace, "2", "U,1,1,paid,11", "U,-1,1,open,10", "D,-1,2,open,20", "U,1-,3,wrong,0", header=header)
    assert fetch_orders(workspace) == [(1, "paid", 11), (3, "open", 30)]


def test_alternative_mode_column_names(duckdb_workspace):
    configure_hub_file_job(duckdb_workspace)
    load_hub_file(duckdb_workspace, "1", "N,1,a,1", "N,2,a,1", "R,2,a,1-", header="ROCANCEL,DOC,STATUS,AMOUNT")
    assert fetch_orders(duckdb_workspace) == [(1, "a", 1)]
    (duckdb_workspace.directory / "inbox/1.csv").unlink()
    configure_hub_file_job(duckdb_workspace, recordmode="/BIC/ZMODE")
    load_hub_file(duckdb_workspace, "2", "D,1,,", "N,3,b,2", header="/BIC/ZMODE,DOC,STATUS,AMOUNT")
    assert fetch_orders(duckdb_workspace) == [(3, "b", 2)]


def test_additions_are_exact_and_require_key_figures(workspace):
    configure_hub_file_job(workspace)
    load_hub_file(workspace, "1", "1,1,1,N,1,open,12345678901234567890.10")
    write_hub_file(workspace, "2", "2,1,1,N,2,open,1", "2,1,2,A,1,,0.20", "2,1,3,A,1,paid,0.001-")
    message = run_expecting_error(workspace)
    assert "inbox/2.csv, line 3: this record is additive" in message
    assert "key_figures" in message
    assert len(fetch_orders(workspace)) == 1
    configure_hub_file_job(workspace, key_figures="amount")
    assert run_and_count_rows(workspace) == (3, 1, 0, 0)
    assert fetch_orders(workspace) == [(1, "paid", Decimal("12345678901234567890.299")), (2, "open", 1)]


def test_sum_overflowing_declared_type_fails(workspace):
    configure_hub_file_job(workspace, key_figures="AMOUNT", columns={"AMOUNT": "decimal(3,1)"})
    load_hub_file(workspace, "1", "1,1,1,N,1,open,99.9")
    write_hub_file(workspace, "2", "2,1,1,A,1,,0.1")
    assert "100.0 does not fit amount" in run_expecting_error(workspace)
    configure_hub_file_job(workspace, key_figures="AMOUNT", columns={"AMOUNT": "decimal(9,1)"})
    run_and_count_rows(workspace)
    assert fetch_orders(workspace) == [(1, "open", 100)]


def test_key_column_cannot_be_key_figure(duckdb_workspace):
    configure_hub_file_job(duckdb_workspace, key_figures="DOC")
    write_hub_file(duckdb_workspace, "1", "1,1,1,N,1,open,1")
    assert "key_figures names DOC" in run_expecting_error(duckdb_workspace)


def test_delete_key_removes_all_matching_rows(workspace):
    configure_hub_file_job(workspace, key=["DOC", "STATUS"], delete_key="DOC")
    load_hub_file(workspace, "1", "1,1,1,N,1,a,1", "1,1,2,N,1,b,2", "1,1,3,N,2,a,3")
    load_hub_file(workspace, "3", "3,1,1,N,1,c,4", "3,1,2,D,1,,", "3,1,3,N,1,d,5")
    assert fetch_orders(workspace) == [(1, "d", 5), (2, "a", 3)]
    load_hub_file(workspace, "late", "2,1,1,N,1,e,6", "2,1,2,R,2,a,3-")
    assert fetch_orders(workspace) == [(1, "d", 5)]


def test_mass_deletion_requires_allow_deletes(workspace):
    configure_hub_file_job(workspace)
    load_hub_file(workspace, "1", *(f"1,1,{doc},N,{doc},open,1" for doc in range(200)))
    write_hub_file(workspace, "2", *(f"2,1,{doc},D,{doc},," for doc in range(150)))
    assert "remove 150 of 200 rows" in run_expecting_error(workspace)
    assert workspace.project.run(allow_deletes=True).counts.deleted == 150


def test_reject_leaves_row_unchanged_and_is_counted_once(workspace):
    configure_hub_file_job(workspace, columns={"AMOUNT": "integer"})
    load_hub_file(workspace, "1", "1,1,1,N,1,open,1", "1,1,2,N,2,open,2", "1,1,3,N,3,open,3")
    invalid_rows = ["2,1,1,,1,paid,many", "2,1,2,Y,2,paid,2", "2,x,3,,2,paid,2", "2,1,4,,,paid,2", "2,1,5"]
    assert load_hub_file(workspace, "2", *invalid_rows, "2,1,6,R,3,open,junk") == (1, 0, 0, 5)
    assert fetch_orders(workspace) == [(1, "open", 1), (2, "open", 2)]
    assert workspace.fetch_rows('SELECT "position", code, source_key, raw FROM rejects ORDER BY 1') == [
        (2, "type", "2/1/1", invalid_rows[0]),
        (3, "mode", "2/1/2", invalid_rows[1]),
        (4, "no_id", None, invalid_rows[2]),
        (5, "no_key", "2/1/4", invalid_rows[3]),
        (6, "shape", None, invalid_rows[4]),
    ]
    assert load_hub_file(workspace, "again", *invalid_rows) == (0, 5, 0, 0)
    load_hub_file(workspace, "3", "3,1,1,,2,sent,2")
    assert load_hub_file(workspace, "corrected", "2,1,1,,1,paid,9", "2,1,2,,2,paid,2") == (2, 0, 0, 0)
    assert fetch_orders(workspace) == [(1, "paid", 9), (2, "sent", 2)]


def test_filtered_after_image_deletes_row(workspace):
    configure_hub_file_job(workspace, filter="AMOUNT > 0")
    assert load_hub_file(workspace, "1", *(f"1,1,{doc},N,{doc},open,{doc}" for doc in range(4))) == (3, 0, 1, 0)
    assert load_hub_file(workspace, "2", "2,1,1,,1,void,0", "2,1,2,R,2,open,2-") == (1, 0, 1, 0)
    assert fetch_orders(workspace) == [(3, "open", 3)]
    configure_hub_file_job(workspace)
    assert run_and_count_rows(workspace) == (2, 4, 0, 0)
    assert fetch_orders(workspace) == [(0, "open", 0), (1, "void", 0), (3, "open", 3)]


def test_additions_with_filter(duckdb_workspace):
    configure_hub_file_job(duckdb_workspace, key_figures="AMOUNT", filter="status = 'open'")
    load_hub_file(duckdb_workspace, "1", "1,1,1,N,1,open,1", "1,1,2,N,2,void,1")
    assert load_hub_file(duckdb_workspace, "2", "2,1,1,A,1,,1", "2,1,2,A,2,,1", "2,1,3,A,3,void,1") == (2, 0, 1, 0)
    assert fetch_orders(duckdb_workspace) == [(1, "open", 2)]
    configure_hub_file_job(duckdb_workspace, key_figures="AMOUNT", filter="amount > 0")
    assert "names a key figure" in run_expecting_error(duckdb_workspace)


def test_addition_preserves_values_of_every_type(workspace):
    column_types = {"PAID": "boolean", "SENT": "timestamptz", "SCAN": "bytea", "WEIGHT": "double", "NOTE": "text"}
    configure_hub_file_job(workspace, key=["DOC", "PART"], key_figures="WEIGHT", columns=column_types)
    header = f"RECORDMODE,DOC,PART,{','.join(column_types)}"
    format_values = 'true,2025-01-01 10:00:00.000001+01,abc,{},""'.format
    load_hub_file(workspace, "1", f"N,1,,{format_values(0.1)}", f"N,2,,{format_values(0.1 + 0.2)}", header=header)
    load_hub_file(workspace, "2", "A,1,,,,,0.2,", header=header)
    assert workspace.fetch_value("SELECT count(*) FROM orders") == 2
    assert workspace.fetch_value(f"SELECT count(*) FROM (SELECT DISTINCT {', '.join(column_types)} FROM orders) o") == 1
