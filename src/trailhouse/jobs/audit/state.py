"""The stored state of an `audit` job."""

from trailhouse.jobs.incremental_cursor import CursorPosition
from trailhouse.jobs.tables.state import TableJobState


class AuditState(TableJobState):
    """`position` is the job's progress in its audit table."""

    position: CursorPosition | None = None
