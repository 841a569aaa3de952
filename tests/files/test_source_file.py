"""Tests of every format under every compression, both intact and corrupt."""

import bz2
import gzip
import io
import zipfile
from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files.support import build_parquet, build_workbook, patch_chunk_size, read_content
from trailhouse.core.errors import SourceError
from trailhouse.files import source_file
from trailhouse.files.source_file import SourceFile

ROWS = [(n, f"é{n}") for n in range(200)]


def build_zip(*contents):
    compressed = io.BytesIO()
    with zipfile.ZipFile(compressed, "w", zipfile.ZIP_DEFLATED) as archive:
        for number, content in enumerate(contents):
            archive.writestr(zipfile.ZipInfo(f"directory/{number}"), content, zipfile.ZIP_DEFLATED)
    return compressed.getvalue()


COMPRESSORS = {
    "gzip": lambda content: gzip.compress(content, mtime=0),
    "zstd": lambda content: pa.compress(content, "zstd", asbytes=True),
    "bz2": bz2.compress,
    "zip": build_zip,
}
CSV = "".join(f"{id_},{name}\n" for id_, name in [("id", "name"), *ROWS])
FORMATS = {
    "csv": (CSV.encode(), {}),
    "utf-16": (CSV.encode("utf-16"), {}),
    "fixed": ("".join(f"{id_:3}{name}\n" for id_, name in [("id", "name"), *ROWS]).encode(), {"widths": [3, 4]}),
    "jsonl": ("".join(f'{{"id": {id_}, "name": "{name}"}}\n' for id_, name in ROWS).encode(), {}),
    "xlsx": (build_workbook([("id", "name"), *ROWS]), {}),
    "parquet": (build_parquet({"id": [id_ for id_, _ in ROWS], "name": [name for _, name in ROWS]}), {}),
}


@pytest.mark.parametrize("compression", COMPRESSORS)
@pytest.mark.parametrize("format_", FORMATS)
def test_reads_compressed_file_and_refuses_truncated_one(format_, compression):
    content, options = FORMATS[format_]
    compressed = COMPRESSORS[compression](content)
    with patch_chunk_size(1000):
        assert read_content(compressed, **options).rows == ROWS
        for truncated_size in (len(compressed) // 2, len(compressed) - 1):
            with pytest.raises(SourceError, match="truncated or corrupt"):
                read_content(compressed[:truncated_size], **options)


@pytest.mark.parametrize("compression", ["gzip", "zstd", "bz2"])
def test_reads_concatenated_streams(compression):
    assert read_content(COMPRESSORS[compression](b"a,b\n1,2\n") + COMPRESSORS[compression](b"3,4\n")).rows == [
        (1, 2),
        (3, 4),
    ]


def test_refuses_zip_with_several_members():
    with pytest.raises(SourceError, match="contains 2 files"):
        read_content(build_zip(b"a\n1\n", b"a\n2\n"))


def test_detects_decompression_bomb_early(tmp_path):
    path = tmp_path / "bomb"
    path.write_bytes(COMPRESSORS["zstd"](b"1,2\n" * (4 << 20)) * 65)
    byte_count = 0
    with (
        pytest.raises(SourceError, match="decompresses to over 1,024 MiB"),
        SourceFile(path, "bomb").open_decompressed() as stream,
    ):
        while chunk := stream.read(1 << 20):
            byte_count += len(chunk)
    assert byte_count < 32 << 20


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_allows_high_compression_ratio_up_to_size_limit(compression, monkeypatch):
    compressed = COMPRESSORS[compression](b"a,b\n" + (b"1," + b"x" * 4000 + b"\n") * 100)
    monkeypatch.setattr(source_file, "CHUNK_BYTES", 1000)
    assert len(read_content(compressed).rows) == 100
    monkeypatch.setattr(source_file, "_MAX_DECOMPRESSED_BYTES", 1000)
    with pytest.raises(SourceError, match="decompress it first"):
        read_content(compressed)


FRAGMENTS = [
    *(bytes([byte]) for byte in b'ab01 ,;.-"\r\n\t\0\xff{}[]:'),
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b'{"a":',
    b"NA",
    b"1e9",
]
FRAGMENTS += [b"2024-03-04", b"03/04/24", b" 10:15", b"a,b\n", b"Total", b"sep=", b"PAR1", b"PK\x03\x04", b"\x1f\x8b"]
OPTIONS = [{}, {}, {"header": False}, {"header": 2}, {"skip": 1}, {"footer": 1}, {"widths": [2, 3]}, {"decimal": ","}]
OPTIONS += [{"delimiter": " "}, {"quote": "none"}, {"encoding": "cp1252"}, {"encoding": "utf-16"}, {"null": "a"}]


def assert_reads_or_raises_source_error(content, options):
    with suppress(SourceError):
        result = read_content(content, **options)
        assert all(len(row) == len(result.types) for row in result.rows)
        assert all(position > 0 and reason and raw for position, reason, raw in result.rejects)


@settings(max_examples=200)
@given(
    st.lists(st.sampled_from(FRAGMENTS), max_size=25).map(b"".join) | st.binary(),
    st.sampled_from(OPTIONS),
    st.integers(1, 40),
)
def test_arbitrary_bytes_raise_only_source_error(content, options, chunk_size):
    with patch_chunk_size(chunk_size):
        assert_reads_or_raises_source_error(content, options)


@settings(max_examples=150)
@given(
    st.sampled_from(list(FORMATS)), st.sampled_from([None, *COMPRESSORS]), st.integers(0, 10_000), st.integers(1, 255)
)
def test_corrupt_byte_raises_only_source_error(format_, compression, offset, xor_mask):
    content, options = FORMATS[format_]
    corrupted = bytearray(COMPRESSORS[compression](content) if compression else content)
    corrupted[-offset % len(corrupted)] ^= xor_mask
    assert_reads_or_raises_source_error(bytes(corrupted), options)
