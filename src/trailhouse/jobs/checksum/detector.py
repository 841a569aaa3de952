"""Finds changes by checksums of entire rows, and reads only the ranges whose checksums differ."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import override

from trailhouse.jobs.checksum.state import ChecksumState
from trailhouse.jobs.tables.change_detector import ChangeDetector
from trailhouse.jobs.tables.compare import SourceSubset
from trailhouse.jobs.tables.ranges import MAX_RANGES, Ranges, build_range_expression, sum_checksums
from trailhouse.jobs.tables.table_reader import TableReader, build_computed_column
from trailhouse.state.checksum import Checksum
from trailhouse.state.row_hash_index import CHECKSUM_COLUMN_TYPES, HASH_COLUMN, RANGE_COLUMN, RowHashIndex
from trailhouse.warehouse.load import Load


class ChecksumDetector(ChangeDetector[ChecksumState]):
    """A row's range follows from its key, so that an update changes one range, or else from the entire row."""

    def __init__(self, reader: TableReader, previous_state: ChecksumState) -> None:
        super().__init__(reader, previous_state)
        source = reader.source
        self._hashed_columns = reader.get_columns(reader.selection.needed)
        row_hash = source.build_row_hash(self._hashed_columns)
        if row_hash is None:
            self.is_incremental = False
            return
        self.checksum_columns[HASH_COLUMN] = build_computed_column(row_hash, CHECKSUM_COLUMN_TYPES[HASH_COLUMN])
        key_hash = source.build_row_hash(reader.key) if reader.key else None
        self._range_hash = key_hash or row_hash
        self._range_column = RANGE_COLUMN if key_hash else HASH_COLUMN
        if key_hash:
            expression = build_range_expression(source, key_hash, MAX_RANGES)
            self.checksum_columns[RANGE_COLUMN] = build_computed_column(expression, CHECKSUM_COLUMN_TYPES[RANGE_COLUMN])

    @override
    def inspect_source(self, index_checksum: Checksum | None, stack: ExitStack) -> None:
        if index_checksum is None:
            return
        source = self.reader.source
        self._ranges = Ranges.from_hash(source, self._range_hash, self._range_column, index_checksum.row_count)
        self._range_checksums = self._ranges.compute_source_checksums(self.reader, self._hashed_columns)

    @override
    @contextmanager
    def select_changed_rows(self, load: Load, index: RowHashIndex) -> Iterator[SourceSubset | None]:
        if sum_checksums(self._range_checksums) == index.checksum:
            yield None
            return
        self.require_snapshot()
        with self._ranges.find_differing_ranges(load.warehouse, self._range_checksums, index.table) as differing:
            if differing.source_condition:
                rows = self.read_rows(differing.source_condition)
                yield SourceSubset(rows, range_condition=differing.index_condition)
            else:
                yield SourceSubset(self.read_rows())
