"""The parameters and results of a pull."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal, Self, TypedDict, override

import pyarrow as pa
from pydantic import Field, model_validator

from trailhouse.config.values import NO_LIMIT, Settings, StringList
from trailhouse.core import column_types
from trailhouse.core.rows import Rows

# These are not `type` statements, which would become named schemas in the OpenAPI document.
PullMode = Literal["all", "after", "latest"]
AuditSid = Annotated[int, Field(ge=-NO_LIMIT, le=NO_LIMIT)]

REQUESTS_SCHEMA = pa.schema(
    {
        "audit_sid": pa.int64(),
        "job": column_types.TEXT,
        "loaded_at": column_types.TIMESTAMP,
        "status": column_types.TEXT,
        **dict.fromkeys(["inserted", "updated", "deleted"], pa.int64()),
    }
)
# The columns that follow the source's columns in every pull.
CHANGE_METADATA_SCHEMA = pa.schema(
    {
        **dict.fromkeys(["_row_id", "audit_sid", "_seq"], pa.int64()),
        **dict.fromkeys(["_recordmode", "_change_type"], column_types.TEXT),
        "_changed_at": column_types.TIMESTAMP,
        "_changed_by": column_types.TEXT,
    }
)


class RequestRange(Settings):
    """The requests with ids from `from_` through `through`, inclusive."""

    from_: AuditSid | None = None
    through: AuditSid | None = None

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        if self.from_ is not None and self.through is not None and self.from_ > self.through:
            raise ValueError(f"from ({self.from_}) comes after through ({self.through}); swap them")
        return self


class PullRequest(RequestRange):
    """The options of a pull. With `by_row_id`, rows are identified by `_row_id` even if the job has a key."""

    mode: PullMode = "all"
    signed: StringList = []
    snapshot: bool = False
    by_row_id: bool = False

    @model_validator(mode="after")
    def _validate_start(self) -> Self:
        if self.snapshot and self.from_ is not None:
            raise ValueError("a snapshot contains all rows; specify either from or snapshot")
        return self


class PullOptions(TypedDict, total=False):
    """The fields of `PullRequest`, as keyword arguments."""

    from_: int | None
    through: int | None
    mode: PullMode
    signed: list[str] | str
    snapshot: bool
    by_row_id: bool


@dataclass(frozen=True)
class Delta:
    """The summary of a pull that returned `count` rows, which are identified by the columns `key`.

    `through` is the request to acknowledge, and `loaded_at` is its time. Both are None if no request was pulled.
    """

    job: str
    count: int
    through: int | None
    loaded_at: datetime | None
    key: tuple[str, ...]


class Pulled(Rows):
    """The rows of a pull, with its summary in `delta`."""

    def __init__(self, rows: Rows, delta: Delta) -> None:
        # Delegate to `rows`, because passing its batches to the base class would spool them a second time.
        super().__init__(rows.schema, (), rows.notes)
        self._rows = rows
        self.delta = delta

    @override
    def __len__(self) -> int:
        return len(self._rows)

    @override
    def batches(self) -> Iterator[pa.RecordBatch]:
        return self._rows.batches()
