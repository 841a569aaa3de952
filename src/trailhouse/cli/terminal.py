"""Messages and progress reports on standard error."""

import os
import re
import shlex
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import subprocess

lazy import rich.console
lazy import rich.progress

from trailhouse.core.progress import Progress, Step

_PROGRESS_INTERVAL_SECONDS = 2.0
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def escape_control_characters(text: str, keep: str = "") -> str:
    """Escape the control characters of `text`, except those in `keep`, so that data cannot control the terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0] if match[0] in keep else repr(match[0])[1:-1], text)


def quote_shell_argument(path: Path) -> str:
    """Quote `path` for a command that the user will paste. Windows' cmd does not support single quotes."""
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with a plural s unless `count` is 1."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def print_message(message: str) -> None:
    """Print `message` to standard error."""
    print(escape_control_characters(message, keep="\n"), file=sys.stderr, flush=True)


@contextmanager
def show_progress() -> Iterator[Progress]:
    """Yield a progress callback. It updates a bar on a terminal, and otherwise prints a line every few seconds."""
    if not sys.stderr.isatty():
        yield _ProgressLinePrinter()
        return
    columns = [
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TextColumn("{task.fields[count]}"),
        rich.progress.TimeElapsedColumn(),
    ]
    console = rich.console.Console(stderr=True)
    with rich.progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task_id = bar.add_task("starting", total=None, count="")

        def update_bar(step: Step) -> None:
            # `update` can neither reset the total to None nor restart a finished task.
            bar.tasks[task_id].total = step.total
            bar.tasks[task_id].finished_time = None
            description = escape_control_characters(f"{step.job}: {step.stage}")
            bar.update(task_id, description=description, completed=step.done, count=_format_record_count(step))

        yield update_bar


class _ProgressLinePrinter:
    """A rate-limited progress callback that prints plain lines."""

    def __init__(self) -> None:
        self._last_print_time = time.monotonic()

    def __call__(self, step: Step) -> None:
        if step.done and time.monotonic() - self._last_print_time >= _PROGRESS_INTERVAL_SECONDS:
            self._last_print_time = time.monotonic()
            print_message(f"{step.job}: {step.stage}, {_format_record_count(step)}")


def _format_record_count(step: Step) -> str:
    return f"{step.done:,} records" if step.total is None else f"{step.done:,} of {step.total:,} records"
