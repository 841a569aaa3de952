"""What an `audit` job has safely loaded of its audit table, for `prune --source-audit`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import override

from trailhouse.config.tables import AuditJob
from trailhouse.engines.base.source import SourceDatabase
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.audit.state import AuditState
from trailhouse.jobs.audit.table import AuditTable
from trailhouse.jobs.audit_trail import ALL_ROWS, AuditTrail, PurgeBlocked, TrailConsumer
from trailhouse.jobs.incremental_cursor import CursorPosition
from trailhouse.jobs.tables.table_reader import TableReader
from trailhouse.state.row_hash_index import EntryState, RowHashIndex
from trailhouse.warehouse.table import JobTable


@dataclass(frozen=True)
class AuditProgress:
    position: CursorPosition
    stored_columns: Sequence[str]


@dataclass(frozen=True)
class AuditTableTrail(AuditTrail[AuditProgress]):
    job: AuditJob

    @override
    def read_progress(self, warehouse: Warehouse, table: JobTable, state: AuditState) -> AuditProgress:
        assert table.metadata is not None and state.position is not None
        unloaded_states = [EntryState.REJECTED, EntryState.KEY_UNREADABLE]
        # An erased row counts as filtered, but it will never be loaded, and its audit rows hold only its key.
        if not table.metadata.has_erased_keys:
            unloaded_states.append(EntryState.FILTERED)
        unloaded_entries = RowHashIndex(warehouse, table, table.metadata.key).build_from_clause(*unloaded_states)
        if state.has_deferred_deletes or warehouse.fetch_all(f"SELECT 1 FROM {unloaded_entries} LIMIT 1"):
            raise PurgeBlocked(f"its copy lacks rows. See which with trailhouse verify {table.name}")
        return AuditProgress(state.position, table.public_columns)

    @override
    def create_consumer(self, source: SourceDatabase, progress: AuditProgress) -> TrailConsumer:
        audit = AuditTable(TableReader(source, self.job, progress.stored_columns), self.job)
        scope_condition = audit.record_name_condition or ALL_ROWS
        return TrailConsumer(audit.cursor, audit.key, progress.position, scope_condition, detects_gaps=True)
