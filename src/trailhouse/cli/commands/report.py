"""The `report` command."""

from typing import Annotated, Literal

from typer import Argument, Option

from trailhouse.cli import options
from trailhouse.cli.report_output import DEFAULT_ROW_LIMIT, print_report
from trailhouse.cli.row_output import output_rows


def show_report(
    report_name: Annotated[
        Literal["stages", "flows", "users", "stalled", "pipeline"],
        Argument(metavar="REPORT", help="stages, flows, users, stalled or pipeline."),
    ],
    job: Annotated[str | None, options.declare_job_argument("The siebel job. [default: the only one]")] = None,
    buscomp: Annotated[
        str | None, Option(metavar="NAME", help="The business component. [default: Opportunity]")
    ] = None,
    field: Annotated[
        str | None, Option(metavar="NAME", help="A field's name or label. [default: the stage field]")
    ] = None,
    since: Annotated[str | None, Option("--from", metavar="TIME", help="The first day to include.")] = None,
    until: Annotated[str | None, Option("--to", metavar="TIME", help="The last day to include.")] = None,
    as_of: Annotated[
        str | None, Option(metavar="TIME", help="For stalled and pipeline, the time. [default: the end of the trail]")
    ] = None,
    final_stages: Annotated[
        list[str] | None, Option("--final", metavar="STAGE", help="For stalled, a final stage. May be repeated.")
    ] = None,
    probability: Annotated[str | None, Option(metavar="NAME", help="For pipeline, the probability field.")] = None,
    revenue: Annotated[str | None, Option(metavar="NAME", help="For pipeline, the revenue field.")] = None,
    limit: Annotated[
        int, Option(min=0, help="The maximum number of rows in the table format. Exports have all rows.")
    ] = DEFAULT_ROW_LIMIT,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
    output_path: options.OutputPath = None,
) -> None:
    """Report on a Siebel trail. Shows stage durations or flows, user activity, stalled records or a past pipeline."""
    rows = options.open_project(project_file, warehouse).report(
        report_name,
        job,
        buscomp=buscomp,
        field=field,
        since=since,
        until=until,
        as_of=as_of,
        final=final_stages or (),
        probability=probability,
        revenue=revenue,
    )
    if output_path or output_format != "table":
        output_rows(rows, output_format, output_path)
    else:
        print_report(rows, report_name, limit)
