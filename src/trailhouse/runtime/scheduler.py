"""Decides when a job is due in watch mode: when its files have settled, or at an interval if it reads no files."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from trailhouse.config.jobs import InboxJob, Job
from trailhouse.core.errors import SourceError
from trailhouse.core.results import Run
from trailhouse.files.discovery import InputFile
from trailhouse.jobs.inbox import scanner

_MAX_BACKOFF_SECONDS = 3600
_MAX_BACKOFF_EXPONENT = 20


@dataclass
class _WatchedFile:
    """One version of a file. Times are monotonic. `next_attempt_at` is None once the version is loaded."""

    size_and_change_time: tuple[int, float]
    first_seen_at: float
    next_attempt_at: float | None = 0.0
    failure_count: int = 0

    def is_due(self, now: float, settle_seconds: float) -> bool:
        # The file's timestamps may come from another machine's clock, so the settle time is measured locally.
        if self.next_attempt_at is None:
            return False
        return now >= max(self.next_attempt_at, self.first_seen_at + settle_seconds)


class Scheduler:
    """The schedule of watched jobs. It reads only the file system, so an idle watch does not lock the warehouse."""

    def __init__(
        self,
        jobs: Mapping[str, Job],
        project_directory: Path,
        is_warehouse_file: Callable[[Path], bool],
        interval_seconds: float,
    ) -> None:
        self._jobs = jobs
        self._project_directory = project_directory
        self._is_warehouse_file = is_warehouse_file
        self._interval_seconds = interval_seconds
        self._next_run_at = dict.fromkeys(jobs, 0.0)
        self._files: dict[str, dict[Path, _WatchedFile]] = {name: {} for name in jobs}

    def get_due_jobs(self) -> dict[str, set[Path]]:
        """Return the jobs to run now, each with its settled files."""
        due_jobs = {}
        for name, job in self._jobs.items():
            has_interval_elapsed = time.monotonic() >= self._next_run_at[name]
            if has_interval_elapsed:
                self._next_run_at[name] = time.monotonic() + self._interval_seconds
            if isinstance(job, InboxJob) and job.files:
                paths = self._find_settled_files(name, job)
                if paths or (has_interval_elapsed and self._has_inbox_problem(job)):
                    due_jobs[name] = paths
            elif has_interval_elapsed:
                due_jobs[name] = set()
        return due_jobs

    def record_run(self, due_jobs: Mapping[str, set[Path]], run: Run) -> None:
        """Record the outcome of `run`. A failed file is retried when it changes, or with exponential backoff."""
        for name, paths in due_jobs.items():
            last_errors = {load.file: load.error for load in run.for_job(name).loads}
            # An error without a file may have stopped the job before it reached the files that have no result.
            job_error = last_errors.get(None)
            for path in paths:
                watched_file = self._files[name][path]
                file_name = InputFile.from_project_path(path, self._project_directory).name
                if last_errors.get(file_name, job_error):
                    self._schedule_retry(watched_file)
                else:
                    watched_file.next_attempt_at = None

    def _schedule_retry(self, watched_file: _WatchedFile) -> None:
        backoff_seconds = self._interval_seconds * 2 ** min(watched_file.failure_count, _MAX_BACKOFF_EXPONENT)
        watched_file.next_attempt_at = time.monotonic() + min(backoff_seconds, _MAX_BACKOFF_SECONDS)
        watched_file.failure_count += 1

    def _has_inbox_problem(self, job: InboxJob) -> bool:
        """Return whether the inbox cannot be listed or a pattern seems misspelled. A run reports the details."""
        try:
            similar_names = scanner.find_unmatched_patterns(job, self._project_directory, self._is_warehouse_file)
        except SourceError:
            return True
        return any(similar_names.values())

    def _find_settled_files(self, name: str, job: InboxJob) -> set[Path]:
        now = time.monotonic()
        try:
            paths = scanner.find_ready_files(job, self._project_directory, self._is_warehouse_file)
        except SourceError:
            return set()
        files = {}
        for path in paths:
            try:
                size_and_change_time = (path.stat().st_size, scanner.get_last_change_time(path))
            except OSError:  # The file was removed, or has not arrived yet.
                continue
            watched_file = self._files[name].get(path)
            if watched_file is None or watched_file.size_and_change_time != size_and_change_time:
                watched_file = _WatchedFile(size_and_change_time, now)
            files[path] = watched_file
        self._files[name] = files
        settle_seconds = job.settle.total_seconds()
        return {path for path, watched_file in files.items() if watched_file.is_due(now, settle_seconds)}
