"""Reuploads, keyed files and the limit on deletes."""

import random

import pytest

from tests.support.files import configure_file_job, fetch_load_statuses, fetch_sales, write_inbox_file
from tests.support.trail import get_run_row_counts
from trailhouse import RunError

CHANGES_QUERY = "SELECT audit_sid, _recordmode, _change_type, id, amount FROM sales_changes ORDER BY audit_sid, _seq"


def test_reupload_replaces_only_its_own_rows(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "1,10", "2,20")
    write_inbox_file(workspace, "b", "3,30")
    workspace.run()
    write_inbox_file(workspace, "a", "1,11")
    counts = workspace.run().counts
    assert (counts.inserted, counts.deleted) == (1, 2)
    assert fetch_sales(workspace) == [(1, 11), (3, 30)]
    assert workspace.fetch_column("SELECT status FROM dim_audit ORDER BY audit_sid") == [0, 1, 1]
    assert workspace.fetch_rows(CHANGES_QUERY)[3:] == [
        (3, "R", "delete", 1, 10),
        (3, "R", "delete", 2, 20),
        (3, "N", "insert", 1, 11),
    ]
    [first_started_at, _, third_started_at] = workspace.fetch_column("SELECT started_at FROM loads ORDER BY audit_sid")
    assert workspace.fetch_rows("SELECT amount, _valid_from, _valid_to FROM sales_history WHERE id = 1 ORDER BY 1") == [
        (10, first_started_at, third_started_at),
        (11, third_started_at, None),
    ]


def test_late_reupload_failure_keeps_previous_rows(workspace):
    configure_file_job(workspace, max_rejects=0)
    write_inbox_file(workspace, "a", "1,10")
    workspace.run()
    write_inbox_file(workspace, "a", *(f"{n},{n}" for n in range(600_000)), "broken")
    with pytest.raises(RunError):
        workspace.run()
    assert fetch_sales(workspace) == [(1, 10)]
    assert fetch_load_statuses(workspace) == [("inbox/a.csv", "loaded"), ("inbox/a.csv", "failed")]
    assert workspace.fetch_value("SELECT count(*) FROM sales_changes") == 1


def test_replace_supersedes_all_appended_uploads(workspace):
    configure_file_job(workspace, reupload="append")
    for row in ("1,10", "2,20"):
        write_inbox_file(workspace, "a", row)
        workspace.run()
    assert fetch_sales(workspace) == [(1, 10), (2, 20)]
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "3,30")
    workspace.run()
    assert fetch_sales(workspace) == [(3, 30)]
    assert workspace.fetch_column("SELECT status FROM loads ORDER BY audit_sid") == [
        "superseded",
        "superseded",
        "loaded",
    ]


@pytest.mark.parametrize(
    ("row_count", "unchanged_count", "exceeds_limit"),
    [(300, 149, True), (300, 150, False), (100, 0, False), (101, 0, True)],
)
def test_default_delete_limit(workspace, row_count, unchanged_count, exceeds_limit):
    """A reupload fails if it removes over 100 rows and over half of them, compared by value."""
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", *(f"{n},1" for n in range(row_count)))
    workspace.run()
    write_inbox_file(workspace, "a", *(f"{n},{1 if n < unchanged_count else 2}" for n in range(row_count)))
    if exceeds_limit:
        with pytest.raises(RunError, match=r"--allow-deletes.*max_deletes.*reupload: append"):
            workspace.run()
        assert workspace.fetch_value("SELECT max(amount) FROM sales") == 1
    workspace.project.run(allow_deletes=exceeds_limit)
    assert workspace.fetch_rows("SELECT count(*), max(amount) FROM sales") == [(row_count, 2)]


def test_max_deletes_raises_or_lowers_limit(workspace):
    configure_file_job(workspace, max_deletes=500)
    write_inbox_file(workspace, "a", *(f"{n},1" for n in range(300)))
    workspace.run()
    write_inbox_file(workspace, "a", "1,2", "2,2")
    workspace.run()
    configure_file_job(workspace, max_deletes=1)
    write_inbox_file(workspace, "a")
    with pytest.raises(RunError, match="remove 2 of 2"):
        workspace.run()


def test_keyed_upload_upserts_without_deleting(workspace):
    configure_file_job(workspace, key="ID")
    write_inbox_file(workspace, "a", "1,10", "2,20", "3,30")
    workspace.run()
    write_inbox_file(workspace, "a", "1,10", "2,21", "4,40", ",50")
    assert get_run_row_counts(workspace.run()) == (4, 2, 1, 0, 1)
    assert fetch_sales(workspace) == [(1, 10), (2, 21), (3, 30), (4, 40)]
    assert workspace.fetch_rows(CHANGES_QUERY)[3:] == [
        (2, "X", "update_preimage", 2, 20),
        (2, "", "update_postimage", 2, 21),
        (2, "N", "insert", 4, 40),
    ]


def test_keyed_upload_is_superseded_when_no_row_is_current(workspace):
    configure_file_job(workspace, key="id")
    for rows, expected in ((["1,10", "2,20"], "loaded"), (["1,11"], "loaded"), (["2,21"], "superseded")):
        write_inbox_file(workspace, "a", *rows)
        workspace.run()
        assert fetch_load_statuses(workspace)[0][1] == expected


def test_keyed_reupload_never_overrides_later_file(workspace):
    """This includes rows that the later file repeated without a change."""
    configure_file_job(workspace, key="id")
    write_inbox_file(workspace, "a", "1,10", "2,20", "3,30")
    write_inbox_file(workspace, "b", "1,11", "2,20")
    workspace.run()
    write_inbox_file(workspace, "a", "1,99", "2,99", "3,99")
    assert get_run_row_counts(workspace.run()) == (3, 1, 2, 0, 0)
    assert fetch_sales(workspace) == [(1, 11), (2, 20), (3, 99)]


def test_random_keyed_uploads_match_model(workspace):
    configure_file_job(workspace, key="id")
    rng = random.Random(7)
    file_order = []
    model = {}
    for _ in range(25):
        name = rng.choice("abcd")
        if name not in file_order:
            file_order.append(name)
        rows = {key: rng.randrange(3) for key in rng.sample(range(6), 3)}
        path = write_inbox_file(workspace, name, *(f"{key},{value}" for key, value in rows.items()))
        workspace.project.load(path, table="sales")
        for key, value in rows.items():
            if file_order.index(name) >= model.get(key, (0, None))[0]:
                model[key] = (file_order.index(name), value)
        assert fetch_sales(workspace) == [(key, value) for key, (_, value) in sorted(model.items())]


def test_duplicate_key_fails_file(workspace):
    configure_file_job(workspace, key="id")
    write_inbox_file(workspace, "a", "7,10", "7,20")
    with pytest.raises(RunError, match="id = 7"):
        workspace.run()
    write_inbox_file(workspace, "a", "7,20")
    workspace.run()
    assert fetch_sales(workspace) == [(7, 20)]


def test_key_index_supports_many_columns_and_long_values(workspace):
    """Small files are merged into a large table through this index."""
    key_columns = [f"k{number}" for number in range(33)]
    configure_file_job(workspace, key=key_columns)
    header = ",".join([*key_columns, "amount"])
    key_suffix = "x," * 32
    longest_value = random.Random(1).randbytes(984).hex()
    write_inbox_file(workspace, "a", *(f"a{number},{key_suffix}1" for number in range(700)), header=header)
    write_inbox_file(workspace, "b", f"a1,{key_suffix}2", header=header)
    write_inbox_file(
        workspace,
        "c",
        f"{longest_value},{key_suffix}3",
        f"{longest_value}f,{key_suffix}4",
        f"a2,{key_suffix}1",
        header=header,
    )
    counts = workspace.run().counts
    assert (counts.inserted, counts.updated, counts.rows_unchanged) == (701, 1, 1)
    assert workspace.fetch_rows('SELECT "position", code FROM rejects') == [(3, "long_key")]
    if workspace.engine == "postgres":
        indexed_tables = workspace.fetch_column("SELECT tablename FROM pg_indexes WHERE tablename LIKE 'sales%'")
        assert sorted(indexed_tables) == ["sales", "sales_claims"]


def test_rejects_key_change(workspace):
    configure_file_job(workspace, key="id")
    write_inbox_file(workspace, "a", "1,10")
    workspace.run()
    configure_file_job(workspace, key="amount")
    with pytest.raises(RunError, match="key") as raised:
        workspace.run()
    assert raised.value.exit_code == 2
