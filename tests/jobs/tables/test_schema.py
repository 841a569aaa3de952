"""Exact values, and changes of a table job's columns, settings and kind."""

from datetime import date, datetime
from decimal import Decimal

import pytest

from tests.jobs.tables.support import TABLE_JOB_KINDS, TableJobHarness, get_load_row_counts, replay_feed
from trailhouse import RunError
from trailhouse.operations.triggers import manage_triggers


def test_widens_decimal_column_without_losing_digits(harness):
    harness.create("id int PRIMARY KEY, amount numeric")
    harness.columns = "id, amount"
    harness.insert((1, 5), (2, None))
    harness.run_and_compare()
    harness.update("amount = 12345678901234567890.123456789", "id = 2")
    assert harness.run_and_compare() == [("X", 2, None), ("", 2, Decimal("12345678901234567890.123456789"))]
    harness.update("amount = 12345678901234567890.123456788", "id = 2")
    assert harness.run_and_compare()[1] == ("", 2, Decimal("12345678901234567890.123456788"))
    oversized_decimal = "1" * 45 + ".5"
    harness.update(f"amount = {oversized_decimal}", "id = 2")
    harness.run()
    assert (harness.fetch_rows(), harness.list_differences()) == ([(1, "5"), (2, oversized_decimal)], [])


def test_follows_added_renamed_dropped_and_widened_columns(harness):
    harness.create("id int PRIMARY KEY, price decimal(6,3)").insert((1, "1.125"), (2, "2"))
    harness.columns = "id, price"
    harness.run_and_compare()
    harness.execute("ALTER TABLE items ADD COLUMN note text", "UPDATE items SET note = 'n' WHERE id = 1")
    harness.columns = "id, note"
    assert harness.run_and_compare() == [("X", 1, None), ("", 1, "n")]
    add_column_sid = harness.load.audit_sid
    harness.execute("ALTER TABLE items RENAME note TO remark", "ALTER TABLE items ALTER price TYPE decimal(12,1)")
    harness.run()
    assert harness.fetch_changes("id, price, note, remark") == [
        ("X", 1, Decimal("1.125"), "n", None),
        ("", 1, Decimal("1.1"), None, "n"),
    ]
    harness.execute("ALTER TABLE items DROP remark", "ALTER TABLE items ALTER id TYPE bigint")
    harness.execute(f"INSERT INTO items VALUES ({2**40}, 10000000000.5, {{now}})")
    harness.columns = "id, price"
    harness.run_and_compare()
    assert (harness.load.counts.inserted, harness.load.counts.updated) == (1, 1)
    assert harness.workspace.fetch_column(
        f"SELECT note FROM items_changes WHERE audit_sid = {add_column_sid} ORDER BY _seq"
    ) == [
        None,
        "n",
    ]
    assert (harness.run_and_compare(), harness.list_differences()) == ([], [])


def test_applies_only_lossless_type_changes(workspace, postgres):
    harness = TableJobHarness(workspace, postgres, "checksum").create(
        "id int PRIMARY KEY, code int, day date, size double precision"
    )
    harness.insert((1, 7, "2024-01-01", 1.5))
    harness.run()
    harness.execute("ALTER TABLE items ALTER code TYPE text, ALTER day TYPE timestamp")
    harness.insert((2, "007", "2024-01-01 08:00", 2))
    harness.columns = "id, code, day"
    assert harness.run_and_compare() == [("N", 2, "007", datetime(2024, 1, 1, 8))]
    harness.execute("ALTER TABLE items ALTER size TYPE int")
    with pytest.raises(RunError, match=r"size of items is double precision.*columns setting, declare"):
        harness.run()
    harness.configure(columns={"size": "double"})
    harness.run()
    assert harness.fetch_changes("id, size") == [("X", 1, 1.5), ("", 1, 2.0)]


def test_all_null_column_keeps_declared_type(workspace, source):
    harness = TableJobHarness(workspace, source, "checksum").create("id int PRIMARY KEY, day date")
    harness.insert((1, None))
    harness.run()
    harness.update("day = '2024-02-29'", "id = 1")
    harness.run()
    assert workspace.fetch_column("SELECT day FROM items") == [date(2024, 2, 29)]


def test_postgres_rejects_row_with_nul_character(create_workspace, sqlite):
    """The reject records the row's position and key."""
    harness = TableJobHarness(create_workspace("postgres"), sqlite, "checksum").create(rows=100)
    harness.execute("UPDATE items SET name = 'a' || char(0) || 'b' WHERE id = 42")
    assert get_load_row_counts(harness.run()) == (100, 99, 0, 0, 1)
    assert harness.workspace.fetch_rows('SELECT "position", source_key FROM rejects') == [(42, "42")]
    assert get_load_row_counts(harness.run()) == (100, 0, 100, 0, 0)


def test_kind_change_keeps_history(workspace, source):
    """Changing the kind publishes no spurious change."""
    harness = TableJobHarness(workspace, source, "checksum").create(rows=3)
    harness.run_and_compare()
    for number, kind in enumerate(["audit", "timestamp", "checksum", "timestamp", "audit"]):
        harness.configure(kind)
        if number == 0:
            manage_triggers(workspace.project, "items", apply=True)
        assert harness.run_and_compare() == []
        harness.update(f"name = 'v{number}'", "id = 1")
        assert [change[2] for change in harness.run_and_compare()] == [
            f"v{number - 1}" if number else "row 1",
            f"v{number}",
        ]
    assert sorted(replay_feed(workspace, "items", "id, name")) == harness.fetch_rows()


def test_excluded_columns_are_not_stored(duckdb_workspace, source, kind):
    """The filter and the cursor can still use them."""
    harness = TableJobHarness(duckdb_workspace, source, kind).create(
        "id int PRIMARY KEY, name text, Tax_Id text, site text"
    )
    harness.configure(exclude=["TAX_ID", "site", "stamp"], filter="site = 'HQ'", columns={"name": "varchar(3)"})
    harness.insert((1, "a", "secret", "HQ"), (2, "b", "secret", "far"), (3, "long", "secret", "HQ"))
    assert get_load_row_counts(harness.run()) == (3, 1, 0, 1, 1)
    assert duckdb_workspace.fetch_value("SELECT raw FROM rejects") == '{"id": "3", "name": "long"}'
    columns = duckdb_workspace.fetch_column(
        "SELECT column_name FROM information_schema.columns WHERE table_name LIKE 'items%'"
    )
    assert not {"tax_id", "site", "stamp"} & set(columns)
    harness.update("Tax_Id = 'other'", "id = 1")
    harness.update("site = 'HQ'", "id = 2")
    harness.run()
    assert harness.fetch_changes() == [("N", 2, "b")]


def test_changed_filter_or_exclude_forces_one_full_comparison(duckdb_workspace, postgres, kind):
    harness = TableJobHarness(duckdb_workspace, postgres, kind).create(rows=3, filter="id < 3")
    harness.run()
    harness.configure(filter="id > 1", exclude="name")
    assert harness.run().notes == ("Full comparison: setting 'filter' changed",)
    assert harness.fetch_changes() == [("R", 1, "row 1"), ("X", 2, "row 2"), ("", 2, None), ("N", 3, None)]
    assert harness.run().notes == ()


def test_filter_on_dropped_column_deletes_nothing(checksum_harness):
    checksum_harness.create(rows=2, filter="name <> ''").run_and_compare()
    checksum_harness.execute("ALTER TABLE items DROP name")
    with pytest.raises(RunError, match="The filter name <> '' cannot be applied"):
        checksum_harness.run()
    assert len(checksum_harness.fetch_rows()) == 2


def test_reads_view_with_quoted_identifiers(duckdb_workspace, postgres):
    postgres.execute(
        'CREATE TABLE base ("Order No" int, "changed at" text, "a""b; --" text, "Last Upd" timestamp)',
        'CREATE VIEW "Open Orders" AS SELECT * FROM base WHERE "Order No" > 0',
        "INSERT INTO base VALUES (1, 'x', 'y', '2024-01-01'), (2, 'x', 'y', '2024-01-02')",
    )
    job = {"source": "db", "table": "open orders", "key": "Order No"}
    jobs = {"summed": {"kind": "checksum", **job}, "stamped": {"kind": "timestamp", "cursor": "Last Upd", **job}}
    duckdb_workspace.configure(sources={"db": postgres.url}, jobs=jobs)
    duckdb_workspace.run()
    postgres.execute('UPDATE base SET "Order No" = -1 WHERE "Order No" = 1')
    duckdb_workspace.run()
    for name in jobs:
        assert duckdb_workspace.fetch_rows(f"SELECT order_no, changed_at, a_b FROM {name}") == [(2, "x", "y")]


@pytest.mark.parametrize("kind", TABLE_JOB_KINDS[:2])
def test_adopts_existing_table_and_reloads_dropped_table(workspace, postgres, kind):
    harness = TableJobHarness(workspace, postgres, kind).create("id uuid PRIMARY KEY, name text")
    ids = [f"00000000-0000-0000-0000-00000000000{number}" for number in range(3)]
    harness.insert((ids[0], "kept"), (ids[1], "new"))
    workspace.execute("CREATE TABLE items (id uuid, name text)", f"INSERT INTO items VALUES ('{ids[2]}', 'gone')")
    assert [load.counts.inserted for load in workspace.project.run(adopt=True).loads] == [1, 2]
    harness.update("name = 'newer'", "name = 'new'")
    assert [change[2] for change in harness.run_and_compare()] == ["new", "newer"]
    workspace.execute("DROP TABLE items CASCADE")
    harness.columns = "name"
    assert sorted(harness.run_and_compare()) == [("N", "kept"), ("N", "newer")]


def test_full_comparison_note_names_changed_column(duckdb_workspace, postgres):
    harness = TableJobHarness(duckdb_workspace, postgres, "checksum").create("id int PRIMARY KEY, name numeric(10,2)")
    harness.insert((1, "1.50"))
    harness.run_and_compare()
    for alteration, expected in [
        ("ALTER name TYPE numeric(12,2)", "'name' changed from decimal(10,2) to decimal(12,2)"),
        ("ADD extra int", "'extra' was added"),
        ("DROP extra", "'extra' was dropped"),
    ]:
        harness.execute(f"ALTER TABLE items {alteration}")
        assert (harness.run_and_compare(), harness.load.notes) == ([], (f"Full comparison: source column {expected}",))
