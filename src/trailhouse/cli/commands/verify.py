"""The `verify` command."""

from typing import Annotated

from typer import Exit, Option

from trailhouse.cli import options
from trailhouse.cli.row_output import output_rows
from trailhouse.cli.terminal import format_count, print_message, show_progress
from trailhouse.core.results import JobVerification


def verify_jobs(
    jobs: Annotated[
        list[str] | None, options.declare_job_argument("[default: all audit, checksum and timestamp jobs]")
    ] = None,
    repair: Annotated[bool, Option("--repair", help="Fix the differences with a normal load.")] = False,
    allow_deletes: options.AllowDeletes = False,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
    output_path: options.OutputPath = None,
) -> None:
    """Compare tables with their sources, and list the differences."""
    project = options.open_project(project_file, warehouse)
    with show_progress() as progress:
        verification = project.verify(*jobs or (), repair=repair, allow_deletes=allow_deletes, progress=progress)
    if len(verification.differences) or output_path or output_format != "table":
        output_rows(verification.differences, output_format, output_path)
    # In an export format, standard output must contain only the rows.
    print_summary = print if output_format == "table" else print_message
    for result in verification.verdicts:
        if result.error:
            print_message(f"Error in {result.job}: {result.error}")
        else:
            print_summary(f"{result.job}: {_format_summary(result)}")
    raise Exit(verification.exit_code)


def _format_summary(result: JobVerification) -> str:
    if not result.differences:
        return f"equal to its source ({result.rows:,} source rows)."
    summary = f"{format_count(result.differences, 'difference')} in {result.rows:,} source rows."
    repairable_count = result.differences - result.rejected
    if repairable_count and result.repair:
        summary += f" Load {result.repair.audit_sid} fixed {repairable_count:,}."
    elif repairable_count:
        summary += f" Fix {repairable_count:,} with: trailhouse verify {result.job} --repair"
    if result.rejected:
        summary += f" See why {result.rejected:,} cannot be loaded with: trailhouse rejects {result.job}"
    return summary
