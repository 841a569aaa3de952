"""Makes a job's table equal to its source, or to a subset of it. Every table kind writes through this."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

import pyarrow as pa

from trailhouse.config.tables import TableJob
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.column_types import TEXT
from trailhouse.core.identifiers import quote_identifiers
from trailhouse.core.rows import Rows
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.tables import nanoseconds
from trailhouse.jobs.tables.changed_keys import stage_changed_keys
from trailhouse.jobs.tables.index_entries import EntryBuilder, TableRules
from trailhouse.jobs.tables.restarts import FullScanRequired
from trailhouse.jobs.tables.table_reader import ColumnSelection
from trailhouse.pipeline import build_load_settings, open_load_pipeline, recount_unwritten_rows
from trailhouse.state.row_hash_index import EntryState, IndexUpdate, RowHashIndex, build_state_condition
from trailhouse.warehouse import keys, rejects
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.staging import StagedTable, stage_query
from trailhouse.warehouse.table_metadata import TableSpec
from trailhouse.warehouse.unmanaged_rows import remove_unmanaged_rows
from trailhouse.warehouse.version_writer import StagedRows, VersionWriter

# The copy keeps its row for a key while the source row is rejected.
_PRESENT_STATES = (EntryState.LOADED, EntryState.REJECTED)


@dataclass(frozen=True)
class SourceSubset:
    """All `rows` that the source has for some entries of the row hash index; by default, for all of them.

    Attributes:
        changed_keys: The subset covers the entries with these keys.
        range_condition: It covers the entries that meet this condition.
        covers_own_keys: Whether it also covers every entry that has the key of one of its rows.
    """

    rows: RecordStream
    changed_keys: StagedTable | None = None
    range_condition: str | None = None
    covers_own_keys: bool = False

    @property
    def is_full_scan(self) -> bool:
        return self.changed_keys is None and self.range_condition is None


@dataclass(frozen=True)
class AuthorQueries:
    """The `authors` arguments of `VersionWriter`, for the rows that are written and for those that are deleted."""

    upserts: str | None = None
    deletes: str | None = None


@dataclass
class Comparison:
    """One load's comparison. `apply_subset` sets the last three attributes.

    Attributes:
        build_authors: For a kind that knows who changed a row, derives that from the staged changed keys.
        retyped_columns: The columns whose type in the source has changed since the last load.
        is_repeated_file: Whether an earlier load read the same file with the same bytes.
        has_deferred_deletes: Whether rows that seem deleted were kept, because a rejected row could not be identified.
        unmanaged_rows: The keys of the rows that were removed because no load wrote them.
    """

    load: Load
    job: TableJob
    selection: ColumnSelection
    index: RowHashIndex
    context: JobContext
    build_authors: Callable[[StagedTable], AuthorQueries] | None = None
    retyped_columns: Collection[str] = ()
    is_repeated_file: bool = False
    was_full_scan: bool = False
    has_deferred_deletes: bool = False
    unmanaged_rows: Sequence[Rows] = ()

    def apply_subset(self, subset: SourceSubset, author_records: RecordStream | None = None) -> None:
        """Write the differences between `subset` and the job's table.

        A full scan may pass the changed keys as `author_records`, which are staged once the table's types are final.
        """
        load = self.load
        self.was_full_scan = subset.is_full_scan
        with self._open_entry_builder(subset.rows) as builder:
            writer = self._prepare_table(builder.row_schema)
            # Each new file records its own rejects.
            is_new_file = load.file and not self.is_repeated_file
            known_digests = () if is_new_file else self.index.read_reject_digests()
            rows = builder.process_rows(writer, self.context.progress, known_digests)
            if not subset.is_full_scan:
                self._merge_subset(writer, builder, rows, subset)
            elif author_records or load.warehouse.fetch_all(f"SELECT 1 FROM {load.table.current} LIMIT 1"):
                self._merge_full_scan(writer, builder, rows, author_records)
            else:
                writer.append_rows(rows)
                self._rebuild_index(builder)
        is_resolved = f"digest NOT IN ({self.index.reject_digests_query})"
        rejects.mark_resolved(load.warehouse, load.name, load.audit_sid, is_resolved)
        recount_unwritten_rows(load.counts)
        if builder.has_unreadable_keys:
            cause = "a rejected row has an unreadable key" if self.index.key else "a row without a key was rejected"
            load.notes.append(f"{cause}, so no row was deleted for being absent. Fix it: see trailhouse rejects")

    @contextmanager
    def _open_entry_builder(self, stream: RecordStream) -> Iterator[EntryBuilder]:
        load = self.load
        selection = self.selection
        # The copy follows a change of type in the source, unless it has text, which holds any value.
        stored_fields = [
            field for field in load.table.schema or () if field.name not in self.retyped_columns or field.type == TEXT
        ]
        settings = build_load_settings(load, self.job, stream, excluded_columns=selection.excluded)
        settings = replace(settings, stored_schema=pa.schema(stored_fields), infer_from_all_rows=True)
        ignored_columns = {*settings.declared_types, *selection.key, *selection.excluded}
        splittable_columns = nanoseconds.list_splittable_columns(stream, ignored_columns)
        scan_rows = load.infer_from_all_rows
        with (
            nanoseconds.split_columns(stream, splittable_columns, load.table.columns, scan_rows=scan_rows) as stream,
            open_load_pipeline(load, stream, settings) as pipeline,
        ):
            load.table.record_source_names(pipeline.source_names)
            unsplit_columns = [] if scan_rows else nanoseconds.list_splittable_columns(stream, ignored_columns)
            builder = EntryBuilder(load, pipeline, TableRules(self.index, unsplit_columns), self.index)
            with builder.entries:
                yield builder

    def _prepare_table(self, schema: pa.Schema) -> VersionWriter:
        table = self.load.table
        previous_fields = list(table.schema or ())
        spec = TableSpec(self.job.kind, self.selection.key, compatible_kinds=self.context.plain_row_kinds)
        if self.build_authors:
            spec = replace(spec, changed_at_column="_changed_at", changed_by_column="_changed_by")
        writer = self.load.prepare_table(schema, spec)
        changed_names = [field.name for field in table.schema or () if field not in previous_fields]
        if changed_names and not self.was_full_scan:
            raise FullScanRequired(f"column '{changed_names[0]}' was added or widened to hold a new value")
        return writer

    def _merge_full_scan(
        self,
        writer: VersionWriter,
        builder: EntryBuilder,
        rows: Iterator[pa.RecordBatch],
        author_records: RecordStream | None,
    ) -> None:
        index = self.index
        self._remove_unmanaged_rows()
        with writer.stage_rows(rows) as staged, ExitStack() as stack:
            changed_keys = None
            if author_records:
                changed_keys = stack.enter_context(stage_changed_keys(self.load, author_records, index.key))
            self._rebuild_index(builder)
            if not index.key:
                self._merge_keyless_rows(writer, builder, staged, "true")
                return
            authors = self._build_author_queries(changed_keys)
            is_present = index.build_entry_exists("r", index.table, *_PRESENT_STATES)
            self._delete_absent_keys(writer, builder, f"{self.load.table.current} r WHERE NOT {is_present}", authors)
            writer.merge_rows(staged, authors=authors.upserts)

    def _merge_subset(
        self, writer: VersionWriter, builder: EntryBuilder, rows: Iterator[pa.RecordBatch], subset: SourceSubset
    ) -> None:
        with writer.stage_rows(rows) as staged, self._update_index(builder, subset) as update:
            old_entries = update.old_entries.name
            new_entries = update.new_entries.name
            if not self.index.key:
                self._merge_keyless_rows(writer, builder, staged, f"t._row_id IN (SELECT _row_id FROM {old_entries})")
                return
            # Only a full scan can tell whether the other row with that key still exists.
            if update.new_entries.row_count and (duplicate := self.index.find_duplicate_key(update)):
                raise FullScanRequired(f"the key {duplicate} seemed to occur twice")
            key = quote_identifiers(self.index.key)
            affected_keys = f"(SELECT {key} FROM {old_entries} UNION ALL SELECT {key} FROM {new_entries})"
            authors = self._build_author_queries(subset.changed_keys)
            is_present = self.index.build_entry_exists("r", old_entries, *_PRESENT_STATES, entries=new_entries)
            present_entries = f"(SELECT {key} FROM {old_entries} e WHERE {build_state_condition(*_PRESENT_STATES)})"
            with writer.prefetch_rows(affected_keys):
                absent_rows = f"{present_entries} r WHERE NOT {is_present}"
                may_exist_elsewhere = subset.range_condition is not None
                self._delete_absent_keys(writer, builder, absent_rows, authors, check_index=may_exist_elsewhere)
                writer.merge_rows(staged, authors=authors.upserts, index_key=False)

    def _rebuild_index(self, builder: EntryBuilder) -> None:
        index = self.index
        index.replace_all_entries(builder.entry_schema, builder.entries)
        if not keys.is_dense_unique_sequence(builder.entries, index.key):
            self.load.table.require_unique_keys(index.build_from_clause(EntryState.LOADED), index.key)

    @contextmanager
    def _update_index(self, builder: EntryBuilder, subset: SourceSubset) -> Iterator[IndexUpdate]:
        conditions = [self.index.build_key_condition(subset.changed_keys)] if subset.changed_keys else []
        if subset.range_condition:
            conditions.append(subset.range_condition)
        with self.index.replace_entries(
            conditions, builder.entry_schema, builder.entries, replace_same_keys=subset.covers_own_keys
        ) as update:
            yield update

    def _remove_unmanaged_rows(self) -> None:
        table = self.load.table
        key = self.index.key
        self.unmanaged_rows = remove_unmanaged_rows(self.load.warehouse, table, key, key or table.public_columns)
        if row_count := sum(map(len, self.unmanaged_rows)):
            self.load.notes.append(f"removed {row_count:,} rows of {table.name} that no load wrote")

    def _build_author_queries(self, changed_keys: StagedTable | None) -> AuthorQueries:
        return self.build_authors(changed_keys) if self.build_authors and changed_keys else AuthorQueries()

    def _delete_absent_keys(
        self,
        writer: VersionWriter,
        builder: EntryBuilder,
        absent_rows: str,
        authors: AuthorQueries,
        *,
        check_index: bool = False,
    ) -> None:
        """Delete the keys of the FROM clause `absent_rows`, whose alias is `r`.

        Call this before the merge, so that a consumer never holds both the old and the new row of a changed key. With
        `check_index`, keep each key that still has an entry in another range.
        """
        warehouse = self.load.warehouse
        query = f"SELECT DISTINCT {quote_identifiers(self.index.key, 'r.')} FROM {absent_rows}"
        with stage_query(warehouse, "absent_keys", query) as absent_keys:
            name = absent_keys.name
            row_count = absent_keys.row_count
            if row_count and check_index:
                is_present = self.index.build_entry_exists("r", name, *_PRESENT_STATES)
                row_count -= warehouse.execute(f"DELETE FROM {name} r WHERE {is_present}")
            if row_count and builder.has_unreadable_keys:
                is_filtered = self.index.build_entry_exists("r", name, EntryState.FILTERED)
                deferred_count = warehouse.execute(f"DELETE FROM {name} r WHERE NOT {is_filtered}")
                self.has_deferred_deletes = deferred_count > 0
                row_count -= deferred_count
            if row_count:
                writer.delete_keys(StagedTable(name, row_count), authors=authors.deletes)
                self._check_delete_limit()

    def _merge_keyless_rows(
        self, writer: VersionWriter, builder: EntryBuilder, staged: StagedRows, current_condition: str
    ) -> None:
        with writer.merge_keyless_rows(staged, current_condition) as pairs:
            if self.index.checksum_columns:
                self.index.update_row_ids(pairs)
            unpaired_row_ids = f"SELECT current_row_id FROM {pairs.name} WHERE staged_row_id IS NULL"
            if not self.load.warehouse.fetch_all(f"{unpaired_row_ids} LIMIT 1"):
                return
            if builder.has_unreadable_keys:
                self.has_deferred_deletes = True
            else:
                writer.delete_rows(f"t._row_id IN ({unpaired_row_ids})")
                self._check_delete_limit()

    def _check_delete_limit(self) -> None:
        load = self.load
        counts = load.counts
        # Count the table only if the deletes would exceed the limit in the smallest possible table.
        if load.is_mass_deletion(counts.deleted, counts.deleted):
            [(remaining_count,)] = load.warehouse.fetch_all(f"SELECT count(*) FROM {load.table.current}")
            load.check_delete_limit(counts.deleted, remaining_count + counts.deleted - counts.inserted)
