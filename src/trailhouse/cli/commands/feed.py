"""The `feed` command group."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, Typer

from trailhouse.cli import options
from trailhouse.cli.row_output import output_rows
from trailhouse.cli.terminal import print_message
from trailhouse.core.errors import UsageError
lazy from trailhouse.feed import Delta, Server
lazy from trailhouse.feed.client import FeedClient
lazy from trailhouse.feed.model import PullOptions

feed_group = Typer(help="Deliver each job's changes to consumers.", no_args_is_help=True, rich_markup_mode=None)

_ConsumerArgument = Annotated[str, Argument(metavar="NAME", help="The consumer.")]
_ConsumerOption = Annotated[str | None, Option(metavar="NAME", help="The consumer.")]
_JobArgument = Annotated[str, options.declare_job_argument()]
_JobsOption = Annotated[list[str], Option("--jobs", metavar="JOB,JOB...", help="The jobs that the consumer may pull.")]
# An option takes one value, so this argument receives b and c in `--jobs a b c`.
_ExtraJobs = Annotated[list[str] | None, Argument(metavar="JOB", hidden=True)]
_ServerUrl = Annotated[
    str | None, Option("--server", metavar="URL", help="Connect to this server, with the token in TRAILHOUSE_TOKEN.")
]
_FromSid = Annotated[
    int | None, Option("--from", metavar="SID", help="The first request. [default: after the consumer's position]")
]
_ThroughSid = Annotated[int | None, Option("--through", metavar="SID", help="The last request. [default: the newest]")]


@feed_group.command("add-consumer")
def add_consumer(
    consumer: _ConsumerArgument,
    jobs: _JobsOption,
    extra_jobs: _ExtraJobs = None,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
) -> None:
    """Register a consumer, and print its token."""
    feed = options.open_project(project_file, warehouse).feed
    _print_token(consumer, feed.add_consumer(consumer, _split_names(jobs, extra_jobs)))


@feed_group.command("consumers")
def list_consumers(
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
    output_path: options.OutputPath = None,
) -> None:
    """List consumers, with their positions and lag."""
    output_rows(options.open_project(project_file, warehouse).feed.consumers(), output_format, output_path)


@feed_group.command("requests")
def list_requests(
    job: Annotated[str | None, options.declare_job_argument("List only this job's requests.")] = None,
    consumer: Annotated[
        str | None, Option(metavar="NAME", help="List only the requests that this consumer has not acknowledged.")
    ] = None,
    from_sid: _FromSid = None,
    through_sid: _ThroughSid = None,
    limit: options.Limit = None,
    server_url: _ServerUrl = None,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
    output_path: options.OutputPath = None,
) -> None:
    """List requests: the loads that changed rows."""
    client = _create_client(project_file, warehouse, server_url)
    rows = client.requests(job, consumer=consumer, from_=from_sid, through=through_sid, limit=limit)
    output_rows(rows, output_format, output_path)


@feed_group.command("pull")
def pull_changes(
    job: _JobArgument,
    consumer: _ConsumerOption = None,
    from_sid: _FromSid = None,
    through_sid: _ThroughSid = None,
    mode: Annotated[
        Literal["all", "after", "latest"] | None,
        Option(help="all includes before images, after omits them, latest gives one net row per key. [default: all]"),
    ] = None,
    signed_columns: Annotated[
        list[str] | None, Option("--signed", metavar="COLUMNS", help="Negate these columns in X and R rows.")
    ] = None,
    snapshot: Annotated[bool, Option("--snapshot", help="Pull the current rows instead of the changes.")] = False,
    destination_url: Annotated[
        str | None, Option("--into", metavar="URL", help="Apply the net changes to this database, then acknowledge.")
    ] = None,
    table: Annotated[str | None, Option(metavar="NAME", help="The table for --into. [default: JOB]")] = None,
    server_url: _ServerUrl = None,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
    output_path: options.OutputPath = None,
) -> None:
    """Pull the changes that a consumer has not acknowledged."""
    client = _create_client(project_file, warehouse, server_url)
    if destination_url:
        if from_sid is not None or mode not in (None, "latest") or signed_columns or output_path:
            raise UsageError(
                "--into applies the net changes that its table lacks. Omit --from, --mode, --signed and --out."
            )
        delta = client.pull_into(destination_url, job, consumer, table=table, through=through_sid, snapshot=snapshot)
        _print_delta(delta)
        return
    if table:
        raise UsageError("--table names a table in a destination database. Specify that database with --into.")
    pull_options: PullOptions = {
        "from_": from_sid,
        "through": through_sid,
        "mode": mode or "all",
        "signed": _split_names(signed_columns),
        "snapshot": snapshot,
    }
    if output_path:
        delta = client.pull_to(output_path, job, consumer, **pull_options)
    else:
        rows = client.pull(job, consumer, **pull_options)
        output_rows(rows, output_format)
        delta = rows.delta
    _print_delta(delta)
    if (consumer or server_url) and delta.through is not None:
        print_message(f"After you have stored them, acknowledge them with feed ack and --through {delta.through}.")


@feed_group.command("ack")
def acknowledge_requests(
    job: _JobArgument,
    through_sid: Annotated[
        int, Option("--through", metavar="SID", help="The last request that the consumer has processed.")
    ],
    consumer: _ConsumerOption = None,
    failed: Annotated[bool, Option("--failed", help="Report a failure, and keep the current position.")] = False,
    message: Annotated[str | None, Option(metavar="TEXT", help="A message to record.")] = None,
    server_url: _ServerUrl = None,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
) -> None:
    """Advance a consumer's position, or report a failure."""
    client = _create_client(project_file, warehouse, server_url)
    position = client.ack(job, consumer, through=through_sid, failed=failed, message=message)
    failure_text = "the failure is recorded, and " if failed else ""
    position_text = "before the first request" if position is None else f"at request {position}"
    print_message(f"{job}: {failure_text}the position is {position_text}.")


@feed_group.command("grant")
def grant_access(
    consumer: _ConsumerArgument,
    role: Annotated[str | None, Option("--role", metavar="ROLE", help="An existing role. [default: NAME]")] = None,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
) -> None:
    """Allow a PostgreSQL role to pull and acknowledge in SQL."""
    options.open_project(project_file, warehouse).feed.grant(consumer, role)
    print_message(
        f"Role {role or consumer} may now read the changes of consumer {consumer}'s jobs, and write that consumer's "
        "rows in feed_fetches."
    )


@feed_group.command("set-jobs")
def set_jobs(
    consumer: _ConsumerArgument,
    jobs: _JobsOption,
    extra_jobs: _ExtraJobs = None,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
) -> None:
    """Replace a consumer's jobs."""
    job_names = _split_names(jobs, extra_jobs)
    options.open_project(project_file, warehouse).feed.set_jobs(consumer, job_names)
    print_message(f"{consumer} may now pull {', '.join(job_names)}.")


@feed_group.command("new-token")
def rotate_token(
    consumer: _ConsumerArgument, project_file: options.ProjectFile = None, warehouse: options.Warehouse = None
) -> None:
    """Replace a consumer's token, and print the new one."""
    _print_token(consumer, options.open_project(project_file, warehouse).feed.new_token(consumer))


@feed_group.command("revoke")
def revoke_access(
    consumer: _ConsumerArgument, project_file: options.ProjectFile = None, warehouse: options.Warehouse = None
) -> None:
    """Revoke a consumer's token and its role's privileges."""
    options.open_project(project_file, warehouse).feed.revoke(consumer)
    print_message(f"{consumer} now has no token and no role. Its positions are kept.")


@feed_group.command("remove-consumer")
def remove_consumer(
    consumer: _ConsumerArgument, project_file: options.ProjectFile = None, warehouse: options.Warehouse = None
) -> None:
    """Delete a consumer and its positions."""
    options.open_project(project_file, warehouse).feed.remove_consumer(consumer)
    print_message(f"Removed consumer {consumer}.")


def _create_client(project_file: Path | None, warehouse: str | None, server_url: str | None) -> FeedClient:
    """Return an HTTP client for `server_url`, or the project's local feed if that is None."""
    if server_url is None:
        return options.open_project(project_file, warehouse).feed
    if warehouse:
        raise UsageError("Specify either --server or --warehouse, not both.")
    # As an argument, the token would be visible in the process list and in the shell history.
    token = os.environ.get("TRAILHOUSE_TOKEN")
    if not token:
        raise UsageError("--server requires the consumer's token. Set the environment variable TRAILHOUSE_TOKEN to it.")
    return Server(server_url, token.strip())


def _split_names(*value_lists: list[str] | None) -> list[str]:
    """Return the nonempty names in `value_lists`. Each value may have several, separated by commas."""
    values = [value for value_list in value_lists if value_list for value in value_list]
    return [name.strip() for name in ",".join(values).split(",") if name.strip()]


def _print_token(consumer: str, token: str) -> None:
    print_message(f"The token of {consumer}, for trailhouse serve. Save it now, because it cannot be shown again:")
    print(token)


def _print_delta(delta: Delta) -> None:
    if delta.through is None:
        print_message(f"{delta.job}: no request to pull.")
    else:
        print_message(f"{delta.job}: {delta.count:,} changes, through request {delta.through}.")
