"""The repository of `feed_requests`. A load that changes rows publishes a request in the load's transaction.

The loads of one job commit in the order of their ids, so a request never becomes visible after a later one of its job.
"""

from datetime import datetime

from trailhouse.core.enums import RequestStatus
from trailhouse.core.results import Counts
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse import subscriptions

# The limit of the CHECK constraint on feed_fetches.message.
MAX_MESSAGE_LENGTH = 2000


def publish_request(warehouse: Warehouse, job: str, audit_sid: int, loaded_at: datetime, counts: Counts) -> None:
    _insert_request(warehouse, job, audit_sid, loaded_at, RequestStatus.PUBLISHED, counts)


def _insert_request(
    warehouse: Warehouse, job: str, audit_sid: int, loaded_at: datetime, status: RequestStatus, counts: Counts
) -> None:
    row = {
        "audit_sid": audit_sid,
        "job": job,
        "loaded_at": loaded_at,
        "status": status.value,
        "inserted": counts.inserted,
        "updated": counts.updated,
        "deleted": counts.deleted,
    }
    warehouse.insert_row(warehouse.names.feed_requests, row)


def publish_inherited_requests(warehouse: Warehouse, job: str, audit_sid: int, loaded_at: datetime) -> int:
    """Publish a request for each id that another loader assigned to the rows of a table adopted by load `audit_sid`.

    Return the number of those rows.
    """
    names = warehouse.names
    warehouse.execute(
        f"""
        INSERT INTO {names.feed_requests} (audit_sid, job, loaded_at, status, inserted, updated, deleted)
        SELECT audit_sid, $1, $2, '{RequestStatus.PUBLISHED}', count(*), 0, 0 FROM {names.qualify_public(job)}
        WHERE audit_sid <> {audit_sid} GROUP BY audit_sid
        """,
        job,
        loaded_at,
    )
    query = f"SELECT coalesce(sum(inserted), 0) FROM {names.feed_requests} WHERE job = $1"
    return int(warehouse.fetch_all(query, job)[0][0])


def index_new_table(warehouse: Warehouse, job: str) -> None:
    """Call `index_changes` if consumers subscribed to `job` before its table was created."""
    if subscriptions.list_job_consumers(warehouse, job):
        index_changes(warehouse, job)


def index_changes(warehouse: Warehouse, job: str) -> None:
    """Index the versions of `job` by request, for pulls. Indexes slow loads, so only jobs with consumers get them."""
    past_table = warehouse.names.qualify_job_table(job, "past")
    warehouse.create_index(warehouse.names.qualify_public(job), ["audit_sid"])
    warehouse.create_index(past_table, ["audit_sid"])
    warehouse.create_index(past_table, ["_closed_sid"])


def expire_requests(warehouse: Warehouse, job: str, audit_sid: int, now: datetime) -> None:
    """Force every consumer of `job` to take a snapshot, after its table was recreated, which publishes no changes.

    `audit_sid` is a new id. Its request is inserted as expired, so that it also stops consumers that were up to date.
    """
    index_new_table(warehouse, job)
    statement = f"UPDATE {warehouse.names.feed_requests} SET status = '{RequestStatus.EXPIRED}' WHERE job = $1"
    if warehouse.execute(statement, job):
        _insert_request(warehouse, job, audit_sid, now, RequestStatus.EXPIRED, Counts())


def find_last_request_before(warehouse: Warehouse, job: str, cutoff: datetime) -> int | None:
    """Return the id of the last request of `job` that was loaded before `cutoff`, like all requests before it."""
    table = warehouse.names.feed_requests
    # The clock can step back, so the times need not increase with the ids.
    [(audit_sid,)] = warehouse.fetch_all(
        f"""
        SELECT max(audit_sid) FROM {table} WHERE job = $1
          AND coalesce(audit_sid < (SELECT min(audit_sid) FROM {table} WHERE job = $1 AND loaded_at >= $2), true)
        """,
        job,
        cutoff,
    )
    return None if audit_sid is None else int(audit_sid)


def count_published_through(warehouse: Warehouse, job: str, audit_sid: int) -> int:
    """Return the number of requests that `expire_through` would expire."""
    query = f"SELECT count(*) FROM {warehouse.names.feed_requests} WHERE job = $1 AND audit_sid <= $2 AND status <> $3"
    return int(warehouse.fetch_all(query, job, audit_sid, RequestStatus.EXPIRED.value)[0][0])


def expire_through(warehouse: Warehouse, job: str, audit_sid: int) -> None:
    """Expire the requests of `job` up to `audit_sid`. Their rows remain, to show a consumer what it has missed."""
    warehouse.execute(
        f"UPDATE {warehouse.names.feed_requests} SET status = $3 WHERE job = $1 AND audit_sid <= $2 AND status <> $3",
        job,
        audit_sid,
        RequestStatus.EXPIRED.value,
    )
