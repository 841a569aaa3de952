"""The state that an `openhub` job keeps between loads. The names and values here are part of the stored format."""

from enum import StrEnum, auto

from pydantic import BaseModel, ConfigDict

from trailhouse.warehouse.job_state import JobState

type RequestChecksum = tuple[str | None, int, int]
"""A request (or a day) as the source formats it, its number of records, and the sum of their hashes."""


class RequestOrder(StrEnum):
    """How requests are ordered if neither `order_by` nor SAP's request numbers order them."""

    NUMBER = auto()
    ARRIVAL = auto()


class IdScheme(BaseModel):
    """The settings that record ids depend on. `request_column` is None unless the job sets `request`."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    request_column: str | None


class Ordering(BaseModel):
    """The parts of a record's sort key, the most significant first."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    request_order: RequestOrder | None
    columns: list[str]


class OpenHubState(JobState):
    """`id_scheme` and `ordering` are None until a load has set them.

    Attributes:
        max_sort_key: The highest sort key in the delta log. A record that precedes it is late.
        request_checksums: The contents of the source table at its last read. They are valid only under `settings`.
    """

    id_scheme: IdScheme | None = None
    ordering: Ordering | None = None
    max_sort_key: str = ""
    request_checksums: list[RequestChecksum] = []

    @property
    def request_order(self) -> RequestOrder | None:
        return self.ordering.request_order if self.ordering else None
