"""The rows of S_AUDIT_ITEM that a `siebel` job has loaded, and that `prune --source-audit` may therefore delete."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import override

from trailhouse.config.jobs import SiebelJob
from trailhouse.core.column_types import TEXT
from trailhouse.engines.base.source import MAX_IN_LIST_ITEMS, SourceColumn, SourceDatabase, SourceTable
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.audit_trail import ALL_ROWS, AuditTrail, PurgeBlocked, TrailConsumer
from trailhouse.jobs.incremental_cursor import CursorColumn
from trailhouse.jobs.siebel.columns import SOURCE_COLUMNS
from trailhouse.jobs.siebel.source_table import get_cursor_column, hash_cursor_settings
from trailhouse.jobs.siebel.state import TrailState
from trailhouse.state.dedup_index import list_unloaded_ids
from trailhouse.warehouse.erased_keys import read_erased_keys
from trailhouse.warehouse.table import JobTable


@dataclass(frozen=True)
class _Progress:
    """A job's `state`, and the ids of the audit rows and records that it has read but that are not in its table."""

    state: TrailState
    unloaded_row_ids: list[str]
    erased_record_ids: list[str]


@dataclass(frozen=True)
class SiebelAuditTrail(AuditTrail[_Progress]):
    job: SiebelJob

    @override
    def read_progress(self, warehouse: Warehouse, table: JobTable, state: TrailState) -> _Progress:
        unloaded_row_ids = list_unloaded_ids(warehouse, table)
        if "" in unloaded_row_ids:
            raise PurgeBlocked("it has rejected a row whose ROW_ID cannot be read")
        erased_record_ids = sorted(record_id for (record_id,) in read_erased_keys(warehouse, table.name))
        return _Progress(state, unloaded_row_ids, erased_record_ids)

    @override
    def create_consumer(self, source: SourceDatabase, progress: _Progress) -> TrailConsumer:
        job = self.job
        table = source.get_table(job.table, SOURCE_COLUMNS)
        state = progress.state
        if state.position is None or state.settings != hash_cursor_settings(job, table):
            raise PurgeBlocked("its settings or the table's columns have changed. Run it first")
        return TrailConsumer(
            cursor=CursorColumn(source, table, get_cursor_column(job, table)),
            key=[table.columns["row_id"]],
            position=state.position,
            scope_condition=_build_buscomp_condition(source, table, job.buscomps) if job.buscomps else ALL_ROWS,
            loaded_conditions=[
                *_build_exclusions(source, table.columns["row_id"], progress.unloaded_row_ids),
                *_build_exclusions(source, table.columns["record_id"], progress.erased_record_ids),
            ],
        )


def _build_buscomp_condition(source: SourceDatabase, table: SourceTable, buscomps: Sequence[str]) -> str:
    """Return the condition for exactly the rows that the job's `buscomps` select."""
    column = table.columns["buscomp_name"]
    selected_names = {name.lower() for name in buscomps}
    literals = ", ".join(source.format_literal(name, TEXT) for name in sorted(selected_names))
    condition = f"LOWER({column.sql}) IN ({literals})"
    # The source's collation can match names that the job does not select, so each distinct name is checked here.
    exact_name = source.build_row_hash([column]) or column.sql
    rows = source.fetch_rows([f"min({column.sql})"], f"FROM {table.sql} WHERE {condition} GROUP BY {exact_name}")
    false_matches = [name for (name,) in rows if name.lower() not in selected_names]
    return " AND ".join([condition, *_build_exclusions(source, column, false_matches)])


def _build_exclusions(source: SourceDatabase, column: SourceColumn, values: Iterable[str]) -> list[str]:
    """Return conditions that together exclude all `values` of `column`."""
    literals = (source.format_literal(value, column.type.type) for value in values)
    return [f"{column.sql} NOT IN ({', '.join(group)})" for group in batched(literals, MAX_IN_LIST_ITEMS, strict=False)]
