"""The `init` command."""

from collections import Counter
from typing import Annotated

from typer import Argument

import trailhouse
from trailhouse.cli import options
from trailhouse.cli.terminal import print_message, quote_shell_argument


def init_project(
    url: Annotated[str, Argument(metavar="URL", help="The source, such as postgresql://user@host/db.")],
    patterns: Annotated[
        list[str] | None,
        Argument(metavar="PATTERN", help='Table patterns, such as "PS_*" or "sales.*". [default: all]'),
    ] = None,
    project_file: options.ProjectFile = None,
) -> None:
    """Inspect a source and write a project file for its tables."""
    project_file = project_file or options.root_options.project_file
    starter = trailhouse.init(url, *patterns or (), path=project_file)
    for note in starter.notes:
        print_message(f"{note}.")
    kind_counts = sorted(Counter(starter.job_kinds.values()).items())
    print(f"Wrote {starter.path}. Jobs: {', '.join(f'{count:,} {kind}' for kind, count in kind_counts)}.")

    run_command = "trailhouse run"
    if project_file:
        run_command += f" -c {quote_shell_argument(starter.path)}"
    if starter.url_variable:
        print(f"The URL contains a password, so it is not in the file. Set {starter.url_variable} to the URL.")
    print(f"Review the file, then run: {run_command}")
