"""Error highlights, pagination and formula escaping."""

import csv
import re

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trailhouse.core.rows import Rows
from trailhouse.web.queries import error_highlight, pagination
from trailhouse.web.queries.rejects import escape_formulas


@pytest.mark.parametrize(
    ("raw", "value", "expected"),
    [
        ("12,1,21", "1", ("12,", "1")),
        ("1,1", "1", ("1,1", None)),
        ('7,"say ""it\'s"""', 'say "it\'s"', ('7,"', 'say ""it\'s""')),
        ('{"a": "x\\"y"}', 'x"y', ('{"a": "', 'x\\"y')),
        ("1,abcdefgh", "abcd...", ("1,", "abcd")),
        ("1,2", "", ("1,2", None)),
    ],
)
def test_highlights_only_unambiguous_values(raw, value, expected):
    highlight = error_highlight.highlight_rejected_value(raw, f"column a: b: {value!r} does not fit integer")
    assert (highlight.before, highlight.highlighted) == expected


@given(st.text("12*C東", max_size=12), st.integers(0, 400), st.integers(0, 400))
def test_highlight_accounts_for_all_characters(middle, before, after):
    log = "<" * before + middle + ">" * after
    highlight = error_highlight.highlight_log_offset(log, before)
    assert (
        log[highlight.omitted_before : len(log) - highlight.omitted_after]
        == highlight.before + highlight.highlighted + highlight.after
    )
    assert highlight.omitted_before + len(highlight.before) == before


@given(st.lists(st.integers(0, 70), max_size=5))
def test_pages_contain_each_row_once(sizes):
    numbers, schema = iter(range(1000)), pa.schema({"n": pa.int64()})
    rows = Rows(schema, [pa.record_batch([[next(numbers) for _ in range(size)]], schema=schema) for size in sizes])
    last_page = pagination.Pagination(1, len(rows)).last_page
    assert [row for number in range(1, last_page + 1) for row in pagination.paginate_rows(rows, number).rows] == list(
        rows
    )


@settings(max_examples=15)
@given(texts=st.lists(st.text('=+-@a;,"\t\r\n ', max_size=5), min_size=1, max_size=40))
def test_formulas_are_escaped_for_any_separator(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("csv") / "rejects.csv"
    rows = Rows.from_dicts(pa.schema({"n": pa.int64(), "raw": pa.string()}), [{"n": 1, "raw": text} for text in texts])
    escape_formulas(rows).write(path)
    for separator in ",;\t":
        with path.open(newline="") as file:
            cells = [cell for line in csv.reader(file, delimiter=separator) for cell in line]
        assert [cell for cell in cells if re.match(r"\s*[-=+@]", cell)] == []
