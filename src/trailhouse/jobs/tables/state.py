"""The state that all table jobs keep between loads. Field names are part of the stored format."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, JsonValue

from trailhouse.state.checksum import Checksum
from trailhouse.warehouse.job_state import JobState


class SourceColumnState(BaseModel):
    """A source column as the last load saw it. `name` is its warehouse name, and `type` its SQL type, if it has one."""

    model_config = ConfigDict(defer_build=True)

    name: str
    source_name: str
    type: str | None
    widens: bool = False
    max_length: int | None = None
    native_type: str = ""

    def describe_type(self) -> str:
        return f"varchar({self.max_length})" if self.max_length else self.type or "no type"


class TableJobState(JobState):
    """The base of each table kind's state.

    Attributes:
        audit_sid: The last load. It makes the states of any two loads differ.
        job_settings: The settings that the job's table and its row hash index depend on.
        checksum: The checksum of the row hash index.
        last_full_scan_at: The start of the last full comparison.
        has_deferred_deletes: Whether the last load kept rows that may have been deleted in the source.
    """

    audit_sid: int | None = None
    job_settings: dict[str, JsonValue] = {}
    source_columns: list[SourceColumnState] = []
    checksum: Checksum = Checksum()
    last_full_scan_at: datetime | None = None
    has_deferred_deletes: bool = False
