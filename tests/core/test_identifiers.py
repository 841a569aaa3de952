"""Tests of column name normalization and identifier quoting."""

import pytest

from trailhouse.core.identifiers import normalize_column_names, quote_identifier


@pytest.mark.parametrize(
    ("source_names", "known_columns", "expected"),
    [
        (["Order Date", "/BIC/ZAMT", "orderId", "Größe (cm)"], [], ["order_date", "bic_zamt", "order_id", "größe_cm"]),
        (
            ["audit_sid", "_row_id", "xmin", "", "%"],
            [],
            ["source_audit_sid", "source__row_id", "source_xmin", "column_4", "column_5"],
        ),
        (["a", "A", "a_2"], [], ["a", "a_3", "a_2"]),
        (["ORDERID"], ["order_id"], ["order_id"]),
        (["é" * 40, "é" * 41], [], ["é" * 31, "é" * 30 + "_2"]),
    ],
)
def test_normalizes_to_unique_names(source_names, known_columns, expected):
    assert normalize_column_names(source_names, known_columns) == expected


@pytest.mark.parametrize(
    ("quotes", "expected"), [('""', '"s"."a""`[]"'), ("``", '`s`.`a"``[]`'), ("[]", '[s].[a"`[]]]')]
)
def test_quote_identifier_doubles_closing_quote(quotes, expected):
    assert quote_identifier("s", 'a"`[]', quotes=quotes) == expected
