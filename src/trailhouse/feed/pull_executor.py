"""Executes a pull: selects the requests, writes their changes, and records the fetch."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from trailhouse.config.values import NO_LIMIT
from trailhouse.core.enums import RequestStatus
from trailhouse.core.errors import UsageError
from trailhouse.engines.base.feed_access import FeedAccess
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.feed import change_queries
from trailhouse.feed.errors import Expired
from trailhouse.feed.model import Delta, PullRequest, RequestRange
from trailhouse.warehouse import feed_fetches
from trailhouse.warehouse.datasets import require_warehouse_table
from trailhouse.warehouse.jobs import list_stored_jobs

_SNAPSHOT_ADVICE = "Start again from the current rows, with --snapshot."


@dataclass(frozen=True)
class _RequestSummary:
    """The published requests in a range. `change_count` counts both images of each update."""

    first_sid: int
    last_sid: int
    loaded_at: datetime
    change_count: int
    update_count: int


def resolve_request_bounds(
    warehouse: Warehouse, job: str, consumer: str | None, request_range: RequestRange
) -> tuple[int, int]:
    """Return the lowest and highest id in `request_range`. Without `from_`, start after the position of `consumer`."""
    max_sid = NO_LIMIT if request_range.through is None else request_range.through
    if request_range.from_ is not None:
        return request_range.from_, max_sid
    position = feed_fetches.get_consumer_position(warehouse, consumer, job) if consumer else None
    min_sid = -NO_LIMIT if position is None else position + 1
    return min_sid, max_sid


def execute_pull(
    access: FeedAccess, job: str, consumer: str | None, request: PullRequest, write_rows: Callable[[str], int]
) -> Delta:
    """Execute `request`. `write_rows` is called once with the query for the rows, and returns their count."""
    warehouse = access.warehouse
    min_sid, max_sid = resolve_request_bounds(warehouse, job, None if request.snapshot else consumer, request)
    if job not in list_stored_jobs(warehouse):
        key = change_queries.get_identity_columns(require_warehouse_table(warehouse, job), request)
        write_rows(change_queries.build_empty_query())
        return Delta(job, 0, None, None, key)
    if warehouse.get_schema(job) is None:
        raise UsageError(f"The table {job} has been dropped. Run its job to load it again.")

    with access.pin_view(warehouse.names.qualify_changes_view(job)):
        table = require_warehouse_table(warehouse, job)
        key = change_queries.get_identity_columns(table, request)
        summary = _summarize_requests(warehouse, job, min_sid, max_sid)
        if summary is None:
            # The range from 1 to 0 is empty, so this writes only the columns.
            empty_request = request.model_copy(update={"snapshot": False})
            write_rows(change_queries.build_changes_query(warehouse, table, empty_request, 1, 0))
            return Delta(job, 0, None, None, key)
        query = change_queries.build_changes_query(warehouse, table, request, summary.first_sid, summary.last_sid)
        row_count = write_rows(query)
        # The checks follow the read, so that they also detect rows that were removed while it ran.
        if request.snapshot:
            _require_not_expired(warehouse, job, summary.last_sid + 1, NO_LIMIT)
        else:
            _require_not_expired(warehouse, job, summary.first_sid, summary.last_sid)
            _require_all_changes(warehouse, job, request, key, summary, row_count)

    if consumer and request.snapshot:
        feed_fetches.record_pull(warehouse, consumer, job, summary.last_sid, summary.last_sid, "snapshot")
    elif consumer:
        feed_fetches.record_pull(warehouse, consumer, job, summary.first_sid, summary.last_sid, request.mode)
    return Delta(job, row_count, summary.last_sid, summary.loaded_at, key)


def _summarize_requests(warehouse: Warehouse, job: str, min_sid: int, max_sid: int) -> _RequestSummary | None:
    """Return None if `job` has no request from `min_sid` to `max_sid`."""
    query = f"""
        SELECT min(audit_sid), max(audit_sid), max(loaded_at), sum(inserted + 2 * updated + deleted), sum(updated)
        FROM {warehouse.names.feed_requests} WHERE job = $1 AND audit_sid BETWEEN {min_sid} AND {max_sid}
    """
    [row] = warehouse.fetch_all(query, job)
    return None if row[0] is None else _RequestSummary(*row)


def _require_not_expired(warehouse: Warehouse, job: str, min_sid: int, max_sid: int) -> None:
    query = f"""
        SELECT max(audit_sid) FROM {warehouse.names.feed_requests}
        WHERE job = $1 AND status = '{RequestStatus.EXPIRED}' AND audit_sid BETWEEN {min_sid} AND {max_sid}
    """
    [(expired_sid,)] = warehouse.fetch_all(query, job)
    if expired_sid is not None:
        raise Expired(f"Request {expired_sid} of {job} has expired. {_SNAPSHOT_ADVICE}")


def _require_all_changes(
    warehouse: Warehouse, job: str, request: PullRequest, key: tuple[str, ...], summary: _RequestSummary, row_count: int
) -> None:
    """Raise `Expired` unless the requests have as many changes as were published. The pull returned `row_count`."""
    if request.mode == "latest":
        changes = change_queries.build_request_range_subquery(warehouse.names, job, summary.first_sid, summary.last_sid)
        [(change_count,)] = warehouse.fetch_all(f"SELECT count(*) FROM {changes} c")
    elif request.mode == "after" and key != change_queries.ROW_ID_KEY:
        # The pull omitted the before image of each update.
        change_count = row_count + summary.update_count
    else:
        change_count = row_count
    if change_count != summary.change_count:
        raise Expired(
            f"Requests {summary.first_sid} to {summary.last_sid} of {job} were published with "
            f"{summary.change_count:,} changes but have {change_count:,}, because the table was modified outside "
            f"Trailhouse. {_SNAPSHOT_ADVICE}"
        )
