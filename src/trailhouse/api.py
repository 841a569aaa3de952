"""The functions that the `trailhouse` package exports. Imports are lazy, so that importing the package is fast."""

from os import PathLike
from pathlib import Path
from typing import Any

from trailhouse.core.errors import require_file_path
from trailhouse.core.progress import Progress, ignore_progress
from trailhouse.siebel.change import FieldChange
lazy from trailhouse.config import FileOptions
lazy from trailhouse.config.project_file import validate_settings
lazy from trailhouse.config.schema import build_json_schema
lazy from trailhouse.files.source_file import SourceFile
lazy from trailhouse.jobs.registry import get_config_models
lazy from trailhouse.jobs.siebel import standalone
lazy from trailhouse.operations.demo import Demo, create_demo
lazy from trailhouse.operations.init import StarterProject, write_starter_project
lazy from trailhouse.project import Project, open_project


def open(path: str | PathLike[str] | None = None, *, warehouse: str | PathLike[str] | None = None) -> Project:
    """Open the project file `path`, or the `trailhouse.yml` in that directory. The default is the current directory.

    `warehouse` overrides the project's warehouse. With it, or beside a `warehouse.duckdb`, no project file is needed.
    """
    return open_project(None if path is None else Path(path), None if warehouse is None else str(warehouse))


def init(url: str, *patterns: str, path: str | PathLike[str] | None = None) -> StarterProject:
    """Write a project file for the tables of the source at `url` that match `patterns`, such as PS_*, or for all."""
    project_file = None if path is None else Path(path)
    if project_file is not None:
        require_file_path(project_file, "The project file (-c)")
    return write_starter_project(url, patterns, project_file)


def schema() -> dict[str, Any]:
    """Return the JSON Schema of the project file."""
    return build_json_schema(get_config_models())


def decode(log: str | bytes | None) -> list[FieldChange]:
    """Return the field changes of one Siebel audit `log`. Raise LogError unless all of it can be parsed."""
    return standalone.decode_text(log)


def decode_file(
    path: str | PathLike[str], *, progress: Progress = ignore_progress, **options: object
) -> standalone.DecodedFile:
    """Decode an export of S_AUDIT_ITEM, or a single column of logs. `options` are a job's file options."""
    return standalone.decode_file(SourceFile(Path(path), str(path)), validate_settings(FileOptions, options), progress)


def demo(folder: str | PathLike[str] = "trailhouse-demo", *, progress: Progress = ignore_progress) -> Demo:
    """Write a sample project into the directory `folder`, and run it."""
    return create_demo(Path(folder), progress)
