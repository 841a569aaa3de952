"""The unit of work that a job kind plans and the runtime executes."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, override

from trailhouse.core.results import LoadResult
lazy from trailhouse.core.rows import Rows
lazy from trailhouse.files.source_file import SourceFile
lazy from trailhouse.warehouse.load import Load, LoadReservation


class LoadTask[StreamT = None](ABC):
    """One load. `StreamT` is what `open_stream` passes to `apply_changes`, typically a RecordStream.

    Both methods run in the load's transaction. If either raises SchemaInferenceRetry or a RestartLoad, the transaction
    is rolled back and both are called again with a new Load.
    """

    file_name: str | None = None
    """The file that `dim_audit` records for the load."""

    reservation: LoadReservation | None = None
    """The load's id and start time, if work was done under them before the transaction."""

    def open_stream(self, load: Load[Any]) -> AbstractContextManager[StreamT]:
        """Open the source. The context exits after `apply_changes` and before the commit."""
        no_stream: Any = None
        return nullcontext(no_stream)

    @abstractmethod
    def apply_changes(self, load: Load[Any], stream: StreamT) -> None:
        """Write the records of `stream` to the job's table, and update `load.counts` and `load.state`."""

    def after_commit(self, result: LoadResult) -> None:
        """Do work outside the warehouse, such as archiving a file. A TrailhouseError is reported as a second result."""
        return

    def adjust_result(self, result: LoadResult) -> LoadResult:
        """Return the result to report for the committed or failed load. `dim_audit` is already written."""
        return result


class FunctionTask(LoadTask):
    """A load that opens no stream and calls `function`."""

    def __init__(
        self,
        function: Callable[[Load[Any]], object],
        file_name: str | None = None,
        reservation: LoadReservation | None = None,
    ) -> None:
        self._function = function
        self.file_name = file_name
        self.reservation = reservation

    @override
    def apply_changes(self, load: Load[Any], stream: None) -> None:
        self._function(load)


class VerifyTask[StreamT = None](LoadTask[StreamT]):
    """A full comparison of a job's table with its source. `apply_changes` sets the attributes."""

    differences: Rows
    row_count: int = 0
    rejected_count: int = 0


@dataclass(frozen=True)
class FileInput:
    """A file to load, and its history in the job.

    `earlier_load_ids` are the previous loads of the same path, oldest first. `repeated_load_id` is the one that read
    the same bytes, if any. `retried_load_id` is set if the file consists of that load's rejects. `failed_files` are
    the names of the job's files that have failed in this run.
    """

    file: SourceFile
    earlier_load_ids: tuple[int, ...] = ()
    repeated_load_id: int | None = None
    retried_load_id: int | None = None
    failed_files: tuple[str, ...] = ()


type FileTaskFactory = Callable[[FileInput], LoadTask[Any]]
"""Creates the task for one file, once per attempt. Only the task's `open_stream` and `apply_changes` are called."""

type LoadPlan = Generator[LoadTask[Any] | LoadResult, LoadResult]
"""A job's loads. `result = yield task` executes the task. Yield a LoadResult to report a failure outside any load."""


def apply_task(task: LoadTask[Any], load: Load[Any]) -> None:
    """Open the stream of `task` and apply it to `load`."""
    with task.open_stream(load) as stream:
        task.apply_changes(load, stream)
