"""The `prune` command."""

from functools import partial
from typing import Annotated

from typer import Exit, Option

from trailhouse.cli import options
from trailhouse.cli.confirm import confirm_plan
from trailhouse.cli.terminal import print_message
from trailhouse.core.errors import RunError, UsageError


def prune_history(
    keep: Annotated[str, Option(metavar="TIME", help="How much history to keep, such as 400d.")],
    jobs: Annotated[list[str] | None, options.declare_job_argument("[default: all]")] = None,
    force: Annotated[bool, Option("--force", help="Also delete changes that a consumer has not acknowledged.")] = False,
    source_audit: Annotated[
        bool, Option("--source-audit", help="Only print the SQL that purges a source's loaded audit rows.")
    ] = False,
    assume_yes: options.AssumeYes = False,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
) -> None:
    """Delete old history, and reclaim its disk space."""
    project = options.open_project(project_file, warehouse)
    retention = options.parse_duration_option("--keep", keep)
    job_names = jobs or ()
    if source_audit:
        if force:
            raise UsageError("--source-audit never purges audit rows that may not have been loaded. Omit --force.")
        print("\n\n".join(project.source_audit(*job_names, keep=retention)))
        return
    approve_plan = partial(confirm_plan, assume_yes=assume_yes)
    try:
        run = project.prune(*job_names, keep=retention, force=force, approve=approve_plan)
    except RunError as error:
        run = error.run
    for load in run.loads:
        if load.error:
            print_message(f"Error in {load.job}: {load.error}")
        else:
            print_message(f"{load.job}: load {load.audit_sid} {load.notes[0]}.")
    print_message("The warehouse is compacted.")
    raise Exit(run.exit_code)
