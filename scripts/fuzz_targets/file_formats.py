"""The fuzz targets of the file readers."""

import csv
import gzip
import io
import itertools
import json
import re
import tempfile
import zipfile
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from fuzz_targets.support import NUMBER_TOKENS, TEXT_TOKENS, assert_equal, generate_text, mutate_content
from tests.files.support import build_parquet, build_workbook, patch_chunk_size, read_content
from trailhouse.config import FileOptions
from trailhouse.conversion.plan import SchemaInferenceRetry
from trailhouse.conversion.record_stream import ERROR_COLUMN, POSITION_COLUMN
from trailhouse.files.reader import read_file
from trailhouse.files.source_file import SourceFile

_LARGE_CHUNK_SIZE = 1 << 20
_LINE_BREAK = re.compile("\r\n?|\n")
_OPTION_VALUES = {
    "header": [0, 1, 2],
    "skip": [0, 1, 9],
    "footer": [0, 1, 9],
    "quote": ["none", "'"],
    "decimal": [".", ","],
    "null": ["", "a"],
    "encoding": ["cp1252", "utf-16", "utf-8-sig", "shift_jis"],
    "stored_types": [{"a": "bigint", "b": "date"}],
}
_EXCLUSIVE_OPTION_VALUES = [{"delimiter": [",", "space", "none", "\\", "0"]}, {"widths": [[1], [2, 3]]}]
_XML_TOKENS = [b"9", b"99999999", b"-", b"e308", b"<", b'"', b"Z"]
_WORKBOOK = build_workbook(
    [["id", "name", "day"], [1, "Ann", date(2024, 3, 4)], [2.5, "#N/A", timedelta(hours=30)], ["=3", True, None]]
)


class _Record(NamedTuple):
    """A record of a file. `values` maps source column names to values, and is None if the record is malformed."""

    position: int
    raw_text: str
    values: dict | None


def _read_records(content, chunk_size=_LARGE_CHUNK_SIZE, **options):
    records = []
    with tempfile.TemporaryDirectory() as directory, patch_chunk_size(chunk_size):
        path = Path(directory, "data")
        path.write_bytes(content.encode())
        with read_file(SourceFile(path, path.name), FileOptions(**options)) as stream:
            for batch in stream.batches:
                for row, raw_text in zip(batch.to_pylist(), stream.get_raw_records(batch), strict=True):
                    values = None
                    if not row[ERROR_COLUMN]:
                        values = {source_name: row[column] for column, source_name in stream.source_names.items()}
                    records.append(_Record(row[POSITION_COLUMN], raw_text, values))
    return records


def _format_csv(rng, rows, delimiter, quoting=csv.QUOTE_MINIMAL):
    """Return `rows` as CSV with a random line ending, which the last line may lack."""
    lines = []
    for row in rows:
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerow(row)
        lines.append(buffer.getvalue().removesuffix("\r\n"))
    line_ending = rng.choice(["\n", "\r\n", "\r"])
    return line_ending.join(lines) + rng.choice([line_ending, ""])


def fuzz_dialect_detection(rng):
    """With no options, the output of the `csv` module is either read exactly or reported as ambiguous."""
    names = [f"{rng.choice(['name', 'due date', 'größe'])} {letter}" for letter in "abcd"[: rng.randint(1, 4)]]
    rows = [(index + 1, *(f"x{generate_text(rng)}" for _ in names)) for index in range(rng.randint(1, 6))]
    delimiter = rng.choice(",;\t|")
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    table = _format_csv(rng, [["id", *names], *rows], delimiter, quoting)
    title = rng.choice(["", "", "Sales report\r\n\r\n"])
    content = (title + table).encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    with patch_chunk_size(rng.choice([7, 64, _LARGE_CHUNK_SIZE])):
        compress = rng.choice([bytes, gzip.compress])
        result = read_content(compress(content))
    assert_equal(result.rows, rows, content)
    assert_equal(result.rejects, [], content)


def fuzz_record_framing(rng):
    """Each nonempty line of a mutated file is in exactly one record, and valid records match the `csv` module's."""
    delimiter = rng.choice(",;\t")
    rows = [[generate_text(rng) for _ in range(3)] for _ in range(rng.randint(1, 6))]
    content = delimiter.join("abc") + "\n" + mutate_content(rng, _format_csv(rng, rows, delimiter))
    options = {"delimiter": delimiter, "skip": 0, "header": 1, "footer": 0}
    records = _read_records(content, **options)
    assert_equal(_read_records(content, rng.randint(1, 40), **options), records, content)

    remaining_lines = dict(enumerate(_LINE_BREAK.split(content)[1:], start=2))
    for record in records:
        for line_number, line in enumerate(_LINE_BREAK.split(record.raw_text), start=record.position):
            assert_equal(line, remaining_lines.pop(line_number, None), content)
        if record.values:
            [expected] = csv.reader([record.raw_text], delimiter=delimiter, strict=True)
            assert_equal([value or "" for value in record.values.values()], expected, content)
    for line in remaining_lines.values():
        assert_equal(line.replace('""', "").strip(f" \t\x1a{delimiter}"), "", content)


def fuzz_reader_options(rng):
    """Any bytes and options raise only `TrailhouseError`, and inferring types from a sample changes no result."""

    def generate_field():
        return generate_text(rng, rng.choice([TEXT_TOKENS, NUMBER_TOKENS]), max_tokens=2)

    rows = [[generate_field() for _ in range(rng.randint(1, 3))] for _ in range(5)]
    text = mutate_content(rng, _format_csv(rng, rows, rng.choice(",;\t| ")))
    content = text.encode(rng.choice(["utf-8"] * 5 + ["utf-16"]))
    if rng.random() < 0.1:
        content = mutate_content(rng, content, [b"\xff", b"\xc3", b"\0"])
    option_values = _OPTION_VALUES | rng.choice(_EXCLUSIVE_OPTION_VALUES)
    options = {name: rng.choice(values) for name, values in option_values.items() if rng.random() < 0.25}
    with patch_chunk_size(rng.choice([64, _LARGE_CHUNK_SIZE])), suppress(SchemaInferenceRetry):
        expected = read_content(content, **options)
        assert_equal(read_content(content, infer_from_all_rows=False, **options), expected, content, options)


def fuzz_fixed_width(rng):
    """Each line is sliced by character offsets, or is malformed if it is longer than the sum of the widths."""
    widths = [rng.randint(1, 4) for _ in range(rng.randint(1, 4))]
    lines = ["x" + generate_text(rng, [*'ab1 é😀\t",\0'], sum(widths) + 1) for _ in range(rng.randint(1, 6))]
    field_spans = list(itertools.pairwise(itertools.accumulate(widths, initial=0)))

    def split_line(line):
        if len(line.rstrip(" ")) > sum(widths):
            return None
        return [line[start:end].strip(" ") or None for start, end in field_spans]

    content = rng.choice(["\n", "\r\n"]).join(lines)
    records = _read_records(content, rng.randint(1, 40), widths=widths, header=0, footer=0, encoding="utf-8")
    actual = [record.values and list(record.values.values()) for record in records]
    assert_equal(actual, [split_line(line) for line in lines], lines, widths)


def _generate_json_value(rng, max_depth):
    generators = [
        lambda: generate_text(rng),
        lambda: rng.randint(-9, 10**25),
        lambda: rng.uniform(-1, 1) * 1e20,
        lambda: None,
        lambda: False,
    ]
    if max_depth > 0:
        generators.append(lambda: [_generate_json_value(rng, max_depth - 1) for _ in range(rng.randint(0, 2))])
        generators.append(lambda: _generate_json_object(rng, max_depth - 1))
    return rng.choice(generators)()


def _generate_json_object(rng, max_depth=2):
    key_count = rng.randint(0, 4)
    return {"k" + generate_text(rng, max_tokens=1): _generate_json_value(rng, max_depth) for _ in range(key_count)}


def _parse_json(text):
    """Parse `text`, with numbers as strings and objects as tuples of pairs, to preserve digits and duplicate keys."""
    return json.loads(text, parse_int=str, parse_float=str, object_pairs_hook=tuple)


def _check_json_record(record):
    """Assert that `record` has the values that Python parses from its text, or is malformed if that is no object."""
    _, raw_text, values = record
    try:
        pairs = _parse_json(raw_text)
        json.dumps(pairs, ensure_ascii=False).encode()  # Fails on an unpaired surrogate.
    except ValueError:
        assert values is None or re.search(r",\s*[]}]", raw_text), raw_text  # DuckDB accepts a trailing comma.
        return
    is_object = isinstance(pairs, tuple)
    if not is_object or len(dict(pairs)) < len(pairs):
        assert_equal(values, None, raw_text)
        return
    assert values is not None, raw_text
    # The reader names the column of an empty key `column_N`.
    empty_key_value = next((value for name, value in values.items() if name.startswith("column_")), None)
    for key, expected in pairs:
        actual = values[key] if key else empty_key_value
        if not isinstance(expected, str | None):
            actual = _parse_json(actual)
        assert_equal(actual, expected, raw_text, key)
    non_null_count = sum(value is not None for name, value in values.items() if name)
    assert_equal(non_null_count, sum(value is not None for _, value in pairs), raw_text)


def fuzz_json_lines(rng):
    """Each nonempty line is one record, which agrees with Python's parser."""
    lines = [json.dumps(_generate_json_object(rng), ensure_ascii=rng.random() < 0.5) for _ in range(rng.randint(1, 12))]
    lines = [mutate_content(rng, line) if rng.random() < 0.4 else line for line in lines]
    content = "\n".join(['{"k": 1}', *lines])
    records = _read_records(content, rng.choice([99, _LARGE_CHUNK_SIZE]))
    numbered_lines = enumerate(_LINE_BREAK.split(content), start=1)
    expected = [(line_number, line) for line_number, line in numbered_lines if line.strip(" \t\x1a")]
    assert_equal([(record.position, record.raw_text) for record in records], expected, content)
    for record in records:
        _check_json_record(record)


def fuzz_json_arrays(rng):
    """Each element of a valid array is one record, and every valid record agrees with Python's parser."""
    objects = [{"k": 1}, *(_generate_json_object(rng) for _ in range(rng.randint(0, 5)))]
    content = json.dumps(objects, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
    is_mutated = rng.random() >= 0.5
    if is_mutated:
        content = content[:9] + mutate_content(rng, content[9:])  # The format is detected from the prefix.
    records = _read_records(content, rng.choice([33, _LARGE_CHUNK_SIZE]))
    if not is_mutated:
        assert_equal([json.loads(record.raw_text) for record in records if record.values is not None], objects, content)
    for record in records:
        if record.values:
            _check_json_record(record)


def fuzz_binary_formats(rng):
    """A corrupted workbook, Parquet or Arrow file raises only `TrailhouseError`."""
    generate_file = _mutate_workbook_xml if rng.random() < 0.5 else _corrupt_random_bytes
    read_content(generate_file(rng))


def _mutate_workbook_xml(rng):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(_WORKBOOK)) as original, zipfile.ZipFile(buffer, "w") as mutated:
        mutated_member = rng.choice(["xl/worksheets/sheet1.xml"] * 9 + original.namelist())
        for member in original.namelist():
            content = original.read(member)
            if member == mutated_member:
                content = mutate_content(rng, content, _XML_TOKENS)
            mutated.writestr(member, content)
    return buffer.getvalue()


def _corrupt_random_bytes(rng):
    columns = {"id": [1, 2], "name": ["a", None], "nest": [[1], []]}
    table = pa.table(columns)
    arrow_buffer = io.BytesIO()
    with pa.ipc.new_file(arrow_buffer, table.schema) as writer:
        writer.write_table(table)
    content = bytearray(rng.choice([arrow_buffer.getvalue(), build_parquet(columns), _WORKBOOK]))
    for _ in range(rng.randint(1, 3)):
        content[rng.randrange(len(content))] = rng.choice([0, 1, 127, 255, rng.randrange(256)])
    return bytes(content)
