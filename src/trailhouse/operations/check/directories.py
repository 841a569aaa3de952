"""Checks that a job can read its files and write to its directories. No file is opened."""

import os
from collections.abc import Iterator
from pathlib import Path

from trailhouse.config.jobs import InboxJob, Job
from trailhouse.core.errors import SourceError
from trailhouse.jobs.check import Finding
from trailhouse.jobs.inbox import scanner
from trailhouse.jobs.registry import get_kind


def check_directories(
    name: str, job: Job, project_directory: Path, attempted_files: list[str] | None
) -> Iterator[Finding]:
    """Check the directories of `job`. Its patterns are checked only if `attempted_files` is known."""
    directories = [
        ("archive", "archive", job.archive if isinstance(job, InboxJob) else None),
        ("log_folder", "log_folder", job.log_folder),
        *(("output", setting, path) for setting, path in get_kind(job.kind).get_output_directories(job).items()),
    ]
    for code, setting, directory in directories:
        if not directory or "://" in directory:
            continue
        if problem := get_write_problem(project_directory / directory):
            yield Finding.from_code(name, code, problem, f"Correct its permissions, or change {setting}.")
    if isinstance(job, InboxJob) and job.files:
        yield from _check_inbox(name, job, project_directory, attempted_files)


def _check_inbox(
    name: str, job: InboxJob, project_directory: Path, attempted_files: list[str] | None
) -> Iterator[Finding]:
    try:
        paths = scanner.find_ready_files(job, project_directory, lambda _: False)
    except (SourceError, OSError) as error:
        advice = "Create or mount the directory, correct its permissions, or change files."
        yield Finding.from_code(name, "inbox", str(error), advice)
        return
    if attempted_files is not None:
        for pattern_error in scanner.check_patterns(job, project_directory, lambda _: False, attempted_files.copy):
            yield Finding.from_code(name, "inbox", str(pattern_error), "A run fails until a file matches.")
    if unreadable_paths := [path for path in paths if not os.access(path, os.R_OK)]:
        other_count = len(unreadable_paths) - 1
        others = f", nor can {other_count:,} more files" if other_count else ""
        description = f"{unreadable_paths[0]} is missing or cannot be read{others}."
        yield Finding.from_code(name, "inbox", description, "Provide it, correct its permissions, or change files.")
    if job.archive:
        for directory in sorted({path.parent for path in paths}):
            if problem := get_write_problem(directory):
                advice = "Correct its permissions, so that loaded files can be moved out of it."
                yield Finding.from_code(name, "archive", problem, advice)


def get_write_problem(directory: Path) -> str | None:
    """Return why no file can be created in `directory`, which need not exist yet, or None."""
    existing_ancestor = next(path for path in (directory, *directory.parents) if os.path.lexists(path))
    if not existing_ancestor.is_dir():
        return f"{existing_ancestor} is not a directory."
    if not os.access(existing_ancestor, os.W_OK | os.X_OK):
        return f"This user may not write in {existing_ancestor}."
    return None
