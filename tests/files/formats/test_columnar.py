"""Tests of the Parquet and Arrow readers."""

import io
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.files.support import build_parquet, read_content
from trailhouse.core.errors import SourceError


def test_preserves_values_of_unsupported_types():
    columns = {
        "unsigned": pa.array([2**64 - 1], pa.uint64()),
        "wide": pa.array([Decimal("1" * 45)], pa.decimal256(50, 0)),
        "zoned": pa.array([5], pa.timestamp("s", "Europe/Paris")),
        "coded": pa.array(["007"]).dictionary_encode(),
        "nested": [{"a": [1, None]}],
    }
    timestamp = datetime(1970, 1, 1, 0, 0, 5, tzinfo=UTC)
    assert read_content(build_parquet(columns)).rows == [(2**64 - 1, "1" * 45, timestamp, "007", '{"a": [1, null]}')]


def test_reads_and_validates_arrow_file():
    content = io.BytesIO()
    table = pa.table({"Name": pa.array(["first", "second"], pa.large_string())})
    with pa.ipc.new_file(content, table.schema) as writer:
        writer.write_table(table)
    assert read_content(content.getvalue()).rows == [("first",), ("second",)]
    with pytest.raises(SourceError, match="corrupt"):
        read_content(content.getvalue().replace((5).to_bytes(8, "little"), (99).to_bytes(8, "little")))


def test_never_truncates_nanoseconds():
    content = build_parquet({"at": pa.array([1000, 1001], pa.timestamp("ns"))})
    assert read_content(content).rejected_records == [(2, '{"at": "1970-01-01 00:00:00.000001001"}')]
    assert read_content(content, columns={"at": "text"}).rows[1] == ("1970-01-01 00:00:00.000001001",)


@pytest.mark.parametrize(("column_count", "message"), [(0, "is empty"), (1501, "over the limit")])
def test_limits_column_count(column_count, message):
    with pytest.raises(SourceError, match=message):
        read_content(build_parquet({f"c{number}": [1] for number in range(column_count)}))
