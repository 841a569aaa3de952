"""The loads of a job that has an `output`: one for each new file, or one for the source table."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import override

from trailhouse.config.jobs import SiebelJob
from trailhouse.core.errors import SourceError, import_extra
from trailhouse.core.progress import Step
from trailhouse.core.results import LoadResult
from trailhouse.files.discovery import InputFile
from trailhouse.files.source_file import SourceFile
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.inbox.planner import Inbox, PendingFile
from trailhouse.jobs.siebel.dataset.load_group import LoadGroup, PendingLoad
from trailhouse.jobs.siebel.dataset.read_tasks import SourceReader
from trailhouse.jobs.siebel.dataset.reconciliation import open_dataset, publish_committed_files
from trailhouse.jobs.siebel.dataset.store import DatasetStore
from trailhouse.jobs.siebel.dataset.table_ranges import plan_table_ranges
from trailhouse.jobs.siebel.dataset.workers import WorkerPool
from trailhouse.jobs.siebel.source_table import plan_table_read
from trailhouse.jobs.siebel.state import TrailState
from trailhouse.jobs.task import FileInput, FunctionTask, LoadPlan, LoadTask
from trailhouse.warehouse.load import Load, LoadReservation
lazy from trailhouse.jobs.siebel.dataset.spark import SparkWorkerPool


def plan_dataset_loads(context: JobContext, job: SiebelJob) -> LoadPlan:
    store = DatasetStore.from_output(job.output or "", context.project_directory, context.name)
    workers = _create_worker_pool(context.name, job)
    with open_dataset(context, store), closing(workers):
        plan_loads = _plan_file_loads if job.files else _plan_table_load
        yield from plan_loads(context, job, store, workers)


def _create_worker_pool(name: str, job: SiebelJob) -> WorkerPool:
    if not job.spark:
        return WorkerPool()
    import_extra("pyspark", "spark")
    return SparkWorkerPool(name, job)


def _plan_table_load(context: JobContext, job: SiebelJob, store: DatasetStore, workers: WorkerPool) -> LoadPlan:
    group = LoadGroup(context, job, store, workers)
    pending_load = group.reserve_load()
    context.progress(Step(context.name, "reading", 0, None))
    task: LoadTask
    try:
        with context.open_source(job.source or "") as source, source.open_snapshot():
            read = plan_table_read(job, source, TrailState() if context.resync else group.state)
            ranges = plan_table_ranges(job, source, read.table, read.condition)
        group.advance_cursor(read.next_state)
        pending_load.notes = read.notes
        with store.translate_errors():
            pending_load.reads = workers.read_ranges(group.reader, ranges)
            group.prepare_loads([pending_load])
        task = FunctionTask(partial(group.apply_load, pending_load), reservation=pending_load.reservation)
    except BaseException as error:
        task = _FailedPreparation(error, pending_load.reservation)
    yield task
    _publish_files(context, store)


def _plan_file_loads(context: JobContext, job: SiebelJob, store: DatasetStore, workers: WorkerPool) -> LoadPlan:
    inbox = Inbox(context, job)
    pending_files: list[PendingFile] = []
    for input_file in inbox.input_files:
        if pending_file := inbox.plan_file(input_file):
            pending_files.append(pending_file)
        else:
            yield from inbox.archive_skipped_file(input_file)

    while pending_files:
        group = LoadGroup(context, job, store, workers)
        pending_loads = [group.reserve_load() for _ in pending_files]
        input_files = [pending_file.input_file for pending_file in pending_files]
        context.progress(Step(context.name, "reading", 0, None))
        try:
            with store.translate_errors():
                files = _read_files(workers, group.reader, input_files, pending_loads)
                prepared_loads = group.prepare_loads(pending_loads)
        except BaseException as error:
            yield _FailedPreparation(error, pending_loads[0].reservation, input_files[0].name)
            return
        for pending_load, file in zip(prepared_loads, files, strict=False):
            create_task = partial(_create_file_task, partial(group.apply_load, pending_load))
            reservation = group.get_reservation(pending_load)
            result = yield inbox.create_task(pending_files.pop(0), create_task, file, reservation)
            # The later loads depend on what an unexpected failure, or any failure in a dry run, has rolled back.
            if result.error and (not pending_load.will_fail or context.warehouse.is_dry_run):
                break
        _publish_files(context, store)


def _read_files(
    workers: WorkerPool, reader: SourceReader, input_files: Sequence[InputFile], loads: Sequence[PendingLoad]
) -> list[SourceFile | None]:
    """Read each file into its load. Return the files as they were before that, so that a load can detect a change."""
    files = [_open_file(input_file) for input_file in input_files]
    reads = workers.map(reader.read_input_file, list(enumerate(input_files)))
    for load, file, read in zip(loads, files, reads, strict=True):
        load.reads = [read]
        if file:
            file.digest = read.file_digest
            file.decompressed_size = read.decompressed_size
    return list(files)


def _open_file(input_file: InputFile) -> _PrehashedFile | None:
    try:
        return _PrehashedFile(input_file.path, input_file.name)
    except SourceError:  # The file's load reports the error.
        return None


def _create_file_task(apply_load: Callable[[Load], None], _: FileInput) -> LoadTask:
    return FunctionTask(apply_load)


def _publish_files(context: JobContext, store: DatasetStore) -> None:
    if not context.warehouse.is_dry_run:
        publish_committed_files(context, store)


class _PrehashedFile(SourceFile):
    """A file whose `digest` a worker has computed, so that this process does not read it."""

    digest = ""

    @override
    def compute_digest(self) -> str:
        return self.digest


class _FailedPreparation(LoadTask):
    """A load that records an `error` from before its transaction.

    Such an error concerns no file in particular. `dim_audit` has it under the first file, and the result names none.
    """

    def __init__(self, error: BaseException, reservation: LoadReservation, file_name: str | None = None) -> None:
        self._error = error
        self.reservation = reservation
        self.file_name = file_name

    @override
    def apply_changes(self, load: Load, stream: None) -> None:
        raise self._error

    @override
    def adjust_result(self, result: LoadResult) -> LoadResult:
        return replace(result, file=None)
