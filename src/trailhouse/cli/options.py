"""Options and arguments that several commands share.

The aliases are plain assignments, because Typer reads the `Annotated` metadata from a parameter's annotation.
"""

from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

import trailhouse
from trailhouse.core.errors import TrailhouseError, UsageError
lazy from trailhouse.config.values import parse_duration
lazy from trailhouse.core.embedded_duckdb import warm_up_duckdb
lazy from trailhouse.project import Project

FormatName = Literal["table", "csv", "json", "jsonl"]

ProjectFile = Annotated[
    Path | None, Option("-c", "--config", metavar="FILE", help="The project file. [default: trailhouse.yml]")
]
Warehouse = Annotated[str | None, Option(metavar="PATH|URL", help="Override the project's warehouse.")]
OutputFormat = Annotated[FormatName, Option("--format", help="The output format.")]
OutputPath = Annotated[
    Path | None, Option("--out", metavar="FILE", help="Write to a .csv, .json, .jsonl, .parquet or .xlsx file.")
]
AllowDeletes = Annotated[bool, Option("--allow-deletes", help="Allow a load to delete most of the existing rows.")]
Adopt = Annotated[bool, Option("--adopt", help="Take over an existing table that has no audit_sid, with its rows.")]
Limit = Annotated[int | None, Option(min=0, help="The maximum number of rows.")]
AssumeYes = Annotated[bool, Option("--yes", "-y", help="Skip the confirmation. Required if there is no terminal.")]

Encoding = Annotated[str | None, Option(help="The file's encoding, such as cp1252. [default: UTF-8, or from its BOM]")]
Delimiter = Annotated[str | None, Option(help="The field delimiter: one character, tab or none.")]
Quote = Annotated[str | None, Option(help='The quote character, or none. [default: "]')]
Decimal = Annotated[str | None, Option(help="The decimal separator: . or ,")]
DateFormat = Annotated[str | None, Option(help="The date format, such as DD/MM/YYYY or %d/%m/%Y.")]
Header = Annotated[str | None, Option(help="true, false, or the number of header rows.")]
Skip = Annotated[int | None, Option(min=0, help="The number of lines to skip before the header.")]
Footer = Annotated[int | None, Option(min=0, help="The number of rows to ignore at the end.")]
Null = Annotated[list[str] | None, Option(help="A value that means NULL. May be repeated.")]
Sheet = Annotated[str | None, Option(help="The sheet of a workbook.")]
Widths = Annotated[str | None, Option(metavar="N,N...", help="The column widths of a fixed-width file.")]


@dataclass
class _RootOptions:
    """The values of the options that precede the command name."""

    project_file: Path | None = None


root_options = _RootOptions()


def open_project(project_file: Path | None, warehouse: str | None = None) -> Project:
    """Open `project_file`, or else the project that `-c` names before the command, or else the default one."""
    warm_up_duckdb()
    return trailhouse.open(project_file or root_options.project_file, warehouse=warehouse)


def declare_job_argument(help_text: str | None = None) -> Any:
    """Return the declaration of a JOB argument, with shell completion."""
    return Argument(metavar="JOB", help=help_text, autocompletion=_complete_job_name)


def _complete_job_name(context: Context, incomplete: str) -> list[str]:
    project_file = context.params.get("project_file") or context.find_root().params.get("project_file")
    try:
        jobs = trailhouse.open(project_file).config.jobs
    except TrailhouseError:
        return []
    return [name for name in jobs if name.startswith(incomplete)]


def parse_duration_option(option_name: str, value: str) -> timedelta:
    """Parse `value` as a duration. The UsageError for an invalid one names `option_name`."""
    try:
        return parse_duration(value)
    except ValueError as error:
        raise UsageError(f"{option_name} {value}: {error}.") from None
