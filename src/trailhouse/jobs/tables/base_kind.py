"""The base class of the kinds that keep a copy of a source table."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, override

from trailhouse.config.tables import TableJob
from trailhouse.jobs.base import JobKind
lazy from trailhouse.engines.base.warehouse import Warehouse
lazy from trailhouse.jobs.context import JobContext, OpenSource
lazy from trailhouse.jobs.tables.change_detector import ChangeDetector
lazy from trailhouse.jobs.tables.load import TableLoadTask, prefetch_source
lazy from trailhouse.jobs.tables.state import TableJobState
lazy from trailhouse.jobs.tables.table_reader import TableReader
lazy from trailhouse.jobs.tables.verify import TableVerifyTask, compare_without_checksums
lazy from trailhouse.jobs.task import LoadPlan, VerifyTask
lazy from trailhouse.state.row_hash_index import RowHashIndexStore
lazy from trailhouse.state.store import StateStore
lazy from trailhouse.warehouse.jobs import read_stored_job


class TableJobKind[JobT: TableJob](JobKind[JobT]):
    """A kind that copies a table. A subclass supplies the detector that finds its changes."""

    can_verify = True
    stores_plain_rows = True

    @property
    @override
    def state_model(self) -> type[TableJobState]:
        return TableJobState

    @property
    @override
    def state_stores(self) -> Sequence[StateStore]:
        return (RowHashIndexStore(),)

    @abstractmethod
    def create_detector(self, reader: TableReader, job: JobT, state: Any) -> ChangeDetector[Any]:
        """Return the detector for one load. `state` is an instance of `state_model`."""

    @override
    def plan_loads(self, context: JobContext, job: JobT) -> LoadPlan:
        yield TableLoadTask(context, job, self.create_detector)

    @override
    def plan_prefetch(
        self, warehouse: Warehouse, name: str, job: JobT, open_source: OpenSource
    ) -> Callable[[], object] | None:
        if not job.source:
            return None
        table, stored_state = read_stored_job(warehouse, name)
        state = self.state_model.model_validate(stored_state)
        return partial(prefetch_source, open_source, job, self.create_detector, state, table.public_columns)

    @override
    def create_verify_task(self, context: JobContext, job: JobT, *, repair: bool) -> VerifyTask[Any]:
        if repair:
            return TableVerifyTask(TableLoadTask(context, job, self.create_detector, full_scan=True).compare_table)
        return TableVerifyTask(partial(compare_without_checksums, context, job))
