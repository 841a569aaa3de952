"""Reads the keys of the new audit rows, and then their rows from the base table, in one snapshot.

No action is replayed: a key whose row exists is upserted, and any other is deleted. That is correct whatever wrote the
audit table, and in whatever order.
"""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import override

from trailhouse.config.tables import AuditJob
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.spool import Spool
from trailhouse.jobs.audit.state import AuditState
from trailhouse.jobs.audit.table import AuditTable, build_author_queries
from trailhouse.jobs.incremental_cursor import CursorPosition, plan_incremental_read
from trailhouse.jobs.tables.change_detector import ChangeDetector, concatenate_streams
from trailhouse.jobs.tables.changed_keys import stage_changed_keys
from trailhouse.jobs.tables.compare import SourceSubset
from trailhouse.jobs.tables.restarts import FullScanRequired
from trailhouse.jobs.tables.table_reader import TableReader
from trailhouse.state.checksum import Checksum
from trailhouse.state.row_hash_index import RowHashIndex
from trailhouse.warehouse.load import Load


class AuditDetector(ChangeDetector[AuditState]):
    def __init__(self, reader: TableReader, job: AuditJob, previous_state: AuditState) -> None:
        super().__init__(reader, previous_state)
        reader.require_key(job.kind)
        self._audit = AuditTable(reader, job)
        self._recheck = job.recheck
        self._changed_rows: Future[RecordStream] | None = None
        self._row_count: Future[tuple[int, int]] | None = None
        self.settings = {
            "audit_table": [*self._audit.table.catalog_name],
            "audit_recname": job.record_name if self._audit.record_name_condition else None,
        }
        self.full_check_interval = job.full_check
        self.build_authors = partial(build_author_queries, reader.selection.key)

    @override
    def inspect_source(self, index_checksum: Checksum | None, stack: ExitStack) -> None:
        audit = self._audit
        source = self.reader.source
        is_incremental = index_checksum is not None
        previous_position = self._get_previous_position()
        initial_audit_count = audit.count_rows() if is_incremental and not source.has_snapshots else None
        read = plan_incremental_read(
            source,
            audit.table,
            audit.key,
            audit.timestamp_column,
            previous_position,
            self._recheck,
            reread_watermark=False,
        )
        self.state.position = read.position
        if is_incremental and read.has_gap:
            raise FullScanRequired(
                f"{audit.table.display_name} has lost rows that were read before, and possibly others: it was purged "
                "up to its newest row, or the source was restored from a backup (run --resync does the same)"
            )
        condition = read.condition
        if previous_position and previous_position.watermark and not self.previous_state.job_settings:
            # A position from format 1 has no checksums, and old audit rows must not be taken for a change's author.
            condition = audit.cursor.build_comparison(">", previous_position.watermark)
        if not source.has_snapshots:
            # Later audit rows are left to the next run, so that the reads of keys and of rows see the same ones.
            up_to_watermark = audit.cursor.build_comparison("<=", read.position.watermark)
            condition = f"({condition or '1 = 1'}) AND ({up_to_watermark} OR {audit.timestamp_column.sql} IS NULL)"
        if previous_position and read.position != previous_position:
            stream = audit.read_audited_keys(condition)
            batches = Spool(stream.batches)
            self.changed_keys = replace(stream, batches=batches) if batches.num_rows else None
        if is_incremental:
            # The source reads the rows and then counts the table, while the warehouse works.
            executor = ThreadPoolExecutor(1)
            stack.callback(executor.shutdown, cancel_futures=True)
            if self.changed_keys:
                joins = audit.build_key_joins(self.changed_keys, condition)
                rows = concatenate_streams([self.read_rows(None, join) for join in joins])
                self._changed_rows = executor.submit(lambda: replace(rows, batches=Spool(rows.batches)))
            self._row_count = executor.submit(self._count_rows, initial_audit_count)

    @override
    def release_snapshot(self) -> None:
        for future in (self._changed_rows, self._row_count):
            if future:
                future.result()
        super().release_snapshot()

    @override
    @contextmanager
    def select_changed_rows(self, load: Load, index: RowHashIndex) -> Iterator[SourceSubset | None]:
        if self.changed_keys is None or self._changed_rows is None:
            yield None
            return
        with stage_changed_keys(load, self.changed_keys, index.key) as changed_keys:
            yield SourceSubset(self._changed_rows.result(), changed_keys)

    @override
    def confirm_row_count(self, index_checksum: Checksum) -> None:
        assert self._row_count is not None
        row_count, tolerance = self._row_count.result()
        if abs(row_count - index_checksum.row_count) > tolerance:
            raise FullScanRequired(
                f"{self.reader.table.display_name} has {row_count:,} rows where {self._audit.table.display_name} "
                f"accounts for {index_checksum.row_count:,}, as after a TRUNCATE or with a trigger disabled"
            )

    def _get_previous_position(self) -> CursorPosition | None:
        """Return the stored position, unless it is in another audit table. It also serves a full scan, for authors."""
        stored_settings = self.previous_state.job_settings
        # A state that was migrated from format 1 has a position but no settings.
        is_same_table = all(stored_settings.get(name, value) == value for name, value in self.settings.items())
        return self.previous_state.position if is_same_table else None

    def _count_rows(self, initial_audit_count: int | None) -> tuple[int, int]:
        """Return the base table's row count, and by how much it may have changed since `initial_audit_count`."""
        row_count = self.reader.count_rows()
        if initial_audit_count is None:
            return row_count, 0
        return row_count, max(self._audit.count_rows() - initial_audit_count, 0)
