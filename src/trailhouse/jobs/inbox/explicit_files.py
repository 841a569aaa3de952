"""Resolves the files that a command or a call names, as opposed to those that a job's patterns match."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from trailhouse.core.errors import SourceError, UsageError
from trailhouse.files.discovery import (
    InputFile,
    build_no_match_error,
    find_files,
    find_similar_path,
    format_stored_path,
)

_STANDARD_INPUT = "-"


@contextmanager
def open_explicit_files(
    patterns: Sequence[str],
    project_directory: Path,
    base_directory: Path | None,
    is_warehouse_file: Callable[[Path], bool],
) -> Iterator[list[InputFile]]:
    """Yield the files that `patterns` name, with display names relative to `project_directory`.

    The manifest identifies a file by its path from `base_directory`, or by its absolute path if that is None. A pipe
    is copied to a temporary file before the warehouse is opened, because its writer may be reading the warehouse.
    """
    if not patterns:
        raise UsageError("Name a file to load, or - for standard input.")
    files_by_path: dict[Path, InputFile] = {}
    with ExitStack() as exit_stack:
        for pattern in patterns:
            if pattern == _STANDARD_INPUT or Path(pattern).is_fifo():
                input_files = [_copy_pipe(pattern, exit_stack)]
            else:
                paths = _find_matching_files(pattern, is_warehouse_file)
                input_files = [_build_input_file(path, project_directory, base_directory) for path in paths]
            files_by_path |= {input_file.path: input_file for input_file in input_files}
        yield list(files_by_path.values())


def _find_matching_files(pattern: str, is_warehouse_file: Callable[[Path], bool]) -> Sequence[Path]:
    paths = find_files([pattern], Path.cwd(), is_warehouse_file)
    if not paths:
        similar_path = find_similar_path(pattern, Path.cwd(), is_warehouse_file)
        raise build_no_match_error(pattern, similar_path, "Check the pattern and the working directory.")
    if any(map(is_warehouse_file, paths)):
        raise UsageError(f"{pattern} is the warehouse itself. Name a file to load into it.")
    return paths


def _build_input_file(path: Path, project_directory: Path, base_directory: Path | None) -> InputFile:
    path = Path(os.path.normpath(path))
    if not path.is_relative_to(project_directory):
        path = path.parent.resolve() / path.name
    path_aliases = InputFile.from_project_path(path, base_directory or Path(path.anchor)).path_aliases
    if base_directory is None:
        path_aliases = path_aliases[1:]  # The first alias is the relative path.
    has_relative_name = base_directory == project_directory or path.is_relative_to(project_directory)
    name = format_stored_path(path, project_directory if has_relative_name else None)
    return InputFile(path, name, path_aliases)


def _copy_pipe(pipe: str, exit_stack: ExitStack) -> InputFile:
    """Copy `pipe` to a temporary file, which exists until `exit_stack` closes."""
    name = "(standard input)" if pipe == _STANDARD_INPUT else pipe
    try:
        path = Path(exit_stack.enter_context(tempfile.TemporaryDirectory(prefix="trailhouse-")), "input")
        with (
            nullcontext(sys.stdin.buffer) if pipe == _STANDARD_INPUT else Path(pipe).open("rb") as source,
            path.open("wb") as destination,
        ):
            shutil.copyfileobj(source, destination)
    except OSError as error:
        raise SourceError(f"Cannot keep a copy of {name}: {error.strerror}. Check the free space in TMPDIR.") from None
    return InputFile(path, name, ())
