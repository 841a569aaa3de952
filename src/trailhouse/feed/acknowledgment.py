"""Records a consumer's acknowledgment of a request, or its failure to apply one."""

import re

from trailhouse.core.enums import FetchStatus
from trailhouse.core.errors import UsageError
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse import feed_fetches
from trailhouse.warehouse.feed_requests import MAX_MESSAGE_LENGTH

# NUL and unpaired surrogates.
_UNSTORABLE_CHARACTER = re.compile("[\0\ud800-\udfff]")


def acknowledge_request(
    warehouse: Warehouse, consumer: str, job: str, audit_sid: int, failed: bool, message: str | None
) -> int | None:
    """Record the outcome of the request `audit_sid`, and return the resulting position of `consumer`.

    An acknowledgment that neither advances the position nor has a `message` is not recorded.
    """
    if message is not None and (len(message) > MAX_MESSAGE_LENGTH or _UNSTORABLE_CHARACTER.search(message)):
        raise UsageError(f"The message must be valid text of up to {MAX_MESSAGE_LENGTH:,} characters, with no U+0000.")
    query = f"SELECT 1 FROM {warehouse.names.feed_requests} WHERE job = $1 AND audit_sid = $2"
    if not warehouse.fetch_all(query, job, audit_sid):
        raise UsageError(f"{audit_sid} is not a published request of {job}. List them with: trailhouse feed requests")
    position = feed_fetches.get_consumer_position(warehouse, consumer, job)
    advances_position = not failed and (position is None or audit_sid > position)
    if advances_position or failed or message:
        status = FetchStatus.FAILED if failed else FetchStatus.ACKNOWLEDGED
        feed_fetches.record_outcome(warehouse, consumer, job, audit_sid, status, message)
    return audit_sid if advances_position else position
