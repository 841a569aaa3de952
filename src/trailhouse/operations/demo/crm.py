"""One year of a synthetic sales pipeline, as a Siebel audit trail."""

import csv
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trailhouse.operations.demo.database import create_sqlite_database, insert_rows
from trailhouse.siebel.change import FieldChange
from trailhouse.siebel.encoder import encode_log


class _Stage(NamedTuple):
    name: str
    win_percent: int
    typical_days: int
    loss_rate: float


@dataclass(frozen=True)
class _Event:
    time: datetime
    record_id: str
    user_id: str
    operation: str
    log: str | None


_START_TIME = datetime(2025, 1, 6, 9)
_END_TIME = datetime(2025, 12, 19, 18)
_OPPORTUNITY_COUNT = 240
_STAGE_FIELD = "Sales Stage"
_STAGES = [
    _Stage("Prospecting", win_percent=10, typical_days=9, loss_rate=0.12),
    _Stage("Qualification", win_percent=25, typical_days=14, loss_rate=0.15),
    _Stage("Proposal", win_percent=50, typical_days=21, loss_rate=0.15),
    _Stage("Negotiation", win_percent=75, typical_days=16, loss_rate=0.2),
]
_REGIONS = ["North", "South", "East", "West", "Zürich", "São Paulo"]
_PRODUCTS = ["fleet renewal", "support, 3 years", "pilot", "data centre move", "licences, tier 2*"]
_USERS = [f"1-U{number:02}" for number in range(1, 9)]
_REMOTE_USER = _USERS[-1]

_CREATE_TABLE_SQL = """
    CREATE TABLE S_AUDIT_ITEM (
        ROW_ID VARCHAR(15) PRIMARY KEY, ITEM_IDEN_NUM INTEGER NOT NULL, BUSCOMP_NAME VARCHAR(75) NOT NULL,
        TBL_NAME VARCHAR(30), RECORD_ID VARCHAR(15) NOT NULL, OPERATION_CD VARCHAR(30) NOT NULL, OPERATION_DT TIMESTAMP,
        USER_ID VARCHAR(15) NOT NULL, DB_LAST_UPD TIMESTAMP, AUDIT_LOG CLOB
    )
"""


def write_crm_database(path: Path, export_path: Path) -> tuple[str, str]:
    """Write the database to `path` and its CSV export to `export_path`, unless `path` exists.

    Return the id of an opportunity that was won, and a date halfway through its history.
    """
    rng = random.Random(8)
    record_ids = [_format_row_id(60_000 + 7 * index) for index in range(_OPPORTUNITY_COUNT)]
    histories = [list(_generate_history(rng, record_id)) for record_id in record_ids]
    if not path.exists():
        loss_events = [history[-1] for history in histories if "Closed Lost" in (history[-1].log or "")]
        events = [event for history in histories for event in history] + _build_malformed_events(loss_events)
        _write_events(sorted(events, key=lambda event: event.time), path, export_path)
    won_history = next(history for history in histories if "Closed Won" in (history[-1].log or ""))
    middle_event = won_history[len(won_history) // 2]
    return middle_event.record_id, f"{middle_event.time + timedelta(days=1):%Y-%m-%d}"


def _generate_history(rng: random.Random, record_id: str) -> Iterator[_Event]:
    """Yield the events of one opportunity, until it is closed or _END_TIME is reached."""
    time = _advance_time(rng, _START_TIME, rng.uniform(0, 320))
    user_id = rng.choice(_USERS)
    duration_factor = 0.7 + 0.1 * _USERS.index(user_id)
    current_values: dict[str, str] = {}

    def record_change(operation: str, stage_name: str | None = None, **new_values: str) -> _Event:
        if stage_name:
            new_values[_STAGE_FIELD] = stage_name
        changes = [
            FieldChange(field, current_values.get(field), value, "joined" if field == _STAGE_FIELD else "column")
            for field, value in new_values.items()
        ]
        current_values.update(new_values)
        log = encode_log(changes, include_old_values=operation == "Modify")
        return _Event(time, record_id, user_id, operation, log)

    revenue = rng.randrange(8, 400) * 500
    name = f"{rng.choice(_REGIONS)}: {rng.choice(_PRODUCTS)}"
    yield record_change(
        "New Record", _STAGES[0].name, NAME=name, STATUS_CD="Open", SUM_WIN_PROB="10", SUM_REVN_AMT=str(revenue)
    )
    for stage, next_stage in zip(_STAGES, [*_STAGES[1:], None], strict=True):
        if rng.random() < 0.3:
            time = _advance_time(rng, time, rng.uniform(1, 4))
            if time < _END_TIME:
                revenue += rng.choice([-6, -2, 3, 8]) * 250
                yield record_change("Modify", SUM_REVN_AMT=f"{revenue}.50")
        if rng.random() < 0.15:
            time = _advance_time(rng, time, 1)
            if time < _END_TIME:
                yield _Event(time, record_id, user_id, "Associate", None)
        time = _advance_time(rng, time, rng.lognormvariate(0, 0.6) * stage.typical_days * duration_factor)
        if time >= _END_TIME:
            return
        if rng.random() < stage.loss_rate:
            yield record_change("Modify", "Closed Lost", STATUS_CD="Lost", SUM_WIN_PROB="0")
            return
        if next_stage:
            yield record_change("Modify", next_stage.name, SUM_WIN_PROB=str(next_stage.win_percent))
    yield record_change("Modify", "Closed Won", STATUS_CD="Won", SUM_WIN_PROB="100")


def _advance_time(rng: random.Random, time: datetime, days: float) -> datetime:
    """Return a random time in office hours, about `days` after `time` and on a later date."""
    day = time + timedelta(days=max(round(days), 1))
    if day.weekday() > 4:  # Move a Saturday or Sunday to the next Monday.
        day += timedelta(days=7 - day.weekday())
    return day.replace(hour=rng.randrange(8, 18), minute=rng.randrange(60), second=rng.randrange(60))


def _build_malformed_events(preceding_events: list[_Event]) -> list[_Event]:
    """Return events with logs that a migration has corrupted, each shortly after one of `preceding_events`."""
    long_log = encode_log([FieldChange("DESC_TEXT", None, "Lost on price; call again next year. " * 120)])
    malformed_logs = [long_log[:4000], "2*C19*DESC_TEXT2*N130*No budget2*O10*", "2*C19*DESC_TEXT2*X12*OK"]
    return [
        replace(event, time=event.time + timedelta(minutes=5), log=log)
        for event, log in zip(preceding_events, malformed_logs, strict=False)
    ]


def _write_events(events: list[_Event], path: Path, export_path: Path) -> None:
    export_path.parent.mkdir(exist_ok=True)
    rows = [_build_row(event, item_number) for item_number, event in enumerate(events, 1)]
    with create_sqlite_database(path) as connection, export_path.open("w", encoding="utf-8", newline="") as file:
        connection.execute(_CREATE_TABLE_SQL)
        insert_rows(connection, "S_AUDIT_ITEM", rows)
        cursor = connection.execute("SELECT * FROM S_AUDIT_ITEM")
        header = [name for name, *_ in cursor.description]
        csv.writer(file).writerows([header, *cursor])


def _build_row(event: _Event, item_number: int) -> tuple[object, ...]:
    """Return the S_AUDIT_ITEM row for `event`."""
    # Siebel allocates ids in blocks, so they are not in time order.
    row_id = _format_row_id(2_000_000 + 50_000 * _USERS.index(event.user_id) + item_number)
    # A remote user's rows reach the server at the laptop's next synchronization.
    stored_at = event.time + timedelta(days=12 if event.user_id == _REMOTE_USER else 0)
    event_values = (event.record_id, event.operation, str(event.time), event.user_id)
    return row_id, item_number, "Opportunity", "S_OPTY", *event_values, str(stored_at), event.log


def _format_row_id(number: int) -> str:
    return f"1-{np.base_repr(number, 36)}"
