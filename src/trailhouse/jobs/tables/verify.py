"""Verifies a copy by running a full comparison, and listing the changes that it made."""

from collections.abc import Callable, Iterator
from typing import Any, override

import pyarrow as pa

from trailhouse.config.tables import TableJob
from trailhouse.core.enums import RecordMode
from trailhouse.core.identifiers import quote_identifier, quote_literal
from trailhouse.core.rows import Rows
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.tables.compare import Comparison, SourceSubset
from trailhouse.jobs.tables.fingerprint import find_retyped_columns
from trailhouse.jobs.tables.state import TableJobState
from trailhouse.jobs.tables.table_reader import TableReader
from trailhouse.jobs.task import VerifyTask
from trailhouse.state.row_hash_index import STATE_COLUMN, EntryState, RowHashIndex
from trailhouse.warehouse import keys
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.table import JobTable

_DIFFERENCE_SCHEMA = pa.schema(dict.fromkeys(["difference", "key", "columns"], pa.string()))
_REJECTED_STATES = (EntryState.REJECTED, EntryState.KEY_UNREADABLE)


class TableVerifyTask(VerifyTask):
    """Calls `compare`, which must run a full comparison."""

    def __init__(self, compare: Callable[[Load[Any]], Comparison], file_name: str | None = None) -> None:
        self._compare = compare
        self.file_name = file_name

    @override
    def apply_changes(self, load: Load[Any], stream: None) -> None:
        assert load.table.metadata is not None
        first_seq = load.table.metadata.next_sequence_number
        comparison = self._compare(load)
        index = comparison.index
        self.differences = Rows(_DIFFERENCE_SCHEMA, _list_differences(comparison, first_seq))
        self.row_count = load.counts.rows_read
        self.rejected_count = index.compute_checksum(index.build_from_clause(*_REJECTED_STATES)).row_count


def compare_without_checksums(context: JobContext, job: TableJob, load: Load[TableJobState]) -> Comparison:
    """Run a full comparison that will be rolled back, and so needs neither hashes nor a change detector."""
    with context.open_source(job.source) as source, source.open_snapshot():
        reader = TableReader(source, job, load.table.public_columns)
        index = RowHashIndex(load.warehouse, load.table, reader.selection.key)
        retyped_columns = find_retyped_columns(load.state, reader.table)
        comparison = Comparison(load, job, reader.selection, index, context, retyped_columns=retyped_columns)
        comparison.apply_subset(SourceSubset(reader.read_rows({}, None)))
    return comparison


def _list_differences(comparison: Comparison, first_seq: int) -> Iterator[pa.RecordBatch]:
    """Yield a row for each version opened or closed from `first_seq` on, each reject and each unmanaged row."""
    table = comparison.load.table
    index = comparison.index
    identity = index.key or table.public_columns
    rejected_key = "NULL"
    if index.key:
        description = keys.build_key_description(index.key, "e")
        rejected_key = f"CASE e.{STATE_COLUMN} WHEN {EntryState.REJECTED} THEN {description} END"
    differences = comparison.load.warehouse.stream_query(f"""
        SELECT difference, "key", columns FROM (
            SELECT CASE WHEN p._row_id IS NULL THEN 'missing' ELSE 'changed' END AS difference,
                   {keys.build_key_description(identity, "t")} AS "key",
                   CASE WHEN p._row_id IS NOT NULL THEN {_build_changed_column_list(table)} END AS columns
            FROM {table.current} t
            LEFT JOIN (SELECT * FROM {table.past} WHERE _closed_seq >= {first_seq}) p ON p._row_id = t._replaces
            WHERE t._row_id >= {first_seq}
            UNION ALL
            SELECT 'extra', {keys.build_key_description(identity, "p")}, NULL FROM {table.past} p
            WHERE _closed_seq >= {first_seq} AND _closed_as = '{RecordMode.REVERSE_IMAGE}'
            UNION ALL
            SELECT 'rejected', {rejected_key}, NULL FROM {index.build_from_clause(*_REJECTED_STATES)}
        ) differences ORDER BY difference, "key"
    """)
    for batch in differences.batches():
        yield pa.record_batch(batch.columns, schema=_DIFFERENCE_SCHEMA)
    for rows in comparison.unmanaged_rows:
        for batch in rows.batches():
            columns = [pa.repeat("stray", batch.num_rows), batch["key"], pa.nulls(batch.num_rows)]
            yield pa.record_batch(columns, schema=_DIFFERENCE_SCHEMA)


def _build_changed_column_list(table: JobTable) -> str:
    """Return an expression that lists the columns in which the rows `t` and `p` differ."""
    items = []
    for name in table.public_columns:
        differs = table.build_differs_condition(name, f"t.{quote_identifier(name)}", f"p.{quote_identifier(name)}")
        items.append(f"CASE WHEN {differs} THEN {quote_literal(f', {name}')} ELSE '' END")
    return f"substr({keys.build_concatenation(items)}, 3)"
