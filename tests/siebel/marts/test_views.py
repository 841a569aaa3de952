"""The star schema's views, with the generated dimensions."""

from datetime import date, datetime
from decimal import Decimal
from hashlib import md5

import duckdb
import psycopg
import pytest

from tests.siebel.marts.support import build_trail_job, load_audit_rows, make_audit_event, make_timestamp
from trailhouse import RunError
from trailhouse.warehouse import get_mart_dialect, open_warehouse

PERIODS_QUERY = (
    "SELECT value, entered_at, left_at, days, chain_broken FROM trail_durations ORDER BY tbl_name, period_order"
)


@pytest.fixture(autouse=True)
def configure_job(workspace):
    workspace.configure(jobs=build_trail_job())


def test_casts_only_exact_numbers_and_times(workspace):
    numbers = ["0", "-12.50", ".5", "+3", "1234567890123456789012345678.0123456789", "1.5000000000000"]
    numbers += [".0123456789", "-.0123456789"]
    times = {
        "03/31/2024": datetime(2024, 3, 31),
        "02/29/2024 23:59:58": datetime(2024, 2, 29, 23, 59, 58),
        "02/29/2000": datetime(2000, 2, 29),
        "2024-12-31T01:02:03.5": datetime(2024, 12, 31, 1, 2, 3, 500_000),
    }
    uncastable_texts = [
        "007",
        "1-5",
        "1e5",
        "1,5",
        "5\n",
        "NaN",
        "9" * 29,
        "0.00000000001",
        "٣",
        "Y",
        "02/29/2023",
        "02/29/1900",
    ]
    uncastable_texts += [".00000000001", "1.", "-", "0" * 12, "1" * 12 + "."]
    uncastable_texts += ["04/31/2024", "31/03/2024", "03/31/2024 24:00:00", "2024-13-01", "01/01/0000"]
    load_audit_rows(workspace, *(make_audit_event(1, A=(text, text)) for text in [*numbers, *times, *uncastable_texts]))
    expected = {text: (Decimal(text), None) for text in numbers} | {
        text: (None, timestamp) for text, timestamp in times.items()
    }
    for side in ("old", "new"):
        rows = workspace.fetch_rows(f"SELECT {side}_value, {side}_number, {side}_time FROM trail_fact")
        assert {text: (number, timestamp) for text, number, timestamp in rows} == expected | dict.fromkeys(
            uncastable_texts, (None, None)
        )


def test_late_row_splits_period_and_fixes_chain(workspace):
    late_row = make_audit_event(4, user="U2", STAGE=("B", "C"))
    load_audit_rows(
        workspace,
        make_audit_event(2, STAGE=("A", "B")),
        make_audit_event(9, STAGE=("C", "D")),
        make_audit_event(12, operation="Delete"),
    )
    first_period = ("A", None, make_timestamp(2), None, False)
    last_period = ("D", make_timestamp(9), make_timestamp(12), 3, False)
    assert workspace.fetch_rows(PERIODS_QUERY) == [
        first_period,
        ("B", make_timestamp(2), make_timestamp(9), 7, True),
        last_period,
    ]
    assert workspace.fetch_rows("SELECT found_value, next_value FROM trail_durations WHERE chain_broken") == [
        ("C", "D")
    ]
    load_audit_rows(workspace, late_row)
    assert workspace.fetch_rows(PERIODS_QUERY) == [
        first_period,
        ("B", make_timestamp(2), make_timestamp(4), 2, False),
        ("C", make_timestamp(4), make_timestamp(9), 5, False),
        last_period,
    ]


def test_table_name_distinguishes_fields_unless_missing(workspace):
    load_audit_rows(
        workspace, make_audit_event(1, A=(None, "x")), make_audit_event(2, A=(None, "y")) | {"TBL_NAME": "S_OPTY_X"}
    )
    load_audit_rows(
        workspace, {name: value for name, value in make_audit_event(3, A=("x", "z")).items() if name != "TBL_NAME"}
    )
    assert workspace.fetch_rows(PERIODS_QUERY) == [
        ("x", make_timestamp(1), make_timestamp(3), 2, False),
        ("z", make_timestamp(3), None, None, False),
        ("y", make_timestamp(2), None, None, False),
    ]
    assert workspace.fetch_column("SELECT new_value FROM trail_latest ORDER BY 1") == ["y", "z"]


def test_minimal_export_has_key_0_for_missing_members(workspace):
    workspace.write_file(
        "trail/a.csv", "ROW_ID,RECORD_ID,OPERATION_DT,AUDIT_LOG\nA,R1,2024-03-01 10:00:00,2*C11*A2*N11*x\nB,R1,,\n"
    )
    workspace.run()
    assert workspace.fetch_rows("""
        SELECT date_key, user_key, u.login, c.field_label, r.record_id
        FROM trail_fact JOIN dim_date USING (date_key) JOIN dim_user u USING (user_key)
        JOIN dim_record r USING (record_key) JOIN dim_field c USING (field_key) ORDER BY audit_row_id
    """) == [(20240301, 0, "Unspecified", "A", "R1"), (0, 0, "Unspecified", "Unspecified", "R1")]
    assert workspace.fetch_rows(PERIODS_QUERY) == [("x", make_timestamp(1), None, None, False)]


def test_adds_and_widens_columns_under_views(workspace):
    load_audit_rows(workspace, make_audit_event(1, A=("a", "b")) | {"ITEM_IDEN_NUM": None})
    load_audit_rows(workspace, make_audit_event(2, A=("b", "c")) | {"ITEM_IDEN_NUM": 9, "NODE_NAME": "HQ"})
    load_audit_rows(workspace, make_audit_event(2, A=("c", "d")) | {"ITEM_IDEN_NUM": 10**25})
    load_audit_rows(
        workspace,
        make_audit_event(2, A=("d", "e")) | {"ITEM_IDEN_NUM": 1, "OPERATION_DT": f"{make_timestamp(2)}.000000001"},
    )
    assert workspace.fetch_rows("SELECT value, chain_broken FROM trail_durations ORDER BY period_order") == [
        (value, False) for value in "abcde"
    ]
    assert workspace.fetch_rows("SELECT * FROM trail_latest") == workspace.fetch_rows(
        "SELECT * FROM trail WHERE new_value = 'e'"
    )


def test_orders_text_item_numbers_numerically(workspace):
    workspace.configure(jobs=build_trail_job(columns={"item_iden_num": "text"}))
    load_audit_rows(
        workspace,
        *(make_audit_event(1, A=(None, number)) | {"ITEM_IDEN_NUM": number} for number in ("10", "9", "008", "n/a")),
    )
    assert workspace.fetch_column("SELECT value FROM trail_durations ORDER BY period_order") == [
        "n/a",
        "008",
        "9",
        "10",
    ]


def test_dimensions_are_shared_and_keys_survive_reload(workspace):
    workspace.configure(jobs=build_trail_job() | build_trail_job("other"))
    load_audit_rows(workspace, make_audit_event(1, A=("a", "b")))
    keys = workspace.fetch_rows("SELECT date_key, user_key, record_key, field_key FROM trail_fact")
    # The first 16 digits of the MD5 hash of 2*U1, without the top bit. Users' reports depend on this value.
    assert keys[0][:2] == (20240301, int(md5(b"2*U1").hexdigest()[:16], 16) % 2**63)
    load_audit_rows(
        workspace, make_audit_event(1, A=("b", "c")), make_audit_event(400, "R2", user="U2", B=("a", "b")), job="other"
    )
    assert keys == workspace.fetch_rows(
        "SELECT date_key, user_key, record_key, field_key FROM other_fact WHERE user_id = 'U1'"
    )
    assert workspace.fetch_column("SELECT login FROM dim_user ORDER BY 1") == ["U1", "U2", "Unspecified"]
    assert workspace.fetch_rows("SELECT min(date), max(date), count(date) FROM dim_date") == [
        (date(2024, 1, 1), date(2025, 12, 31), 731)
    ]
    assert workspace.fetch_rows("SELECT * FROM dim_date WHERE date_key = 20241230") == [
        (20241230, date(2024, 12, 30), 2024, 4, 12, 30, 2025, 1, 1)
    ]
    workspace.execute("DROP TABLE trail CASCADE", "DROP TABLE other CASCADE")
    workspace.run("trail")
    assert workspace.fetch_rows("SELECT date_key, user_key, record_key, field_key FROM trail_fact") == keys
    assert workspace.fetch_column("SELECT login FROM dim_user ORDER BY 1") == ["U1", "Unspecified"]


def test_key_hash_collision_fails_query(workspace, monkeypatch):
    with open_warehouse(workspace.project.config, workspace.directory, write=True) as warehouse:
        dialect_class = type(get_mart_dialect(warehouse))
    build_original = dialect_class.build_low_63_bits
    monkeypatch.setattr(
        dialect_class, "build_low_63_bits", lambda self, digits: f"({build_original(self, digits)} & 1)"
    )
    load_audit_rows(workspace, make_audit_event(1, "R1", A=("a", "b")), make_audit_event(1, "R2", A=("a", "b")))
    with pytest.raises((duckdb.Error, psycopg.Error), match="has the same hash as another"):
        workspace.fetch_rows("SELECT count(*) FROM dim_record")


def test_never_overwrites_unmanaged_views(workspace):
    workspace.execute("CREATE VIEW dim_date AS SELECT 7 AS marker", "CREATE VIEW trail_latest AS SELECT 8 AS marker")
    with pytest.raises(RunError, match="already has a table or view trail_latest") as exc_info:
        load_audit_rows(workspace, make_audit_event(1, A=("a", "b")))
    assert "has a dim_date of its own" in exc_info.value.run.loads[0].notes[0]
    workspace.execute("ALTER VIEW trail_latest RENAME TO renamed")
    workspace.run()
    assert workspace.fetch_rows("SELECT d.marker, k.marker, new_value FROM dim_date d, renamed k, trail_latest") == [
        (7, 8, "b")
    ]
