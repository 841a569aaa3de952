"""Tests that exports are exact and atomic."""

import json
import zipfile
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from python_calamine import CalamineWorkbook

from tests.files.support import read_content
from trailhouse.core.errors import TrailhouseError, UsageError
from trailhouse.core.rows import Rows

TABLE = pa.table(
    {
        "id": [9007199254740993, 2, 3],
        "amount": pa.array([Decimal("12345678901234567890.123456789"), Decimal("1.5"), None], pa.decimal128(38, 9)),
        "text": ['é, "b"\r\nc', "", None],
        "day": [date(2024, 3, 4), None, date(1899, 1, 1)],
        "at": [datetime(2024, 3, 4, 10, 15), datetime(2024, 3, 4, 10, 15, 0, 123456), None],
        "paid": [True, False, None],
    }
)


def export_table(table, path):
    Rows(table.schema, table.to_batches()).write(path)
    return path


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_export_round_trips(tmp_path, extension):
    result = read_content(export_table(TABLE, tmp_path / f"it's.{extension}").read_bytes())
    assert result.rows == [tuple(row.values()) for row in TABLE.to_pylist()]


def test_json_preserves_precision(tmp_path):
    rows = json.loads(export_table(TABLE, tmp_path / "a.json").read_bytes(), parse_float=Decimal)
    assert [(row["id"], row["amount"] and Decimal(row["amount"]), row["text"]) for row in rows] == [
        (row["id"], row["amount"], row["text"]) for row in TABLE.to_pylist()
    ]


def test_parquet_preserves_types(tmp_path):
    assert pq.read_table(export_table(TABLE, tmp_path / "a.parquet")) == TABLE


def read_cells(path):
    with CalamineWorkbook.from_path(path) as workbook:
        return workbook.get_sheet_by_index(0, load_merged_cells=False).to_python(empty_as_none=True)


def test_xlsx_writes_unrepresentable_values_as_text(tmp_path):
    assert read_cells(export_table(TABLE, tmp_path / "a.xlsx"))[1:] == [
        [
            "9007199254740993",
            "12345678901234567890.123456789",
            'é, "b"\r\nc',
            date(2024, 3, 4),
            datetime(2024, 3, 4, 10, 15),
            True,
        ],
        [2, 1.5, "", None, "2024-03-04 10:15:00.123456", False],
        [3, None, None, "1899-01-01", None, None],
    ]


def test_xlsx_text_is_never_formula_or_link(tmp_path):
    texts = [
        "=1+1",
        "{=A1}",
        "+1",
        "@A1",
        "https://example.com",
        "<r><f>1</f></r>",
        "007",
        " a ",
        "_x0041_",
        "<r>&</r>",
    ]
    path = export_table(pa.table({"=name": texts, "<r>b</r>": texts}), tmp_path / "a.xlsx")
    assert read_cells(path) == [["=name", "<r>b</r>"], *([text, text] for text in texts)]
    with zipfile.ZipFile(path) as archive:
        sheet = archive.read("xl/worksheets/sheet1.xml")
    assert b"<f>" not in sheet and b"hyperlink" not in sheet


def test_failed_export_keeps_existing_file(tmp_path):
    path = tmp_path / "a.xlsx"
    path.write_text("old")
    with pytest.raises(UsageError, match="Row 1, column a is over the xlsx limit of 32,767 characters"):
        export_table(pa.table({"a": ["x" * 40_000]}), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    ("name", "message"), [("a.txt", "Use the extension"), ("missing/a.csv", "Check that the directory")]
)
def test_invalid_path_error_explains_fix(tmp_path, name, message):
    with pytest.raises(TrailhouseError, match=message):
        export_table(TABLE, tmp_path / name)
