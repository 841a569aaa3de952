"""The read task, which validates one file or one range of a table and stages its records in segments."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from functools import partial
from itertools import chain

import pyarrow as pa

from trailhouse.config.jobs import SiebelJob
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.errors import TrailhouseError
from trailhouse.core.results import Counts
from trailhouse.files.discovery import InputFile
from trailhouse.files.reader import read_file
from trailhouse.files.source_file import SourceFile
from trailhouse.jobs.siebel.columns import SOURCE_COLUMNS
from trailhouse.jobs.siebel.dataset.store import DatasetStore
from trailhouse.jobs.siebel.deduplication import RECORD_NUMBER, CandidateCollector
from trailhouse.jobs.siebel.source_table import require_job_columns
from trailhouse.jobs.siebel.trail import TrailBatch, TrailRules, adapt_trail_input
from trailhouse.pipeline import RowFilter, build_job_settings, open_pipeline
from trailhouse.state import dedup_index
from trailhouse.warehouse.rejects import REJECT_SCHEMA

# A segment becomes one file of the dataset, and its write task holds all of its ids in memory.
MAX_SEGMENT_RECORDS = 1 << 20
MAX_SEGMENT_BYTES = 256 << 20
# Each read numbers its records in a range of its own.
_RECORD_NUMBERS_PER_READ = 1 << 40
_NUMBERED_REJECT_SCHEMA = REJECT_SCHEMA.append(pa.field(RECORD_NUMBER, pa.int64()))


@dataclass(frozen=True)
class Segment:
    """`record_count` records that are numbered from `first_number`, and the names of the work files that hold them."""

    first_number: int
    record_count: int
    candidates_file: str
    accepted_file: str
    rejected_file: str


@dataclass
class ReadResult:
    """The result of a read task, or the `error` that stopped it. `field_schema` is the schema of its unpacked rows."""

    error: TrailhouseError | None = None
    segments: list[Segment] = field(default_factory=list)
    counts: Counts = field(default_factory=Counts)
    field_schema: pa.Schema = field(default_factory=lambda: pa.schema([]))
    row_filter: RowFilter | None = None
    notes: tuple[str, ...] = ()
    inferred_options: dict[str, str] = field(default_factory=dict)
    # These are set only for a file.
    file_digest: str = ""
    decompressed_size: int = 0


@dataclass(frozen=True)
class SourceReader:
    """The read task of `job`, whose dataset has the columns `stored_schema`.

    A read's `read_index` orders its records among those of the other reads in its load group. An error in the source is
    returned instead of raised, because a retry of the task would fail in the same way.
    """

    job: SiebelJob
    store: DatasetStore
    stored_schema: pa.Schema | None

    def read_input_file(self, indexed_file: tuple[int, InputFile]) -> ReadResult:
        read_index, input_file = indexed_file
        known_columns = [*SOURCE_COLUMNS, *(self.stored_schema.names if self.stored_schema else ())]
        try:
            file = SourceFile(input_file.path, input_file.name)
            result = self.read_stream(read_index, partial(read_file, file, self.job, known_columns))
            if not result.error:
                result.file_digest = file.compute_digest()
            file.check_unchanged()
        except TrailhouseError as error:
            return ReadResult(error)
        result.decompressed_size = file.decompressed_size
        return result

    def read_stream(
        self, read_index: int, open_stream: Callable[[], AbstractContextManager[RecordStream]]
    ) -> ReadResult:
        try:
            with open_stream() as stream:
                return self._stage_stream(stream, read_index * _RECORD_NUMBERS_PER_READ)
        except TrailhouseError as error:
            return ReadResult(error)

    def _stage_stream(self, stream: RecordStream, next_number: int) -> ReadResult:
        require_job_columns(self.job, stream.name, stream.types)
        settings = build_job_settings(self.job, stream, self.stored_schema, optional_columns=SOURCE_COLUMNS)
        with open_pipeline(*adapt_trail_input(stream, settings)) as pipeline:
            rules = TrailRules(pipeline.schema, deduplicate=True, buscomps=self.job.buscomps)
            result = ReadResult(row_filter=pipeline.row_filter, notes=stream.notes)
            batches = pipeline.process_batches(rules, result.counts)
            # Each segment consumes further batches from the same iterator.
            for first_batch in batches:
                segment = self._stage_segment(next_number, chain([first_batch], batches))
                next_number += segment.record_count
                if segment.record_count:
                    result.segments.append(segment)
            result.field_schema = rules.field_schema
            result.inferred_options = pipeline.plan.get_inferred_options()
            return result

    def _stage_segment(self, first_number: int, batches: Iterator[TrailBatch]) -> Segment:
        """Write `batches` to work files until the segment is full."""
        with ExitStack() as stack:

            def create_file(extension: str, schema: pa.Schema) -> tuple[str, pa.ipc.RecordBatchStreamWriter]:
                return stack.enter_context(self.store.create_batch_file(extension, schema))

            candidates_file, candidates_writer = create_file("candidates", dedup_index.CANDIDATE_SCHEMA)
            rejected_file, rejected_writer = create_file("rejected", _NUMBERED_REJECT_SCHEMA)
            collector = CandidateCollector(candidates_writer.write_batch, rejected_writer.write_batch, first_number)
            accepted_batches = map(collector.collect_batch, batches)
            first_rows = next(accepted_batches)
            accepted_file, accepted_writer = create_file("accepted", first_rows.schema)
            byte_count = 0
            for rows in chain([first_rows], accepted_batches):
                accepted_writer.write_batch(rows)
                byte_count += rows.nbytes
                if byte_count >= MAX_SEGMENT_BYTES or collector.next_number - first_number >= MAX_SEGMENT_RECORDS:
                    break
        record_count = collector.next_number - first_number
        return Segment(first_number, record_count, candidates_file, accepted_file, rejected_file)
