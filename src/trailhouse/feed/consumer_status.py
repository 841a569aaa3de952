"""Reports on how far each consumer has progressed. They join subscriptions, requests and fetches."""

from dataclasses import dataclass
from datetime import datetime

from trailhouse.core.enums import FetchStatus, RequestStatus
from trailhouse.core.identifiers import quote_literal
from trailhouse.core.rows import Rows
from trailhouse.core.table_names import TableNames
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse.consumers import build_consumers_subquery
from trailhouse.warehouse.feed_fetches import build_correlated_fetches
from trailhouse.warehouse.subscriptions import build_subscriptions_subquery

# Whether the request `r` is beyond the position of the subscription `s`.
_IS_PENDING = 'r.job = s.job AND (s."position" IS NULL OR r.audit_sid > s."position")'
_IS_EXPIRED = f"r.status = '{RequestStatus.EXPIRED}'"


@dataclass(frozen=True)
class Backlog:
    """The requests of `job` that `consumer` has not acknowledged. `expired_sid` is the highest expired one."""

    job: str
    consumer: str
    request_count: int
    oldest_loaded_at: datetime
    expired_sid: int | None


def query_positions(warehouse: Warehouse, consumer: str | None = None) -> Rows:
    """Return `consumer`, `job`, `position`, `pending`, `has_token` and `role` for each subscription."""
    names = warehouse.names
    return warehouse.stream_query(f"""
        SELECT s.consumer, s.job, s."position",
               (SELECT count(*) FROM {names.feed_requests} r WHERE {_IS_PENDING}) AS pending,
               c.has_token, c.granted_role AS "role"
        FROM {_build_positions_subquery(names)} s JOIN {build_consumers_subquery(names)} c ON c.consumer = s.consumer
        WHERE {_build_filter(consumer, None)} ORDER BY s.consumer, s.job
    """)


def list_backlogs(warehouse: Warehouse) -> list[Backlog]:
    """Return the backlog of each subscription that has pending requests, sorted by consumer."""
    names = warehouse.names
    rows = warehouse.fetch_all(f"""
        SELECT s.job, s.consumer, count(*), min(r.loaded_at), max(r.audit_sid) FILTER (WHERE {_IS_EXPIRED})
        FROM {_build_positions_subquery(names)} s JOIN {names.feed_requests} r ON {_IS_PENDING}
        GROUP BY s.job, s.consumer ORDER BY s.consumer
    """)
    return [Backlog(*row) for row in rows]


def query_subscription_health(warehouse: Warehouse, consumer: str | None, job: str | None) -> Rows:
    """Return a row for each subscription: first those that have expired or failed, then by their oldest request.

    The columns are `consumer`, `job`, `position`, `pending`, `waiting_since`, `expired`, `failed` and `seen_at`.
    """
    names = warehouse.names
    pending_requests = f"FROM {names.feed_requests} r WHERE {_IS_PENDING}"
    return warehouse.stream_query(f"""
        SELECT * FROM (
            SELECT s.consumer, s.job, s."position",
                   (SELECT count(*) {pending_requests}) AS pending,
                   (SELECT min(loaded_at) {pending_requests}) AS waiting_since,
                   EXISTS (SELECT 1 {pending_requests} AND {_IS_EXPIRED}) AS expired,
                   EXISTS (
                       SELECT 1 {build_correlated_fetches(names, FetchStatus.FAILED)}
                       AND (s."position" IS NULL OR f.audit_sid > s."position")
                   ) AS failed,
                   (SELECT max(fetched_at) {build_correlated_fetches(names)}) AS seen_at
            FROM {_build_positions_subquery(names)} s WHERE {_build_filter(consumer, job)}
        ) health ORDER BY expired OR failed DESC, waiting_since NULLS LAST, consumer, job
    """)


def count_deliveries(warehouse: Warehouse, consumer: str | None, job: str | None) -> int:
    """Return the row count of `query_deliveries` without a limit."""
    return int(warehouse.fetch_all(f"SELECT count(*) {_build_deliveries(warehouse.names, consumer, job)}")[0][0])


def query_deliveries(warehouse: Warehouse, consumer: str | None, job: str | None, limit_clause: str) -> Rows:
    """Return a row for each request and each of its consumers, newest first, within `limit_clause`.

    The columns are `consumer`, `job`, `audit_sid`, `loaded_at`, `expired`, `changes`, `fetched_at`, `acknowledged_at`,
    `failed_at` and `message`. Acknowledging a request also acknowledges all earlier ones.
    """
    names = warehouse.names
    pulls = f"{build_correlated_fetches(names, FetchStatus.FETCHED)} AND f.audit_sid = s.audit_sid"
    acknowledgments = f"{build_correlated_fetches(names, FetchStatus.ACKNOWLEDGED)} AND f.audit_sid >= s.audit_sid"
    failures = f"{build_correlated_fetches(names, FetchStatus.FAILED)} AND f.audit_sid = s.audit_sid"
    return warehouse.stream_query(f"""
        SELECT s.*,
               (SELECT max(fetched_at) {pulls}) AS fetched_at,
               (SELECT min(fetched_at) {acknowledgments}) AS acknowledged_at,
               (SELECT max(fetched_at) {failures}) AS failed_at,
               (SELECT message {failures} ORDER BY fetched_at DESC LIMIT 1) AS message
        FROM (
            SELECT s.consumer, r.job, r.audit_sid, r.loaded_at, {_IS_EXPIRED} AS expired,
                   r.inserted + r.updated + r.deleted AS changes
            {_build_deliveries(names, consumer, job)} ORDER BY r.audit_sid DESC, s.consumer {limit_clause}
        ) s ORDER BY audit_sid DESC, consumer
    """)


def _build_positions_subquery(names: TableNames) -> str:
    position = f"SELECT max(audit_sid) {build_correlated_fetches(names, FetchStatus.ACKNOWLEDGED)}"
    return f'(SELECT consumer, job, ({position}) AS "position" FROM {build_subscriptions_subquery(names)} s)'


def _build_deliveries(names: TableNames, consumer: str | None, job: str | None) -> str:
    """Return the FROM and WHERE clauses that join each subscription `s` to its requests `r`."""
    return f"""
        FROM {build_subscriptions_subquery(names)} s JOIN {names.feed_requests} r ON r.job = s.job
        WHERE {_build_filter(consumer, job)}
    """


def _build_filter(consumer: str | None, job: str | None) -> str:
    """Return a condition on the subscription `s`. An argument that is None or empty matches all."""
    values = {"consumer": consumer, "job": job}
    return " AND ".join(f"s.{column} = {quote_literal(value)}" for column, value in values.items() if value) or "true"
