"""Loads whose tasks run together, and that are then committed one by one, with the same results as separate loads."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.config.jobs import SiebelJob
from trailhouse.core.column_types import TEXT
from trailhouse.core.errors import TrailhouseError
from trailhouse.core.progress import Step
from trailhouse.core.results import Counts
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.siebel.dataset import schema as schemas
from trailhouse.jobs.siebel.dataset.deduplication import DuplicateClassifier
from trailhouse.jobs.siebel.dataset.read_tasks import ReadResult, SourceReader
from trailhouse.jobs.siebel.dataset.store import DatasetStore
from trailhouse.jobs.siebel.dataset.workers import WorkerPool
from trailhouse.jobs.siebel.dataset.write_tasks import ROW_IDS_PER_FILE, SegmentWriter, WriteRequest, WriteResult
from trailhouse.jobs.siebel.source_table import compute_filter_scope
from trailhouse.jobs.siebel.state import DatasetState, TrailState
from trailhouse.warehouse import audit, datasets, rejects
from trailhouse.warehouse.datasets import Chunk
from trailhouse.warehouse.load import Load, LoadReservation, get_reject_limit_error


@dataclass
class PendingLoad:
    """A load before its transaction.

    Attributes:
        reads: One read of a file, or one for each range of a table.
        write_results: The result for each segment, by its `first_number`.
        will_fail: Whether the load is certain to fail, so that the others must not depend on it.
    """

    reservation: LoadReservation
    reads: list[ReadResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    write_results: dict[int, WriteResult] = field(default_factory=dict)
    will_fail: bool = False

    @property
    def counts(self) -> Counts:
        read_counts = sum((read.counts for read in self.reads), Counts())
        return sum((result.count_changes for result in self.write_results.values()), read_counts)


class LoadGroup:
    """Loads that are prepared together, from the state that is committed when the group is created."""

    def __init__(self, context: JobContext, job: SiebelJob, store: DatasetStore, workers: WorkerPool) -> None:
        self._context = context
        self._job = job
        self._store = store
        self._workers = workers
        self._start_time = time.monotonic()
        stored_state = datasets.get_dataset_state(context.warehouse, context.name)
        self._is_first = stored_state is None
        self.state = DatasetState.model_validate(stored_state or {})
        self._stored_chunks = datasets.list_chunks(context.warehouse, context.name)
        self._stored_schema = schemas.parse_schema(self.state.columns)
        self._rewritten_chunks: list[Chunk] = []
        self.reader = SourceReader(job, store, self._stored_schema or None)

    def reserve_load(self) -> PendingLoad:
        return PendingLoad(LoadReservation(*audit.allocate_audit_sid(self._context.warehouse, reserve=True)))

    def advance_cursor(self, next_state: TrailState) -> None:
        """Set the cursor position that the group's load will commit."""
        self.state.settings = next_state.settings
        self.state.position = next_state.position

    def prepare_loads(self, loads: Sequence[PendingLoad]) -> Sequence[PendingLoad]:
        """Write the files of `loads`, which have been read. Return the first few; the others need another group."""
        for load in loads:
            load.will_fail = any(read.error for read in load.reads)
        must_load = bool(self._job.files) or self._is_first
        while True:
            loads, schema = self._select_compatible_loads(loads)
            writer = SegmentWriter(self._store, schema, compute_filter_scope(self._job))
            viable_loads = [load for load in loads if not load.will_fail]
            next_row_id = self._write_segments(writer, viable_loads)
            for load in viable_loads:
                load.will_fail = bool(get_reject_limit_error(self._job, self._context.name, load.counts, must_load))
            # If only some loads fail, the others were deduplicated against records that will not be committed.
            failed_count = sum(load.will_fail for load in viable_loads)
            if failed_count in (0, len(viable_loads)):
                break
        self._rewrite_stored_chunks(writer)
        self.state.columns = schemas.serialize_schema(schema)
        self.state.next_row_id = next_row_id
        self._distribute_elapsed_time(loads)
        return loads

    def get_reservation(self, pending_load: PendingLoad) -> LoadReservation:
        """Return the reservation under which to commit. A dry run reserves no ids, so it uses the next free one."""
        warehouse = self._context.warehouse
        if not warehouse.is_dry_run:
            return pending_load.reservation
        audit_sid, _ = audit.allocate_audit_sid(warehouse)
        return replace(pending_load.reservation, audit_sid=audit_sid)

    def apply_load(self, pending_load: PendingLoad, load: Load) -> None:
        """Record `pending_load` in the transaction of `load`. Rejects are the only records that this reads."""
        for read in pending_load.reads:
            if read.error:
                raise read.error
        load.is_first = self._is_first
        load.counts = replace(pending_load.counts, rows_rejected=0)  # add_rejects counts them.
        self._add_rejects(pending_load, load)
        if pending_load.will_fail:
            load.finalize_load()  # This raises the error of the reject limit.
            raise TrailhouseError("A load that exceeds its reject limit did not fail. Please report this bug.")
        results = pending_load.write_results.values()
        _resolve_rejects(load, [row_id for result in results for row_id in result.resolved_ids])
        chunks = [*self._rewritten_chunks, *(result.chunk for result in results if result.chunk)]
        datasets.save_dataset_state(load.warehouse, load.name, self.state.model_dump(mode="json"), chunks)
        self._rewritten_chunks = []

    def _add_rejects(self, pending_load: PendingLoad, load: Load) -> None:
        # Each range of a table counts its positions from the start.
        position_offset = 0
        for read in pending_load.reads:
            load.notes = [*pending_load.notes, *read.notes]
            load.inferred_options = read.inferred_options
            for segment in read.segments:
                rejects_file = pending_load.write_results[segment.first_number].rejects_file
                for batch in self._store.read_batch_file(rejects_file):
                    load.add_rejects(batch.set_column(0, "position", pc.add(batch["position"], position_offset)))
            position_offset += read.counts.rows_read

    def _select_compatible_loads(self, loads: Sequence[PendingLoad]) -> tuple[Sequence[PendingLoad], pa.Schema]:
        """Return the loads before the first whose types conflict with those of an earlier one, and their schema."""
        schema = self._stored_schema
        for index, load in enumerate(loads):
            if load.will_fail:
                continue
            load_schema = schemas.unify_schemas(read.field_schema for read in load.reads)
            if schemas.has_type_conflict(self._stored_schema, schema, load_schema):
                return loads[:index], schema
            schema = schemas.widen_schema(schema, load_schema)
        return loads, schema

    def _write_segments(self, writer: SegmentWriter, loads: Sequence[PendingLoad]) -> int:
        """Deduplicate and write the segments of `loads`, and return the next unused row id."""
        next_row_id = self.state.next_row_id
        requests = []
        load_indexes = []
        for load_index, load in enumerate(loads):
            audit_sid = load.reservation.audit_sid
            for read in load.reads:
                for segment in read.segments:
                    requests.append(WriteRequest(segment, read.field_schema, read.row_filter, audit_sid, next_row_id))
                    load_indexes.append(load_index)
                    next_row_id += ROW_IDS_PER_FILE
        if not requests:
            return next_row_id

        segments = [request.segment for request in requests]
        record_count = sum(segment.record_count for segment in segments)
        parallelism = self._workers.get_parallelism()
        self._context.progress(Step(self._context.name, "loading", 0, record_count))
        classifier = DuplicateClassifier.for_segments(
            self._store, segments, writer.filter_scope, self._stored_chunks, parallelism
        )
        results = self._workers.run_shuffle(
            classifier.create_mappers(load_indexes, self._stored_chunks, parallelism),
            classifier.classify_partition,
            classifier.partition_count,
            partial(writer.write_segment, requests),
            len(requests),
        )
        for load_index, segment, result in zip(load_indexes, segments, results, strict=True):
            loads[load_index].write_results[segment.first_number] = result
        return next_row_id

    def _rewrite_stored_chunks(self, writer: SegmentWriter) -> None:
        """Stage replacements for the existing files, if the dataset's schema has changed."""
        if not self._stored_schema or self._context.warehouse.is_dry_run:
            return
        if schemas.build_file_schema(writer.dataset_schema) != schemas.build_file_schema(self._stored_schema):
            chunks = [chunk for chunk in self._stored_chunks if chunk.data_file]
            self._rewritten_chunks = self._workers.map(writer.rewrite_chunk, chunks)

    def _distribute_elapsed_time(self, loads: Sequence[PendingLoad]) -> None:
        """Attribute the group's time to `loads`, in proportion to their record counts."""
        elapsed_seconds = time.monotonic() - self._start_time
        weights = [load.counts.rows_read + 1 for load in loads]
        total_weight = sum(weights)
        for load, weight in zip(loads, weights, strict=True):
            load.reservation = replace(load.reservation, seconds=elapsed_seconds * weight / total_weight)


def _resolve_rejects(load: Load, row_ids: list[str]) -> None:
    """Mark the earlier rejects of the audit rows `row_ids` as resolved by `load`."""
    if not row_ids:
        return
    batch = pa.record_batch({"id": pa.array(row_ids, TEXT)})
    with load.warehouse.stage_batches("_resolved_ids", batch.schema, [batch]):
        condition = "code <> 'reused_id' AND source_key IN (SELECT id FROM _resolved_ids)"
        rejects.mark_resolved(load.warehouse, load.name, load.audit_sid, condition)
