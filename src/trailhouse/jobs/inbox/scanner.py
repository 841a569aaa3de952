"""Finds the files of a job that are ready to load, and detects those that are still being written."""

import time
from collections.abc import Callable, Iterable
from datetime import timedelta
from pathlib import Path

from trailhouse.config.jobs import InboxJob
from trailhouse.core.errors import SourceError
from trailhouse.files.discovery import (
    build_no_match_error,
    expand_pattern,
    find_files,
    find_similar_path,
    format_stored_path,
    has_matching_name,
)

_MAX_SETTLE_WAITS = 12

type PathPredicate = Callable[[Path], bool]


def find_ready_files(job: InboxJob, project_directory: Path, is_warehouse_file: PathPredicate) -> list[Path]:
    """Return the data files of `job` in load order, except those that still lack their `ready` marker."""
    is_excluded = _build_exclusion(job, project_directory, is_warehouse_file)
    paths = find_files(job.files, project_directory, is_excluded)
    return [path for path in paths if _is_expected(job, path) and _has_marker(job, path)]


def find_unmatched_patterns(
    job: InboxJob, project_directory: Path, is_warehouse_file: PathPredicate
) -> dict[str, str | None]:
    """Return the patterns that match no file, each with the most similar path that no other pattern matches."""
    is_excluded = _build_exclusion(job, project_directory, is_warehouse_file)

    def is_excluded_or_matched(path: Path) -> bool:
        if is_excluded(path):
            return True
        name = format_stored_path(path, project_directory)
        return any(has_matching_name(pattern, project_directory, [name]) for pattern in job.files)

    return {
        pattern: find_similar_path(pattern, project_directory, is_excluded_or_matched)
        for pattern in job.files
        if not any(_is_expected(job, path) for path in expand_pattern(pattern, project_directory, is_excluded))
    }


def check_patterns(
    job: InboxJob,
    project_directory: Path,
    is_warehouse_file: PathPredicate,
    list_attempted_files: Callable[[], list[str]],
) -> list[SourceError]:
    """Return an error for each pattern of `job` that seems misspelled.

    A pattern that matches a previously attempted file is correct. One of several patterns may still be waiting for its
    first file, so it is reported only if a similar path exists or no pattern has ever matched.
    """
    unmatched_patterns = find_unmatched_patterns(job, project_directory, is_warehouse_file)
    if not unmatched_patterns:
        return []
    attempted_files = list_attempted_files()
    never_matched_patterns = {
        pattern: similar_path
        for pattern, similar_path in unmatched_patterns.items()
        if not has_matching_name(pattern, project_directory, attempted_files)
    }
    has_no_pattern_matched = len(never_matched_patterns) == len(set(job.files))
    return [
        build_no_match_error(pattern, similar_path, "Check files, or run again once a file has arrived.")
        for pattern, similar_path in never_matched_patterns.items()
        if similar_path or has_no_pattern_matched
    ]


def is_marker_suffix(ready: str) -> bool:
    """Return whether `ready` is the suffix of a marker for each file, rather than the name of a directory's marker."""
    return ready.startswith(".")


def get_marker_paths(path: Path, ready: str) -> list[Path]:
    """Return the possible markers of `path`. For `sales.csv` and `.done`, they are sales.csv.done and sales.done."""
    if is_marker_suffix(ready):
        return [path.with_name(path.name + ready), path.with_name(path.stem + ready)]
    return [path.parent / ready]


def get_last_change_time(path: Path) -> float:
    """Return the later of the mtime and ctime of `path`. A copy can preserve an old mtime, but not an old ctime."""
    status = path.stat()
    return max(status.st_mtime, status.st_ctime)


def wait_until_settled(paths: Iterable[Path], settle: timedelta, sleep: Callable[[float], None]) -> None:
    """Call `sleep` until `paths` have been unchanged for `settle`, or give up on a file that keeps growing.

    The duration of each wait follows from the files' timestamps, so this is not a fixed-interval poll.
    """
    change_times = dict.fromkeys(paths, 0.0)
    for _ in range(_MAX_SETTLE_WAITS):
        latest_change_time = 0.0
        for path, previous_change_time in change_times.items():
            try:
                change_times[path] = get_last_change_time(path)
            except OSError:  # The load reports the error.
                continue
            if change_times[path] != previous_change_time:
                latest_change_time = max(latest_change_time, change_times[path])
        # A timestamp from another machine's clock may be in the future.
        unchanged_seconds = max(time.time() - latest_change_time, 0)
        remaining_seconds = settle.total_seconds() - unchanged_seconds
        if remaining_seconds <= 0:
            return
        sleep(remaining_seconds)


def _is_expected(job: InboxJob, path: Path) -> bool:
    """Return whether `path` must be loaded. A missing file fails its load, unless it may have been archived."""
    return not job.archive or path.exists()


def _has_marker(job: InboxJob, path: Path) -> bool:
    return not job.ready or any(marker.exists() for marker in get_marker_paths(path, job.ready))


def _is_marker(path: Path, ready: str | None) -> bool:
    if ready is None:
        return False
    return path.name.endswith(ready) if is_marker_suffix(ready) else path.name == ready


def _build_exclusion(job: InboxJob, project_directory: Path, is_warehouse_file: PathPredicate) -> PathPredicate:
    """Return a predicate for the paths that are not data files of `job`."""

    def is_excluded(path: Path) -> bool:
        return is_warehouse_file(path) or _is_marker(path, job.ready) or job.is_ignored_file(path, project_directory)

    return is_excluded
