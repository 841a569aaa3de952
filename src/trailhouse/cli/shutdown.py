"""Handling of SIGINT (Ctrl-C) and SIGTERM, and process exit."""

import gc
import logging
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Event, Timer
from types import FrameType
from typing import Any, NoReturn, TextIO

from trailhouse.cli.terminal import print_message

# Typer's exit code for Ctrl-C. SIGTERM gives the same code.
EXIT_INTERRUPTED = 130

_EXIT_TIMEOUT_SECONDS = 2.0
_IMPORTLIB_FILE_NAME = "<frozen importlib._bootstrap>"

# Set by a signal, and cleared only by a command for which the signal is the normal way to end.
_pending_interrupt = Event()


@contextmanager
def handle_signals() -> Iterator[None]:
    """Raise KeyboardInterrupt in the block on SIGINT or SIGTERM.

    The block then ends with KeyboardInterrupt even if a library has suppressed it or converted it to another
    exception. After the block, either signal terminates the process immediately.
    """

    def raise_interrupt(_signal_number: int, frame: FrameType | None) -> None:
        _pending_interrupt.set()
        import_frame = _find_outermost_import_frame(frame)
        if import_frame is None:
            raise KeyboardInterrupt
        # An exception during its import makes an extension module abort, or appear to be missing.
        _raise_interrupt_on_return(import_frame)

    signal_numbers = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A shell ignores SIGINT for a background command.
        signal_numbers.append(signal.SIGINT)
    try:
        for signal_number in signal_numbers:
            signal.signal(signal_number, raise_interrupt)
        yield
    finally:
        # An exception raised during interpreter shutdown would print a traceback.
        for signal_number in signal_numbers:
            signal.signal(signal_number, signal.SIG_DFL)
        if _pending_interrupt.is_set():
            raise KeyboardInterrupt


@contextmanager
def stop_on_interrupt() -> Iterator[None]:
    """Treat SIGINT or SIGTERM as the successful end of the block, for a command that runs until it is stopped."""
    with suppress(KeyboardInterrupt):
        yield
    _pending_interrupt.clear()


def _find_outermost_import_frame(frame: FrameType | None) -> FrameType | None:
    """Return the outermost importlib frame in the stack of `frame`, or None if no import is in progress."""
    import_frame = None
    while frame:
        if frame.f_code.co_filename == _IMPORTLIB_FILE_NAME:
            import_frame = frame
        frame = frame.f_back
    return import_frame


def _raise_interrupt_on_return(frame: FrameType) -> None:
    """Raise KeyboardInterrupt in the caller of `frame` when `frame` returns."""

    def trace_frame(_frame: FrameType, event: str, _argument: object) -> Any:
        if event == "return":
            raise KeyboardInterrupt  # Python also disables tracing when a trace function raises.
        return trace_frame

    frame.f_trace = trace_frame
    sys.settrace(lambda *_: None)  # `f_trace` is called only while a global trace function is set.


def flush_output() -> None:
    """Flush standard output, so that a write error is raised before the exit code is final."""
    sys.stdout.flush()


def exit_interrupted() -> NoReturn:
    """Report the interrupt, and exit with EXIT_INTERRUPTED."""
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_DFL)
    # Python joins thread pool workers at exit, and one may be blocked in a source query. After the timeout, SIGINT
    # terminates the process, which a shell also reports as 130.
    watchdog = Timer(_EXIT_TIMEOUT_SECONDS, signal.raise_signal, [signal.SIGINT])
    watchdog.daemon = True
    watchdog.start()
    exit_process(
        EXIT_INTERRUPTED,
        "Interrupted. Committed loads are kept, and any other load was rolled back. Run the command again to continue.",
    )


def exit_process(exit_code: int, message: str | None = None) -> NoReturn:
    """Print `message` to standard error, and exit with `exit_code` even if a standard stream is not writable."""
    if message:
        with suppress(OSError):
            print_message(message)
    _flush_or_discard(sys.stdout)
    _flush_or_discard(sys.stderr)
    # DuckDB cancels running queries at exit, and a daemon thread would log that as an unexpected error.
    logging.disable()
    # Interpreter shutdown would otherwise traverse every object of every library in its garbage collections.
    gc.freeze()
    sys.exit(exit_code)


def _flush_or_discard(stream: TextIO) -> None:
    try:
        stream.flush()
    except OSError:
        # Python flushes again at exit. If that failed, it would print the error and change the exit code to 120.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
