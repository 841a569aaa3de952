"""The `undo` and `erase` commands.

Both show their effect with a dry run before the prompt. `--yes` skips it, because it takes as long as the operation.
"""

from functools import partial
from typing import Annotated

from typer import Argument

from trailhouse.cli import options
from trailhouse.cli.confirm import confirm_plan
from trailhouse.cli.run_output import run_and_exit


def undo_load(
    audit_sid: Annotated[int, Argument(metavar="SID", min=0, max=2**62, help="The load to undo.")],
    assume_yes: options.AssumeYes = False,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
) -> None:
    """Revert the changes of one load. The history keeps both the load and its reversal."""
    operation = partial(options.open_project(project_file, warehouse).undo, audit_sid)
    if not assume_yes:
        load = operation(dry_run=True).loads[0]
        counts = load.counts
        plan = (
            f"Undoing load {audit_sid} removes {counts.deleted:,} rows from {load.job}, reverts {counts.updated:,} "
            f"updated rows, and restores {counts.inserted:,} deleted rows."
        )
        confirm_plan([plan])
    run_and_exit(operation, output_format)


def erase_record(
    job: Annotated[str, options.declare_job_argument()],
    key: Annotated[
        list[str], Argument(metavar="KEY", help="The key's values, or a prefix of them; for a Siebel job, record ids.")
    ],
    assume_yes: options.AssumeYes = False,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
) -> None:
    """Permanently delete a record, and block it in later loads."""
    operation = partial(options.open_project(project_file, warehouse).erase, job, *key)
    if not assume_yes:
        load = operation(dry_run=True).loads[0]
        plan_lines = [
            f"This deletes {load.counts.deleted:,} rows of {load.job}, and will have {load.notes[-1]}.",
            "It cannot be undone, and the record is never loaded again.",
        ]
        confirm_plan(plan_lines)
    run_and_exit(operation, output_format)
