"""Loads into tables that Trailhouse did not create."""

from decimal import Decimal
from uuid import UUID

import pytest

from tests.support.files import configure_file_job, fetch_sales, write_inbox_file
from tests.support.trail import get_run_row_counts
from trailhouse import RunError

REJECTS_QUERY = 'SELECT "position", raw, reason FROM rejects ORDER BY audit_sid, 1'


def test_table_without_audit_sid_requires_adopt(workspace):
    workspace.execute("CREATE TABLE sales (id integer, amount integer)", "INSERT INTO sales VALUES (1, 10), (1, 10)")
    configure_file_job(workspace, create_table=False)
    write_inbox_file(workspace, "a", "2,20")
    with pytest.raises(RunError, match="--adopt"):
        workspace.run()
    assert workspace.fetch_rows("SELECT * FROM sales") == [(1, 10), (1, 10)]
    workspace.project.run(adopt=True)
    assert workspace.fetch_rows("SELECT id, audit_sid, _row_id, _recordmode FROM sales_changes ORDER BY _seq") == [
        (1, 2, 1, "N"),
        (1, 2, 2, "N"),
        (2, 3, 3, "N"),
    ]
    assert workspace.fetch_column("SELECT rows_loaded FROM loads ORDER BY audit_sid") == [0, 2, 1]


def test_missing_table_fails_without_create_table(workspace):
    configure_file_job(workspace, create_table=False)
    write_inbox_file(workspace, "a", "1,10")
    with pytest.raises(RunError, match="no table sales, and create_table is off"):
        workspace.run()


def test_continues_tables_of_another_loader(workspace):
    workspace.execute(
        "CREATE TABLE dim_audit (audit_sid bigint NOT NULL, status integer, varchar_col_1 varchar(1000))",
        "INSERT INTO dim_audit VALUES (40, 1, 'inbox/a.csv'), (41, 1, 'inbox/old.csv')",
        "CREATE TABLE sales (id integer, audit_sid bigint NOT NULL, amount integer)",
        "INSERT INTO sales VALUES (1, 40, 10), (2, 41, 20), (3, 57, 30)",
    )
    configure_file_job(workspace, header=False, audit_sid_column=1)
    workspace.write_file("inbox/a.csv", "1,0,11\n")
    workspace.run()
    assert workspace.fetch_rows("SELECT id, amount, audit_sid FROM sales ORDER BY id") == [
        (1, 11, 59),
        (2, 20, 41),
        (3, 30, 57),
    ]
    assert workspace.fetch_rows("SELECT audit_sid, status FROM dim_audit ORDER BY 1") == [
        (40, 0),
        (41, 1),
        (58, 1),
        (59, 1),
    ]


def test_rejects_constraint_violations(workspace):
    workspace.execute(
        "CREATE TABLE regions (code text PRIMARY KEY)",
        "INSERT INTO regions VALUES ('n')",
        """CREATE TABLE sales (
            id integer PRIMARY KEY, amount integer NOT NULL CHECK (amount > 0), mail text,
            region text REFERENCES regions (code), audit_sid bigint
        )""",
        "CREATE UNIQUE INDEX by_mail ON sales (lower(mail))",
        "INSERT INTO sales VALUES (1, 10, 'a', 'n', NULL)",
    )
    configure_file_job(workspace)
    rows = ["1,10,,", "2,,,", "2,-1,,", "2,20,b,n", "2,21,c,", "3,30,C,", "4,40,A,", "5,50,,s", "6,1.5,,", "7,70,,"]
    write_inbox_file(workspace, "a", *rows, header="id,amount,mail,region")
    assert get_run_row_counts(workspace.run()) == (11, 4, 0, 0, 7)
    assert fetch_sales(workspace) == [(1, 10), (2, 20), (3, 30), (7, 70)]
    expected_reasons = {2: "has this value", 3: "NOT NULL on amount", 4: "CHECK", 6: "earlier record", 8: "by_mail"}
    expected_reasons |= {9: "FOREIGN KEY", 10: "does not fit integer"}
    rejects = workspace.fetch_rows(REJECTS_QUERY)
    assert [(line, raw) for line, raw, _ in rejects] == [(line, rows[line - 2]) for line in expected_reasons]
    assert [reason for line, _, reason in rejects if expected_reasons[line] not in reason] == []
    assert workspace.fetch_rows("SELECT integer_col_3, integer_col_9 FROM dim_audit WHERE audit_sid = 2") == [(6, 1)]


@pytest.mark.parametrize("key", [[], ["id"]])
def test_replaced_row_causes_no_unique_violation(workspace, key):
    workspace.execute("CREATE TABLE sales (id integer PRIMARY KEY, amount integer UNIQUE, audit_sid bigint)")
    configure_file_job(workspace, key=key)
    for amount in range(1, 6):
        write_inbox_file(workspace, "a", "1,0", f"2,{amount}")
        assert workspace.run().exit_code == 0
    assert fetch_sales(workspace) == [(1, 0), (2, 5)]


def test_enforces_constraint_added_to_managed_table(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "1,10")
    workspace.run()
    workspace.execute("ALTER TABLE sales ALTER COLUMN amount SET NOT NULL")
    write_inbox_file(workspace, "b", "2,", "3,30")
    assert get_run_row_counts(workspace.run()) == (2, 1, 0, 0, 1)


@pytest.mark.parametrize("key", [[], ["order_id"]])
def test_preserves_column_names_types_and_defaults(workspace, key):
    token = "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"
    workspace.execute("""
        CREATE TABLE sales (
            "OrderId" smallint, "Net Amount" decimal(5,2), token uuid, seen timestamp(0),
            origin text NOT NULL DEFAULT 'file' CHECK (origin IS NOT NULL)
        )
    """)
    configure_file_job(workspace, adopt=True, key=key)
    rows = [f"1,1.50,{token},2024-01-31 10:00:00", "70000,1,,", "3,1.005,,", "4,1,,2024-01-31 10:00:00.4"]
    write_inbox_file(workspace, "a", *rows, header="order_id,NET_AMOUNT,Token,Seen")
    assert workspace.run().counts.rows_rejected == 3
    write_inbox_file(workspace, "a", f"1,2,{token},", header="order_id,NET_AMOUNT,Token,Seen")
    workspace.run()
    assert workspace.fetch_rows(
        'SELECT "OrderId", "Net Amount", token, origin FROM sales_history ORDER BY _row_id'
    ) == [
        (1, Decimal("1.50"), UUID(token), "file"),
        (1, Decimal("2.00"), UUID(token), "file"),
    ]


@pytest.mark.parametrize("key", [[], ["id"]])
def test_postgres_varchar_identity_and_unbounded_numeric(create_workspace, key):
    workspace = create_workspace("postgres")
    workspace.execute(
        "CREATE TABLE sales (n int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, id varchar(3), amount numeric, "
        "audit_sid bigint)"
    )
    configure_file_job(workspace, key=key)
    write_inbox_file(workspace, "a", "abc,12345678901234567890.123456789", "abcd,1", "x,many")
    assert workspace.run().counts.rows_rejected == 2
    assert workspace.fetch_rows("SELECT n, id, amount FROM sales") == [
        (1, "abc", Decimal("12345678901234567890.123456789"))
    ]


def test_adoption_fails_on_duplicate_key(workspace):
    workspace.execute("CREATE TABLE sales (id integer, amount integer)", "INSERT INTO sales VALUES (1, 10), (1, 11)")
    configure_file_job(workspace, adopt=True, key="id")
    write_inbox_file(workspace, "a", "1,12")
    with pytest.raises(RunError, match="id = 1"):
        workspace.run()
    assert fetch_sales(workspace) == [(1, 10), (1, 11)]
