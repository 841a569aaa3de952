"""The `loads`, `rejects`, `sql` and `history` commands."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from trailhouse.cli import options
from trailhouse.cli.row_output import output_rows
from trailhouse.cli.run_output import run_and_exit
from trailhouse.core.errors import UsageError

_REJECT_TABLE_COLUMNS = ("audit_sid", "job", "position", "reason", "raw")


def list_loads(
    job: Annotated[str | None, options.declare_job_argument("List only this job's loads.")] = None,
    limit: options.Limit = None,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
    output_path: options.OutputPath = None,
) -> None:
    """List loads, with their status and row counts."""
    output_rows(options.open_project(project_file, warehouse).loads(job, limit=limit), output_format, output_path)


def list_rejects(
    job: Annotated[str | None, options.declare_job_argument("List or retry only this job's rejects.")] = None,
    audit_sid: Annotated[int | None, Option("--load", metavar="SID", help="List only this load's rejects.")] = None,
    include_closed: Annotated[bool, Option("--all", help="Include fixed, superseded and undone rejects.")] = False,
    retry: Annotated[bool, Option("--retry", help="Retry the open rejects with the current settings.")] = False,
    corrections_path: Annotated[
        Path | None, Option("--from", metavar="FILE", help="Retry the rejects in this corrected export.")
    ] = None,
    limit: options.Limit = None,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
    output_path: options.OutputPath = None,
) -> None:
    """List rejected records with the reasons, or retry them."""
    project = options.open_project(project_file, warehouse)
    if retry or corrections_path:
        if audit_sid is not None or limit is not None or output_path or include_closed:
            raise UsageError(
                "A retry accepts only a JOB and --from. To select rejects, export them and pass that file to --from."
            )
        run_and_exit(partial(project.retry, job, corrected=corrections_path), output_format)
    rows = project.rejects(job, load=audit_sid, closed=include_closed, limit=limit)
    output_rows(rows, output_format, output_path, table_columns=_REJECT_TABLE_COLUMNS)


def run_query(
    query: Annotated[str, Argument(metavar="QUERY", help="One statement in the warehouse's SQL dialect, in quotes.")],
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
    output_path: options.OutputPath = None,
) -> None:
    """Run a read-only query on the warehouse."""
    output_rows(options.open_project(project_file, warehouse).sql(query), output_format, output_path)


def show_history(
    job: Annotated[str, options.declare_job_argument()],
    key: Annotated[list[str], Argument(metavar="KEY", help="The key's values in order, or Siebel record ids.")],
    as_of: Annotated[str | None, Option(metavar="TIME", help="Show the record's state at this time.")] = None,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
    output_path: options.OutputPath = None,
) -> None:
    """Show a record's changes, or its state at a given time."""
    output_rows(
        options.open_project(project_file, warehouse).history(job, *key, as_of=as_of), output_format, output_path
    )
