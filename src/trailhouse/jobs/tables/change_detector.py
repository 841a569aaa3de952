"""The part of a table job that differs by kind: finding the subset of the source that may have changed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from datetime import timedelta

from pydantic import JsonValue

from trailhouse.conversion.record_stream import RecordStream
from trailhouse.engines.base.source import SourceColumn, SourceTable
from trailhouse.jobs.tables.compare import AuthorQueries, SourceSubset
from trailhouse.jobs.tables.restarts import SnapshotRequired
from trailhouse.jobs.tables.state import TableJobState
from trailhouse.jobs.tables.table_reader import TableReader
from trailhouse.state.checksum import Checksum
from trailhouse.state.row_hash_index import RowHashIndex
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.staging import StagedTable


class ChangeDetector[StateT: TableJobState](ABC):
    """Finds the changes for one load. A method raises FullScanRequired if a subset cannot be trusted.

    Attributes:
        state: The state to store with the load. The detector sets the fields of its own kind.
        is_incremental: False if every load must compare the entire table.
        checksum_columns: The columns that are read with each row, and stored in the row hash index.
        settings: The kind's own settings that the index depends on, by their names in the project file.
        full_check_interval: The maximum time between two full comparisons.
        build_authors: For a kind that knows who changed a row, derives that from the staged `changed_keys`.
    """

    def __init__(self, reader: TableReader, previous_state: StateT) -> None:
        self.reader = reader
        self.previous_state = previous_state
        self.state = type(previous_state)()
        self.is_incremental = True
        self.checksum_columns: dict[str, SourceColumn] = {}
        self.settings: dict[str, JsonValue] = {}
        self.full_check_interval: timedelta | None = None
        self.build_authors: Callable[[StagedTable], AuthorQueries] | None = None
        self.changed_keys: RecordStream | None = None
        self.notes: list[str] = []
        self._has_snapshot = True

    @abstractmethod
    def inspect_source(self, index_checksum: Checksum | None, stack: ExitStack) -> None:
        """Run the source queries that need no warehouse. A prefetch calls this on another thread.

        `index_checksum` is None if the entire table will be compared. `stack` closes before the snapshot ends.
        """

    @abstractmethod
    def select_changed_rows(self, load: Load, index: RowHashIndex) -> AbstractContextManager[SourceSubset | None]:
        """Return the subset to compare, or None if nothing has changed."""

    def confirm_row_count(self, index_checksum: Checksum) -> None:
        """Check the index after a subset has been compared."""
        return

    def release_snapshot(self) -> None:
        """Finish the reads of `inspect_source`. Any later read raises SnapshotRequired."""
        self._has_snapshot = False

    def require_snapshot(self) -> None:
        if not self._has_snapshot:
            raise SnapshotRequired

    def read_rows(self, condition: str | None = None, join: SourceTable | None = None) -> RecordStream:
        """Call `TableReader.read_rows` with the checksum columns."""
        self.require_snapshot()
        return self.reader.read_rows(self.checksum_columns, condition, join)


def concatenate_streams(streams: Sequence[RecordStream]) -> RecordStream:
    """Combine reads of one table. They run one after another, because they share a connection."""
    return replace(streams[0], batches=(batch for stream in streams for batch in stream.batches))
