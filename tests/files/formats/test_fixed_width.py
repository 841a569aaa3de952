"""Tests of the fixed-width reader."""

from decimal import Decimal

import pytest
from pydantic import ValidationError

from tests.files.support import read_content
from trailhouse.config import FileOptions


def test_splits_by_characters_and_trims_padding():
    content = 'ID  CITY   AMOUNT\r\n--- ------ ------\r\n  1 Zürich  12.50\r\n\r\n  2 東京\r\n  3 a,"b     1.5-\r\n'
    result = read_content(content, widths="4,7,6")
    assert result.names == ["id", "city", "amount"]
    assert result.rows == [(1, "Zürich", Decimal("12.5")), (2, "東京", None), (3, 'a,"b', Decimal("-1.5"))]


def test_strips_leading_zeros_only_in_declared_numbers():
    result = read_content(
        "0012300070\n00456-0005\n", widths=[5, 5], header=False, columns={"zip": "text", "Count": "integer"}
    )
    assert result.rows == [("00123", 70), ("00456", -5)]


def test_rejects_overlong_line():
    result = read_content("a b \n1 x   \n2 toolong\n3 NA\n", widths=[2, 2], null="NA")
    assert (result.rows, result.rejected_records) == ([(1, "x"), (3, None)], [(3, "2 toolong")])
    assert "9 characters, but widths add up to 4" in result.rejects[0][1]


def test_widths_and_delimiter_are_exclusive():
    with pytest.raises(ValidationError, match="either widths or delimiter"):
        FileOptions(widths=[1], delimiter=",")
