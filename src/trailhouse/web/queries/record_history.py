"""The history of one record: its events, its state at a point in time, and the series of its numeric fields."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, time
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from trailhouse.conversion.casts import convert_to_text
from trailhouse.core.errors import UsageError
from trailhouse.core.time_arguments import TimeArgument, parse_time_argument
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.siebel.history import compute_state_as_of, query_record_changes
from trailhouse.jobs.tables.history import query_row_history
from trailhouse.siebel.marts.reports.context import list_trail_jobs
from trailhouse.siebel.marts.sql_casts import NUMBER_PATTERN
from trailhouse.warehouse.key_lookup import get_record_key
from trailhouse.warehouse.table import JobTable
from trailhouse.web.queries.common import NotFoundError, is_trail_table
from trailhouse.web.queries.pagination import Page, paginate_list
from trailhouse.web.queries.search import get_keyed_table

MAX_SERIES = 6
MAX_POINTS = 200
_EVENTS_PER_PAGE = 25
# The column that each label column of a trail replaces.
_COLUMNS_BY_LABEL_COLUMN = {"login": "user_id", "old_label": "old_value", "new_label": "new_value"}

type Point = tuple[datetime, str | None]


@dataclass(frozen=True)
class ValueChange:
    field: str
    old_value: str | None
    new_value: str | None


@dataclass(frozen=True)
class RecordEvent:
    """One operation on a record. `effective_at` is the earliest `as_of` at which the record's state includes it."""

    changed_at: datetime | None
    effective_at: datetime | None
    changed_by: str | None
    operation: str | None
    audit_sid: int
    changes: list[ValueChange]
    buscomp: str | None = None


@dataclass(frozen=True)
class FieldValue:
    field: str
    value: str | None
    buscomp: str | None = None


@dataclass(frozen=True)
class NumericSeries:
    """The last `MAX_POINTS` values of a field that has held only numbers. They are kept as text, to stay exact."""

    field: str
    points: list[Point]


@dataclass(frozen=True)
class RecordHistory:
    """The data of a record's page.

    Attributes:
        as_of: The time of `state`, or None for now. It is source time if `is_trail`, and otherwise load time in UTC.
        events: Newest first.
        notes: Remarks for the reader, such as why `state` is empty.
    """

    job: str
    key: dict[str, str]
    is_trail: bool
    buscomps: list[str]
    as_of: datetime | None
    state: list[FieldValue]
    events: Page[RecordEvent]
    series: list[NumericSeries]
    notes: list[str]


class _RecordData(NamedTuple):
    events: list[RecordEvent]
    state: list[FieldValue]
    notes: list[str]


def get_record_history(
    warehouse: Warehouse, job: str, key_values: Sequence[str], as_of: TimeArgument | None = None, page_number: int = 1
) -> RecordHistory:
    """Return the history of the record with `key_values`. An `as_of` that is a date or a second means its end."""
    table = get_keyed_table(warehouse, job)
    assert table.metadata is not None
    key_columns = get_record_key(table)
    if len(key_values) != len(key_columns):
        raise UsageError(f"The key of {job} is {', '.join(key_columns)}. Give one value for each, in that order.")
    as_of_time = None if as_of is None else _parse_as_of(as_of)
    is_trail = is_trail_table(table.metadata)
    read_record = _read_trail_record if is_trail else _read_table_record
    events, state, notes = read_record(warehouse, table, key_values, as_of_time or datetime.max)
    if not events and not state:
        raise NotFoundError(f"{job} holds no history of a record with the key {', '.join(key_values)}.")
    page = paginate_list(events[::-1], page_number, _EVENTS_PER_PAGE)
    if not is_trail:
        page = replace(page, rows=_add_load_times(warehouse, page.rows))
    buscomps = sorted({event.buscomp for event in events if event.buscomp})
    return RecordHistory(
        job=job,
        key=dict(zip(key_columns, key_values, strict=True)),
        is_trail=is_trail,
        buscomps=buscomps,
        as_of=as_of_time,
        state=state,
        events=page,
        series=_build_numeric_series(events, include_buscomp=len(buscomps) > 1),
        notes=notes,
    )


def _parse_as_of(as_of: TimeArgument) -> datetime:
    parsed = parse_time_argument(as_of)
    return parsed.replace(microsecond=parsed.microsecond or time.max.microsecond)


def _read_trail_record(
    warehouse: Warehouse, table: JobTable, key_values: Sequence[str], as_of: datetime
) -> _RecordData:
    has_labels = table.name in list_trail_jobs(warehouse)
    changes = query_record_changes(warehouse, table, key_values, labelled=has_labels).to_arrow()
    if has_labels:
        changes = changes.drop_columns(list(_COLUMNS_BY_LABEL_COLUMN.values())).rename_columns(_COLUMNS_BY_LABEL_COLUMN)
    rows = changes.to_pylist()
    get_field_key = itemgetter("buscomp_name", "field_name")
    field_labels = {get_field_key(row): row.get("field_label", row["field_name"]) for row in rows}

    events = []
    get_event_key = itemgetter("audit_row_id", "operation_dt", "user_id", "operation_cd", "audit_sid", "buscomp_name")
    for (_, changed_at, changed_by, operation, audit_sid, buscomp), event_rows in groupby(rows, get_event_key):
        value_changes = [
            ValueChange(field_labels[get_field_key(row)], row["old_value"], row["new_value"])
            for row in event_rows
            if row["field_name"]
        ]
        events.append(RecordEvent(changed_at, changed_at, changed_by, operation, audit_sid, value_changes, buscomp))

    notes: list[str] = []
    state = [
        FieldValue(field_labels[get_field_key(row)], row["value"], row["buscomp_name"])
        for row in compute_state_as_of(rows, as_of, notes)
    ]
    return _RecordData(events, state, notes)


def _read_table_record(
    warehouse: Warehouse, table: JobTable, key_values: Sequence[str], as_of: datetime
) -> _RecordData:
    field_changes = query_row_history(warehouse, table, key_values, None)
    # The names of these columns depend on the names of the key columns, so they are read by position.
    rows = (list(row.values())[len(key_values) :] for row in field_changes)
    events = []
    for (audit_sid, changed_at, changed_by, operation), event_rows in groupby(rows, itemgetter(0, 1, 2, 3)):
        value_changes = [ValueChange(field, old, new) for *_, field, old, new in event_rows if field]
        events.append(RecordEvent(changed_at, None, changed_by, operation, audit_sid, value_changes))

    try:
        row_as_of = query_row_history(warehouse, table, key_values, as_of)
    except UsageError as error:  # The history at `as_of` has been pruned.
        return _RecordData(events, [], [str(error)])
    state = [
        FieldValue(name, convert_to_text(batch[name], errors="backslashreplace")[0].as_py())
        for batch in row_as_of.batches()
        for name in table.public_columns
    ]
    notes = list(field_changes.notes)
    if not state:
        notes.append("The row has been deleted." if as_of == datetime.max else f"{table.name} held no such row then.")
    return _RecordData(events, state, notes)


def _add_load_times(warehouse: Warehouse, events: Sequence[RecordEvent]) -> list[RecordEvent]:
    """Return `events` with `effective_at` set to the start time of their loads."""
    audit_sids = ", ".join(str(event.audit_sid) for event in events) or "NULL"
    query = f"SELECT audit_sid, started_at FROM {warehouse.names.loads} WHERE audit_sid IN ({audit_sids})"
    start_times = dict(warehouse.fetch_all(query))
    return [replace(event, effective_at=start_times.get(event.audit_sid)) for event in events]


def _build_numeric_series(events: Sequence[RecordEvent], *, include_buscomp: bool) -> list[NumericSeries]:
    """Return the series of the `MAX_SERIES` numeric fields that changed most often."""
    points_by_field: dict[str, list[Point]] = defaultdict(list)
    for event in events:
        if event.changed_at is None:
            continue
        for change in event.changes:
            points = points_by_field[f"{event.buscomp}: {change.field}" if include_buscomp else change.field]
            if not points and change.old_value is not None:
                points.append((event.changed_at, change.old_value))
            points.append((event.changed_at, change.new_value))
    all_series = [
        NumericSeries(field, points[-MAX_POINTS:]) for field, points in points_by_field.items() if _is_plottable(points)
    ]
    return sorted(all_series, key=lambda series: -len(series.points))[:MAX_SERIES]


def _is_plottable(points: Sequence[Point]) -> bool:
    """Return whether `points` have at least two values, and all values are numbers."""
    values = [value for _, value in points if value is not None]
    return len(values) > 1 and all(re.fullmatch(NUMBER_PATTERN, value) for value in set(values))
