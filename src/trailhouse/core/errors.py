"""The exception hierarchy, and helpers that build error messages. A message says what failed, where, and what to do."""

import importlib
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
lazy import difflib
lazy import logging
lazy import traceback
lazy from importlib.metadata import distributions

from trailhouse.core.redaction import is_connection_string, redact_secrets
lazy from trailhouse.core.results import Run

_MAX_LISTED_CHOICES = 40


class TrailhouseError(Exception):
    """The base class of all Trailhouse errors. `exit_code` is the exit status of the command line."""

    exit_code = 1

    def __init__(self, message: str) -> None:
        super().__init__(redact_secrets(message))


class UsageError(TrailhouseError):
    """An invalid command, argument or project file."""

    exit_code = 2


class NothingLoaded(UsageError):
    """A read from a warehouse that has no loads."""

    def __init__(self) -> None:
        super().__init__("Nothing has been loaded into this warehouse yet. Run a job first.")


class SourceError(TrailhouseError):
    """An unreachable source, or source data that is invalid or ambiguous."""


class ConnectionLost(SourceError):
    """A lost connection to a source. The job itself is valid, so a retry may succeed."""


class LogError(SourceError):
    """A malformed Siebel log. `offset` is the 0-based character offset of the error."""

    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset


class WarehouseError(TrailhouseError):
    """An unreachable warehouse, or a statement that failed in it."""


class WarehouseLost(WarehouseError):
    """The loss of an established connection to the warehouse."""


class BusyError(WarehouseError):
    """A lock on the warehouse or on a job that was not acquired within `lock_timeout`."""


class OperationRefused(TrailhouseError):
    """An operation whose preconditions are not met. It is not a job failure, so it adds no row to `dim_audit`."""

    def __init__(self, message: str, exit_code: int = UsageError.exit_code) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class RunError(TrailhouseError):
    """A run in which at least one load failed. Every job was attempted, and `run` holds all results."""

    def __init__(self, run: Run) -> None:
        super().__init__("\n".join(f"{load.job}: {load.error}" for load in run.loads if load.error))
        self.run = run
        self.exit_code = run.exit_code


def log_traceback(error: BaseException) -> None:
    """Log the traceback of `error` at DEBUG level, as redacted text: `exc_info` would expose secrets to handlers."""
    logger = logging.getLogger("trailhouse")
    if logger.isEnabledFor(logging.DEBUG):
        logger.debug("%s", redact_secrets("".join(traceback.format_exception(error))).rstrip())


def wrap_unexpected_error(error: BaseException) -> TrailhouseError:
    """Log the traceback of `error` at DEBUG level, and return an error with a redacted one-line summary."""
    log_traceback(error)
    summary = type(error).__name__
    if first_line := redact_secrets(str(error)).strip().partition("\n")[0]:
        summary += f": {first_line.removesuffix('.')}"
    return TrailhouseError(
        f"Unexpected {summary}. Rerun with --log-level debug for the traceback, and report this bug."
    )


def require_file_path(path: Path, description: str) -> None:
    """Raise UsageError if `path` is a connection string and no such file exists. The message omits the value."""
    if is_connection_string(str(path)) and not path.exists():
        raise UsageError(
            f"{description} must be a file path, but the value looks like a URL or a connection string. "
            "If it is a file path, make it absolute."
        )


def suggest_choice(value: str, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the closest match to `value`, or lists `choices` if none is close."""
    sorted_choices = sorted(choices)
    if not sorted_choices:
        return "There are none yet."
    choices_by_lowercase = {choice.lower(): choice for choice in sorted_choices}
    if matches := difflib.get_close_matches(value.lower(), choices_by_lowercase, n=1):
        return f"Did you mean {choices_by_lowercase[matches[0]]}?"
    return f"Choose from: {', '.join(sorted_choices[:_MAX_LISTED_CHOICES])}."


def require_job(name: str, job_names: Collection[str]) -> None:
    """Raise UsageError unless `name` is in `job_names`."""
    if name not in job_names:
        raise UsageError(f"There is no job {name}. {suggest_choice(name, job_names)}")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, which depends on the packages of `extra`."""
    with require_extra(extra):
        return importlib.import_module(module)


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Turn a missing package in the block into a UsageError that says how to install `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UsageError(
            f"The package {error.name} is not installed. Add Trailhouse's {extra} extra with: "
            f"{_build_install_command(extra)}"
        ) from None


def _build_install_command(extra: str) -> str:
    """Return the command that installs `extra` in the current environment.

    It lists the extra's requirements, because Trailhouse itself is not on a package index.
    """
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    pip_install = f"{python} -m pip install"
    distribution = next(iter(distributions(name="trailhouse")), None)
    if distribution is None:  # Trailhouse is running from a source checkout.
        return f'{pip_install} ".[{extra}]"'
    requirements = (requirement.partition(";") for requirement in distribution.requires or ())
    packages = " ".join(f'"{package}"' for package, _, marker in requirements if f"'{extra}'" in marker)
    installer = f"uv pip install -p {python}" if distribution.read_text("INSTALLER") == "uv" else pip_install
    return f"{installer} {packages}"
