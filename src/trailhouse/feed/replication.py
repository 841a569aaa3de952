"""Keeps a destination table equal to a job's table. The destination's checkpoint decides where a pull starts."""

from contextlib import suppress
from typing import Protocol, Unpack

import pyarrow as pa

from trailhouse.config.jobs import normalize_job_name
from trailhouse.config.values import NO_LIMIT
from trailhouse.core import column_types
from trailhouse.core.errors import TrailhouseError, UsageError
from trailhouse.core.rows import Rows
from trailhouse.destinations.base import ChangeSet, Checkpoint
from trailhouse.destinations.registry import create_destination
from trailhouse.engines.base.destination import DESTINATION_LABEL, ROW_ID_COLUMN
from trailhouse.feed.model import CHANGE_METADATA_SCHEMA, Delta, Pulled, PullOptions
from trailhouse.warehouse.feed_requests import MAX_MESSAGE_LENGTH


class ChangeSource(Protocol):
    """The methods of `FeedClient` that replication calls."""

    def requests(
        self, job: str, *, consumer: str | None, from_: int | None = ..., through: int | None = ..., limit: int = ...
    ) -> Rows: ...

    def pull(self, job: str, consumer: str | None, **options: Unpack[PullOptions]) -> Pulled: ...

    def ack(
        self, job: str, consumer: str | None, *, through: int, failed: bool = ..., message: str | None = ...
    ) -> int | None: ...


def replicate_table(
    feed: ChangeSource, url: str, job: str, consumer: str | None, *, table: str, through: int | None, snapshot: bool
) -> Delta:
    """Implement `FeedClient.pull_into`."""
    try:
        table = normalize_job_name(table)
    except ValueError as error:
        raise UsageError(f"Table {table}: {error}.") from None
    # Check access first, so that a caller who may not pull creates nothing in the destination.
    feed.requests(job, consumer=consumer, limit=0)
    destination = create_destination(url, table)
    checkpoint = destination.read_checkpoint(job)

    pulled = None if snapshot else _pull_since_checkpoint(feed, job, consumer, table, checkpoint, through)
    is_snapshot = pulled is None
    if pulled is None:
        pulled = feed.pull(job, consumer, snapshot=True, through=through)

    delta = pulled.delta
    if delta.through is None:
        # There is nothing to write, but the acknowledgment of the previous write may have been lost.
        if checkpoint.audit_sid is not None:
            feed.ack(job, consumer, through=checkpoint.audit_sid)
        return delta
    assert delta.loaded_at is not None
    changes = ChangeSet(job, delta.through, delta.loaded_at, _build_schema(pulled, checkpoint), is_snapshot, pulled)
    try:
        destination.write_changes(changes, checkpoint)
    except TrailhouseError as error:
        # A failure to report the error must not hide the error itself.
        with suppress(TrailhouseError):
            feed.ack(job, consumer, through=delta.through, failed=True, message=str(error)[:MAX_MESSAGE_LENGTH])
        raise
    feed.ack(job, consumer, through=delta.through)
    return delta


def _pull_since_checkpoint(
    feed: ChangeSource, job: str, consumer: str | None, table: str, checkpoint: Checkpoint, through: int | None
) -> Pulled | None:
    """Return the net changes after `checkpoint`, or None if the table must be filled from a snapshot."""
    if checkpoint.job != job:
        raise UsageError(
            f"{DESTINATION_LABEL}: {table} is a copy of {checkpoint.job}. Choose another name with --table."
        )
    position = checkpoint.audit_sid
    if position is None:
        return None
    # Another warehouse, or this one after it was rebuilt or restored, can have a different request with the same id.
    requests = feed.requests(job, consumer=consumer, from_=position, through=position)
    if [request["loaded_at"] for request in requests] != [checkpoint.loaded_at]:
        raise UsageError(
            f"{DESTINATION_LABEL}: {table} is at request {position}, which this warehouse never published. It was "
            "filled from another warehouse, or this one was restored. Check the URLs, or refill it with --snapshot."
        )
    if through is not None and through < position:
        raise UsageError(
            f"{DESTINATION_LABEL}: {table} is already at request {position}, which is after --through {through}. "
            "Specify a later request, or go back with --snapshot."
        )
    if through == position:
        # An inverted range is invalid, so use a range that is beyond all requests to get an empty pull.
        return feed.pull(job, consumer, from_=NO_LIMIT, mode="latest", by_row_id=True)
    pulled = feed.pull(job, consumer, from_=position + 1, through=through, mode="latest", by_row_id=True)
    # The warehouse has converted the existing values of a retyped column, and a destination cannot reproduce that.
    if pulled.delta.through is not None and checkpoint.list_retyped_columns(_build_schema(pulled, checkpoint)):
        return None
    return pulled


def _build_schema(pulled: Pulled, checkpoint: Checkpoint) -> pa.Schema:
    """Return the destination's columns. A type that is inferred from each pull's values never becomes narrower."""
    types = {}
    for column in pulled.schema:
        if column.name == ROW_ID_COLUMN or column.name not in CHANGE_METADATA_SCHEMA.names:
            pulled_type = column_types.to_warehouse_type(column.type)
            previous_type = checkpoint.column_types.get(column.name, pulled_type)
            types[column.name] = column_types.widen_type(previous_type, pulled_type) or pulled_type
    return pa.schema(types)
