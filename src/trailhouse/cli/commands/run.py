"""The `run` command."""

from functools import partial
from typing import Annotated

from typer import Option

from trailhouse.cli import options
from trailhouse.cli.run_output import print_run, run_and_exit
from trailhouse.cli.shutdown import stop_on_interrupt
from trailhouse.cli.terminal import print_message
from trailhouse.core.errors import UsageError


def run_jobs(
    jobs: Annotated[list[str] | None, options.declare_job_argument("The jobs to run. [default: all]")] = None,
    watch: Annotated[bool, Option("--watch", help="Keep running, and load each file once it stops changing.")] = False,
    interval: Annotated[str, Option(metavar="TIME", help="With --watch, how often jobs without files run.")] = "1m",
    resync: Annotated[bool, Option("--resync", help="Read all data that the sources still have.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the counts, and commit nothing.")] = False,
    spark: Annotated[
        str | None, Option(metavar="MASTER", help="Run siebel jobs that have an output on this Spark master.")
    ] = None,
    allow_deletes: options.AllowDeletes = False,
    adopt: options.Adopt = False,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
) -> None:
    """Run jobs. One job's failure does not stop the others."""
    project = options.open_project(project_file, warehouse)
    job_names = jobs or ()
    if not watch:
        operation = partial(
            project.run,
            *job_names,
            allow_deletes=allow_deletes,
            adopt=adopt,
            resync=resync,
            dry_run=dry_run,
            spark=spark,
        )
        run_and_exit(operation, output_format)
    if resync or dry_run:
        raise UsageError("--resync and --dry-run apply to a single run. Omit --watch.")
    run_interval = options.parse_duration_option("--interval", interval)
    print_message("Watching. Stop with Ctrl-C.")
    runs = project.watch(*job_names, interval=run_interval, allow_deletes=allow_deletes, adopt=adopt, spark=spark)
    with stop_on_interrupt():
        for run in runs:
            print_run(run, output_format)
