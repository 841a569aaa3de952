"""A plan that is presumed from the first batches gives what a careful one gives, or starts over."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files.support import patch_chunk_size, read_content
from trailhouse.conversion.plan import SchemaInferenceRetry
from trailhouse.core.errors import SourceError

FAMILIES = [
    ["1", "-20", "0", "-0", "2147483647", "007", "-01", "0x1F", "1e3", "+5", " 7", "9" * 18, "9" * 19, "-", "1-2"],
    ["1.50", "-0.25", "2", "1.500", "5.", ".5", "-.5", ".", "00.5", "1.2.3", "9" * 17, "1.234", "1,234", "2,5", "NA"],
    ["2024-03-04", "0001-01-01", "0000-01-01", "2024-02-30", "04/03/2024", "25/03/2024", "03/25/2024", "20240304"],
    ["2024-03-04 10:00:00", "2024-03-04T10", "2024-03-04 10:00:00.", "2024-03-04 10:00:00.5", "2024-03-04 24:00:00"],
    ["2024-03-04 10:00:00", "2024-03-04 10:00:60", "2024-03-04 10:00:00Z", "2024-03-04 10:00:00.1234567", "2024-03-04"],
    ["true", "FALSE", "10:00", "x"],
]
TYPES = [None, None, "integer", "bigint", "decimal(4,2)", "decimal(2,2)", "date", "timestamp"]


@st.composite
def columns(draw):
    family = draw(st.sampled_from(FAMILIES))
    usual = draw(st.sampled_from([family[0], family[0], "", *family]))
    return [usual, usual, *draw(st.lists(st.sampled_from([usual] * 8 + ["", '""', *family]), min_size=2, max_size=2))]


@settings(max_examples=200)
@given(columns(), columns(), st.sampled_from(TYPES), st.booleans())
def test_a_presumed_plan_never_differs_from_a_careful_one(first, second, type_, declared):
    content = "n|a|b\n" + "".join(f"1|{a}|{b}\n" for a, b in zip(first, second, strict=True))
    options = {"header": True} | ({"columns" if declared else "stored_types": {"a": type_}} if type_ else {})

    def outcome(careful):
        try:
            return read_content(content, infer_from_all_rows=careful, **options)
        except SourceError as error:
            return str(error)

    with patch_chunk_size(1):
        careful = outcome(True)
        try:
            assert outcome(False) == careful
        except SchemaInferenceRetry:
            assert len(set(first)) > 1 or len(set(second)) > 1


def test_only_a_batch_that_changes_the_plan_starts_over():
    content = "a,b\n" + "1,2.50\n" * 50
    with patch_chunk_size(16):
        assert len(read_content(content + "+3, 4.5 \nshort\n", infer_from_all_rows=False).rows) == 51
        with pytest.raises(SchemaInferenceRetry):
            read_content(content + "3,4.125\n", infer_from_all_rows=False)


def test_a_doubt_in_the_first_batch_waits_for_the_rest():
    with patch_chunk_size(16):
        result = read_content("a,b\n" + "1,04/03/2024\n" * 50 + "2,25/03/2024\n", infer_from_all_rows=False)
    assert {day.month for _, day in result.rows} == {3}
