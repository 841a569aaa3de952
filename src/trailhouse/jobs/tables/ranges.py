"""Partitions a table into ranges, and finds those whose checksum in the source differs from that in the index."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.core.identifiers import quote_literal
from trailhouse.core.spool import Spool
from trailhouse.engines.base.source import SourceColumn, SourceDatabase
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.checksums import compute_checksums
from trailhouse.jobs.incremental_cursor import NULL_DAY, CursorColumn
from trailhouse.jobs.tables.table_reader import TableReader
from trailhouse.state.checksum import Checksum
from trailhouse.state.row_hash_index import DAY_COLUMN, HASH_COLUMN
from trailhouse.warehouse.staging import generate_table_name, stage_query

MAX_RANGES = 1 << 20
_ROWS_PER_RANGE = 16
_MAX_DIFFERING_DAYS = 1000


@dataclass(frozen=True)
class DifferingRanges:
    """The number of ranges that differ, and conditions for their source rows and their index entries.

    `source_condition` is None if no range differs, or so many that a full scan is faster.
    """

    count: int
    source_condition: str | None
    index_condition: str


@dataclass(frozen=True)
class Ranges:
    """A partitioning of a table.

    Attributes:
        source_expression: A row's range, in the source's SQL.
        index_expression: An entry's range, in the warehouse's SQL.
        build_source_condition: Returns the source's condition for the rows of some ranges.
        max_differing_count: If more ranges than this differ, a full scan is faster.
    """

    source_expression: str
    index_expression: str
    type: pa.DataType
    build_source_condition: Callable[[Sequence[Any]], str]
    max_differing_count: int

    @classmethod
    def from_hash(cls, source: SourceDatabase, hash_expression: str, index_column: str, row_count: int) -> Self:
        """Partition by a hash that the index stores in `index_column`. The number of ranges divides MAX_RANGES."""
        range_count = min(1 << (row_count // _ROWS_PER_RANGE).bit_length(), MAX_RANGES)
        source_expression = build_range_expression(source, hash_expression, range_count)
        return cls(
            source_expression,
            f"ABS(MOD({index_column}, {range_count}))",
            pa.int64(),
            partial(source.build_in_predicate, source_expression),
            min(max(range_count // 2, 1), source.max_in_list_size),
        )

    @classmethod
    def from_days(cls, cursor: CursorColumn) -> Self:
        index_expression = f"coalesce({DAY_COLUMN}, {quote_literal(NULL_DAY)})"
        return cls(
            cursor.day_expression, index_expression, pa.string(), cursor.build_days_condition, _MAX_DIFFERING_DAYS
        )

    @property
    def _schema(self) -> pa.Schema:
        return pa.schema({"range_id": self.type, "row_count": pa.int64(), "hash_sum": pa.decimal128(38, 0)})

    def compute_source_checksums(
        self, reader: TableReader, hashed_columns: Sequence[SourceColumn], condition: str | None = None
    ) -> Spool:
        """Return the `range_id`, `row_count` and `hash_sum` of each range of the source rows that meet `condition`."""
        checksums = Spool()
        for batch in compute_checksums(
            reader.source, reader.table, hashed_columns, [self.source_expression], condition
        ):
            columns = [pc.fill_null(batch[0], NULL_DAY), *batch.columns[1:]]
            checksums.add_batch(pa.record_batch(columns, self._schema.names).cast(self._schema))
        return checksums

    @contextmanager
    def find_differing_ranges(
        self, warehouse: Warehouse, source_checksums: Iterable[pa.RecordBatch], entries: str, condition: str = "true"
    ) -> Iterator[DifferingRanges]:
        """Compare `source_checksums` with `entries`, a table or subquery that has the index's checksum columns.

        Only the ranges that meet `condition`, on `range_id`, are compared.
        """
        checksum_table = generate_table_name("source_checksums")
        query = f"""
            SELECT range_id FROM (
                SELECT range_id, row_count, hash_sum FROM {checksum_table}
                UNION ALL
                SELECT {self.index_expression}, -count(*), -CAST(sum({HASH_COLUMN}) AS decimal(38,0))
                FROM {entries} e GROUP BY 1
            ) both_sides
            WHERE {condition} GROUP BY range_id HAVING sum(row_count) <> 0 OR sum(hash_sum) <> 0
        """
        with (
            warehouse.stage_batches(checksum_table, self._schema, source_checksums),
            stage_query(warehouse, "ranges", query) as ranges,
        ):
            range_query = f"SELECT range_id FROM {ranges.name}"
            source_condition = None
            if 0 < ranges.row_count <= self.max_differing_count:
                source_condition = self.build_source_condition([row[0] for row in warehouse.fetch_all(range_query)])
            yield DifferingRanges(ranges.row_count, source_condition, f"{self.index_expression} IN ({range_query})")


def build_range_expression(source: SourceDatabase, hash_expression: str, range_count: int) -> str:
    return f"ABS({source.build_modulo(hash_expression, range_count)})"


def sum_checksums(range_checksums: Iterable[pa.RecordBatch]) -> Checksum:
    total = Checksum()
    for batch in range_checksums:
        total = total.add_rows(Checksum(pc.sum(batch["row_count"]).as_py(), int(pc.sum(batch["hash_sum"]).as_py())))
    return total
