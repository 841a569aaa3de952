"""The `triggers` command."""

from typing import Annotated

from typer import Option

from trailhouse.cli import options
from trailhouse.cli.terminal import print_message


def manage_triggers(
    job: Annotated[str, options.declare_job_argument("An audit job.")],
    apply: Annotated[bool, Option("--apply", help="Install the audit table and triggers in the source.")] = False,
    drop: Annotated[bool, Option("--drop", help="Remove what --apply installed.")] = False,
    project_file: options.ProjectFile = None,
) -> None:
    """Print, install or remove a job's audit table and triggers."""
    script = options.open_project(project_file).triggers(job, apply=apply, drop=drop)
    for note in script.notes:
        print_message(f"{job}: {note}.")
    if apply:
        print_message(f"Changes to {script.table} are now written to {script.audit_table}.")
    elif drop:
        print_message(f"{script.table} now has no triggers for this job.")
    else:
        print(script)
