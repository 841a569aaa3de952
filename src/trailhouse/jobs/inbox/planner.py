"""Plans a load for each file that is new to a job, records it in the file manifest, and archives it."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import override

from trailhouse.config.jobs import InboxJob
from trailhouse.core.errors import SourceError, TrailhouseError, WarehouseError
from trailhouse.core.hashing import hash_settings
from trailhouse.core.results import LoadResult
from trailhouse.files.discovery import InputFile
from trailhouse.files.source_file import CHUNK_BYTES, SourceFile
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.failures import build_failure_result
from trailhouse.jobs.inbox import scanner
from trailhouse.jobs.inbox.archive import move_to_archive
from trailhouse.jobs.task import FileInput, FileTaskFactory, LoadPlan, LoadTask, apply_task
from trailhouse.state import file_manifest
from trailhouse.state.file_manifest import FileManifest, LoadedFile, RetryOptions
from trailhouse.warehouse.jobs import read_stored_job
from trailhouse.warehouse.load import Load, LoadReservation


def plan_file_loads(context: JobContext, job: InboxJob, create_task: FileTaskFactory) -> LoadPlan:
    """Yield a load for each new file of `job`. A failed file does not stop the later ones."""
    inbox = Inbox(context, job, release_while_settling=True)
    for error in inbox.pattern_errors:
        yield build_failure_result(context.name, error)
    failed_files: list[str] = []
    for input_file in inbox.input_files:
        if context.shared_warehouse.is_release_due:
            inbox.release_warehouse(input_file)
        pending_file = inbox.plan_file(input_file, failed_files)
        if pending_file is None:
            yield from inbox.archive_skipped_file(input_file)
            continue
        result = yield inbox.create_task(pending_file, create_task)
        if result.error:
            failed_files.append(input_file.name)


def compute_settings_digest(job: InboxJob) -> str:
    """Return the digest that the file manifest stores. A file is loaded again when it changes."""
    return str(hash_settings([job.get_result_settings(), job.get_file_options()]))


@dataclass(frozen=True)
class PendingFile:
    """A file that needs a load. FileInput describes the other fields."""

    input_file: InputFile
    earlier_load_ids: tuple[int, ...]
    repeated_load_id: int | None
    failed_files: tuple[str, ...]


class Inbox:
    """The `input_files` of a job in load order, and `pattern_errors` for its patterns that seem misspelled.

    If the job archives its files, the constructor waits for them to settle. With `release_while_settling`, it releases
    an embedded warehouse during that wait.
    """

    def __init__(self, context: JobContext, job: InboxJob, *, release_while_settling: bool = False) -> None:
        self.job = job
        self.manifest = FileManifest(context.warehouse, context.name)
        self.settings_digest = compute_settings_digest(job)
        self._context = context
        self.input_files = context.explicit_files or self._find_input_files()
        self.pattern_errors = [] if context.explicit_files else self._check_patterns()
        if self.pattern_errors and not self.input_files:
            raise self.pattern_errors[0]
        if job.archive and self.input_files:
            can_release = release_while_settling and context.shared_warehouse.can_release
            sleep = partial(self.release_warehouse, self.input_files[0]) if can_release else time.sleep
            scanner.wait_until_settled([file.path for file in self.input_files], job.settle, sleep)

    def plan_file(self, input_file: InputFile, failed_files: Sequence[str] = ()) -> PendingFile | None:
        """Return the pending load of `input_file`, or None unless its path, its bytes or the job's settings are new."""
        last_entry = self.manifest.get_last_read(input_file.path_aliases)
        repeated_load_id = None
        if last_entry and not self._context.explicit_files and self._is_unchanged(input_file, last_entry):
            if not last_entry.requires_reload(self.settings_digest):
                return None
            repeated_load_id = last_entry.audit_sid
        earlier_load_ids = tuple(entry.audit_sid for entry in self.manifest.list_loads(input_file.path_aliases))
        return PendingFile(input_file, earlier_load_ids, repeated_load_id, tuple(failed_files))

    def create_task(
        self,
        pending_file: PendingFile,
        create_task: FileTaskFactory,
        file: SourceFile | None = None,
        reservation: LoadReservation | None = None,
    ) -> LoadTask[SourceFile]:
        """Wrap the kind's task in one that records the file in the manifest, and archives it after the commit.

        A load that was prepared before its transaction passes its `reservation`, and the `file` that it read.
        """
        return _InboxTask(self, pending_file, create_task, file, reservation)

    def archive_file(self, input_file: InputFile) -> None:
        """Move `input_file` to the job's archive, if there is one and the manifest shows the file as loaded."""
        if not self.job.archive:
            return
        entry = self.manifest.get_last_read(input_file.path_aliases)
        if entry:
            move_to_archive(input_file.path, entry, self._context.project_directory / self.job.archive, self.job.ready)

    def archive_skipped_file(self, input_file: InputFile) -> LoadPlan:
        """Archive a file that an earlier run loaded but did not move. Yield a result only on failure."""
        try:
            self.archive_file(input_file)
        except SourceError as error:
            yield replace(build_failure_result(self._context.name, error), file=input_file.name)

    def release_warehouse(self, next_file: InputFile, seconds: float = 0) -> None:
        """Let other processes use the warehouse for at least `seconds`, before `next_file` is loaded."""
        context = self._context
        consequence = f"Of the files, {next_file.name} and those after it were not read."
        try:
            context.shared_warehouse.release_temporarily(context.name, seconds)
        except TrailhouseError as error:
            raise type(error)(f"{error} {consequence}") from None
        self.manifest = FileManifest(context.warehouse, context.name)
        # A dropped table is reloaded from the first file, and the remaining files must not precede the earlier ones.
        table, _ = read_stored_job(context.warehouse, context.name)
        if table.was_dropped:
            raise WarehouseError(f"Table {context.name} was dropped during this run. {consequence} Run it again.")

    def _find_input_files(self) -> list[InputFile]:
        context = self._context
        paths = scanner.find_ready_files(self.job, context.project_directory, context.is_warehouse_file)
        return [
            InputFile.from_project_path(path, context.project_directory)
            for path in paths
            if context.settled_paths is None or path in context.settled_paths
        ]

    def _check_patterns(self) -> list[SourceError]:
        context = self._context
        list_attempted = partial(file_manifest.list_attempted_files, context.warehouse, context.name)
        return scanner.check_patterns(self.job, context.project_directory, context.is_warehouse_file, list_attempted)

    def _is_unchanged(self, input_file: InputFile, entry: LoadedFile) -> bool:
        """Return whether `input_file` has the bytes of `entry`. If only its signature differs, store the new one."""
        try:
            file = SourceFile(input_file.path, input_file.name)
            if file.signature == entry.signature:
                return True
            if file.compute_digest() != entry.content_digest:
                return False
        except SourceError:  # The load reports the error.
            return False
        self.manifest.update_signature(entry, file.signature)
        return True


class _InboxTask(LoadTask[SourceFile]):
    _entry: LoadedFile

    def __init__(
        self,
        inbox: Inbox,
        pending_file: PendingFile,
        create_task: FileTaskFactory,
        file: SourceFile | None,
        reservation: LoadReservation | None,
    ) -> None:
        self.file_name = pending_file.input_file.name
        self.reservation = reservation
        self._inbox = inbox
        self._pending_file = pending_file
        self._create_task = create_task
        self._file = file

    @override
    def open_stream(self, load: Load) -> AbstractContextManager[SourceFile]:
        input_file = self._pending_file.input_file
        return nullcontext(self._file or SourceFile(input_file.path, input_file.name))

    @override
    def apply_changes(self, load: Load, file: SourceFile) -> None:
        load.metadata.file_size = file.size
        with ThreadPoolExecutor(1) as pool:
            # Hashing a small file is faster than starting a thread.
            digest_future = pool.submit(file.compute_digest) if file.size > CHUNK_BYTES else None
            self._apply_kind_task(load, file)
        digest = digest_future.result() if digest_future else file.compute_digest()
        file.check_unchanged()
        load.metadata.decompressed_size = file.decompressed_size
        self._entry = self._build_entry(load, file, digest)
        self._inbox.manifest.save_entry(self._entry)

    @override
    def after_commit(self, result: LoadResult) -> None:
        self._inbox.manifest.cache_entry(self._entry)
        self._inbox.archive_file(self._pending_file.input_file)

    def _apply_kind_task(self, load: Load, file: SourceFile) -> None:
        pending_file = self._pending_file
        file_input = FileInput(
            file,
            earlier_load_ids=pending_file.earlier_load_ids,
            repeated_load_id=pending_file.repeated_load_id,
            failed_files=pending_file.failed_files,
        )
        try:
            apply_task(self._create_task(file_input), load)
        except Exception:
            file.check_unchanged()  # A change during the read is the real cause of any other error.
            raise

    def _build_entry(self, load: Load, file: SourceFile, digest: str) -> LoadedFile:
        # A pipe has no path, so each of its loads gets a unique one.
        path = next(iter(self._pending_file.input_file.path_aliases), f"{file.name} {load.audit_sid}")
        first_audit_sid = min([*self._pending_file.earlier_load_ids, load.audit_sid])
        entry = LoadedFile(path, file.signature, digest, self._inbox.settings_digest, load.audit_sid, first_audit_sid)
        if load.counts.rows_rejected:
            job_settings = self._inbox.job.get_file_options() | self._inbox.job.get_result_settings()
            entry.retry_options = RetryOptions(job_settings, file.line_format, load.inferred_options)
        return entry
