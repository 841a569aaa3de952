"""The confirmation prompt of destructive commands."""

import sys
from collections.abc import Iterable

import typer

from trailhouse.cli.terminal import print_message
from trailhouse.core.errors import TrailhouseError, UsageError


def confirm_plan(plan_lines: Iterable[str], *, assume_yes: bool = False) -> None:
    """Print `plan_lines`, and raise an error unless `assume_yes` is set or the user confirms."""
    for line in plan_lines:
        print_message(line)
    if assume_yes:
        return
    if not sys.stdin.isatty():
        raise UsageError(
            "Nothing was changed: confirmation is required, but standard input is not a terminal. Add --yes to confirm."
        )
    if not typer.confirm("Continue?", err=True):
        raise TrailhouseError("Nothing was changed.")
