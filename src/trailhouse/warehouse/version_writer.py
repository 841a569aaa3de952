"""Opens and closes row versions. A version is written once, and moves to the past table when it is closed."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pyarrow as pa
lazy import numpy as np

from trailhouse.core.identifiers import quote_identifier, quote_identifiers
from trailhouse.core.results import Counts
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse import keys
from trailhouse.warehouse.change_queries import DELETE_MODE, DELETED_COLUMN, ChangeQueryBuilder
from trailhouse.warehouse.staging import StagedTable, stage_batches, stage_query
from trailhouse.warehouse.table import JobTable
from trailhouse.warehouse.table_metadata import TableMetadata
lazy from trailhouse.core.batches import release_memory_periodically

# A join of two large tables on all their columns exceeds any memory limit, so staged rows are merged in slices.
SLICE_ROWS = 1_000_000
_MAX_SLICES = 32
# An index on the key pays for itself once the table is this many times as large as a load's changes.
_MIN_INDEX_RATIO = 200
_CLOSED_COLUMNS = "_closed_sid, _closed_seq, _closed_as, _closed_at, _closed_by"


@dataclass(frozen=True)
class StagedRows(StagedTable):
    """Rows to merge, in the column types of the job's table. Their `_row_id` values give their order."""

    row_ids: range
    null_key_columns: frozenset[str]
    is_change_log: bool


class VersionWriter:
    """The writes of one load to a prepared table. Batches have the columns of `schema`; other columns are NULL.

    In conditions, `t` is a current row. `authors` is a subquery with the key columns, `_changed_at` and `_changed_by`,
    and at most one row for each key. Every method adds its inserts, updates and deletes to `counts`.
    """

    def __init__(
        self,
        warehouse: Warehouse,
        table: JobTable,
        metadata: TableMetadata,
        schema: pa.Schema,
        audit_sid: int,
        counts: Counts,
    ) -> None:
        self._warehouse = warehouse
        self._table = table
        self._metadata = metadata
        self._schema = schema
        self._audit_sid = audit_sid
        self._counts = counts
        self._queries = ChangeQueryBuilder(table, metadata, frozenset(schema.names))
        self._current_rows = table.current
        self._has_key_index = False

    @property
    def next_row_id(self) -> int:
        """The `_row_id` of the next row that is appended or staged. The rows of a batch get consecutive values."""
        return self._metadata.next_sequence_number

    def append_rows(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Insert rows without a comparison. If the table has a key, the caller ensures that their keys are new."""
        first_row_id = self.next_row_id
        schema = _append_row_id_field(self._schema)
        rows = self._assign_row_ids(batches, schema)
        self._warehouse.append_batches(self._table.current, schema, rows, {"audit_sid": self._audit_sid})
        self._counts.inserted += self.next_row_id - first_row_id

    @contextmanager
    def stage_rows(self, batches: Iterable[pa.RecordBatch], *, is_change_log: bool = False) -> Iterator[StagedRows]:
        """Store `batches` in a temporary table, for `merge_rows` or `merge_keyless_rows`.

        A change log may repeat keys. Its batches end with the boolean column `DELETED_COLUMN`, and a delete needs no
        values but its key. Other staged rows must have unique keys.
        """
        extra_fields = [pa.field(DELETED_COLUMN, pa.bool_())] if is_change_log else []
        schema = _append_row_id_field(pa.schema([*self._schema, *extra_fields]))
        empty_query = self._table.build_empty_select([*self._schema.names, "_row_id"], extra_fields)
        first_row_id = self.next_row_id
        null_key_columns: set[str] = set()

        def track_null_keys() -> Iterator[pa.RecordBatch]:
            for batch in self._assign_row_ids(batches, schema):
                null_key_columns.update(name for name in self._metadata.key if batch[name].null_count)
                yield batch

        with stage_batches(self._warehouse, "staged", empty_query, schema, track_null_keys()) as table:
            row_ids = range(first_row_id, self.next_row_id)
            yield StagedRows(table.name, table.row_count, row_ids, frozenset(null_key_columns), is_change_log)

    def merge_rows(
        self,
        staged: StagedRows,
        *,
        replaceable: str = "true",
        authors: str | None = None,
        index_key: bool = True,
    ) -> None:
        """Insert the staged rows whose keys are new, and replace the current rows that differ and are `replaceable`.

        A change log is applied in order, with a version for each row that changes its key's state. It takes neither
        `replaceable` nor `authors`: its own columns give the time and user. With `index_key`, a merge that is small
        for the table indexes the key, so that its cost does not grow with the table.
        """
        if staged.is_change_log and (authors or replaceable != "true"):
            raise ValueError("merge_rows takes neither replaceable nor authors for a change log.")
        if index_key:
            self._index_key(staged.row_count)
        slice_size = max(SLICE_ROWS, -(-staged.row_count // _MAX_SLICES))
        for start in staged.row_ids[::slice_size]:
            rows = f"SELECT * FROM {staged.name} WHERE _row_id BETWEEN {start} AND {start + slice_size - 1}"
            if staged.is_change_log:
                self._merge_change_log(rows, staged.null_key_columns)
            else:
                self._merge_unique_rows(rows, staged.null_key_columns, replaceable, authors)

    def build_unchanged_query(self, staged: StagedRows) -> str:
        """Return a query for the `_row_id` of each row that has a staged key, and that `merge_rows` left in place."""
        return f"""
            SELECT t._row_id FROM {self._table.current} t
            JOIN {staged.name} s ON {self._build_key_match("t", "s", staged.null_key_columns)}
            WHERE t.audit_sid <> {self._audit_sid}
        """

    @contextmanager
    def merge_keyless_rows(self, staged: StagedRows, current_condition: str = "true") -> Iterator[StagedTable]:
        """Pair each staged row with an equal current row that meets `current_condition`, and insert the unpaired ones.

        Yield the pairs, as `staged_row_id` and `current_row_id`. An unpaired row has NULL on the other side.
        """
        columns = quote_identifiers(self._schema.names)
        query = self._queries.build_equal_row_pairs(staged.name, current_condition)
        with stage_query(self._warehouse, "pairs", query) as pairs:
            self._counts.inserted += self._warehouse.execute(f"""
                INSERT INTO {self._table.current} ({columns}, _row_id, audit_sid)
                SELECT {columns}, _row_id, {self._audit_sid} FROM {staged.name}
                WHERE _row_id IN (SELECT staged_row_id FROM {pairs.name} WHERE current_row_id IS NULL)
            """)
            yield pairs

    def delete_keys(self, deleted_keys: StagedTable, *, authors: str | None = None) -> None:
        """Close the current rows whose keys are in `deleted_keys`, a table with the key columns."""
        if not deleted_keys.row_count:
            return
        self._index_key(deleted_keys.row_count)
        null_columns = keys.find_null_columns(self._warehouse, self._metadata.key, deleted_keys.name)
        key_match = self._build_key_match("t", "k", null_columns)
        condition = f"EXISTS (SELECT 1 FROM {deleted_keys.name} k WHERE {key_match})"
        author_join = self._build_author_join(authors, "t", null_columns)
        self._apply_deletes(self._queries.build_deletes(self._current_rows, condition, author_join), null_columns)

    def delete_rows(self, condition: str) -> None:
        """Close the current rows that meet `condition`. Prefer `delete_keys`, which does not scan the table."""
        self._apply_deletes(self._queries.build_deletes(self._current_rows, condition, author_join=""), None)

    @contextmanager
    def restore_rows(self, row_id_pairs: str) -> Iterator[StagedTable]:
        """Copy past versions into the table, as new versions.

        The query `row_id_pairs` has two columns: the `_row_id` of a past version, and that of the current row that it
        replaces, or NULL. Yield a table with `past_row_id` and `new_row_id` for each copy.
        """
        table = self._table
        with stage_query(self._warehouse, "changes", self._queries.build_restores(row_id_pairs)) as changes:
            updated_count = self._close_versions(changes, None)
            self._warehouse.execute(f"""
                INSERT INTO {table.current} ({quote_identifiers(table.public_columns)}, _row_id, audit_sid, _replaces)
                {self._warehouse.override_identity_clause}
                SELECT {quote_identifiers(table.public_columns, "p.")}, c.new_row_id, {self._audit_sid}, c._replaces
                FROM {table.past} p JOIN {changes.name} c ON c.past_row_id = p._row_id
            """)
            self._count_upserts(changes, updated_count)
            yield changes

    @contextmanager
    def prefetch_rows(self, key_query: str) -> Iterator[None]:
        """Read the current rows for the keys of the subquery `key_query` once, for all writes in the block.

        In a column store, each lookup of a few rows can scan every column. The block may change only these rows, and
        each at most once, so it cannot merge a change log.
        """
        key_match = keys.build_key_match(self._warehouse, self._metadata.key, "t", "k", f"{key_query} k")
        query = f"SELECT * FROM {self._table.current} t WHERE EXISTS (SELECT 1 FROM {key_query} k WHERE {key_match})"
        with ExitStack() as stack:
            with self._warehouse.limit_lookup_memory(self._table.name, key_query):
                prefetched = stack.enter_context(stage_query(self._warehouse, "prefetched", query))
            self._current_rows = prefetched.name
            yield
            self._current_rows = self._table.current

    def _merge_unique_rows(
        self, staged_rows: str, null_columns: Collection[str], replaceable: str, authors: str | None
    ) -> None:
        key_match = self._build_key_match("t", "s", null_columns)
        author_join = self._build_author_join(authors, "s", null_columns)
        query = self._queries.build_merge(staged_rows, self._current_rows, key_match, replaceable, author_join)
        values = {name: f"s.{quote_identifier(name)}" for name in self._schema.names}
        if authors and self._metadata.changed_at_column:
            values[self._metadata.changed_at_column] = "c._closed_at"
        if authors and self._metadata.changed_by_column:
            values[self._metadata.changed_by_column] = "c._closed_by"
        with stage_query(self._warehouse, "changes", query) as changes:
            if not changes.row_count:
                return
            updated_count = self._close_versions(changes, null_columns)
            self._warehouse.execute(f"""
                INSERT INTO {self._table.current} ({quote_identifiers(values)}, _row_id, audit_sid, _replaces)
                SELECT {", ".join(values.values())}, c._seq + 1, {self._audit_sid}, c._replaces
                FROM ({staged_rows}) s JOIN {changes.name} c ON c._staged_id = s._row_id
            """)
            self._count_upserts(changes, updated_count)

    def _merge_change_log(self, staged_rows: str, null_columns: Collection[str]) -> None:
        query = self._queries.build_change_log_merge(staged_rows, self._build_key_match("t", "s", null_columns))
        with stage_query(self._warehouse, "changes", query) as changes:
            if not changes.row_count:
                return
            self._close_versions(changes, null_columns)
            columns = f"{quote_identifiers(self._schema.names)}, _row_id, audit_sid, _replaces"
            values = f"{quote_identifiers(self._schema.names, 's.')}, c._seq + 1, {self._audit_sid}, c._replaces"
            new_versions = f"""
                ({staged_rows}) s
                JOIN {changes.name} c ON c._staged_id = s._row_id AND c._closed_as <> {DELETE_MODE}
                LEFT JOIN {changes.name} closing ON closing._replaces = c._seq + 1
            """
            # A version that a later change of the same slice closes goes directly to the past table.
            self._warehouse.execute(f"""
                INSERT INTO {self._table.past} ({columns}, {_CLOSED_COLUMNS})
                SELECT {values}, {self._build_closed_values("closing")}
                FROM {new_versions} WHERE closing._seq IS NOT NULL
            """)
            self._warehouse.execute(f"""
                INSERT INTO {self._table.current} ({columns})
                SELECT {values} FROM {new_versions} WHERE closing._seq IS NULL
            """)
            [(closed_count, deleted_count)] = self._warehouse.fetch_all(
                f"SELECT count(_replaces), count(*) FILTER (WHERE _closed_as = {DELETE_MODE}) FROM {changes.name}"
            )
        self._metadata.next_sequence_number += 2 * changes.row_count
        self._counts.inserted += changes.row_count - closed_count
        self._counts.updated += closed_count - deleted_count
        self._counts.deleted += deleted_count

    def _apply_deletes(self, query: str, null_columns: Collection[str] | None) -> None:
        with stage_query(self._warehouse, "changes", query) as changes:
            if changes.row_count:
                self._counts.deleted += self._close_versions(changes, null_columns)
        self._metadata.next_sequence_number += changes.row_count

    def _close_versions(self, changes: StagedTable, null_columns: Collection[str] | None) -> int:
        """Move the current rows that `changes` replace to the past table, and return their number.

        `_row_id` has no index, so rows are also matched by key, unless `null_columns` is None.
        """
        table = self._table
        condition = "c._replaces = t._row_id"
        if null_columns is not None:
            condition += f" AND {self._build_key_match('t', 'c', null_columns)}"
        columns = [*table.columns, "_row_id", "audit_sid", "_replaces"]
        closed_count = self._warehouse.execute(f"""
            INSERT INTO {table.past} ({quote_identifiers(columns)}, {_CLOSED_COLUMNS})
            SELECT {quote_identifiers(columns, "t.")}, {self._build_closed_values("c")}
            FROM {self._current_rows} t JOIN {changes.name} c ON {condition}
        """)
        if closed_count:
            self._warehouse.delete_rows(table.current, condition, alias="t", using=f"{changes.name} c")
        return closed_count

    def _count_upserts(self, changes: StagedTable, updated_count: int) -> None:
        self._metadata.next_sequence_number += 2 * changes.row_count
        self._counts.updated += updated_count
        self._counts.inserted += changes.row_count - updated_count

    def _index_key(self, change_count: int) -> None:
        # `next_row_id` is an upper bound of the table's size that costs no query.
        if not self._has_key_index and 0 < change_count * _MIN_INDEX_RATIO < self.next_row_id:
            self._warehouse.create_index(self._table.current, self._metadata.key)
            self._has_key_index = True

    def _assign_row_ids(self, batches: Iterable[pa.RecordBatch], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        for batch in release_memory_periodically(batches):
            first_row_id = self.next_row_id
            self._metadata.next_sequence_number += batch.num_rows
            row_ids = pa.array(np.arange(first_row_id, self.next_row_id))
            yield pa.record_batch([*batch.columns, row_ids], schema=schema)

    def _build_key_match(self, left: str, right: str, null_columns: Collection[str]) -> str:
        return keys.build_key_equality(self._warehouse, self._metadata.key, left, right, null_columns)

    def _build_author_join(self, authors: str | None, alias: str, null_columns: Collection[str]) -> str:
        return f"LEFT JOIN {authors} a ON {self._build_key_match('a', alias, null_columns)}" if authors else ""

    def _build_closed_values(self, alias: str) -> str:
        return f"{self._audit_sid}, {alias}._seq, {alias}._closed_as, {alias}._closed_at, {alias}._closed_by"


def _append_row_id_field(schema: pa.Schema) -> pa.Schema:
    return schema.append(pa.field("_row_id", pa.int64()))
