"""The `check` command."""

from typing import Annotated

from typer import Exit, Option

from trailhouse.cli import options
from trailhouse.cli.row_output import output_rows
from trailhouse.cli.terminal import escape_control_characters, print_message


def check_jobs(
    jobs: Annotated[list[str] | None, options.declare_job_argument("[default: all]")] = None,
    lag: Annotated[str, Option(metavar="TIME", help="How long a request may remain unacknowledged.")] = "1d",
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
    output_path: options.OutputPath = None,
) -> None:
    """Report problems that would stop a run or lose data. Exits with 1 on errors, and with 3 on warnings only."""
    project = options.open_project(project_file, warehouse)
    report = project.check(*jobs or (), lag=options.parse_duration_option("--lag", lag))
    if output_path or output_format != "table":
        output_rows(report.rows, output_format, output_path)
    else:  # A table would truncate the messages.
        for finding in report.findings:
            print(f"{finding.job or 'warehouse'}: {finding.level} {finding.code}")
            print(f"  {escape_control_characters(finding.what)}")
            print(f"  {escape_control_characters(finding.what_to_do)}", flush=True)
    error_count = sum(finding.level == "error" for finding in report.findings)
    warning_count = len(report.findings) - error_count
    print_message(f"Jobs checked: {len(report.jobs):,}. Errors: {error_count:,}. Warnings: {warning_count:,}.")
    raise Exit(report.exit_code)
