"""End-to-end file loads, covering defects that are common in other loaders."""

import gzip
from datetime import date
from decimal import Decimal

import pytest

from tests.files.support import build_workbook, patch_chunk_size
from tests.support.files import configure_file_job, fetch_load_statuses, write_inbox_file
from trailhouse import RunError


def fetch_rejects(workspace):
    return workspace.fetch_rows('SELECT "position", raw FROM rejects ORDER BY 1')


def fetch_amounts(workspace):
    return workspace.fetch_column("SELECT amount FROM sales ORDER BY id")


INTEGER_ROWS = [f"{n},{n}" for n in range(30_000)]


@pytest.mark.parametrize(
    ("late_values", "expected"),
    [(["1.5"], [Decimal(29_999), Decimal("1.5")]), (["1.5", "007", "1_000"], ["29999", "1.5", "007", "1_000"])],
)
def test_late_value_determines_type(workspace, late_values, expected):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", *INTEGER_ROWS, *(f"{30_000 + n},{value}" for n, value in enumerate(late_values)))
    with patch_chunk_size(1 << 15):
        workspace.run()
    assert fetch_amounts(workspace)[29_999:] == expected
    assert workspace.fetch_rows("SELECT audit_sid, status, rows_read, inserted FROM loads") == [
        (1, "loaded", *[30_000 + len(late_values)] * 2)
    ]


def test_rejects_late_value_instead_of_rounding(workspace):
    configure_file_job(workspace, columns={"amount": "bigint"})
    write_inbox_file(workspace, "a", *INTEGER_ROWS, "1,1.5", "2,007", "3,1_000", "4,0x10")
    with patch_chunk_size(1 << 15):
        workspace.run()
    assert fetch_amounts(workspace) == list(range(30_000))
    assert fetch_rejects(workspace) == [(30_002, "1,1.5"), (30_003, "2,007"), (30_004, "3,1_000"), (30_005, "4,0x10")]


def test_initially_empty_column_gets_one_type(workspace):
    configure_file_job(workspace, columns={"declared": "date"})
    write_inbox_file(
        workspace, "a", *(f"{n},," for n in range(5000)), "5000,2.50,2024-03-04", header="id,amount,declared"
    )
    with patch_chunk_size(1 << 12):
        workspace.run()
    assert workspace.fetch_rows("SELECT amount + 1, declared FROM sales WHERE amount IS NOT NULL") == [
        (Decimal("3.5"), date(2024, 3, 4))
    ]


def test_filter_uses_types_of_entire_file(duckdb_workspace):
    configure_file_job(duckdb_workspace, filter="amount = 'late'")
    write_inbox_file(duckdb_workspace, "a", *INTEGER_ROWS, "1,late")
    with patch_chunk_size(1 << 15):
        duckdb_workspace.run()
    assert fetch_amounts(duckdb_workspace) == ["late"]


def test_preserves_number_precision(workspace):
    configure_file_job(workspace, key="id")
    wide, widest = "12345678901234567890.123456789", "1" * 45
    header = "id,zip,long_id,amount,widest"
    write_inbox_file(
        workspace,
        "a",
        f"1,01220,{'1234567890' * 2}12345,{wide},{widest}",
        "2,90210,9007199254740993,44.123456,1",
        header=header,
    )
    workspace.run()
    assert workspace.fetch_rows("SELECT zip, long_id, amount, widest FROM sales ORDER BY id") == [
        ("01220", 1234567890123456789012345, Decimal(wide), widest),
        ("90210", 9007199254740993, Decimal("44.123456"), "1"),
    ]
    write_inbox_file(workspace, "b", f"1,01220,{'1234567890' * 2}12345,{wide[:-1]}8,{widest}", header=header)
    assert workspace.run().loads[0].counts.updated == 1
    assert fetch_amounts(workspace)[0] == Decimal(wide[:-1] + "8")


def test_rejects_do_not_affect_adjacent_rows(workspace):
    configure_file_job(workspace, columns={"id": "integer", "amount": "integer"})
    invalid_rows = {7000: "short", 14_000: "1,2,3", 21_000: "x,y", 28_000: '1,"' + "z" * 20_000}
    write_inbox_file(workspace, "a", *(invalid_rows.get(n, row) for n, row in enumerate(INTEGER_ROWS)))
    with patch_chunk_size(1 << 15):
        workspace.run()
    assert workspace.fetch_rows("SELECT id, amount FROM sales ORDER BY id") == [
        (n, n) for n in range(30_000) if n not in invalid_rows
    ]
    assert fetch_rejects(workspace) == [(n + 2, raw) for n, raw in invalid_rows.items()]
    assert workspace.fetch_rows("SELECT rows_read, rows_rejected FROM loads") == [(30_000, 4)]


def test_distinguishes_null_from_quoted_empty_string(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", '1,""', "2,", "3,\\.", '4,"a\r\n\\.\r\nb"')
    workspace.run()
    expected = ["", None, "\\.", "a\r\n\\.\r\nb"]
    assert (
        fetch_amounts(workspace) == workspace.fetch_column("SELECT amount FROM sales_changes ORDER BY _seq") == expected
    )


def test_stores_or_rejects_nul_character(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", *(f"{n},a{chr(0) * (n == 50)}" for n in range(100)))
    workspace.run()
    if workspace.engine == "postgres":
        assert (fetch_amounts(workspace), fetch_rejects(workspace)) == (["a"] * 99, [(52, "50,a\\x00")])
    else:
        assert (fetch_amounts(workspace)[49:52], fetch_rejects(workspace)) == (["a", "a\0", "a"], [])


def test_loads_european_csv(workspace):
    workspace.write_file("inbox/a.csv", "id;city;amount\n1;Zürich;1.234,50\n2;Köln;7,25\n2 Zeilen\n".encode("latin-1"))
    configure_file_job(workspace)
    with pytest.raises(RunError, match=r"line 2.*--encoding"):
        workspace.run()
    configure_file_job(workspace, encoding="latin-1", footer=1)
    assert workspace.run().exit_code == 0
    assert workspace.fetch_rows("SELECT city, amount FROM sales ORDER BY id") == [
        ("Zürich", Decimal("1234.5")),
        ("Köln", Decimal("7.25")),
    ]


def test_adds_omits_and_widens_columns(workspace):
    configure_file_job(workspace, files="inbox/*")
    write_inbox_file(workspace, "a", "1,9007199254740993")
    workspace.write_file("inbox/b.jsonl", '{"ID": 2, "amount": 0.125, "note": "new"}\n')
    workspace.write_file("inbox/c.xlsx", build_workbook([["Remark", "Id"], ["renamed", 3]]))
    workspace.run()
    assert workspace.fetch_rows("SELECT id, amount, note, remark FROM sales ORDER BY id") == [
        (1, 9007199254740993, None, None),
        (2, Decimal("0.125"), "new", None),
        (3, None, None, "renamed"),
    ]


def test_truncated_gzip_loads_nothing(workspace):
    configure_file_job(workspace, files="inbox/*")
    write_inbox_file(workspace, "a", "1,1")
    workspace.write_file("inbox/b.csv.gz", gzip.compress("\n".join(["id,amount", *INTEGER_ROWS * 3]).encode())[:-100])
    with patch_chunk_size(1 << 15), pytest.raises(RunError, match=r"b.csv.gz is truncated"):
        workspace.run()
    assert (fetch_amounts(workspace), fetch_load_statuses(workspace)) == (
        [1],
        [("inbox/a.csv", "loaded"), ("inbox/b.csv.gz", "failed")],
    )


def test_file_modified_during_read_loads_nothing(workspace):
    configure_file_job(workspace)
    write_inbox_file(workspace, "a", "1,1")
    workspace.run()
    path = write_inbox_file(workspace, "b", *INTEGER_ROWS)
    write_sizes = []

    def append_row_once(*_):
        if not write_sizes:
            with path.open("a") as file:
                write_sizes.append(file.write("1,2\n"))

    with patch_chunk_size(1 << 15), pytest.raises(RunError, match="changed while it was read"):
        workspace.project.run(progress=append_row_once)
    assert fetch_amounts(workspace) == [1]
