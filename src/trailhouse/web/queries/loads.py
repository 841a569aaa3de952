"""The list of loads, and the relations between loads."""

from dataclasses import dataclass
from datetime import time
from typing import Literal

from trailhouse.core.enums import Action, LoadStatus
from trailhouse.core.identifiers import quote_literal
from trailhouse.core.time_arguments import TimeArgument, parse_time_argument
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse import actions
from trailhouse.web.queries.common import NotFoundError
from trailhouse.web.queries.pagination import Page, Pagination, Row

type LoadStatusFilter = Literal["loaded", "rejects", "failed", "superseded"]

_INCOMING_ACTIONS = (Action.SUPERSEDE, Action.UNDO, Action.RETRY)


@dataclass(frozen=True)
class LoadFilter:
    """Conditions on loads.

    Attributes:
        status: A value of `loads.status`, or "rejects" for any committed load that has rejects.
        file: A case-insensitive substring of the file's path.
        since: The earliest start time, in UTC.
        until: The latest start time, in UTC. A date includes that entire day.
    """

    job: str | None = None
    status: LoadStatusFilter | None = None
    file: str | None = None
    since: TimeArgument | None = None
    until: TimeArgument | None = None

    def build_condition(self) -> str:
        conditions = []
        if self.job:
            conditions.append(f"job = {quote_literal(self.job)}")
        if self.status == "rejects":
            conditions.append(f"rows_rejected > 0 AND status <> '{LoadStatus.FAILED}'")
        elif self.status:
            conditions.append(f"status = {quote_literal(self.status)}")
        if self.file:
            conditions.append(f"strpos(lower(file), lower({quote_literal(self.file)})) > 0")
        if self.since:
            conditions.append(f"started_at >= TIMESTAMP '{parse_time_argument(self.since, time.min)}'")
        if self.until:
            conditions.append(f"started_at <= TIMESTAMP '{parse_time_argument(self.until)}'")
        return " AND ".join(conditions) or "true"


@dataclass(frozen=True)
class LoadRelations:
    """The actions that involve one load.

    Attributes:
        outgoing: The load's own actions, each with the id of its target load if it has one.
        incoming: The actions that target the load, each with the id of the load that performed it.
    """

    outgoing: list[tuple[Action, int | None]]
    incoming: list[tuple[Action, int]]


def list_loaded_jobs(warehouse: Warehouse) -> list[str]:
    rows = warehouse.fetch_all(f"SELECT DISTINCT job FROM {warehouse.names.loads} WHERE job IS NOT NULL")
    return sorted(job for (job,) in rows)


def find_loads(warehouse: Warehouse, load_filter: LoadFilter, page_number: int = 1) -> Page[Row]:
    """Return a page of the rows of `loads` that match `load_filter`, newest first."""
    source = f"{warehouse.names.loads} WHERE {load_filter.build_condition()}"
    [(load_count,)] = warehouse.fetch_all(f"SELECT count(*) FROM {source}")
    pagination = Pagination(page_number, load_count)
    rows = warehouse.stream_query(f"SELECT * FROM {source} ORDER BY audit_sid DESC {pagination.limit_clause}")
    return Page(list(rows), pagination)


def get_load(warehouse: Warehouse, audit_sid: int) -> Row:
    """Return a row of `loads`, with `previous_sid` and `next_sid`: the ids of the adjacent loads of its job."""
    job_loads = f"{warehouse.names.loads} other WHERE other.job = l.job"
    rows = warehouse.stream_query(f"""
        SELECT *,
               (SELECT max(audit_sid) FROM {job_loads} AND other.audit_sid < l.audit_sid) AS previous_sid,
               (SELECT min(audit_sid) FROM {job_loads} AND other.audit_sid > l.audit_sid) AS next_sid
        FROM {warehouse.names.loads} l WHERE audit_sid = {int(audit_sid)}
    """)
    load = next(iter(rows), None)
    if load is None:
        raise NotFoundError(f"There is no load {audit_sid}.")
    return load


def get_load_relations(warehouse: Warehouse, audit_sid: int) -> LoadRelations:
    outgoing = sorted(actions.list_actions(warehouse, audit_sid), key=lambda entry: (entry[0], entry[1] or 0))
    incoming = [
        (action, acting_sid)
        for action in _INCOMING_ACTIONS
        for acting_sid in actions.list_loads_acting_on(warehouse, audit_sid, action)
    ]
    return LoadRelations(outgoing, incoming)
