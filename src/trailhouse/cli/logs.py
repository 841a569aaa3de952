"""The `--log-level` option, and the log handler that writes to standard error."""

import logging
import threading
from typing import Annotated, Any, Literal, override

import typer

from trailhouse.cli.terminal import escape_control_characters
from trailhouse.core.errors import wrap_unexpected_error
from trailhouse.core.redaction import redact_secrets

LogLevel = Literal["debug", "info", "warning", "error"]

logger = logging.getLogger("trailhouse")


class _RedactingFormatter(logging.Formatter):
    @override
    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(redact_secrets(super().format(record)), keep="\n")


def configure_logging() -> None:
    """Write redacted log records to standard error, from level WARNING until `--log-level` is parsed."""
    logger.addHandler(_create_handler(logging.NOTSET))
    logger.setLevel(logging.WARNING)
    logger.propagate = False
    # Warnings of other libraries, such as uvicorn and the drivers, need redaction too.
    logging.lastResort = _create_handler(logging.WARNING)
    threading.excepthook = _log_thread_exception


def _create_handler(level: int) -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setLevel(level)
    handler.setFormatter(_RedactingFormatter("%(levelname)s %(name)s: %(message)s"))
    return handler


def _log_thread_exception(arguments: threading.ExceptHookArgs) -> None:
    if isinstance(arguments.exc_value, Exception):
        logger.error("%s", wrap_unexpected_error(arguments.exc_value))


def _set_log_level(level: str | None) -> None:
    if level is not None:
        logger.setLevel(level.upper())


def _declare_option(
    log_level: Annotated[
        LogLevel | None,
        typer.Option(
            callback=_set_log_level,
            expose_value=False,
            is_eager=True,
            help="The minimum level to log; debug includes tracebacks. [default: warning]",
        ),
    ] = None,
) -> None:
    """Declare `--log-level`. Typer builds options only from function signatures."""


def add_log_level_option(root_command: Any) -> None:
    """Add `--log-level` to `root_command` and all its subcommands. Their functions do not receive the value."""
    template = typer.Typer(add_completion=False)
    template.command()(_declare_option)
    [option] = typer.main.get_command(template).params
    commands = [root_command]
    while commands:
        command = commands.pop()
        command.params.append(option)
        commands.extend(getattr(command, "commands", {}).values())
