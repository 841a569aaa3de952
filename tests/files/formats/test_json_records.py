"""Tests of the reader of JSON Lines and JSON arrays."""

import json
import random
from datetime import date
from decimal import Decimal

import pytest

from tests.files.support import patch_chunk_size, read_content
from trailhouse.core import spool
from trailhouse.core.errors import SourceError
from trailhouse.files.formats import json_records


def test_preserves_number_precision():
    result = read_content('{"a": 12345678901234567890.123456789, "b": 9007199254740993}\n{"a": 1e-3, "b": -1}\n')
    assert result.rows == [(Decimal("12345678901234567890.123456789"), 9007199254740993), (Decimal("0.001"), -1)]


@pytest.mark.parametrize("chunk_size", [8, 1 << 20])
def test_absent_keys_are_null(monkeypatch, chunk_size):
    monkeypatch.setattr(spool, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(json_records, "BATCH_CELLS", 4)
    with patch_chunk_size(chunk_size):
        result = read_content('{"a": 1}\n\n{"Order Date": "2024-03-04", "a": null}\n{}\n{"_c": true, "": ""}')
    assert result.names == ["a", "order_date", "source__c", "column_4"]
    assert result.rows == [
        (1, None, None, None),
        (None, date(2024, 3, 4), None, None),
        (None,) * 4,
        (None, None, True, ""),
    ]


def test_nested_values_become_exact_json_text():
    assert read_content('{"a": {"b": [1.10, "é\\n", null, true, ]}}\n{"a": []}').rows == [
        ('{"b":[1.10,"é\\n",null,true]}',),
        ("[]",),
    ]


def test_does_not_convert_strings_to_numbers():
    result = read_content('{"zip": "90210", "flag": "true", "mixed": "1"}\n{"zip": "10001", "mixed": 2}')
    assert result.types == {"zip": "text", "flag": "text", "mixed": "bigint"}


def test_decimal_comma_applies_only_to_strings():
    result = read_content('{"a": 1.234, "b": "1.234,5"}', decimal=",", columns={"b": "decimal(9,1)"})
    assert result.rows == [(Decimal("1.234"), Decimal("1234.5"))]
    with pytest.raises(SourceError, match="--decimal"):
        read_content('{"a": 1.234}\n{"a": "4,5"}', columns={"a": "decimal(9,3)"})
    assert read_content('{"a": 1.234, "b": "4,5"}').rows == [(Decimal("1.234"), "4,5")]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ('{"a": 2', "at character 8"),
        ('{"a": 2} {"a": 3}', "extra data"),
        ("[2]", "a scalar or an array"),
        ('{"a": 2, "a": 3}', "duplicate key"),
        ('{"a": "\\ud800"}', "surrogate"),
        ('{"a": ' + "[" * 5000 + "}", "over 500 levels deep"),
        ('{"a": 2, "b": 1, "\\u0062": 1}', "duplicate key"),
    ],
    ids=range(7),
)
def test_rejects_invalid_line_with_position(line, reason):
    result = read_content(f'{{"a": 1}}\r\n\r\n{line}\r\n{{"a": 4}}\r\n')
    assert (result.rows, result.rejected_records) == ([(1,), (4,)], [(3, line)])
    assert reason in result.rejects[0][1]


def test_rejects_invalid_first_line():
    content = '// made today\n{"a": 1}\n'
    assert read_content(content, name="a.jsonl").rejected_records == [(1, "// made today")]
    assert (read_content(content, skip=1).rows, read_content(content, skip=1).rejects) == ([(1,)], [])


def test_array_after_comment_requires_skip():
    content = '// made today\n[\n {\n  "a": 1\n }\n]'
    with pytest.raises(SourceError, match="use skip"):
        read_content(content, name="a.json")
    assert read_content(content, skip=1).rows == [(1,)]


@pytest.mark.parametrize("chunk_size", [3, 1 << 20])
def test_reads_array_with_any_indentation(chunk_size):
    records = [{"a": 1, "b": 'x\\"],é'}, {"a": 2, "b": [{}, " "]}]
    for indent in (None, 2):
        with patch_chunk_size(chunk_size):
            result = read_content(json.dumps([records[0], [7], records[1]], indent=indent) + "\n")
        assert result.rows == [(1, 'x\\"],é'), (2, '[{}," "]')]
        assert [(position, "".join(raw.split(" "))) for position, raw in result.rejected_records] == [(2, "[7]")]


def test_preserves_line_numbers_in_long_file():
    lines = [json.dumps({"n": n}) for n in range(1, 20_001)]
    lines[19_000] = "oops"
    result = read_content("\n".join(lines), footer=1)
    assert (len(result.rows), result.rows[-1], result.rejected_records) == (19_998, (19_999,), [(19_001, "oops")])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[{"a": 1}, {"a": "]"}', "array is not closed"),
        ('[{"a": 1}]\n[{"a": 2}]', "line 1: unexpected data after the end"),
        ("[ ]", "is empty"),
        ('{\n "a": 1\n}', "each object on one line"),
        ("".join(f'{{"k{n}": 1}}\n' for n in range(1501)), "over the limit of 1,500"),
    ],
    ids=range(5),
)
def test_refuses_unsupported_json(content, message):
    with pytest.raises(SourceError, match=message):
        read_content(content)


@pytest.mark.parametrize("seed", range(3))
def test_ignores_structural_characters_in_strings(seed):
    """Quotes are counted in 64-byte words, so these strings have quotes and escapes on both sides of a boundary."""
    rng = random.Random(seed)

    def generate_text():
        return "x" + "".join(rng.choices('"\\{}[],: é', k=rng.randrange(150)))

    records = [
        {"a": generate_text(), "b": [generate_text(), {generate_text(): []}], "c": generate_text()} for _ in range(100)
    ]
    rows = [(record["a"], json.dumps(record["b"], separators=(",", ":")), record["c"]) for record in records]
    assert read_content("\n".join(map(json.dumps, records))).rows == rows
    with patch_chunk_size(1000):
        assert read_content(json.dumps(records)).rows == rows
