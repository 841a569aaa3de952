"""The entry point of the process: it configures the runtime, runs one command, and maps errors to exit codes."""

import gc
import os
import sys
from io import TextIOWrapper
from pathlib import Path
from typing import NoReturn

from trailhouse.cli import logs, shutdown
from trailhouse.cli.app import COMMANDS, create_application
from trailhouse.core.errors import TrailhouseError, log_traceback, wrap_unexpected_error
from trailhouse.core.redaction import redact_secrets, register_secrets
from trailhouse.core.results import EXIT_FAILURE

_GC_ALLOCATION_THRESHOLD = 500_000


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its code."""
    _configure_runtime()
    _configure_streams()
    logs.configure_logging()
    _register_argument_secrets(sys.argv[1:])
    try:
        with shutdown.handle_signals():
            exit_code = _run_command()
            shutdown.flush_output()
    except KeyboardInterrupt:
        shutdown.exit_interrupted()
    except TrailhouseError as error:
        log_traceback(error)
        shutdown.exit_process(error.exit_code, f"Error: {error}")
    except BrokenPipeError:  # The reader, such as `head`, has exited.
        shutdown.exit_process(EXIT_FAILURE)
    except OSError as error:  # The library translates its own OSErrors, so this one is from writing the output.
        log_traceback(error)
        advice = "Check the free space and the permissions of the output location."
        shutdown.exit_process(EXIT_FAILURE, f"Error: {redact_secrets(str(error))}. {advice}")
    except Exception as error:
        shutdown.exit_process(EXIT_FAILURE, f"Error: {wrap_unexpected_error(error)}")
    shutdown.exit_process(exit_code)


def _run_command() -> int:
    """Run the command in `sys.argv`, and return its exit code."""
    # If the first argument is a command, no other command needs to be imported and built.
    command_names = [argument for argument in sys.argv[1:2] if argument in COMMANDS] or COMMANDS
    try:
        # On Windows, Typer would otherwise expand the * of a table pattern and the % of a date format.
        create_application(command_names)(prog_name="trailhouse", windows_expand_args=False)
    except SystemExit as exit_request:
        if exit_request.code == shutdown.EXIT_INTERRUPTED:  # Typer converts KeyboardInterrupt to this code.
            raise KeyboardInterrupt from None
        if not isinstance(exit_request.code, int):
            raise
        return exit_request.code
    return 0


def _configure_runtime() -> None:
    """Reduce the startup cost of the libraries. Call this before they are imported."""
    # NumPy's linear algebra is never used, and its threads would busy-wait at startup.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's allocator would use huge pages, and zeroing them costs more time and memory than they save.
    os.environ.setdefault("MIMALLOC_ALLOW_THP", "0")
    # Pydantic's plugin discovery would read the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
    # Imports allocate many objects and no garbage, so collecting less often saves about 0.1 s.
    gc.set_threshold(_GC_ALLOCATION_THRESHOLD)


def _configure_streams() -> None:
    """Replace the standard streams that a scheduler has closed, and set the encoding of standard output."""
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open("r+"))  # noqa: SIM115
    if isinstance(sys.stdout, TextIOWrapper):
        # Redirected output, such as a project file or a script, must not depend on the locale.
        keeps_encoding = sys.stdout.isatty() or "PYTHONIOENCODING" in os.environ
        # A terminal's encoding may lack some of the characters in the data.
        sys.stdout.reconfigure(encoding=None if keeps_encoding else "utf-8", errors="backslashreplace")


def _register_argument_secrets(arguments: list[str]) -> None:
    """Register the secrets in all `arguments`, because an error message may quote a misplaced connection string."""
    for argument in arguments:
        value = argument.partition("=")[2] if argument.startswith("--") else argument
        register_secrets(value)
        register_secrets(value.lower())  # Messages quote job names in lowercase.
