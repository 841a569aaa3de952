"""The interface of a destination. It does not assume SQL.

A destination identifies rows by `_row_id`, so that neither a NULL in a key nor its own collation can confuse two rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.core.enums import RecordMode
from trailhouse.core.rows import Rows
from trailhouse.engines.base.destination import ROW_ID_COLUMN


@dataclass(frozen=True)
class Checkpoint:
    """The state of a destination table: it equals the table of `job` as of the request `audit_sid`.

    `audit_sid` is None if the table must be filled from a snapshot. `loaded_at` is the time of that request, which
    distinguishes it from a request with the same id in another warehouse. `version` counts the writes to the table.
    """

    job: str
    audit_sid: int | None = None
    loaded_at: datetime | None = None
    column_types: Mapping[str, pa.DataType] = field(default_factory=dict)
    version: int = 0

    def list_retyped_columns(self, schema: pa.Schema) -> list[str]:
        """Return the names of the table's columns that have a different type in `schema`."""
        return [column.name for column in schema if self.column_types.get(column.name, column.type) != column.type]


@dataclass(frozen=True)
class ChangeSet:
    """The changes that bring a table to the state of `job` as of the request `audit_sid`.

    An update is a deleted row and an inserted row. If `is_snapshot` is set, the inserted rows replace all rows; only
    then can `schema` change the type of a column. `schema` includes `_row_id`, and may add columns.
    """

    job: str
    audit_sid: int
    loaded_at: datetime
    schema: pa.Schema
    is_snapshot: bool
    pulled_rows: Rows

    def iter_deleted_row_ids(self) -> Iterator[pa.RecordBatch]:
        """Yield batches with the single column `_row_id`. They may include ids that the table does not have."""
        return self._iter_batches(RecordMode.REVERSE_IMAGE, pa.schema([self.schema.field(ROW_ID_COLUMN)]))

    def iter_inserted_rows(self) -> Iterator[pa.RecordBatch]:
        return self._iter_batches(RecordMode.NEW_IMAGE, self.schema)

    def _iter_batches(self, record_mode: RecordMode, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for batch in self.pulled_rows.batches():
            yield batch.select(schema.names).filter(pc.equal(batch["_recordmode"], record_mode.value)).cast(schema)


class Destination(ABC):
    """One table at a URL, which stores its own checkpoint.

    A pull runs between the two calls and may take a long time, so hold no lock or transaction between them.
    """

    @abstractmethod
    def read_checkpoint(self, job: str) -> Checkpoint:
        """Return the table's checkpoint. If the table does not exist, it is for `job` and has no `audit_sid`.

        Raise `UsageError` if the table exists but no pull created it.
        """

    @abstractmethod
    def write_changes(self, changes: ChangeSet, previous: Checkpoint) -> None:
        """Apply `changes` and store the new checkpoint, atomically.

        If the stored version differs from `previous.version`, change nothing and raise `TrailhouseError`.
        """
