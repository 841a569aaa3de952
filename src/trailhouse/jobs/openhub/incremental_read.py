"""Selects the requests to read from an open hub table: those whose checksum has changed since the last read.

A partly written request is therefore read again, in whatever order its packages arrive, and a finished one is not.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

import pyarrow as pa

from trailhouse.conversion.casts import convert_to_text
from trailhouse.core import column_types
from trailhouse.core.errors import UsageError
from trailhouse.engines.base.source import SourceColumn, SourceDatabase, SourceTable
from trailhouse.jobs.checksums import compute_checksums
from trailhouse.jobs.incremental_cursor import NULL_DAY, CursorColumn
from trailhouse.jobs.openhub.sort_keys import normalize_request_ids
from trailhouse.jobs.openhub.state import RequestChecksum

# With more requests than this, the state would be too large, so every run reads the entire table.
_MAX_CHECKSUMS = 50_000
# Oracle allows 1,000 values in an IN list.
_MAX_IN_LIST_VALUES = 500
# The names that the request column can have in `requests_table`.
_REQUEST_COLUMN_NAMES = ("ohrequid", "request", "request_id", "requid")


@dataclass(frozen=True)
class RequestRead:
    """The rows to read from an open hub table.

    Attributes:
        condition: The SQL condition that selects them, or None for all rows.
        row_count: Their number, or 0 if it is unknown.
        checksums: The checksums to store once they are loaded.
    """

    condition: str | None
    row_count: int
    checksums: list[RequestChecksum]


def plan_request_read(
    source: SourceDatabase,
    table: SourceTable,
    request_column: str,
    requests_table: str | None,
    last_checksums: Sequence[RequestChecksum],
) -> RequestRead:
    """Compare `table` with `last_checksums`. If `requests_table` is set, ignore the requests that it does not list."""
    column = table.columns[request_column]
    finished_requests = None
    if requests_table:
        finished_requests = _read_finished_requests(source, source.get_table(requests_table), request_column)
    is_grouped_by_day = column_types.is_date_or_timestamp(column.type.type) and not requests_table
    group_expression = source.build_day_expression(column) if is_grouped_by_day else column.select_expression

    checksums: list[RequestChecksum] = []
    table_row_count = 0
    # All columns are hashed, so that a rejected record is read again once it is corrected.
    for batch in compute_checksums(source, table, list(table.columns.values()), [group_expression], None):
        groups, row_counts, hash_sums = (
            convert_to_text(array, errors="replace").to_pylist() for array in batch.columns
        )
        request_ids = normalize_request_ids(batch[0]).to_pylist()
        for group, request_id, row_count, hash_sum in zip(groups, request_ids, row_counts, hash_sums, strict=True):
            table_row_count += int(row_count)
            # A record without a request can never be listed as finished. It is read so that it is rejected.
            if finished_requests is None or request_id is None or request_id in finished_requests:
                checksums.append((group, int(row_count), int(hash_sum) % 2**64))
        if finished_requests is None and len(checksums) > _MAX_CHECKSUMS:
            return RequestRead(None, 0, [])

    unchanged_checksums = set(last_checksums)
    changed_checksums = [checksum for checksum in checksums if checksum not in unchanged_checksums]
    changed_row_count = sum(row_count for _, row_count, _ in changed_checksums)
    if changed_row_count == table_row_count:
        return RequestRead(None, changed_row_count, checksums)
    changed_groups = [group for group, _, _ in changed_checksums]
    if is_grouped_by_day:
        condition = CursorColumn(source, table, column).build_days_condition(
            [day or NULL_DAY for day in changed_groups]
        )
    else:
        condition = _build_membership_condition(source, column, changed_groups)
    return RequestRead(condition, changed_row_count, checksums)


def _read_finished_requests(source: SourceDatabase, table: SourceTable, request_column: str) -> set[str]:
    """Return the normalized request ids that `table` lists."""
    candidates = [name for name in (request_column, *_REQUEST_COLUMN_NAMES) if name in table.columns]
    if not candidates and len(table.columns) > 1:
        raise UsageError(
            f"requests_table {table.display_name} has several columns, and none is named {request_column.upper()}. Set "
            "it to a view that lists the finished requests in a column of that name."
        )
    column = table.columns[(candidates or list(table.columns))[0]]
    batches = source.stream_query([column.select_expression], f"FROM {table.sql}")
    return {request_id for batch in batches for request_id in normalize_request_ids(batch[0]).drop_null().to_pylist()}


def _build_membership_condition(source: SourceDatabase, column: SourceColumn, values: Sequence[str | None]) -> str:
    """Return a condition that `column` has one of `values`."""
    data_type = column.type.type
    # An untyped column may hold numbers or text, so it is compared with both.
    is_untyped = pa.types.is_null(data_type)
    literals = []
    for value in values:
        if value is None:
            continue
        # Some engines compare a number with a quoted number as floats.
        is_numeric = value.isascii() and value.isdigit() and (column_types.is_number(data_type) or is_untyped)
        if is_numeric:
            literals.append(value)
        if is_untyped or not is_numeric:
            literals.append(source.format_literal(value, data_type))
    literal_lists = batched(literals, _MAX_IN_LIST_VALUES, strict=False)
    conditions = [f"{column.sql} IN ({', '.join(literal_list)})" for literal_list in literal_lists]
    if None in values:
        conditions.append(f"{column.sql} IS NULL")
    return " OR ".join(conditions) or "1 = 0"
