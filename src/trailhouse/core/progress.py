"""Progress reports of long loads."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

lazy import pyarrow as pa


@dataclass(frozen=True)
class Step:
    """A report that `done` of `total` records have passed a `stage` of a load. `total` is None if it is unknown."""

    job: str
    stage: str
    done: int
    total: int | None


type Progress = Callable[[Step], None]


def ignore_progress(_: Step) -> None:
    """Discard a progress report."""


def track_progress(
    batches: Iterable[pa.RecordBatch], progress: Progress, job: str, stage: str, total: int | None = None
) -> Iterator[pa.RecordBatch]:
    """Yield `batches`, and call `progress` at the start and after each batch is consumed."""
    row_count = 0
    progress(Step(job, stage, row_count, total))
    for batch in batches:
        yield batch
        row_count += batch.num_rows
        progress(Step(job, stage, row_count, total))
