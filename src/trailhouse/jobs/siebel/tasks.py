"""The tasks that load a trail into a warehouse table, applying each audit row exactly once.

The first pass validates and spools every row. The dedup index then classifies the ids, and the second pass unpacks
the new rows. Duplicates therefore cause no writes, and the source is closed before the slow part starts. A job's first
load has an empty index, so it tries to do everything in one pass.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import override

import numpy as np
import pyarrow as pa

from trailhouse.config.jobs import SiebelJob
from trailhouse.conversion.plan import SchemaInferenceRetry
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.batches import map_in_parallel
from trailhouse.core.progress import Progress, track_progress
from trailhouse.core.spool import Spool
from trailhouse.files.reader import read_file
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.siebel import source_table
from trailhouse.jobs.siebel.columns import AUDIT_ROW_ID, SOURCE_COLUMNS, TRAIL_TABLE_SPEC
from trailhouse.jobs.siebel.deduplication import CandidateCollector, DuplicateResolver
from trailhouse.jobs.siebel.fields import unpack_fields
from trailhouse.jobs.siebel.state import TrailState
from trailhouse.jobs.siebel.trail import TrailRules, adapt_trail_input, get_accepted_logs
from trailhouse.jobs.task import FileInput, LoadTask
from trailhouse.pipeline import RowPipeline, build_load_settings, open_load_pipeline, recount_as_unchanged
from trailhouse.siebel.decoder import DecodedLogs
from trailhouse.siebel.marts import star
from trailhouse.state import dedup_index
from trailhouse.state.dedup_index import DuplicateStatus
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.version_writer import VersionWriter

# Accepted audit rows, and their logs if those are already decoded.
type _AcceptedRows = tuple[pa.RecordBatch, DecodedLogs | None]


@dataclass(frozen=True)
class TrailSource:
    """An open `stream`, and the function that closes its file or snapshot before the task ends."""

    stream: RecordStream
    close: Callable[[], None]


class _TrailTask(LoadTask[TrailSource]):
    def __init__(self, context: JobContext, job: SiebelJob) -> None:
        self._context = context
        self._job = job

    @override
    def apply_changes(self, load: Load[TrailState], source: TrailSource) -> None:
        job = self._job
        stream = source.stream
        source_table.require_job_columns(job, stream.name, stream.types)
        settings = build_load_settings(load, job, stream, optional_columns=SOURCE_COLUMNS)
        with open_load_pipeline(load, *adapt_trail_input(stream, settings)) as pipeline:
            load.notes += stream.notes
            load.notes += star.collect_star_notes(load.warehouse, load.name, job, is_first_load=load.is_first)
            _TrailWriter(load, job, pipeline, self._context.progress).write_trail(source.close)
        load.warehouse.create_index(load.table.current, ["record_id"])
        load.warehouse.create_range_index(load.table.current, ["audit_sid", "_row_id"])


class ExportTask(_TrailTask):
    """The load of one exported file."""

    def __init__(self, context: JobContext, job: SiebelJob, file_input: FileInput) -> None:
        super().__init__(context, job)
        self._file = file_input.file

    @override
    @contextmanager
    def open_stream(self, load: Load[TrailState]) -> Iterator[TrailSource]:
        with ExitStack() as stack:
            stream = stack.enter_context(read_file(self._file, self._job, [*SOURCE_COLUMNS, *load.table.columns]))
            yield TrailSource(stream, stack.close)


class SourceTableTask(_TrailTask):
    """The incremental load of the job's source table."""

    @override
    @contextmanager
    def open_stream(self, load: Load[TrailState]) -> Iterator[TrailSource]:
        with ExitStack() as stack:
            source = stack.enter_context(self._context.open_source(self._job.source or ""))
            stack.enter_context(source.open_snapshot())
            read = source_table.plan_table_read(self._job, source, load.state)
            load.state.settings = read.next_state.settings
            load.state.position = read.next_state.position
            load.notes += read.notes
            stream = source_table.read_source_table(self._job, source, read.table, read.condition)
            yield TrailSource(stream, stack.close)


class _TrailWriter:
    """The writes of one attempt of a load."""

    def __init__(self, load: Load[TrailState], job: SiebelJob, pipeline: RowPipeline, progress: Progress) -> None:
        self._load = load
        self._pipeline = pipeline
        self._progress = progress
        self._filter_scope = source_table.compute_filter_scope(job)
        self._is_single_pass = load.is_first and not load.infer_from_all_rows
        self._rules = TrailRules(
            pipeline.schema, deduplicate=True, keep_fields=self._is_single_pass, buscomps=job.buscomps
        )
        self._candidates = Spool()
        self._rejects = Spool()

    def write_trail(self, close_source: Callable[[], None]) -> None:
        with self._candidates, self._rejects:
            if self._is_single_pass:
                self._write_all_rows(self._read_accepted_rows())
                return
            with Spool(rows for rows, _ in self._read_accepted_rows()) as accepted_rows:
                close_source()
                self._write_new_rows(accepted_rows)

    def _read_accepted_rows(self) -> Iterator[_AcceptedRows]:
        load = self._load
        collector = CandidateCollector(self._candidates.add_batch, self._rejects.add_batch)
        batches = self._pipeline.process_batches(self._rules, load.counts, progress=self._progress, job_name=load.name)
        for batch in batches:
            yield collector.collect_batch(batch), get_accepted_logs(batch)

    def _write_all_rows(self, accepted_rows: Iterable[_AcceptedRows]) -> None:
        """Write rows as they are read. Restart the load if an id repeats, or if a later row needs an `_ns` column."""
        schema = self._rules.field_schema
        self._prepare_table(schema).append_rows(self._unpack_rows(schema, accepted_rows))
        resolver, _ = self._classify_records()
        duplicate_count = np.count_nonzero(resolver.statuses != DuplicateStatus.NEW)
        for rejects in self._rejects:
            duplicate_count -= np.count_nonzero(resolver.get_statuses(rejects) != DuplicateStatus.NEW)
        if duplicate_count:
            raise SchemaInferenceRetry

    def _write_new_rows(self, accepted_rows: Spool) -> None:
        load = self._load
        schema = self._rules.field_schema
        writer = self._prepare_table(schema)
        resolver, has_filter_changed = self._classify_records()
        batches = track_progress(accepted_rows, self._progress, load.name, "loading", accepted_rows.num_rows)
        fields = self._unpack_rows(schema, ((resolver.select_new_rows(rows), None) for rows in batches))
        if not has_filter_changed:
            writer.append_rows(fields)
            return
        # Another filter may have admitted some fields of these rows, so only the missing fields are inserted.
        with writer.stage_rows(fields) as staged:
            writer.merge_rows(staged, replaceable="false", index_key=False)
        [(written_count,)] = load.warehouse.fetch_all(
            f"SELECT count(DISTINCT {AUDIT_ROW_ID}) FROM {load.table.current} WHERE audit_sid = $1", load.audit_sid
        )
        recount_as_unchanged(load.counts, load.counts.rows_loaded - written_count)

    def _prepare_table(self, schema: pa.Schema) -> VersionWriter:
        with star.recreate_views_on_widening(self._load.warehouse, self._load.table, schema):
            return self._load.prepare_table(schema, TRAIL_TABLE_SPEC)

    def _classify_records(self) -> tuple[DuplicateResolver, bool]:
        """Classify the candidates and record the new rejects. Also return whether another filter admitted any."""
        load = self._load
        classification = dedup_index.classify_duplicates(
            load.warehouse, load.name, load.audit_sid, self._candidates, self._candidates.num_rows, self._filter_scope
        )
        resolver = DuplicateResolver(load, classification.statuses)
        for rejects in self._rejects:
            resolver.record_new_rejects(rejects)
        return resolver, classification.is_rescoped

    def _unpack_rows(self, schema: pa.Schema, accepted_rows: Iterable[_AcceptedRows]) -> Iterator[pa.RecordBatch]:
        """Yield the fields of `accepted_rows` that pass the job's filter."""
        row_filter = self._pipeline.row_filter
        for field_batches in map_in_parallel(partial(_unpack_batch, schema), accepted_rows):
            if self._rules.field_schema != schema:
                raise SchemaInferenceRetry
            for fields in field_batches:
                yield fields.filter(row_filter.compute_mask(fields)) if row_filter else fields


def _unpack_batch(schema: pa.Schema, accepted_rows: _AcceptedRows) -> Iterator[pa.RecordBatch]:
    rows, decoded = accepted_rows
    return unpack_fields(rows, schema, decoded)
