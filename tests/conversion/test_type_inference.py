"""Tests of type inference, and of the errors for ambiguous values."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest

from tests.files.support import read_column, read_content
from trailhouse.core.errors import SourceError

MARCH_4, MARCH_25 = date(2024, 3, 4), date(2024, 3, 25)


@pytest.mark.parametrize(
    ("texts", "type_", "values"),
    [
        (["1", "-2", "", " 3 ", "+4", '""'], "bigint", [1, -2, None, 3, 4, None]),
        (["9223372036854775807", "-9223372036854775808"], "bigint", [2**63 - 1, -(2**63)]),
        (["9223372036854775808"], "decimal(38,0)", [2**63]),
        (["1", "0.25", "-.5"], "decimal(18,2)", [1, Decimal("0.25"), Decimal("-0.5")]),
        (["1.5e3", "2E-2"], "decimal(18,2)", [1500, Decimal("0.02")]),
        (
            ["1,234.50", "(2.25)", "3.75-", "−4"],
            "decimal(18,2)",
            [Decimal("1234.5"), Decimal("-2.25"), Decimal("-3.75"), -4],
        ),
        (["1.234,5", "1 000,5", "7"], "decimal(18,1)", [Decimal("1234.5"), Decimal("1000.5"), 7]),
        (["1,234,567", "1,234"], "bigint", [1234567, 1234]),
        (["3", "1\u00a0200"], "bigint", [3, 1200]),
        (["true", "FALSE"], "boolean", [True, False]),
        (["2024-03-04", "2024/3/25"], "date", [MARCH_4, MARCH_25]),
        (["04/03/2024", "25/03/2024"], "date", [MARCH_4, MARCH_25]),
        (["3/4/2024", "3/25/2024"], "date", [MARCH_4, MARCH_25]),
        (["04.03.2024", "25-MAR-2024", "March 4, 2024"], "date", [MARCH_4, MARCH_25, MARCH_4]),
        (
            ["2024-03-04", "2024-03-04T10:15:00.25"],
            "timestamp",
            [datetime(2024, 3, 4), datetime(2024, 3, 4, 10, 15, 0, 250000)],
        ),
        (["3/25/2024 12:05 AM"], "timestamp", [datetime(2024, 3, 25, 0, 5)]),
        (
            ["2024-03-04T10:00:00+02:00", "2024-03-04T08:00:00Z"],
            "timestamptz",
            [datetime(2024, 3, 4, 8, tzinfo=UTC)] * 2,
        ),
        (["08:05", "23:59:59"], "time", [time(8, 5), time(23, 59, 59)]),
        (["", ""], None, [None, None]),
    ],
)
def test_infers_type(texts, type_, values):
    assert read_column(texts) == (type_, values, [])


@pytest.mark.parametrize(
    "texts",
    [
        ["1", "007"],
        ["1", "1_000"],
        ["1", "(007)"],
        ["1", "−07"],
        ["1", "x" * 200],
        ["1", "0x1F"],
        ["1234", "12E3"],
        ["+441632960001", "441632960002"],
        ["192.168.100.200"],
        ["601 234 567", "601234568"],
        ["1.5", "2,5"],
        ["1" * 39],
        ["1e400", "1.5"],
        ["2024-03-04", "2024-02-30"],
        ["2024-03-04", "0000-01-01"],
        ["2024-03-04 10:00:00", "2024-03-04 10:00:00Z"],
        ["2024-03-04 10:00:00.1234567"],
        ["10:00", "25:00"],
        ["Y", "N"],
        ["NA", "N/A"],
        ["NA", "DE"],
        ["01220", "NULL"],
    ],
    ids=lambda texts: " ".join(texts)[:60],
)
def test_keeps_text_if_conversion_is_lossy(texts):
    assert read_column(texts) == ("text", texts, [])


@pytest.mark.parametrize(
    ("texts", "message", "options", "values"),
    [
        (["03/04/2024"], "line 2, column v: 03/04/2024.*date_format", {"date_format": "MM/DD/YYYY"}, [MARCH_4]),
        (["25.03.24"], "two digits.*date_format", {"date_format": "DD.MM.YY"}, [MARCH_25]),
        (["5", "1,234"], "line 3.*1,234.*decimal", {"decimal": "."}, [5, 1234]),
        (["1,234"], "decimal", {"decimal": ","}, [Decimal("1.234")]),
        *[
            (["5", marker], "line 3.*--null", {"null": marker}, [5, None])
            for marker in ("NULL", "NA", "n/a", "\\N", "NaN", "#DIV/0!", "-")
        ],
        (["2024-03-04", '"NULL"'], "null: 'NULL'", {"null": "NULL"}, [MARCH_4, None]),
        (["1.5", "inf"], "--null", {"columns": {"v": "double"}}, [1.5, float("inf")]),
    ],
)
def test_ambiguity_error_names_option(texts, message, options, values):
    with pytest.raises(SourceError, match=message):
        read_column(texts)
    assert read_column(texts, **options)[1:] == (values, [])


def test_refuses_mixed_date_orders():
    with pytest.raises(SourceError, match="both orders"):
        read_column(["25/03/2024", "03/25/2024"])


def test_one_column_resolves_ambiguity_of_another():
    result = read_content("a;b;c;d\n04/03/2024;25/03/2024;1.234;2,5\n")
    assert result.rows == [(MARCH_4, MARCH_25, 1234, Decimal("2.5"))]


@pytest.mark.parametrize(
    ("declared_type", "valid_texts", "values", "invalid_texts"),
    [
        ("smallint", ["32767", "2.0"], [32767, 2], ["32768", "1.5", "007", "x"]),
        ("decimal(4,2)", ["99.99", "1.500", "1e1"], [Decimal("99.99"), Decimal("1.5"), 10], ["100", "1.005", "NaN"]),
        ("date", ["20240304", "2024-03-04 00:00:00"], [MARCH_4] * 2, ["2024-03-04 10:00:00", "2023-02-29", "45000"]),
        ("boolean", ["Y", "0"], [True, False], ["2"]),
        ("varchar(2)", ["éé"], ["éé"], ["abc"]),
        ("real", ["0.5"], [0.5], ["1e39"]),
    ],
)
def test_declared_type_converts_exactly_or_rejects(declared_type, valid_texts, values, invalid_texts):
    assert read_column(valid_texts + invalid_texts, columns={"v": declared_type})[1:] == (values, invalid_texts)
    for text in invalid_texts:
        assert read_column([valid_texts[0], text], columns={"v": declared_type})[2] == [text]


@pytest.mark.parametrize(
    ("stored", "texts", "type_", "rejected_texts"),
    [
        ("bigint", ["1.5", "soon"], "decimal(38,1)", ["soon"]),
        ("decimal(18,2)", ["1"], "decimal(18,2)", []),
        ("integer", ["5000000000"], "bigint", []),
        ("date", ["2024-03-04 10:00", "NULL"], "timestamp", ["NULL"]),
        ("text", ["1"], "text", []),
    ],
)
def test_stored_type_widens_within_family(stored, texts, type_, rejected_texts):
    assert read_column(texts, stored_types={"n": "bigint", "v": stored})[::2] == (type_, rejected_texts)
