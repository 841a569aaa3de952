"""The evaluation of a job's `filter`, and the discovery of the columns that it refers to."""

import pickle

import pyarrow as pa
import pytest

from trailhouse.core.errors import UsageError
from trailhouse.pipeline import RowFilter, find_filter_columns

SOURCE_NAMES = {"id": "ID", "salary": "SALARY", "card": "Card", "card_2": "Card #", "year": "YEAR"}


@pytest.mark.parametrize(
    ("predicate", "expected_columns"),
    [
        (None, set()),
        ("Salary > 0 AND id IS NOT NULL", {"salary", "id"}),
        ("\"Card #\" LIKE '4%'", {"card_2"}),
        ("card_2 LIKE '4%'", {"card_2"}),
        ("card = 'salary'", {"card"}),
        ("id > 0 -- and salary", {"id"}),
        ("year(DATE '2024-01-01') = id", {"id"}),
        ("card.upper() = 'A'", {"card"}),
        ("COLUMNS('^s') > 0", set(SOURCE_NAMES)),
    ],
)
def test_filter_columns_are_found_by_parsing(predicate, expected_columns):
    assert find_filter_columns(predicate, SOURCE_NAMES) == expected_columns


def test_syntax_error_names_the_filter():
    with pytest.raises(UsageError, match="The filter salary > cannot be applied"):
        find_filter_columns("salary >", SOURCE_NAMES)


def test_pickled_filter_keeps_rows_for_which_it_is_true():
    row_filter = pickle.loads(pickle.dumps(RowFilter("SALARY > 1", SOURCE_NAMES)))

    assert row_filter.compute_mask(pa.record_batch({"salary": [1, 2, None]})).tolist() == [False, True, False]


def test_filter_must_be_boolean():
    with pytest.raises(UsageError, match="must be true or false"):
        RowFilter("salary + 1", SOURCE_NAMES).compute_mask(pa.record_batch({"salary": [1]}))
