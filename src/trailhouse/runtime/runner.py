"""Runs jobs in order over shared connections, and runs a job again if it loses a connection."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import sleep
from typing import Self

lazy import tenacity

from trailhouse.config import Config, Job
from trailhouse.core.errors import ConnectionLost, SourceError, TrailhouseError
from trailhouse.core.progress import Progress
from trailhouse.core.results import LoadResult
from trailhouse.engines.base.source import SourceDatabase
from trailhouse.files.discovery import InputFile
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.failures import build_failure_result
from trailhouse.jobs.registry import KINDS, get_kind
from trailhouse.runtime.connections import SharedWarehouse, SourcePool
from trailhouse.runtime.job_steps import run_job
from trailhouse.runtime.prefetch import Prefetch
from trailhouse.runtime.source_identity import build_source_identity

INITIAL_RETRY_SECONDS = 1.0
_MAX_RETRY_SECONDS = 60.0


class Runner:
    """The connections and retry state of one run. With `dry_run`, nothing is committed."""

    def __init__(
        self,
        config: Config,
        project_directory: Path,
        is_warehouse_file: Callable[[Path], bool],
        progress: Progress,
        dry_run: bool = False,
    ) -> None:
        self._config = config
        self._project_directory = project_directory
        self._is_warehouse_file = is_warehouse_file
        self._progress = progress
        self._dry_run = dry_run
        self._warehouse = SharedWarehouse(config, project_directory, dry_run)
        self._sources = SourcePool(config, project_directory)
        self._is_prefetch_enabled = True
        self._prefetches: dict[str, Prefetch] = {}
        self._disconnected_jobs: set[str] = set()
        # The sources of jobs that exhausted their retries. Later jobs on such a source get one attempt.
        self._unreachable_sources: set[str | None] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._prefetches.clear()
            self._sources.close()
        finally:
            self._warehouse.close()

    def run_jobs(
        self,
        jobs: Mapping[str, Job],
        explicit_files: Sequence[InputFile] = (),
        resync: bool = False,
        settled_paths: Mapping[str, Container[Path]] | None = None,
    ) -> Iterator[LoadResult]:
        """Run `jobs` in order. A failed job does not stop the others.

        JobContext describes the other parameters. `settled_paths` is keyed by job name.
        """
        source_names = [job.source_name for job in jobs.values() if job.source_name]
        if source_names:
            self._sources.import_driver(source_names[0])
        named_jobs = list(jobs.items())
        for index, (name, job) in enumerate(named_jobs):
            attempt = partial(
                self._attempt_job,
                name,
                job,
                explicit_files=explicit_files,
                resync=resync,
                settled_paths=settled_paths[name] if settled_paths else None,
                jobs_to_prefetch={} if resync else dict(named_jobs[index + 1 : index + self._config.parallel]),
                is_last_job=index == len(named_jobs) - 1,
            )
            if explicit_files:
                # Explicit files are loaded even if they were loaded before, so a retry could duplicate their rows.
                yield from attempt()
            else:
                yield from self._run_with_retries(name, job, attempt)

    @contextmanager
    def lock_job(
        self,
        name: str,
        explicit_files: Sequence[InputFile] = (),
        resync: bool = False,
        settled_paths: Container[Path] | None = None,
    ) -> Iterator[JobContext]:
        """Hold the lock of job `name`, and yield its context."""
        try:
            warehouse = self._warehouse.acquire_for_job(name)
            with warehouse.acquire_lock(f"job {name}"), self._warehouse.begin_dry_run():
                yield JobContext(
                    name=name,
                    shared_warehouse=self._warehouse,
                    project_directory=self._project_directory,
                    open_source=partial(self._open_source_with_priority, name),
                    is_warehouse_file=self._is_warehouse_file,
                    progress=self._progress,
                    plain_row_kinds=frozenset(kind.name for kind in KINDS.values() if kind.stores_plain_rows),
                    explicit_files=explicit_files,
                    resync=resync,
                    settled_paths=settled_paths,
                    take_prefetched=partial(self._take_prefetched, name),
                )
        finally:
            self._prefetches.pop(name, None)

    def _attempt_job(
        self,
        name: str,
        job: Job,
        *,
        explicit_files: Sequence[InputFile],
        resync: bool,
        settled_paths: Container[Path] | None,
        jobs_to_prefetch: Mapping[str, Job],
        is_last_job: bool,
    ) -> list[LoadResult]:
        if self._dry_run:
            job = job.model_copy(update={"archive": None, "log_folder": None})
        results = []
        try:
            with self.lock_job(name, explicit_files, resync, settled_paths) as context:
                self._start_prefetches(context, jobs_to_prefetch)
                # Only a job on a source table is known to commit once.
                if is_last_job and job.source_name:
                    context.warehouse.hint_last_commit()
                # Explicit files are a one-time input, not the job's source.
                source_identity = None if explicit_files else build_source_identity(self._config, job)
                with closing(run_job(context, job, source_identity)) as job_results:
                    for result in job_results:
                        results.append(result)
                        if result.error and context.warehouse.is_lost:
                            break
        except Exception as error:
            results.append(build_failure_result(name, error))
        return results

    def _run_with_retries(self, name: str, job: Job, attempt: Callable[[], list[LoadResult]]) -> list[LoadResult]:
        """Call `attempt` until it keeps its connections. Running a job again is always safe.

        Only the failures of the last attempt are returned. `dim_audit` records the others.
        """
        results: list[LoadResult] = []
        attempt_count = 0

        def attempt_and_detect_disconnect() -> bool:
            nonlocal results, attempt_count
            attempt_count += 1
            self._disconnected_jobs.discard(name)
            results = [result for result in results if not result.error] + attempt()
            return self._needs_retry(name, has_failed=bool(results and results[-1].error))

        is_disconnected = attempt_and_detect_disconnect()
        if is_disconnected and self._config.retries and job.source_name not in self._unreachable_sources:
            is_disconnected = _retry_while_true(attempt_and_detect_disconnect, self._config.retries)
        if is_disconnected:
            self._unreachable_sources.add(job.source_name)
        else:
            self._unreachable_sources.discard(job.source_name)
        if attempt_count > 1 and results:
            note = f"lost its connection, and made {attempt_count} attempts"
            results[-1] = replace(results[-1], notes=(*results[-1].notes, note))
        return results

    def _needs_retry(self, name: str, *, has_failed: bool) -> bool:
        if has_failed and name in self._disconnected_jobs:
            return True
        # An embedded warehouse is lost only through a disk error, which would fail the load again.
        if has_failed and self._warehouse.is_embedded:
            return False
        return self._warehouse.is_lost

    def _start_prefetches(self, context: JobContext, jobs: Mapping[str, Job]) -> None:
        for name, job in jobs.items():
            if name in self._prefetches or not self._is_prefetch_enabled:
                continue
            with suppress(TrailhouseError):  # The job reports the same error when it runs.
                open_source = partial(self._open_source, name)
                read_source = get_kind(job.kind).plan_prefetch(context.warehouse, name, job, open_source)
                if read_source:
                    self._prefetches[name] = Prefetch(read_source)

    def _take_prefetched(self, name: str) -> object | None:
        prefetch = self._prefetches.get(name)
        return prefetch.take_result() if prefetch else None

    @contextmanager
    def _open_source(self, job_name: str, source_name: str) -> Iterator[SourceDatabase]:
        try:
            with self._sources.borrow_connection(source_name) as database:
                yield database
        except ConnectionLost:
            self._disconnected_jobs.add(job_name)
            raise

    @contextmanager
    def _open_source_with_priority(self, job_name: str, source_name: str) -> Iterator[SourceDatabase]:
        """Open a source for the running job, even if prefetches hold all the connections that the source allows."""
        with ExitStack() as stack:
            try:
                database = stack.enter_context(self._open_source(job_name, source_name))
            except SourceError:
                if not self._sources.has_connected(source_name):
                    raise
                self._is_prefetch_enabled = False
                for prefetch in self._prefetches.values():
                    prefetch.wait()
                database = stack.enter_context(self._open_source(job_name, source_name))
            yield database


def _retry_while_true(attempt: Callable[[], bool], retry_count: int) -> bool:
    """Call `attempt` up to `retry_count` times with exponential backoff until it is false. Return its last result.

    The caller makes the first attempt, so that a run without a disconnect does not import tenacity.
    """
    sleep(INITIAL_RETRY_SECONDS)
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_result(bool),
        stop=tenacity.stop_after_attempt(retry_count),
        wait=tenacity.wait_exponential(multiplier=2 * INITIAL_RETRY_SECONDS, max=_MAX_RETRY_SECONDS),
        sleep=sleep,
        retry_error_callback=lambda _: True,
    )
    return retrying(attempt)
