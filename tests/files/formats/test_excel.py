"""Tests of the xlsx reader."""

import io
import random
import re
import zipfile
from datetime import date, datetime, time, timedelta
from decimal import Decimal

import pytest

from tests.files.support import build_workbook, read_content
from trailhouse.core.errors import SourceError
from trailhouse.files.formats import excel_chunks, excel_sheets

TABLE = [["Id", "Name"], [1, "Ann"], [2, "Bo"]]
ROWS = [(1, "Ann"), (2, "Bo")]


@pytest.mark.parametrize("options", [{}, {"date_1904": True}, {"constant_memory": True}])
def test_preserves_cell_values(options):
    cells = [date(2024, 3, 4), datetime(2024, 3, 4, 10, 15, 30), time(8, 5), True, "01220", "1234567890123456789012345"]
    result = read_content(
        build_workbook([list("abcdefghij"), [*cells, 2**53 - 1, 0.1 + 0.2, 1e-7, timedelta(hours=36)]], options=options)
    )
    assert result.rows == [(*cells[:5], Decimal(cells[5]), 2**53 - 1, Decimal("0.3"), Decimal("1e-7"), "36:00:00")]


def test_skips_title_empty_rows_and_margins():
    result = read_content(
        build_workbook(
            [["Sales in March"], [], TABLE[0], TABLE[1], [], TABLE[0], TABLE[2], ["Total", 3]], start_cell=(70, 2)
        )
    )
    assert (result.names, result.rows) == (["id", "name"], ROWS)
    assert result.rejected_records == [(78, '{"id": "Total", "name": "3"}')]


def test_skip_header_and_footer_count_sheet_rows():
    content = build_workbook([["a", "b"], *TABLE[1:], ["end"]], start_cell=(1, 0))
    assert read_content(content, skip=2, header=False, footer=1).rows == ROWS


def test_rejects_error_cell_unless_null_marker():
    content = build_workbook([*TABLE, ["#N/A", "Cy"], ["#DIV/0!", "Di"]])
    result = read_content(content, null="#N/A")
    assert (result.rows, result.rejected_records) == ([*ROWS, (None, "Cy")], [(5, '{"id": "#DIV/0!", "name": "Di"}')])
    assert "column Id: #DIV/0! is an error" in result.rejects[0][1]


def test_rejects_inexact_number():
    content = build_workbook([*TABLE, [1234567890123456789, "Cy"]])
    assert "exceeds the precision of a number cell" in read_content(content).rejects[0][1]
    assert read_content(content, columns={"Id": "double"}).rows[-1] == (1.234567890123457e18, "Cy")


def test_type_reject_has_raw_row():
    result = read_content(build_workbook([*TABLE, ["soon", "Cy"]]), columns={"id": "integer"})
    assert result.rejected_records == [(4, '{"id": "soon", "name": "Cy"}')]


def test_decimal_comma_applies_only_to_text_cells():
    content = build_workbook([["a", "b"], [1.234, "1.234,5"]])
    with pytest.raises(SourceError, match=r"row 2, column b.*decimal"):
        read_content(content)
    assert read_content(content, decimal=",").rows == [(Decimal("1.234"), Decimal("1234.5"))]


def test_selects_only_sheet_with_table():
    result = read_content(build_workbook(Notes=[["Made by hand"], ["in March"]], Empty=[], Orders=TABLE))
    assert (result.rows, result.notes) == (ROWS, ("data: read the sheet Orders and skipped Notes",))


def test_several_tables_require_sheet_option():
    content = build_workbook(March=TABLE, April=[["Id", "Name"], [9, "Zed"]])
    with pytest.raises(SourceError, match=r"several sheets: March, April.*--sheet"):
        read_content(content)
    with pytest.raises(SourceError, match=r"no sheet Aprl. Did you mean April"):
        read_content(content, sheet="Aprl")
    assert read_content(content, sheet="april").rows == [(9, "Zed")]


def test_refuses_uncomputed_formula():
    assert read_content(build_workbook([*TABLE, ["=3", "Cy"]])).rows[-1] == (3, "Cy")
    with pytest.raises(SourceError, match="cell A4: this formula has never been computed"):
        read_content(build_workbook([*TABLE, ["=", "Cy"]]))


def transform_sheet_xml(content, transform):
    """Return the workbook `content` with `transform` applied to the XML of every sheet."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(result, "w") as target:
        for name in source.namelist():
            target.writestr(name, transform(source.read(name)) if "worksheets/" in name else source.read(name))
    return result.getvalue()


XML_TRANSFORMS = {
    "plain": lambda xml: xml,
    "prefixed": lambda xml: re.sub(rb"<(/?)(?=\w)", rb"<\1x:", xml).replace(b"xmlns=", b"xmlns:x="),
    "unnumbered": lambda xml: re.sub(rb' r="\w+"', b"", xml),
}


@pytest.mark.parametrize("xml_style", XML_TRANSFORMS)
@pytest.mark.parametrize("seed", range(4))
def test_chunked_sheet_preserves_row_numbers(xml_style, seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(excel_chunks, "_SHEET_CHUNK_ROWS", rng.randint(1, 9))
    monkeypatch.setattr(excel_chunks, "CHUNK_BYTES", rng.randint(200, 900))
    monkeypatch.setattr(excel_sheets, "_MAX_CACHED_CELLS", rng.randint(0, 90))
    empty_probability = 0 if xml_style == "unnumbered" else 0.5
    rows = [[n, f"<row r='{n}'>", date(2024, 1, 1) + timedelta(n)] for n in range(40)]
    rows = [[None if rng.random() < empty_probability else cell for cell in row] for row in rows]
    result = read_content(
        transform_sheet_xml(build_workbook([["a", "b", "c"], *rows, ["#N/A"]]), XML_TRANSFORMS[xml_style]), header=1
    )
    assert result.rows == [tuple(row) for row in rows if row.count(None) < 3]
    assert [position for position, _ in result.rejected_records] == [42]


def test_distant_cell_does_not_allocate_gap():
    content = build_workbook([[f"c{n}" for n in range(200)], list(range(200)), [7]])
    content = transform_sheet_xml(content, lambda xml: re.sub(rb' r="(A?)3"', rb' r="\g<1>1048576"', xml))
    assert read_content(content).rows == [tuple(range(200)), (7, *[None] * 199)]


def test_limits_column_count_and_size(monkeypatch):
    with pytest.raises(SourceError, match="1,501 columns"):
        read_content(build_workbook([["a"] * 1501]))
    with pytest.raises(SourceError, match="16,001 columns"):
        read_content(build_workbook([[*[None] * 16_000, "far"], *[[]] * 7000, ["a"]]))
    monkeypatch.setattr(excel_sheets, "MAX_WORKBOOK_BYTES", 1 << 20)
    with pytest.raises(SourceError, match="over the limit of 1 MiB for a workbook"):
        read_content(build_workbook([[f"{n}" + "x" * 30_000] for n in range(40)]))


def test_reports_corrupt_sheet_list():
    content = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(build_workbook(TABLE))) as original, zipfile.ZipFile(content, "w") as corrupted:
        for name in original.namelist():
            corrupted.writestr(name, original.read(name).replace(b"UTF-8", b"TF-8"))
    with pytest.raises(SourceError, match="corrupt"):
        read_content(content.getvalue())


def test_refuses_encrypted_part():
    content = bytearray(build_workbook(TABLE))
    content[content.rindex(b"PK\x01\x02") + 8] |= 1
    with pytest.raises(SourceError, match="is encrypted"):
        read_content(bytes(content))


def test_refuses_other_office_file():
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("[Content_Types].xml", "")
    with pytest.raises(SourceError, match=r"not an .xlsx workbook"):
        read_content(content.getvalue())
