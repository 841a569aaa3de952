"""The local row hash is stored, so it must equal its specification."""

import hashlib

import pyarrow as pa

from trailhouse.jobs.checksums import hash_rows_locally


def test_local_row_hash_is_md5_of_length_prefixed_values():
    columns = [pa.array(["é", "", None]), pa.array([b"\xff\x00", None, b"N"])]
    encoded_rows = [b"2:\xc3\xa92:\xff\x00", b"0:N", b"N1:N"]
    expected = [int(hashlib.md5(row, usedforsecurity=False).hexdigest()[:15], 16) for row in encoded_rows]
    assert hash_rows_locally(columns).to_pylist() == expected
