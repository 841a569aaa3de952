"""The status codes and headers that the feed's server and client share."""

import json
from collections.abc import Mapping
from datetime import datetime

from trailhouse.core.errors import BusyError, TrailhouseError, UsageError
from trailhouse.feed.errors import Expired, Forbidden, UnknownToken
from trailhouse.feed.model import Delta

# Subclasses precede their base classes, because the server uses the first entry that matches an error.
ERRORS_BY_STATUS: dict[int, type[TrailhouseError]] = {
    401: UnknownToken,
    403: Forbidden,
    410: Expired,
    400: UsageError,
    503: BusyError,
}
ROWS_HEADER = "Trailhouse-Rows"
THROUGH_HEADER = "Trailhouse-Through"
LOADED_AT_HEADER = "Trailhouse-Loaded-At"
KEY_HEADER = "Trailhouse-Key"


def build_delta_headers(delta: Delta) -> dict[str, str]:
    headers = {ROWS_HEADER: str(delta.count), KEY_HEADER: json.dumps(delta.key)}
    if delta.loaded_at is not None:
        headers |= {THROUGH_HEADER: str(delta.through), LOADED_AT_HEADER: delta.loaded_at.isoformat()}
    return headers


def parse_delta_headers(job: str, headers: Mapping[str, str]) -> Delta:
    """Return the summary of a pull. Raise `KeyError` or `ValueError` if `headers` are missing or malformed."""
    through = int(headers[THROUGH_HEADER]) if THROUGH_HEADER in headers else None
    loaded_at = None if through is None else datetime.fromisoformat(headers[LOADED_AT_HEADER])
    return Delta(job, int(headers[ROWS_HEADER]), through, loaded_at, tuple(json.loads(headers[KEY_HEADER])))
