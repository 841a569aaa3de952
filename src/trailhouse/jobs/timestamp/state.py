"""The stored state of a `timestamp` job."""

from trailhouse.jobs.tables.state import TableJobState


class TimestampState(TableJobState):
    """`watermark` is the highest cursor value. `recent_rows_digest` covers the rows that the last load read by it."""

    watermark: str | None = None
    recent_rows_digest: str | None = None
