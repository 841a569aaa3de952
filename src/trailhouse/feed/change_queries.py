"""The query for each pull mode. All read `T_changes` for a range of requests, whose rows never change."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from trailhouse.core import column_types
from trailhouse.core.errors import UsageError
from trailhouse.core.identifiers import quote_identifier, quote_identifiers, resolve_column_name
from trailhouse.core.table_names import TableNames, format_view_names
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.feed.model import CHANGE_METADATA_SCHEMA, PullRequest
from trailhouse.warehouse.table import JobTable

ROW_ID_KEY = ("_row_id",)
# Whether a change removes a row version: a before image or a reverse image. See `RecordMode` for the values.
_IS_REMOVAL = "_recordmode IN ('X', 'R')"
_STORED_RECORD_MODE = "c._recordmode"


@dataclass(frozen=True)
class _Selection:
    """The parts of a pull's query that depend on its mode. `source` follows FROM, and names the changes `c`."""

    source: str
    record_mode: str = _STORED_RECORD_MODE
    audit_sid: str = "c.audit_sid"
    order: str = "c.audit_sid, c._seq"


def get_identity_columns(table: JobTable, request: PullRequest) -> tuple[str, ...]:
    """Return the columns by which the consumer identifies a row."""
    if table.metadata and table.metadata.key and not request.by_row_id:
        return tuple(table.metadata.key)
    return ROW_ID_KEY


def build_request_range_subquery(names: TableNames, job: str, first_sid: int, last_sid: int) -> str:
    return f"(SELECT * FROM {names.qualify_changes_view(job)} WHERE audit_sid BETWEEN {first_sid} AND {last_sid})"


def build_empty_query() -> str:
    """Return a query with no rows and only the metadata columns, for a job that has no table yet."""
    columns = ", ".join(
        f"CAST(NULL AS {column_types.format_sql_type(column.type)}) AS {column.name}"
        for column in CHANGE_METADATA_SCHEMA
    )
    return f"SELECT {columns} LIMIT 0"


def build_changes_query(
    warehouse: Warehouse, table: JobTable, request: PullRequest, first_sid: int, last_sid: int
) -> str:
    """Return a query for the changes of the requests `first_sid` to `last_sid`, or for a snapshot as of `last_sid`."""
    selection = _build_selection(warehouse.names, table, request, first_sid, last_sid)
    if selection.record_mode == _STORED_RECORD_MODE:
        change_type = "c._change_type"
    else:
        change_type = (
            f"CASE {selection.record_mode} WHEN 'N' THEN 'insert' WHEN 'R' THEN 'delete' ELSE 'update_postimage' END"
        )
    _, changes_view = format_view_names(table.name)
    view_schema = warehouse.get_schema(changes_view) or pa.schema([])
    columns = [column for column in view_schema if column.name.lower() not in CHANGE_METADATA_SCHEMA.names]
    signed_columns = _resolve_signed_columns(table, columns, request.signed)
    values = ", ".join(
        _build_signed_value(column) if column.name in signed_columns else f"c.{quote_identifier(column.name)}"
        for column in columns
    )
    return f"""
        SELECT {values}, c._row_id, CAST({selection.audit_sid} AS bigint) AS audit_sid, c._seq,
               CAST({selection.record_mode} AS text) AS _recordmode, {change_type} AS _change_type,
               c._changed_at, c._changed_by
        FROM {selection.source} ORDER BY {selection.order}
    """


def _build_selection(
    names: TableNames, table: JobTable, request: PullRequest, first_sid: int, last_sid: int
) -> _Selection:
    if request.snapshot:
        source = f"""
            {names.qualify_changes_view(table.name)} c
            WHERE c.audit_sid <= {last_sid} AND c._recordmode IN ('N', '') AND NOT EXISTS (
                SELECT 1 FROM {table.past} p WHERE p._row_id = c._row_id AND p._closed_sid <= {last_sid}
            )
        """
        return _Selection(source, record_mode="'N'", audit_sid=str(last_sid), order="c._seq")

    key = get_identity_columns(table, request)
    changes = build_request_range_subquery(names, table.name, first_sid, last_sid)
    if request.mode == "all":
        return _Selection(f"{changes} c")
    if request.mode == "latest":
        # A row that was both inserted and deleted in the range is still sent as deleted, because the consumer may have
        # it from a pull that it never acknowledged.
        source = f"""
            {changes} c JOIN (
                SELECT max(_seq) AS _seq, min(_seq) = min(_seq) FILTER (WHERE {_IS_REMOVAL}) AS existed
                FROM {changes} r GROUP BY {quote_identifiers(key)}
            ) net ON net._seq = c._seq
        """
        return _Selection(source, f"CASE WHEN c.{_IS_REMOVAL} THEN 'R' WHEN net.existed THEN '' ELSE 'N' END")
    if key == ROW_ID_KEY:
        # Without a key, only the before image identifies the updated row, so an update becomes a delete and an insert.
        return _Selection(
            f"{changes} c", "CASE c._recordmode WHEN 'X' THEN 'R' WHEN '' THEN 'N' ELSE c._recordmode END"
        )
    return _Selection(f"{changes} c WHERE c._recordmode <> 'X'")


def _resolve_signed_columns(table: JobTable, columns: Sequence[pa.Field], requested_names: Sequence[str]) -> set[str]:
    """Return the columns to negate. Those that have only held NULL have no type yet, and are skipped."""
    assert table.metadata is not None
    types = {column.name: column.type for column in columns}
    names = {resolve_column_name(name, types, "signed") for name in requested_names} - set(
        table.metadata.untyped_columns
    )
    advice = "List only numeric columns that are not part of the key."
    for name in sorted(names):
        if name in table.metadata.key:
            raise UsageError(f"signed names {name}, which is part of the key. {advice}")
        if not column_types.is_number(types[name]):
            raise UsageError(f"signed names {name}, which is {column_types.format_sql_type(types[name])}. {advice}")
    return names


def _build_signed_value(column: pa.Field) -> str:
    """Return the select item for `column`, negated in the changes that remove a row version."""
    name = quote_identifier(column.name)
    # The negation of an integer type's minimum does not fit in that type.
    type_name = "bigint" if pa.types.is_integer(column.type) else column_types.format_sql_type(column.type)

    def build_cast(expression: str) -> str:
        # Field metadata marks a numeric column of unlimited precision, which a cast could overflow.
        return expression if column.metadata else f"CAST({expression} AS {type_name})"

    signed_value = f"CASE WHEN c.{_IS_REMOVAL} AND c.{name} <> 0 THEN -{build_cast(f'c.{name}')} ELSE c.{name} END"
    return f"{build_cast(signed_value)} AS {name}"
