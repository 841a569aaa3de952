"""The state that a `siebel` job keeps between loads. Field names are part of the stored format."""

from trailhouse.jobs.incremental_cursor import CursorPosition
from trailhouse.warehouse.job_state import JobState


class TrailState(JobState):
    """The `position` of a job that reads a source table. It is valid only while `settings` is unchanged."""

    position: CursorPosition | None = None


class DatasetState(TrailState):
    """The state of a job with an `output`. `columns` maps each column of the dataset to its SQL type."""

    columns: dict[str, str] = {}
    next_row_id: int = 1
