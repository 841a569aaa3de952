"""Output of a run's results: a summary line for each job, or a row for each load."""

from collections.abc import Callable
from dataclasses import asdict, fields
from typing import NoReturn

import typer
lazy import pyarrow as pa

from trailhouse.cli.row_output import output_rows
from trailhouse.cli.terminal import print_message, show_progress
from trailhouse.core.errors import RunError
from trailhouse.core.results import EXIT_REJECTS, Counts, Run
lazy from trailhouse.core.rows import Rows


def run_and_exit(operation: Callable[..., Run], output_format: str) -> NoReturn:
    """Call `operation` with a `progress` callback, print the resulting run, and exit with its code."""
    try:
        with show_progress() as progress:
            run = operation(progress=progress)
    except RunError as error:
        run = error.run
    print_run(run, output_format)
    raise typer.Exit(run.exit_code)


def print_run(run: Run, output_format: str = "table") -> None:
    """Print the notes and errors of `run` to standard error, and its counts to standard output."""
    for load in run.loads:
        for note in load.notes:
            print_message(f"{load.job}: {note}.")
        if load.error:
            print_message(f"Error in {load.job}: {load.error}")
    if any(load.exit_code == EXIT_REJECTS and load.audit_sid for load in run.loads):
        print_message("Some records were rejected. List them, with the reasons, with: trailhouse rejects")
    if output_format == "table":
        for job in run.jobs:
            print(f"{job}: {_format_summary(run.for_job(job))}", flush=True)
    else:
        output_rows(_build_load_rows(run), output_format)


def _build_load_rows(run: Run) -> Rows:
    schema = pa.schema(
        {
            "audit_sid": pa.int64(),
            "job": pa.string(),
            "file": pa.string(),
            "status": pa.string(),
            "seconds": pa.float64(),
            **{field.name: pa.int64() for field in fields(Counts)},
            "error": pa.string(),
        }
    )
    return Rows.from_dicts(schema, [{**vars(load), **asdict(load.counts), "status": load.status} for load in run.loads])


def _format_summary(run: Run) -> str:
    """Return the summary line for `run`, which has the loads of one job."""
    successful_loads = [load for load in run.loads if not load.error]
    failure_count = len(run.loads) - len(successful_loads)
    if not successful_loads:
        return "failed, and nothing was loaded" if failure_count else "nothing new"

    if successful_loads[0].audit_sid is None:
        details = ["dry run, nothing committed"]
    elif len(successful_loads) == 1:
        details = [f"load {successful_loads[0].audit_sid}"]
    else:
        details = [f"{len(successful_loads):,} loads"]
    if failure_count:
        details.append(f"{failure_count:,} failed")
    details.append(f"{sum(load.seconds for load in run.loads):.1f} s")

    counts = run.counts
    return (
        f"{counts.rows_read:,} read = {counts.rows_loaded:,} loaded + {counts.rows_unchanged:,} unchanged + "
        f"{counts.rows_filtered:,} filtered + {counts.rows_rejected:,} rejected; rows: {counts.inserted:,} inserted, "
        f"{counts.updated:,} updated, {counts.deleted:,} deleted ({', '.join(details)})"
    )
