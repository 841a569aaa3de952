"""Fault injection for the command line, in a process forked from a server with preloaded imports."""

import ctypes
import multiprocessing
import os
import resource
import signal
import struct
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from trailhouse.cli import main, options
from trailhouse.core import spool
from trailhouse.engines.duckdb.warehouse import DuckDBWarehouse
from trailhouse.engines.postgres.warehouse import PostgresWarehouse
from trailhouse.runtime import runner

_FORKSERVER_CONTEXT = multiprocessing.get_context("forkserver")
_FORKSERVER_CONTEXT.set_forkserver_preload([__name__, "tests.support.preload"])


@dataclass(frozen=True)
class ProcessResult:
    exit_code: int
    output: str


class CommandProcess:
    """A command in a child process, which first calls all `faults`. The constructor waits until it starts work."""

    def __init__(self, workspace, *arguments, faults=()):
        self._output_path = workspace.directory / "output.txt"
        ready_receiver, ready_sender = _FORKSERVER_CONTEXT.Pipe(duplex=False)
        self._process = _FORKSERVER_CONTEXT.Process(
            target=_run_child_process, args=[workspace.directory, self._output_path, arguments, faults, ready_sender]
        )
        self._process.start()
        ready_sender.close()
        with ready_receiver:
            ready_receiver.poll(None)

    def wait(self, seconds=120):
        """Return the result, or None if the process is still running after `seconds`."""
        self._process.join(seconds)
        if self._process.exitcode is None:
            return None
        return ProcessResult(self._process.exitcode, self._output_path.read_text())

    def send(self, signal_number):
        with suppress(ProcessLookupError):  # The process has already exited.
            os.kill(self._process.pid, signal_number)


def run_with_faults(workspace, *faults, arguments=("run",)):
    return CommandProcess(workspace, *arguments, faults=faults).wait()


def _run_child_process(directory, output_path, arguments, faults, ready_sender):
    with output_path.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.chdir(directory)
    sys.argv = ["trailhouse", *map(str, arguments)]
    runner.INITIAL_RETRY_SECONDS = 0.01
    signal.signal(signal.SIGINT, signal.default_int_handler)
    open_project = options.open_project

    def notify_and_open_project(*project_arguments):
        ready_sender.close()
        return open_project(*project_arguments)

    options.open_project = notify_and_open_project
    for fault in faults:
        fault()
    main()


def signal_at_step(step_number, signal_number=signal.SIGKILL, every_statement=False):
    """Raise `signal_number` at step `step_number`. A step is a point at which the durable state can change.

    The steps are: before and after a commit, after a write outside a transaction, after a file is renamed or deleted,
    and at the first batch of the first bulk write. With `every_statement`, each statement and batch is a step too.
    """
    remaining_steps = step_number
    in_transaction = has_streamed = False

    def count_step():
        nonlocal remaining_steps
        remaining_steps -= 1
        if remaining_steps == 0:
            signal.raise_signal(signal_number)

    def wrap_execute(original):
        def execute(self, statement, *parameters):
            nonlocal in_transaction
            if statement == "COMMIT":
                count_step()
            result = original(self, statement, *parameters)
            in_transaction = statement == "BEGIN" or (in_transaction and "COMMIT" not in statement)
            if every_statement or not (in_transaction or statement.lstrip().startswith(("SET", "SELECT"))):
                count_step()
            return result

        return execute

    def wrap_append_batches(original):
        def count_batch(batch):
            nonlocal has_streamed
            if every_statement or not has_streamed:
                has_streamed = True
                count_step()
            return batch

        def append_batches(self, table, schema, batches, *arguments, **keywords):
            return original(self, table, schema, map(count_batch, batches), *arguments, **keywords)

        return append_batches

    def wrap_file_operation(original):
        def run_file_operation(*arguments, **keywords):
            result = original(*arguments, **keywords)
            count_step()
            return result

        return run_file_operation

    for warehouse_class in (DuckDBWarehouse, PostgresWarehouse):
        warehouse_class.execute = wrap_execute(warehouse_class.execute)
        warehouse_class.append_batches = wrap_append_batches(warehouse_class.append_batches)
    for name in ("rename", "replace", "unlink"):
        setattr(Path, name, wrap_file_operation(getattr(Path, name)))


def limit_file_size(size):
    """Limit every file to `size` bytes, which simulates a full disk without privileges."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def force_spool_to_disk(directory):
    """Make every spool write to a file in `directory` from its first byte."""
    tempfile.tempdir = str(directory)
    spool.MAX_IN_MEMORY_BYTES = 0


def drop_capabilities():
    """Make file permissions apply to root. Switching to another user could make the source code unreadable."""
    if os.geteuid() == 0:
        header = struct.pack("Ii", 0x20080522, 0)  # _LINUX_CAPABILITY_VERSION_3, for this process.
        no_capabilities = bytes(24)
        assert ctypes.CDLL(None).capset(header, no_capabilities) == 0
