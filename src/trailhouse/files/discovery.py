"""Expansion of file patterns to paths, and suggestions for a pattern that matches nothing.

Relative patterns are resolved against `base_directory`. `is_managed` identifies Trailhouse's own files, such as the
warehouse, which a wildcard never matches.
"""

import fnmatch
import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
lazy from difflib import SequenceMatcher

from trailhouse.core.errors import SourceError

_MIN_SIMILARITY = 0.75
_MAX_SUGGESTION_CANDIDATES = 2000


@dataclass(frozen=True)
class InputFile:
    """A file to load. `name` is shown to users. An earlier load under any of `path_aliases` was of the same file."""

    path: Path
    name: str
    path_aliases: tuple[str, ...]

    @classmethod
    def from_project_path(cls, path: Path, base_directory: Path) -> InputFile:
        """Name `path` relative to `base_directory`, so that the project can be moved."""
        name = format_stored_path(path, base_directory)
        return cls(path, name, (name, format_stored_path(path, None)))


def format_stored_path(path: Path, base_directory: Path | None) -> str:
    """Return `path` as valid Unicode with forward slashes, relative to `base_directory` if that is possible."""
    if base_directory and path.anchor == base_directory.anchor:
        name = os.path.relpath(path, base_directory)
    else:
        name = os.path.normpath(path)
    return os.fsencode(name.replace(os.sep, "/")).decode(errors="backslashreplace")


def find_files(patterns: Iterable[str], base_directory: Path, is_managed: Callable[[Path], bool]) -> list[Path]:
    """Return the distinct files that `patterns` match, in natural order."""
    paths = {path for pattern in patterns for path in expand_pattern(pattern, base_directory, is_managed)}
    return sorted(paths, key=build_natural_sort_key)


def expand_pattern(pattern: str, base_directory: Path, is_managed: Callable[[Path], bool]) -> Iterator[Path]:
    """Return the files that `pattern` matches. A path without wildcards is returned even if it does not exist."""
    if not _is_glob_pattern(pattern, base_directory):
        return iter([base_directory / Path(pattern).expanduser()])
    root, relative_pattern = _split_pattern(pattern, base_directory)
    try:
        os.scandir(root).close()  # glob would ignore a missing or unreadable directory.
    except OSError as error:
        advice = _format_advice(find_similar_path(pattern, base_directory, is_managed), "Check files.")
        raise SourceError(f"Cannot look for {pattern} in {root}: {error.strerror}. {advice}") from None
    return (path for path in _iter_matches(root, relative_pattern) if path.is_file() and not is_managed(path))


def has_matching_name(pattern: str, base_directory: Path, stored_names: Iterable[str]) -> bool:
    """Return whether `pattern` matches any of `stored_names`, which are results of `format_stored_path`."""
    root, relative_pattern = _split_pattern(pattern, base_directory)
    prefix = "" if root == base_directory else f"{glob.escape(format_stored_path(root, base_directory))}/"
    return bool(fnmatch.filter(stored_names, prefix + relative_pattern.as_posix().replace("**/", "*")))


def find_similar_path(pattern: str, base_directory: Path, is_managed: Callable[[Path], bool]) -> str | None:
    """Return the file or directory that is most similar to the first component of `pattern` that matches nothing."""
    root, relative_pattern = _split_pattern(pattern, base_directory)
    existing_root = next((directory for directory in (root, *root.parents) if directory.is_dir()), root)
    components = (root / relative_pattern).relative_to(existing_root).parts
    depth = 1
    while depth < len(components) and any(_iter_matches(existing_root, Path(*components[:depth]))):
        depth += 1
    literal_text = re.sub(r"\[.*?]|[*?]", "", components[depth - 1]).lower()

    def compute_similarity(path: Path) -> float:
        """Return the fraction of `literal_text` that the name contains in order. Wildcards may match the rest."""
        blocks = SequenceMatcher(None, literal_text, path.name.lower()).get_matching_blocks()
        return sum(block.size for block in blocks) / max(len(literal_text), 1)

    expects_directory = depth < len(components)
    siblings = islice(_iter_matches(existing_root, Path(*components[: depth - 1], "*")), _MAX_SUGGESTION_CANDIDATES)
    candidates = sorted(
        path
        for path in siblings
        if path.is_dir() == expects_directory and compute_similarity(path) >= _MIN_SIMILARITY and not is_managed(path)
    )
    return format_stored_path(max(candidates, key=compute_similarity), base_directory) if candidates else None


def build_no_match_error(pattern: str, similar_path: str | None, default_advice: str) -> SourceError:
    return SourceError(f"No file matches {pattern}. {_format_advice(similar_path, default_advice)}")


def build_natural_sort_key(path: Path | str) -> list[tuple[int, str]]:
    """Return a sort key that orders sales_9 before sales_10."""
    return [(int(part) if index % 2 else -1, part) for index, part in enumerate(re.split(r"([0-9]+)", str(path)))]


def _is_glob_pattern(pattern: str, base_directory: Path) -> bool:
    """Return whether `pattern` has wildcards and is not the literal name of an existing file."""
    return re.search(r"[*?[]", pattern) is not None and not (base_directory / pattern).is_file()


def _split_pattern(pattern: str, base_directory: Path) -> tuple[Path, Path]:
    """Split `pattern` into its longest literal directory prefix and the remainder."""

    def is_literal(directory: Path) -> bool:
        # Wildcard characters in the name of an existing directory, or of `base_directory`, are literal.
        relative = directory.relative_to(base_directory) if directory.is_relative_to(base_directory) else directory
        return directory.is_dir() or not glob.has_magic(str(relative))

    path = base_directory / Path(pattern).expanduser()
    root = next(filter(is_literal, path.parents))
    return root, path.relative_to(root)


def _iter_matches(root: Path, pattern: Path) -> Iterator[Path]:
    return (root / match for match in glob.iglob(str(pattern), root_dir=root, recursive=True))  # noqa: PTH207


def _format_advice(similar_path: str | None, default_advice: str) -> str:
    return f"Did you mean one like {similar_path}?" if similar_path else default_advice
