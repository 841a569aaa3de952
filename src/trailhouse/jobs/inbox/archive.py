"""Moves a loaded file to the archive. A complete copy exists at all times, and no other file is overwritten."""

import errno
import filecmp
import itertools
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from trailhouse.core.errors import SourceError
from trailhouse.files.source_file import SourceFile
from trailhouse.jobs.inbox.scanner import get_marker_paths, is_marker_suffix
from trailhouse.state.file_manifest import LoadedFile


def move_to_archive(path: Path, entry: LoadedFile, archive_directory: Path, ready: str | None) -> None:
    """Move `path` and remove its `ready` marker. A file that has changed since `entry` stays for the next run."""
    try:
        archive_directory.mkdir(parents=True, exist_ok=True)
        if archive_directory.samefile(path.parent) or not _matches_entry(path, entry):
            return
        target = _choose_target(path, archive_directory, entry.audit_sid)
        if target.exists() or not _try_rename(path, target):
            _copy_atomically(path, target)
            if not _matches_entry(path, entry):
                target.unlink()
                return
            path.unlink()
        # A file's own marker would mark the next file of that name as ready. A directory's marker stays.
        if ready and is_marker_suffix(ready):
            _remove_markers(path, ready)
    except OSError as error:
        raise SourceError(
            f"{entry.path} is loaded, but cannot be moved to {archive_directory}: {error.strerror}. Check the "
            "permissions and free space there. The next run moves it, and does not load it again."
        ) from None


def _matches_entry(path: Path, entry: LoadedFile) -> bool:
    return SourceFile(path, entry.path).signature == entry.signature


def _remove_markers(path: Path, suffix: str) -> None:
    name_marker, stem_marker = get_marker_paths(path, suffix)
    name_marker.unlink(missing_ok=True)
    if not stem_marker.exists():
        return
    # The marker sales.done also covers any other file with the stem sales.
    paths_with_stem = [sibling for sibling in path.parent.iterdir() if sibling.stem == path.stem]
    if paths_with_stem == [stem_marker]:
        stem_marker.unlink()


def _choose_target(path: Path, archive_directory: Path, audit_sid: int) -> Path:
    """Return the first candidate path that is unused or already has the bytes of `path`."""
    candidates = (archive_directory / name for name in _generate_names(path.name, audit_sid))
    return next(target for target in candidates if not target.exists() or filecmp.cmp(path, target, shallow=False))


def _generate_names(name: str, audit_sid: int) -> Iterator[str]:
    """For `a.csv.gz` and load 7, yield `a.csv.gz`, `a.7.csv.gz`, `a.7-1.csv.gz` and so on."""
    stem, dot, suffixes = name.partition(".")
    yield name
    yield f"{stem}.{audit_sid}{dot}{suffixes}"
    for number in itertools.count(1):
        yield f"{stem}.{audit_sid}-{number}{dot}{suffixes}"


def _try_rename(path: Path, target: Path) -> bool:
    """Rename `path`, or return False if `target` is on another file system."""
    try:
        path.rename(target)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        return False
    return True


def _copy_atomically(path: Path, target: Path) -> None:
    temporary_path = target.with_name(f".{target.name}.partial")
    with path.open("rb") as source, temporary_path.open("wb") as destination:
        shutil.copyfileobj(source, destination)
        destination.flush()
        os.fsync(destination.fileno())
    shutil.copystat(path, temporary_path)
    temporary_path.replace(target)
