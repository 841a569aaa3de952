"""A load: one transaction that commits a job's rows, history, state, rejects and `dim_audit` row."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from trailhouse.config import Job
from trailhouse.core.errors import SourceError, TrailhouseError
from trailhouse.core.results import Counts
from trailhouse.core.spool import Spool
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse import audit, feed_requests, jobs, rejects
from trailhouse.warehouse.erased_keys import ErasedKeys
from trailhouse.warehouse.job_state import JobState
from trailhouse.warehouse.table import JobTable
from trailhouse.warehouse.table_metadata import TableSpec
from trailhouse.warehouse.version_writer import VersionWriter

# Without max_deletes, a load may delete this many rows or half of the table, whichever is more.
_ALWAYS_ALLOWED_DELETES = 100


class RestartLoad(Exception):
    """Base class of the signals that roll a load back and run its task again, at most once for each class."""


@dataclass(frozen=True)
class LoadReservation:
    """The id and start time of a load, and the `seconds` of work that it did before its transaction."""

    audit_sid: int
    started_at: datetime
    seconds: float = 0.0


class Load[StateT: JobState = Any]:
    """One attempt at a load, inside its transaction.

    Attributes:
        state: An instance of the kind's state model. It is stored as JSON when the load commits.
        is_first: Whether the job has no committed load.
        infer_from_all_rows: Whether types must be inferred from all rows, because a sample proved insufficient.
        inferred_options: The file options that were inferred from the values, stored for a retry of the rejects.
    """

    def __init__(
        self,
        warehouse: Warehouse,
        job: Job,
        table: JobTable,
        state: StateT,
        audit_sid: int,
        metadata: audit.LoadMetadata,
        file: str | None,
        infer_from_all_rows: bool = False,
    ) -> None:
        self.warehouse = warehouse
        self.name = table.name
        self.table = table
        self.state = state
        self.audit_sid = audit_sid
        self.metadata = metadata
        self.file = file
        self.is_first = table.metadata is None
        self.infer_from_all_rows = infer_from_all_rows
        self.inferred_options: dict[str, str] = {}
        self.erased_keys = ErasedKeys(warehouse, table)
        self.counts = Counts()
        self.notes: list[str] = []
        self._job = job
        self._rejects = Spool()
        self._first_reject = ""

    def prepare_table(self, schema: pa.Schema, spec: TableSpec) -> VersionWriter:
        """Create or alter the table for rows of `schema`, and return their writer."""
        table_metadata = self.table.prepare_schema(schema, spec)
        return VersionWriter(self.warehouse, self.table, table_metadata, schema, self.audit_sid, self.counts)

    def get_version_writer(self) -> VersionWriter:
        """Return a writer for the existing table, with its current schema."""
        table = self.table
        assert table.metadata is not None and table.schema is not None
        return VersionWriter(self.warehouse, table, table.metadata, table.schema, self.audit_sid, self.counts)

    def add_rejects(self, batch: pa.RecordBatch) -> None:
        """Count and buffer a `batch` of REJECT_SCHEMA. This does not use the connection."""
        batch = self.erased_keys.scrub_rejects(batch)
        if batch.num_rows and not self._first_reject:
            self._first_reject = f"The first, at position {batch['position'][0]}: {batch['reason'][0]}."
        self._rejects.add_batch(batch)
        self.counts.rows_rejected += batch.num_rows
        self._check_reject_limit(must_load=False)  # A later record may still be valid.

    def withdraw_rejects(self) -> Spool:
        """Remove and return the buffered rejects, which are already stored. They count as unchanged."""
        withdrawn_rejects = self._rejects
        self._rejects = Spool()
        self.counts.rows_unchanged += self.counts.rows_rejected
        self.counts.rows_rejected = 0
        self.metadata.rejected_by_database = 0
        return withdrawn_rejects

    def is_mass_deletion(self, delete_count: int, row_count: int) -> bool:
        """Return whether deleting `delete_count` of `row_count` rows exceeds the job's limit."""
        if self._job.max_deletes is not None:
            return delete_count > self._job.max_deletes
        return delete_count > max(_ALWAYS_ALLOWED_DELETES, row_count // 2)

    def check_delete_limit(self, delete_count: int, row_count: int, advice: str = "") -> None:
        """Raise SourceError for a mass deletion. `advice` is appended to the message."""
        if self.is_mass_deletion(delete_count, row_count):
            raise SourceError(
                f"This load would remove {delete_count:,} of {row_count:,} rows from {self.name}, so nothing was "
                f"loaded. If that is right, run it with --allow-deletes, or raise max_deletes. {advice}".strip()
            )

    def dump_state(self) -> dict[str, Any]:
        """Return `state` as the JSON object that is stored."""
        return self.state.model_dump(mode="json")

    def finalize_load(self) -> None:
        """Validate the counts, store the rejects and the job's state, and publish the changes to the feed."""
        counts = self.counts
        if counts.rows_read != counts.rows_loaded + counts.rows_unchanged + counts.rows_filtered + counts.rows_rejected:
            raise TrailhouseError(f"The records of this load do not add up ({counts}). Please report this bug.")
        self._check_reject_limit(must_load=bool(self.file) or self.is_first)
        if counts.rows_rejected:
            rejects.save_rejects(self.warehouse, self.name, self.audit_sid, self._rejects)
        if self.table.metadata is None:  # The rows are in a dataset, which stores its own state and has no feed.
            return
        jobs.save_job(self.warehouse, self.table, self.dump_state(), is_new=self.is_first)
        if self.is_first:
            feed_requests.index_new_table(self.warehouse, self.name)
        if counts.inserted or counts.updated or counts.deleted:
            self._publish_changes(is_adoption=self.is_first and bool(self.table.metadata.adopted_columns))

    def _publish_changes(self, *, is_adoption: bool) -> None:
        started_at = self.metadata.started_at
        counts = self.counts
        if is_adoption:
            # Adopted rows that have an audit_sid of their own are published as the requests of those loads.
            inherited_count = feed_requests.publish_inherited_requests(
                self.warehouse, self.name, self.audit_sid, started_at
            )
            counts = replace(counts, inserted=counts.inserted - inherited_count)
        feed_requests.publish_request(self.warehouse, self.name, self.audit_sid, started_at, counts)

    def _check_reject_limit(self, *, must_load: bool) -> None:
        if message := get_reject_limit_error(self._job, self.file or self.name, self.counts, must_load):
            self.metadata.first_reject = self._first_reject
            raise SourceError(f"{message} {self._first_reject}")


def get_reject_limit_error(job: Job, source: str, counts: Counts, must_load: bool) -> str | None:
    """Return the error message if the rejects in `counts` fail a load of `source`, and otherwise None.

    With `must_load`, rejecting every record is a failure. That applies to a file and to a job's first read, but not to
    a later read of a table, which a single invalid row would otherwise block.
    """
    if job.max_rejects is not None and counts.rows_rejected > job.max_rejects:
        return (
            f"{source} has more than {job.max_rejects:,} bad records, so nothing was loaded. Fix them, or raise "
            "max_rejects."
        )
    if must_load and 0 < counts.rows_rejected == counts.rows_read:
        return f"All {counts.rows_read:,} records of {source} were rejected, so nothing was loaded."
    return None
