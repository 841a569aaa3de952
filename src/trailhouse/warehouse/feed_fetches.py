"""The `feed_fetches` table: the requests that each consumer has fetched, acknowledged or reported as failed.

A consumer's position in a job is the highest request that it has acknowledged.
"""

from dataclasses import dataclass

from trailhouse.core.enums import FetchStatus
from trailhouse.core.table_names import TableNames
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse.subscriptions import build_subscriptions_subquery


@dataclass(frozen=True)
class ConsumerFailure:
    """A failure that `consumer` reported for the request `audit_sid`."""

    job: str
    consumer: str
    audit_sid: int
    message: str | None


def get_consumer_position(warehouse: Warehouse, consumer: str, job: str) -> int | None:
    """Return the highest request of `job` that `consumer` has acknowledged, or None if there is none."""
    query = f"""
        SELECT max(audit_sid) FROM {warehouse.names.feed_fetches}
        WHERE consumer = $1 AND job = $2 AND status = '{FetchStatus.ACKNOWLEDGED}'
    """
    position: int | None = warehouse.fetch_all(query, consumer, job)[0][0]
    return position


def list_unresolved_failures(warehouse: Warehouse) -> list[ConsumerFailure]:
    """Return the latest unresolved failure of each subscription, sorted by consumer.

    A failure is resolved when the consumer later acknowledges the same request or a higher one.
    """
    names = warehouse.names
    rows = warehouse.fetch_all(f"""
        SELECT job, consumer, audit_sid, message FROM (
            SELECT f.*, row_number() OVER (PARTITION BY f.job, f.consumer ORDER BY f.fetched_at DESC) AS recency_rank
            FROM {names.feed_fetches} f
            JOIN {build_subscriptions_subquery(names)} s ON s.job = f.job AND s.consumer = f.consumer
            WHERE f.status = '{FetchStatus.FAILED}' AND NOT EXISTS (
                SELECT 1 FROM {names.feed_fetches} a
                WHERE a.job = f.job AND a.consumer = f.consumer AND a.status = '{FetchStatus.ACKNOWLEDGED}'
                  AND a.audit_sid >= f.audit_sid AND a.fetched_at >= f.fetched_at
            )
        ) failures WHERE recency_rank = 1 ORDER BY consumer
    """)
    return [ConsumerFailure(*row) for row in rows]


def record_pull(warehouse: Warehouse, consumer: str, job: str, first_sid: int, last_sid: int, message: str) -> None:
    """Record that `consumer` fetched the requests of `job` from `first_sid` through `last_sid`."""
    statement = f"""
        INSERT INTO {warehouse.names.feed_fetches} (consumer, job, audit_sid, status, message)
        SELECT $1, job, audit_sid, '{FetchStatus.FETCHED}', $3 FROM {warehouse.names.feed_requests}
        WHERE job = $2 AND audit_sid BETWEEN {first_sid} AND {last_sid}
    """
    warehouse.execute(statement, consumer, job, message)


def record_outcome(
    warehouse: Warehouse, consumer: str, job: str, audit_sid: int, status: FetchStatus, message: str | None
) -> None:
    """Record that `consumer` acknowledged the request `audit_sid`, or failed to apply it."""
    row = {"consumer": consumer, "job": job, "audit_sid": audit_sid, "status": status.value, "message": message}
    warehouse.insert_row(warehouse.names.feed_fetches, row)


def mark_consumer_removed(warehouse: Warehouse, consumer: str) -> None:
    """Keep the rows of `consumer` under an invalid name, so that no new consumer inherits its positions."""
    statement = f"UPDATE {warehouse.names.feed_fetches} SET consumer = consumer || ' (removed)' WHERE consumer = $1"
    warehouse.execute(statement, consumer)


def build_correlated_fetches(names: TableNames, status: FetchStatus | None = None) -> str:
    """Return the FROM and WHERE clauses that select the rows `f` for the consumer and job of an outer row `s`.

    With `status`, only the rows in that status are selected. The caller may append conditions with AND.
    """
    clauses = f"FROM {names.feed_fetches} f WHERE f.consumer = s.consumer AND f.job = s.job"
    return f"{clauses} AND f.status = '{status}'" if status else clauses
