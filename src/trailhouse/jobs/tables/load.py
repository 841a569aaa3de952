"""The load of a source table, for any table kind."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, override

from trailhouse.config.tables import TableJob
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.hashing import hash_settings
from trailhouse.core.spool import Spool
from trailhouse.jobs.context import JobContext, OpenSource
from trailhouse.jobs.tables import fingerprint
from trailhouse.jobs.tables.change_detector import ChangeDetector
from trailhouse.jobs.tables.compare import Comparison, SourceSubset
from trailhouse.jobs.tables.restarts import FullScanRequired
from trailhouse.jobs.tables.state import TableJobState
from trailhouse.jobs.tables.table_reader import TableReader
from trailhouse.jobs.task import LoadTask
from trailhouse.state.row_hash_index import RowHashIndex
from trailhouse.warehouse.load import Load

# A larger table is read in its job's turn, so that it is streamed instead of buffered.
MAX_PREFETCH_BYTES = 64 << 20

type DetectorFactory = Callable[[TableReader, Any, Any], ChangeDetector[Any]]
"""Creates a kind's detector from the reader, the job and the job's state."""


@dataclass(frozen=True)
class FullScan:
    """The decision to compare the entire table. `reason` is None if the user expects that, as in a first load."""

    reason: str | None = None


@dataclass(frozen=True)
class SourceInspection:
    """What one snapshot of the source has shown. `all_rows` is set if the entire table is to be compared."""

    detector: ChangeDetector[Any]
    stored_columns: Sequence[str]
    all_rows: RecordStream | None
    full_scan_reason: str | None


class TableLoadTask(LoadTask[SourceInspection]):
    """With `full_scan`, the load compares the entire table even if its kind could read a subset."""

    def __init__(
        self, context: JobContext, job: TableJob, create_detector: DetectorFactory, *, full_scan: bool = False
    ) -> None:
        self._context = context
        self._job = job
        self._create_detector = create_detector
        self._full_scan = FullScan() if full_scan else None

    @override
    @contextmanager
    def open_stream(self, load: Load[TableJobState]) -> Iterator[SourceInspection]:
        try:
            if prefetched := self._take_prefetched(load):
                yield prefetched
                return
            with inspect_source(
                self._context.open_source,
                self._job,
                self._create_detector,
                load.state,
                load.table.public_columns,
                self._full_scan,
            ) as inspection:
                yield inspection
        except FullScanRequired as signal:
            self._full_scan = FullScan(signal.reason)
            raise

    @override
    def apply_changes(self, load: Load[TableJobState], stream: SourceInspection) -> None:
        self._apply_inspection(load, stream)

    def compare_table(self, load: Load[TableJobState]) -> Comparison:
        """Run both steps of the task, and return its comparison."""
        with self.open_stream(load) as inspection:
            return self._apply_inspection(load, inspection)

    def _take_prefetched(self, load: Load[TableJobState]) -> SourceInspection | None:
        inspection = self._context.take_prefetched()
        if self._full_scan or not isinstance(inspection, SourceInspection):
            return None
        # Every load changes the state, so a snapshot that was taken under this state is later than the last load's.
        has_same_state = inspection.detector.previous_state.model_dump() == load.state.model_dump()
        return inspection if has_same_state and inspection.stored_columns == load.table.public_columns else None

    def _apply_inspection(self, load: Load[TableJobState], inspection: SourceInspection) -> Comparison:
        detector = inspection.detector
        reader = detector.reader
        previous_state = load.state
        key = reader.selection.key
        load.notes += detector.notes
        index = RowHashIndex(load.warehouse, load.table, key, detector.checksum_columns, previous_state.checksum)
        comparison = Comparison(
            load,
            self._job,
            reader.selection,
            index,
            self._context,
            detector.build_authors,
            fingerprint.find_retyped_columns(previous_state, reader.table),
        )
        if inspection.all_rows:
            if inspection.full_scan_reason:
                load.notes.append(f"Full comparison: {inspection.full_scan_reason}")
            comparison.apply_subset(SourceSubset(inspection.all_rows), detector.changed_keys)
        else:
            with detector.select_changed_rows(load, index) as subset:
                if subset:
                    comparison.apply_subset(subset)
            detector.confirm_row_count(index.checksum)

        state: TableJobState = detector.state
        state.audit_sid = load.audit_sid
        state.checksum = index.checksum
        state.has_deferred_deletes = comparison.has_deferred_deletes
        state.last_full_scan_at = previous_state.last_full_scan_at
        if comparison.was_full_scan:
            state.last_full_scan_at = load.metadata.started_at.replace(tzinfo=UTC)
            if key:  # Incremental loads find their rows by key.
                load.warehouse.create_index(load.table.current, key)
                load.warehouse.create_index(index.table, key)
        load.state = state
        return comparison


@contextmanager
def inspect_source(
    open_source: OpenSource,
    job: TableJob,
    create_detector: DetectorFactory,
    state: TableJobState,
    stored_columns: Collection[str],
    full_scan: FullScan | None = None,
) -> Iterator[SourceInspection]:
    """Open a snapshot of the source, and run the queries that need no warehouse."""
    with open_source(job.source) as source, source.open_snapshot(), ExitStack() as stack:
        reader = TableReader(source, job, stored_columns)
        detector = create_detector(reader, job, state)
        job_settings = fingerprint.collect_job_settings(job, reader, list(detector.checksum_columns))
        detector.state.job_settings = job_settings | detector.settings
        detector.state.settings = hash_settings(detector.state.job_settings)
        detector.state.source_columns = fingerprint.describe_source_columns(reader.table)
        full_scan = full_scan or _find_full_scan_cause(detector)
        if full_scan:
            detector.inspect_source(None, stack)
            yield SourceInspection(detector, list(stored_columns), detector.read_rows(), full_scan.reason)
        else:
            detector.inspect_source(state.checksum, stack)
            yield SourceInspection(detector, list(stored_columns), None, None)


def prefetch_source(
    open_source: OpenSource,
    job: TableJob,
    create_detector: DetectorFactory,
    state: TableJobState,
    stored_columns: Collection[str],
) -> SourceInspection | None:
    """Inspect the source, buffer what was read, and end the snapshot. Return None if the table is too large."""
    with inspect_source(open_source, job, create_detector, state, stored_columns) as inspection:
        if inspection.all_rows:
            spool = Spool()
            byte_count = 0
            for batch in inspection.all_rows.batches:
                byte_count += batch.nbytes
                if byte_count > MAX_PREFETCH_BYTES:
                    return None
                spool.add_batch(batch)
            inspection = replace(inspection, all_rows=replace(inspection.all_rows, batches=spool))
        inspection.detector.release_snapshot()
    return inspection


def _find_full_scan_cause(detector: ChangeDetector[Any]) -> FullScan | None:
    previous: TableJobState = detector.previous_state
    if not detector.is_incremental or previous.settings is None or previous.last_full_scan_at is None:
        return FullScan()
    if change := fingerprint.describe_first_change(previous, detector.state):
        return FullScan(change)
    if previous.has_deferred_deletes:
        return FullScan("the last load could not tell which rows were deleted")
    interval = detector.full_check_interval
    if interval is not None and abs(datetime.now(UTC) - previous.last_full_scan_at) >= interval:
        return FullScan("full_check was due")
    return None
