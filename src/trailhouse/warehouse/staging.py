"""Temporary tables that one step of a load passes to the next."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from trailhouse.engines.base.warehouse import Warehouse

_table_numbers = itertools.count(1)


@dataclass(frozen=True)
class StagedTable:
    """A temporary table, which exists until the block that created it ends. `name` is ready for use in SQL."""

    name: str
    row_count: int


def generate_table_name(purpose: str) -> str:
    """Return a name for a temporary table that no other table of this process has."""
    return f"_{purpose}_{next(_table_numbers)}"


@contextmanager
def stage_query(warehouse: Warehouse, purpose: str, query: str) -> Iterator[StagedTable]:
    """Store the rows of `query` in a temporary table. `purpose` becomes part of its name."""
    name = generate_table_name(purpose)
    with warehouse.create_temp_table(name, query) as row_count:
        yield StagedTable(name, row_count)


@contextmanager
def stage_batches(
    warehouse: Warehouse, purpose: str, empty_query: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[StagedTable]:
    """Store `batches` in a temporary table that has the column types of `empty_query`, a query without rows."""
    name = generate_table_name(purpose)
    row_count = 0

    def count_rows() -> Iterator[pa.RecordBatch]:
        nonlocal row_count
        for batch in batches:
            row_count += batch.num_rows
            yield batch

    warehouse.execute(f"CREATE TEMP TABLE {name} AS {empty_query}")
    warehouse.append_batches(name, schema, count_rows())
    warehouse.analyze_table(name)
    yield StagedTable(name, row_count)
    warehouse.execute(f"DROP TABLE {name}")
