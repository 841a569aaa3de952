"""The settings that all jobs share, and those of `file` and `siebel` jobs."""

import re
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self, override

from pydantic import AfterValidator, Field, model_validator

from trailhouse.config.files import FileOptions
from trailhouse.config.star import Star
from trailhouse.config.values import Count, DirectoryPath, Duration, StringList, omit_unset
from trailhouse.core.redaction import find_secrets

WORK_DIRECTORY_SUFFIX = ".trailhouse"  # Appended to a job's `output` to name its work directory.
MAX_JOB_NAME = 48
JOB_NAME_PATTERN = f"[A-Za-z][A-Za-z0-9_]{{0,{MAX_JOB_NAME - 1}}}"
_RESERVED_NAMES = ("dim_audit", "loads", "rejects", "feed_requests", "feed_fetches")
_DATASET_SETTINGS = {"connections", "spark", "spark_conf", "jdbc"}


def normalize_job_name(name: str) -> str:
    """Return `name` in lower case, or raise ValueError if it cannot be the name of a job's table."""
    name = name.lower()
    if not re.fullmatch(JOB_NAME_PATTERN, name):
        raise ValueError(f"a job's name is its table's: use up to {MAX_JOB_NAME} letters, digits and _, a letter first")
    if name in _RESERVED_NAMES:
        raise ValueError(f"Trailhouse keeps a table of its own named {name}; choose another name")
    return name


class Job(FileOptions):
    """The settings of every kind of job. A kind that reads a database adds the fields `source` and `table`."""

    kind: str
    filter: str | None = None
    max_rejects: Count | None = None
    max_deletes: Count | None = None
    process_id: Annotated[str, Field(max_length=100)] | None = None
    log_folder: DirectoryPath | None = None
    adopt: bool = False
    expect_every: Duration | None = None

    @property
    def source_name(self) -> str | None:
        """The key in the project's `sources` of the database that the job reads, if any."""
        return getattr(self, "source", None) or None

    @property
    def source_table(self) -> str | None:
        """The table that the job reads in its source database, if any."""
        return getattr(self, "table", None) if self.source_name else None

    @property
    def copied_table(self) -> str | None:
        """The source table of which the job's table is a row-by-row copy, if any."""
        return None

    @property
    def file_patterns(self) -> list[str]:
        """The patterns of the files that the job reads."""
        return []

    def get_result_settings(self) -> dict[str, Any]:
        """Return the settings that determine a load's rows and values, if they are set.

        The keys and values enter stored digests, and must not change.
        """
        return omit_unset(columns=self.columns, filter=self.filter)


class InboxJob(Job):
    """A job that can read files. `ready` is the suffix or the name of the marker file that a data file waits for."""

    files: StringList = []
    ready: Annotated[str, Field(pattern=r"^[^/\\]+$")] | None = None
    settle: Duration = timedelta(seconds=5)
    archive: DirectoryPath | None = None

    @property
    @override
    def file_patterns(self) -> list[str]:
        return self.files

    def is_ignored_file(self, path: Path, project_directory: Path) -> bool:
        """Return whether `path` is not a data file, even if a pattern matches it."""
        return _is_file_within(path, project_directory, self.archive, self.log_folder)

    def _require_table_or_files(self, source: str | None, table: str | None) -> None:
        reads_only_files = self.files and not source and not table
        reads_only_table = source and table and not self.files
        if not (reads_only_files or reads_only_table):
            raise ValueError("give either source and table, or files")


def _is_file_within(path: Path, project_directory: Path, *directories: str | None) -> bool:
    if not any(directories):
        return False
    target = path.resolve() if path.is_symlink() else path
    return _is_directory_within(target.parent, project_directory, directories)


@lru_cache(maxsize=256)  # Resolving a path is slow, and an inbox may contain many files.
def _is_directory_within(path: Path, project_directory: Path, directories: tuple[str | None, ...]) -> bool:
    return any(
        path.resolve().is_relative_to((project_directory / Path(directory).expanduser()).resolve())
        for directory in directories
        if directory
    )


class FileJob(InboxJob):
    kind: Literal["file"]
    files: Annotated[StringList, Field(min_length=1)]
    key: StringList = []
    reupload: Literal["replace", "append"] = "replace"
    create_table: bool = True
    audit_sid_column: Annotated[Count | str | None, Field(union_mode="left_to_right")] = None

    @override
    def get_result_settings(self) -> dict[str, Any]:
        return super().get_result_settings() | omit_unset(key=self.key, audit_sid_column=self.audit_sid_column)


def _validate_jdbc_url(url: str) -> str:
    if not url.startswith("jdbc:"):
        raise ValueError("give a JDBC URL, such as jdbc:postgresql://host/db")
    if find_secrets(url) or re.match(r"jdbc:oracle:\w+:[^@]+@", url):
        raise ValueError("Spark shows this URL, so leave its password out; that of the source is used")
    return url


class SiebelJob(InboxJob, Star):
    """A Siebel audit trail. With `output`, rows are written to Parquet files, on the Spark master `spark` if set."""

    kind: Literal["siebel"]
    source: str | None = None
    table: str = "S_AUDIT_ITEM"
    buscomps: StringList = []
    cursor: str | None = None
    recheck: Duration | None = None
    output: str | None = Field(default=None, min_length=1, repr=False)
    connections: Annotated[int, Field(ge=1, le=1000)] = 8
    spark: Annotated[str, Field(min_length=1)] | None = None
    spark_conf: dict[str, str] = Field(default={}, repr=False)
    jdbc: Annotated[str, AfterValidator(_validate_jdbc_url)] | None = None

    @model_validator(mode="after")
    def _validate_input_and_output(self) -> Self:
        if bool(self.source) == bool(self.files):
            raise ValueError("give either source or files")
        dataset_settings = sorted(self.model_fields_set & _DATASET_SETTINGS)
        if dataset_settings and not self.output:
            raise ValueError(f"{dataset_settings[0]} is for a job that writes Parquet files; set output to a directory")
        return self

    @override
    def get_result_settings(self) -> dict[str, Any]:
        return super().get_result_settings() | omit_unset(buscomps=self.buscomps)

    @override
    def is_ignored_file(self, path: Path, project_directory: Path) -> bool:
        if super().is_ignored_file(path, project_directory):
            return True
        if not self.output:
            return False
        work_directory = f"{self.output.rstrip('/')}{WORK_DIRECTORY_SUFFIX}"
        return _is_file_within(path, project_directory, self.output, work_directory)
