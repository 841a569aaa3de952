"""The interface through which maintenance operations update the state that a job kind keeps beside its table."""

from dataclasses import dataclass
from typing import ClassVar

from trailhouse.core.enums import Action
from trailhouse.core.table_names import JobTableSuffix, format_job_table_name
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse.load import Load


class StateStore:
    """One type of job state. An instance holds no data, and serves all jobs.

    Every method runs in the caller's transaction, under the job's lock, and does nothing by default. `load` is the
    maintenance load that performs the operation. The store's tables may not exist yet.
    """

    table_suffixes: ClassVar[tuple[JobTableSuffix, ...]] = ()
    # The operations that delete enough from the store's tables, or sensitive enough values, to require compaction.
    compact_after: ClassVar[tuple[Action, ...]] = ()

    def list_tables(self, job: str) -> list[str]:
        """Return the unqualified names of the tables that `job` can have in the metadata schema."""
        return [format_job_table_name(job, suffix) for suffix in self.table_suffixes]

    def build_conflict_queries(self, load: Load, audit_sid: int, row_ids_query: str) -> list[str]:
        """Return queries for the ids of later loads that prevent the undo of load `audit_sid`.

        `row_ids_query` selects the current `_row_id` of each row that load `audit_sid` wrote.
        """
        return []

    def undo_load(self, load: Load, undone: UndoneLoad) -> None:
        """Revert the state that the `undone` load recorded. The job's rows have already been restored."""

    def erase_keys(self, load: Load, key_condition: str) -> None:
        """Erase the state of the records that match `key_condition`, a SQL condition on unqualified key columns."""

    def prune_history(self, load: Load, through_audit_sid: int) -> None:
        """Delete state that only the loads up to `through_audit_sid` need. Their past versions are already deleted."""

    def reset_state(self, warehouse: Warehouse, job: str) -> None:
        """Discard the state of `job`, whose table was dropped and will be loaded again from the start."""


@dataclass(frozen=True)
class UndoneLoad:
    """A load that is being undone.

    `restored_rows_query` selects, for each version that the undo restored, the `_row_id` of the new copy as `_new`,
    the `_row_id` of the past version as `_old`, and the `audit_sid` of the past version.
    """

    audit_sid: int
    restored_rows_query: str
