"""The AUDIT_LOG decoder."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import trailhouse
from trailhouse import FieldChange, LogError
from trailhouse.siebel.decoder import compute_fingerprints, decode_logs
from trailhouse.siebel.encoder import encode_log

EDGE_CASE_FRAGMENTS = ["2*C1", "3*", "0*", "*", "12", ",", "\r\n", "\0", " ", "é", "東", "😀"]
texts = st.text(min_size=1) | st.lists(st.sampled_from(EDGE_CASE_FRAGMENTS), min_size=1).map("".join)
values = st.none() | texts


@st.composite
def change_lists(draw):
    return [
        change
        for kind in draw(st.permutations(["column", "joined"]))
        for change in draw(st.lists(st.builds(FieldChange, texts, values, values, st.just(kind)), max_size=13))
    ]


def split_tokens(log):
    """Return the length-prefixed tokens of `log`, or None if a length is invalid."""
    tokens = []
    while log:
        length, separator, log = log.partition("*")
        if not (separator and length.isascii() and length.isdigit() and int(length) <= len(log)):
            return None
        tokens.append(log[: int(length)])
        log = log[int(length) :]
    return tokens


def decode_reference(log):
    """Decode `log`, whose lengths count characters, independently of the kernel. Return None if it is invalid."""
    tokens = split_tokens(log)
    if tokens is None:
        return None
    sections = {}
    while tokens:
        letter = tokens[0][:1]
        count = tokens[0][1:]
        if letter not in set("CNOJLK") - set(sections) or not count.isdigit() or int(count) >= len(tokens):
            return None
        section_end = int(count) + 1
        sections[letter] = [token or None for token in tokens[1:section_end]]
        tokens = tokens[section_end:]
    changes_by_letter = {}
    for kind, (name_letter, old_letter, new_letter) in {"column": "CON", "joined": "JKL"}.items():
        names = sections.get(name_letter, [])
        value_lists = [sections.get(letter, [None] * len(names)) for letter in (old_letter, new_letter)]
        if any(len(value_list) != len(names) for value_list in value_lists):
            return None
        if names and old_letter not in sections and new_letter not in sections:
            return None
        changes_by_letter[name_letter] = [
            FieldChange(*fields, kind) for fields in zip(names, *value_lists, strict=True)
        ]
    changes = [change for letter in sections for change in changes_by_letter.get(letter, [])]
    return changes or [FieldChange(None, None, None, None)]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("2*C19*STATUS_CD2*N13*Won2*O14*Open", [("STATUS_CD", "Open", "Won", "column")]),
        ("2*J15*Stage2*L10*2*K12*07", [("Stage", "07", None, "joined")]),
        ("2*C11*A2*N18*2*O11*x,", [("A", None, "2*O11*x,", "column")]),
        ("2*C11*A2*O13* \r\n", [("A", " \r\n", None, "column")]),
        ("2*C11*A2*N12*😀2*O10*", [("A", None, "😀", "column")]),
        ("2*C11*A2*N14*😀2*O10*", [("A", None, "😀", "column")]),
        ("", [(None, None, None, None)]),
        (None, [(None, None, None, None)]),
    ],
)
def test_decodes_known_logs(log, expected):
    assert trailhouse.decode(log) == [FieldChange(*fields) for fields in expected]


@pytest.mark.parametrize(
    ("log", "offset", "reason"),
    [
        ("2*C19*STATUS", 4, "ends before"),
        ("2*C11*é2*N11*x ", 14, "expected a length"),
        ("2*Z11*A", 0, "unknown section letter"),
        ("2*CC", 0, "section header"),
        ("2*C11*A2*N11*x2*N11*y", 14, "duplicate section"),
        ("2*C21*A1*B2*N11*x", 14, "one value for each"),
        ("2*C11*A", 7, "without its list"),
        ("9" * 40 + "*x", 0, "ends before"),
        (b"2*C11*\xff", 6, "not UTF-8"),
    ],
)
def test_invalid_log_reports_offset_and_reason(log, offset, reason):
    with pytest.raises(LogError, match=reason) as exc_info:
        trailhouse.decode(log)
    assert exc_info.value.offset == offset


@pytest.mark.parametrize("filler", ["x", "é"])
def test_reports_truncation_at_4000_characters(filler):
    with pytest.raises(LogError, match="cut at 4,000 characters"):
        trailhouse.decode(encode_log([FieldChange("NOTE", filler * 5000, "new")])[:4000])


def test_only_modify_requires_old_and_new_values():
    decoded = decode_logs(pa.array(["2*C11*A2*N11*x"] * 2), np.array([False, True]))
    assert (decoded.log_indexes.tolist(), decoded.errors[1].code) == ([0], "cut_short")


def test_fingerprint_is_stable():
    """Fingerprints are stored in the dedup index, so their formula must not change."""
    value = 7 * 0x100000001B3 % 2**64
    for byte in b"1-AB":
        value = (value ^ byte) * 0x100000001B3 % 2**64
    assert compute_fingerprints(pa.array([7]), pa.array(["1-AB"])).view(np.uint64).tolist() == [value]


@settings(max_examples=300)
@given(change_lists(), st.sampled_from(["characters", "utf-16", "utf-8"]))
def test_encode_decode_round_trip(changes, unit):
    log = encode_log(changes, unit)
    # The decoder tries character lengths first, so skip a log that has a different valid parse in that unit.
    assume(changes and (unit == "characters" or decode_reference(log) in (None, changes)))
    assert trailhouse.decode(log) == changes


@st.composite
def corrupted_logs(draw, noise):
    log = encode_log(draw(change_lists())).encode()
    start = draw(st.integers(0, len(log)))
    inserted_bytes = draw(noise)
    deleted_count = draw(st.integers(0, 4) | st.just(len(log)))
    return log[:start] + inserted_bytes + log[start + deleted_count :]


@settings(max_examples=300)
@given(st.lists(st.none() | st.binary() | corrupted_logs(st.binary(max_size=3)), max_size=6), st.integers(0, 2))
def test_arbitrary_bytes_decode_or_fail_per_row(logs, slice_offset):
    array = pa.array(logs, pa.binary()).view(pa.string())[slice_offset:]
    decoded = decode_logs(array)
    assert sorted([*set(decoded.log_indexes.tolist()), *decoded.errors]) == list(range(len(array)))
    assert all(0 <= error.offset <= len(logs[slice_offset + row]) for row, error in decoded.errors.items())
    assert decode_logs(array, emit_fields=False).errors == decoded.errors


@settings(max_examples=300)
@given(corrupted_logs(st.text("0123*CNOJLK", max_size=3).map(str.encode)))
def test_kernel_matches_reference_decoder(data):
    log = bytes(byte if byte < 128 else ord("?") for byte in data).decode()
    expected = decode_reference(log)
    if expected is None:
        with pytest.raises(LogError):
            trailhouse.decode(log)
    else:
        assert trailhouse.decode(log) == expected


def test_kernel_passes_bounds_checks(tmp_path):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "pytest", __file__, "-q", "-p", "no:cacheprovider", "-k", "not bounds_checks"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
