"""The index of a table job's source: one entry for each source row, whether or not the job's table holds that row.

An entry has the row's key (without a key, the `_row_id` of its copy), its `EntryState`, the digest of its reject, and
the checksum columns that the job's kind reads with it. Summing the hashes here and in the source shows which ranges of
the source have changed. In every condition, `e` is an entry.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import override

import pyarrow as pa

from trailhouse.core.identifiers import quote_identifiers
from trailhouse.core.table_names import format_job_table_name
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.state.checksum import Checksum
from trailhouse.state.store import StateStore
from trailhouse.warehouse import keys
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.staging import StagedTable, generate_table_name, stage_batches, stage_query
from trailhouse.warehouse.table import JobTable

STATE_COLUMN = "_state"
REJECT_COLUMN = "_reject"
HASH_COLUMN = "_hash"  # The hash of the row, or of its key and cursor value.
RANGE_COLUMN = "_range"  # The range that the hash of its key falls in.
DAY_COLUMN = "_day"  # The day of its cursor value.
CHECKSUM_COLUMN_TYPES = {HASH_COLUMN: pa.int64(), RANGE_COLUMN: pa.int32(), DAY_COLUMN: pa.string()}


class EntryState(IntEnum):
    """What became of a source row. The values are part of the stored format."""

    LOADED = 0
    REJECTED = 1
    FILTERED = 2
    KEY_UNREADABLE = 3


def build_state_condition(*states: EntryState) -> str:
    return f"e.{STATE_COLUMN} IN ({', '.join(map(str, states))})"


@dataclass(frozen=True)
class IndexUpdate:
    """The `old_entries` that `new_entries` replace. `changed_entries` are the new ones that differ from the old."""

    old_entries: StagedTable
    new_entries: StagedTable
    changed_entries: StagedTable


class RowHashIndex:
    """The index of one job. `checksum` covers all entries, and is updated with them."""

    def __init__(
        self,
        warehouse: Warehouse,
        job_table: JobTable,
        key: Sequence[str],
        checksum_columns: Iterable[str] = (),
        checksum: Checksum | None = None,
    ) -> None:
        self.key = list(key)
        self.table = _qualify_index(warehouse, job_table.name)
        self.checksum = checksum or Checksum()
        self.checksum_columns = {name: CHECKSUM_COLUMN_TYPES[name] for name in checksum_columns}
        self._warehouse = warehouse
        self._job_table = job_table
        self._value_schema = pa.schema({STATE_COLUMN: pa.int16(), REJECT_COLUMN: pa.int64(), **self.checksum_columns})

    @property
    def reject_digests_query(self) -> str:
        """A query for the digests of the source rows that are currently rejected."""
        return f"SELECT {REJECT_COLUMN} FROM {self.table} WHERE {REJECT_COLUMN} IS NOT NULL"

    def build_entry_schema(self, row_schema: pa.Schema) -> pa.Schema:
        identity_fields = [row_schema.field(name) for name in self.key] or [pa.field("_row_id", pa.int64())]
        return pa.schema([*identity_fields, *self._value_schema])

    def read_reject_digests(self) -> set[int]:
        if not _has_index(self._warehouse, self._job_table.name):
            return set()
        rows = self._warehouse.stream_query(self.reject_digests_query)
        return {digest for batch in rows.batches() for digest in batch.column(0).to_pylist()}

    def compute_checksum(self, from_clause: str) -> Checksum:
        """Return the checksum of the rows of `from_clause`, which must have the index's checksum columns."""
        sum_expression = f"sum({HASH_COLUMN})" if HASH_COLUMN in self.checksum_columns else "0"
        [(row_count, hash_sum)] = self._warehouse.fetch_all(f"SELECT count(*), {sum_expression} FROM {from_clause}")
        return Checksum(row_count, int(hash_sum or 0) % 2**64)

    def build_from_clause(self, *states: EntryState) -> str:
        """Return a FROM clause for the entries in `states`."""
        return f"{self.table} e WHERE {build_state_condition(*states)}"

    def build_key_condition(self, key_table: StagedTable) -> str:
        """Return a condition for the entries whose keys are in `key_table`."""
        return f"(e.{STATE_COLUMN} <> {EntryState.KEY_UNREADABLE} AND {self._build_key_exists(key_table)})"

    def build_other_keys_query(self, key_table: StagedTable, columns: str) -> str:
        """Return a query for `columns` of the entries that do not meet `build_key_condition(key_table)`."""
        return f"""
            SELECT {columns} FROM {self.table} e
            WHERE NOT {self._build_key_exists(key_table)} AND e.{STATE_COLUMN} <> {EntryState.KEY_UNREADABLE}
            UNION ALL
            SELECT {columns} FROM {self.build_from_clause(EntryState.KEY_UNREADABLE)}
        """

    def build_entry_exists(self, alias: str, null_source: str, *states: EntryState, entries: str | None = None) -> str:
        """Return a condition that the key of row `alias` has an entry in one of `states`.

        The entry is sought in the table `entries`, by default the index. `null_source` is the table of either side,
        which is queried for NULL keys.
        """
        key_match = keys.build_key_match(self._warehouse, self.key, "e", alias, null_source)
        condition = f"{key_match} AND {build_state_condition(*states)}"
        return f"EXISTS (SELECT 1 FROM {entries or self.table} e WHERE {condition})"

    def replace_all_entries(self, schema: pa.Schema, entries: Iterable[pa.RecordBatch]) -> None:
        warehouse = self._warehouse
        empty_query = self._job_table.build_empty_select(self.key or ["_row_id"], self._value_schema)
        warehouse.execute(f"DROP TABLE IF EXISTS {self.table}")
        warehouse.execute(f"CREATE TABLE {self.table} AS {empty_query}")
        warehouse.append_batches(self.table, schema, entries)
        warehouse.analyze_table(self.table)
        self.checksum = self.compute_checksum(self.table)

    @contextmanager
    def replace_entries(
        self,
        conditions: Sequence[str],
        schema: pa.Schema,
        entries: Iterable[pa.RecordBatch],
        *,
        replace_same_keys: bool,
    ) -> Iterator[IndexUpdate]:
        """Replace with `entries` those that meet any of `conditions`, or with `replace_same_keys` have their keys.

        An entry that would be replaced by an equal one stays, because scattered deletes are slow in a column store.
        """
        warehouse = self._warehouse
        columns = quote_identifiers(schema.names)
        empty_query = f"SELECT {columns} FROM {self.table} LIMIT 0"
        with stage_batches(warehouse, "new_entries", empty_query, schema, entries) as new_entries:
            if replace_same_keys:
                conditions = [*conditions, self.build_key_condition(new_entries)]
            with self._remove_entries(conditions, columns, new_entries) as old_entries:
                self.checksum = self.checksum.remove_rows(self.compute_checksum(old_entries.name))
                self.checksum = self.checksum.add_rows(self.compute_checksum(new_entries.name))
                query = f"SELECT {columns} FROM {new_entries.name} e WHERE {self._build_no_equal(old_entries.name)}"
                with stage_query(warehouse, "changed_entries", query) as changed_entries:
                    warehouse.execute(f"INSERT INTO {self.table} ({columns}) SELECT * FROM {changed_entries.name}")
                    yield IndexUpdate(old_entries, new_entries, changed_entries)

    def find_duplicate_key(self, update: IndexUpdate) -> str | None:
        """Return the description of a key that has two LOADED entries as a result of `update`, or None."""
        warehouse = self._warehouse
        is_loaded = build_state_condition(EntryState.LOADED)
        if duplicate := keys.find_duplicate_key(warehouse, self.key, f"{update.new_entries.name} e WHERE {is_loaded}"):
            return duplicate
        # A LOADED entry that was replaced was the only one with its key, so that key needs no search of the index.
        changed_entries = update.changed_entries.name
        was_loaded = self.build_entry_exists("c", changed_entries, EntryState.LOADED, entries=update.old_entries.name)
        query = f"SELECT {quote_identifiers(self.key)} FROM {changed_entries} c WHERE NOT {was_loaded}"
        with stage_query(warehouse, "new_keys", query) as new_keys:
            if not new_keys.row_count:
                return None
            candidates = f"{self.table} e WHERE {is_loaded} AND {self.build_key_condition(new_keys)}"
            return keys.find_duplicate_key(warehouse, self.key, candidates)

    def update_row_ids(self, pairs: StagedTable) -> None:
        """Point the entries of keyless staged rows at their equal current rows, from `merge_keyless_rows`."""
        self._warehouse.execute(f"""
            UPDATE {self.table} e SET _row_id = p.current_row_id FROM {pairs.name} p
            WHERE p.staged_row_id = e._row_id AND p.current_row_id IS NOT NULL
        """)

    @contextmanager
    def _remove_entries(
        self, conditions: Sequence[str], columns: str, new_entries: StagedTable
    ) -> Iterator[StagedTable]:
        """Stage the entries that meet any of `conditions`, and delete those that have no equal in `new_entries`."""
        warehouse = self._warehouse
        name = generate_table_name("old_entries")
        row_count = 0
        warehouse.execute(f"CREATE TEMP TABLE {name} AS SELECT {columns} FROM {self.table} LIMIT 0")
        # One statement for each condition, because an OR of joins is planned badly.
        for condition in conditions:
            matched_count = warehouse.execute(f"""
                INSERT INTO {name} SELECT {columns} FROM {self.table} e
                WHERE {condition} AND {self._build_no_equal(name)}
            """)
            if matched_count:
                row_count += matched_count
                is_outdated = f"{condition} AND {self._build_no_equal(new_entries.name)}"
                warehouse.delete_rows(self.table, is_outdated, alias="e")
                warehouse.analyze_table(name)
        yield StagedTable(name, row_count)
        warehouse.execute(f"DROP TABLE {name}")

    def _build_key_exists(self, key_table: StagedTable) -> str:
        key_match = keys.build_key_match(self._warehouse, self.key, "e", "k", key_table.name)
        return f"EXISTS (SELECT 1 FROM {key_table.name} k WHERE {key_match})"

    def _build_no_equal(self, entries: str) -> str:
        """Return a condition that the table `entries` has no entry equal to `e`.

        Only the key of a LOADED entry is unique, so no other entry counts as equal to another.
        """
        if not self.key:
            return "true"
        values_match = keys.build_key_match(self._warehouse, [*self.key, *self.checksum_columns], "e", "o", entries)
        return f"""NOT EXISTS (
            SELECT 1 FROM {entries} o
            WHERE o.{STATE_COLUMN} = {EntryState.LOADED} AND e.{STATE_COLUMN} = o.{STATE_COLUMN} AND {values_match}
        )"""


class RowHashIndexStore(StateStore):
    """Undo and reset need no step here: they clear the job's settings, so its next load rebuilds the index."""

    table_suffixes = ("ledger",)

    @override
    def erase_keys(self, load: Load, key_condition: str) -> None:
        if _has_index(load.warehouse, load.name):
            load.warehouse.execute(f"""
                UPDATE {_qualify_index(load.warehouse, load.name)} SET {STATE_COLUMN} = {EntryState.FILTERED}
                WHERE {STATE_COLUMN} = {EntryState.LOADED} AND ({key_condition})
            """)


def _qualify_index(warehouse: Warehouse, job: str) -> str:
    return warehouse.names.qualify_job_table(job, "ledger")


def _has_index(warehouse: Warehouse, job: str) -> bool:
    return warehouse.get_schema(format_job_table_name(job, "ledger"), warehouse.names.metadata_schema) is not None
