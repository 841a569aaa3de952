"""The interface through which `prune --source-audit` learns which audit rows a job has safely loaded."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

lazy from trailhouse.engines.base.source import SourceColumn, SourceDatabase
lazy from trailhouse.engines.base.warehouse import Warehouse
lazy from trailhouse.jobs.incremental_cursor import CursorColumn, CursorPosition
lazy from trailhouse.warehouse.table import JobTable

ALL_ROWS = "1 = 1"


class PurgeBlocked(Exception):
    """No row of a trail may be purged. The message completes "Job NAME holds back every row: ..."."""


@dataclass(frozen=True)
class TrailConsumer:
    """How one job reads an audit trail. Conditions are in the source's SQL.

    Attributes:
        key: The columns that are hashed with the cursor, as in the job's call of `plan_incremental_read`.
        position: The position that the job's last load stored.
        scope_condition: The condition for the rows that the job reads.
        loaded_conditions: Conditions that a row must meet to be purged, because the job did not load the others.
        detects_gaps: Whether the job takes a gap in the trail for lost changes.
    """

    cursor: CursorColumn
    key: Sequence[SourceColumn]
    position: CursorPosition
    scope_condition: str = ALL_ROWS
    loaded_conditions: Sequence[str] = ()
    detects_gaps: bool = False


@dataclass(frozen=True)
class AuditTrail[ProgressT](ABC):
    """The source table that a job reads by an incremental cursor. Both methods may raise PurgeBlocked.

    They are separate steps so that the warehouse is closed before the source is scanned.
    """

    source_name: str
    table_name: str
    recheck: timedelta | None

    @abstractmethod
    def read_progress(self, warehouse: Warehouse, table: JobTable, state: Any) -> ProgressT:
        """Return what `create_consumer` needs from the warehouse. `state` is of the kind's `state_model`.

        The caller has checked that the job has no filter, `table` is of its kind, and `state.settings` is set.
        """

    @abstractmethod
    def create_consumer(self, source: SourceDatabase, progress: ProgressT) -> TrailConsumer:
        """Describe how the job reads the trail in `source`, which has an open snapshot."""
