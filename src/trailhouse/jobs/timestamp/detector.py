"""Reads the recent rows, from the watermark on, and uses a checksum to find deletes and late commits."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import timedelta
from typing import override

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from trailhouse.config.tables import TimestampJob
from trailhouse.conversion.casts import convert_to_text
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.column_types import TEXT, ColumnType, is_date_or_timestamp, is_number
from trailhouse.core.errors import UsageError
from trailhouse.core.identifiers import quote_identifiers, quote_literal, resolve_column_name
from trailhouse.core.spool import Spool
from trailhouse.core.string_arrays import get_string_buffers
from trailhouse.engines.base.source import SourceTable
from trailhouse.jobs.checksums import hash_rows_locally, iterate_checksums
from trailhouse.jobs.incremental_cursor import NULL_DAY, CursorColumn
from trailhouse.jobs.tables.change_detector import ChangeDetector, concatenate_streams
from trailhouse.jobs.tables.changed_keys import stage_changed_keys
from trailhouse.jobs.tables.compare import SourceSubset
from trailhouse.jobs.tables.ranges import DifferingRanges, Ranges, sum_checksums
from trailhouse.jobs.tables.table_reader import TableReader, build_computed_column
from trailhouse.jobs.timestamp.state import TimestampState
from trailhouse.state.checksum import Checksum
from trailhouse.state.row_hash_index import CHECKSUM_COLUMN_TYPES, DAY_COLUMN, HASH_COLUMN, RowHashIndex
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.staging import StagedTable

# A cursor value with a time zone may fall on another day than its text shows.
_TIME_ZONE_MARGIN = timedelta(days=2)
_MIN_ESTIMATED_DIFFERENCES = 1000
_ROWS_PER_DIFFERENCE = 256


class TimestampDetector(ChangeDetector[TimestampState]):
    """The index has the hash of each row's key and cursor value, so it predicts the checksum after the recent rows.

    If the source's checksum differs, ranges of that hash narrow the search. The ranges are days instead if the source
    cannot hash, or if the job has `recheck`.
    """

    def __init__(self, reader: TableReader, job: TimestampJob, previous_state: TimestampState) -> None:
        super().__init__(reader, previous_state)
        reader.require_key(job.kind)
        cursor_name = resolve_column_name(job.cursor, reader.table.columns, "cursor")
        column = reader.table.columns[cursor_name]
        cursor_type = column.type.type
        if not (is_number(cursor_type) or is_date_or_timestamp(cursor_type) or cursor_type == TEXT):
            raise UsageError(
                f"{reader.table.display_name}.{column.source_name} is not a date, a time or a number, so it cannot be "
                "the cursor. Set cursor to another column."
            )
        self.settings = {"cursor": cursor_name}
        self.full_check_interval = job.full_check
        self._cursor = CursorColumn(reader.source, reader.table, column)
        self._recheck = job.recheck
        self._hashed_columns = [*reader.key, column]
        self._source_hash = reader.source.build_row_hash(self._hashed_columns)
        if self._source_hash:
            hash_column = build_computed_column(self._source_hash, CHECKSUM_COLUMN_TYPES[HASH_COLUMN])
        else:  # `read_rows` replaces the cursor value with the local hash.
            hash_column = build_computed_column(column.select_expression)
        self.checksum_columns[HASH_COLUMN] = hash_column
        self._uses_days = not is_number(cursor_type) and (job.recheck is not None or not self._source_hash)
        if self._uses_days:
            self.checksum_columns[DAY_COLUMN] = build_computed_column(self._cursor.day_expression)

    @override
    def read_rows(self, condition: str | None = None, join: SourceTable | None = None) -> RecordStream:
        stream = super().read_rows(condition, join)
        return stream if self._source_hash else replace(stream, batches=map(self._add_local_hashes, stream.batches))

    @override
    def inspect_source(self, index_checksum: Checksum | None, stack: ExitStack) -> None:
        cursor = self._cursor
        previous_watermark = self.previous_state.watermark
        self.state.watermark = cursor.fetch_max_value()
        self.notes = cursor.describe_regression(previous_watermark, self.state.watermark)
        self._recheck_start = cursor.compute_recheck_start(previous_watermark or self.state.watermark, self._recheck)
        if index_checksum is None:
            return
        self._is_recent = "(1 = 1)" if previous_watermark is None else cursor.build_since_condition(previous_watermark)
        stream = self.read_rows(self._is_recent)
        self._recent_batches = Spool(stream.batches)
        self._recent_rows = replace(stream, batches=self._recent_batches)
        self.state.recent_rows_digest = _compute_digest(self._recent_batches)
        self._source_checksum = self._compute_source_checksum()

    @override
    @contextmanager
    def select_changed_rows(self, load: Load, index: RowHashIndex) -> Iterator[SourceSubset | None]:
        has_same_recent_rows = self.state.recent_rows_digest == self.previous_state.recent_rows_digest
        if has_same_recent_rows and self._source_checksum == index.checksum:
            load.counts.rows_read = load.counts.rows_unchanged = self._recent_batches.num_rows
            yield None
            return
        with stage_changed_keys(load, self._select_recent_entries(index), index.key) as recent_keys:
            replaced = index.compute_checksum(f"{index.table} e WHERE {index.build_key_condition(recent_keys)}")
            expected = index.checksum.remove_rows(replaced).add_rows(index.compute_checksum(recent_keys.name))
            if expected == self._source_checksum:
                yield SourceSubset(self._recent_rows, recent_keys)
            else:
                with self._search_ranges(load, index, recent_keys, expected) as subset:
                    yield subset

    def _add_local_hashes(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        hashes = hash_rows_locally([batch[name] for name in [*self.reader.selection.key, HASH_COLUMN]])
        return batch.set_column(batch.schema.names.index(HASH_COLUMN), HASH_COLUMN, hashes)

    def _compute_source_checksum(self) -> Checksum:
        reader = self.reader
        if not self._uses_days:
            [(_, checksum)] = iterate_checksums(reader.source, reader.table, self._hashed_columns, [], None)
            return checksum
        window = None
        if self._recheck_start:
            window = self._cursor.build_since_condition(str(self._recheck_start - _TIME_ZONE_MARGIN))
        ranges = Ranges.from_days(self._cursor)
        self._daily_checksums = ranges.compute_source_checksums(reader, self._hashed_columns, window)
        return sum_checksums(self._daily_checksums)

    def _select_recent_entries(self, index: RowHashIndex) -> RecordStream:
        """Return the key and the checksum columns of the recent rows."""
        types = {name: self._recent_rows.types[name] for name in index.key}
        types |= {name: ColumnType(type_) for name, type_ in index.checksum_columns.items()}
        return replace(self._recent_rows, types=types, source_names={name: name for name in types})

    @contextmanager
    def _search_ranges(
        self, load: Load, index: RowHashIndex, recent_keys: StagedTable, expected: Checksum
    ) -> Iterator[SourceSubset]:
        """Yield the recent rows, with the rows of each range that differs from the index once they are applied."""
        columns = quote_identifiers(index.checksum_columns)
        older_entries = index.build_other_keys_query(recent_keys, columns)
        entries = f"({older_entries} UNION ALL SELECT {columns} FROM {recent_keys.name})"
        if self._uses_days:
            ranges = Ranges.from_days(self._cursor)
        elif self._source_hash:
            # Fewer ranges are faster to sum, and the row counts indicate how many rows differ.
            count_difference = abs(expected.row_count - self._source_checksum.row_count)
            estimated_count = max(count_difference, _MIN_ESTIMATED_DIFFERENCES)
            row_count = min(expected.row_count, estimated_count * _ROWS_PER_DIFFERENCE)
            ranges = Ranges.from_hash(self.reader.source, self._source_hash, HASH_COLUMN, row_count)
        else:
            yield SourceSubset(self.read_rows())
            return
        if self._recheck_start and not self._differs_in_window(load, ranges, entries):
            yield SourceSubset(self._recent_rows, recent_keys)
            return
        self.require_snapshot()
        if self._uses_days and not self._recheck_start:
            checksums = self._daily_checksums
        else:
            # Within a window, a row whose cursor value has moved before it looks deleted. So all rows are summed.
            checksums = ranges.compute_source_checksums(self.reader, self._hashed_columns)
        with ranges.find_differing_ranges(load.warehouse, checksums, entries) as differing:
            yield self._read_ranges(differing, recent_keys)

    def _differs_in_window(self, load: Load, ranges: Ranges, entries: str) -> bool:
        window = f"range_id >= {quote_literal(str(self._recheck_start))} OR range_id = {quote_literal(NULL_DAY)}"
        with ranges.find_differing_ranges(load.warehouse, self._daily_checksums, entries, window) as differing:
            return differing.count > 0

    def _read_ranges(self, differing: DifferingRanges, recent_keys: StagedTable) -> SourceSubset:
        if differing.source_condition is None:
            return SourceSubset(self.read_rows())
        if self.reader.source.has_snapshots:
            older_rows = self.read_rows(f"({differing.source_condition}) AND NOT {self._is_recent}")
            rows = concatenate_streams([self._recent_rows, older_rows])
            return SourceSubset(rows, recent_keys, differing.index_condition)
        # Without a snapshot, a row that is updated between two reads would be in neither, and look deleted.
        rows = self.read_rows(f"({differing.source_condition}) OR {self._is_recent}")
        return SourceSubset(rows, recent_keys, differing.index_condition, covers_own_keys=True)


def _compute_digest(batches: Spool) -> str:
    """Return a digest of the rows in `batches`, which does not depend on how they are batched or typed.

    Each column contributes two XXH3-128 digests: of its values' byte lengths as text (little-endian 32-bit, -1 for
    NULL), and of their concatenated bytes.
    """
    hashers: dict[str, tuple[xxhash.xxh3_128, xxhash.xxh3_128]] = defaultdict(
        lambda: (xxhash.xxh3_128(), xxhash.xxh3_128())
    )
    for batch in batches:
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            values = (column if column.type in (TEXT, pa.binary()) else convert_to_text(column)).view(pa.binary())
            data, _ = get_string_buffers(values.drop_null())
            length_hasher, data_hasher = hashers[name]
            length_hasher.update(pc.binary_length(values).fill_null(-1).to_numpy().astype("<i4").tobytes())
            data_hasher.update(data.data)
    return xxhash.xxh3_128_hexdigest(b"".join(hasher.digest() for pair in hashers.values() for hasher in pair))
