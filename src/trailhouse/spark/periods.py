"""`T_durations` for a DataFrame. Spark groups the changes by record, and DuckDB runs the view's query on each group."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from trailhouse.config import Config
from trailhouse.config.star import Star
from trailhouse.core.errors import UsageError
from trailhouse.core.string_arrays import to_numpy_mask
from trailhouse.jobs.siebel.columns import BASE_SCHEMA, TRAIL_TABLE_SPEC
from trailhouse.jobs.siebel.dataset.schema import conform_batch
from trailhouse.jobs.siebel.temp_database import open_temp_database
from trailhouse.siebel.marts.durations import build_durations_view
from trailhouse.siebel.marts.lookups import build_lookup_views
from trailhouse.siebel.marts.view_catalog import ViewCatalog
from trailhouse.siebel.spark_arrow import map_arrow_partitions
from trailhouse.spark import frames
from trailhouse.warehouse import open_warehouse
from trailhouse.warehouse.table import JobTable

ROWS_PER_QUERY = 500_000
_OUTPUT_BATCH_ROWS = 1 << 16
_TABLE_NAME = "trail"
_REQUIRED_COLUMNS = ("record_id", "operation_dt", "field_name", "old_value", "new_value")
_OPTIONAL_ORDERING_COLUMNS = ("operation_dt_ns", "item_iden_num")


def durations(changes: DataFrame) -> DataFrame:
    """Return one row per period in which a field held one value, with the columns of a job's `T_durations`.

    `changes` is the result of `decode`, or the files of a job's `output`.
    """
    source_names = {name.lower(): name for name in frames.get_column_names(changes)}
    missing_columns = [name for name in _REQUIRED_COLUMNS if name not in source_names]
    if missing_columns:
        raise UsageError(
            f"The DataFrame has no column {', '.join(missing_columns)}. Pass the changes that decode returns."
        )
    used_columns = [name for name in (*BASE_SCHEMA.names, *_OPTIONAL_ORDERING_COLUMNS) if name in source_names]
    changes = frames.select_columns(changes, {name: source_names[name] for name in used_columns})
    ordering_columns = [
        column for column in frames.get_warehouse_schema(changes) if column.name in _OPTIONAL_ORDERING_COLUMNS
    ]
    query = _DurationsQuery.from_schema(pa.schema([*BASE_SCHEMA, *ordering_columns]))
    sorted_changes = changes.repartition("record_id").sortWithinPartitions("record_id")
    return map_arrow_partitions(sorted_changes, query.compute_periods, query.output_schema)


@dataclass(frozen=True)
class _DurationsQuery:
    """The `sql` of `T_durations`, and the `setup_statements` that create the empty lookup views that it reads."""

    input_schema: pa.Schema
    output_schema: pa.Schema
    setup_statements: list[str]
    sql: str

    @classmethod
    def from_schema(cls, input_schema: pa.Schema) -> Self:
        """Build the query, and determine its output schema, in an empty temporary warehouse."""
        with (
            tempfile.TemporaryDirectory(prefix="trailhouse-") as directory,
            open_warehouse(Config(), Path(directory), write=True) as warehouse,
        ):
            names = warehouse.names
            table = JobTable(warehouse, _TABLE_NAME, None)
            table.prepare_schema(input_schema, TRAIL_TABLE_SPEC)
            catalog = ViewCatalog(warehouse)
            lookup_views = build_lookup_views(catalog, _TABLE_NAME, Star()).views
            catalog.create_views(lookup_views)
            setup_statements = [
                f"CREATE SCHEMA {names.qualify_schema(names.metadata_schema)}",
                *(f"CREATE VIEW {names.qualify(view.schema, view.name)} AS {view.query}" for view in lookup_views),
            ]
            sql = build_durations_view(names, table).query
            return cls(input_schema, warehouse.stream_query(sql).schema, setup_statements, sql)

    def compute_periods(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Yield the periods of `batches`, which are sorted by record."""
        conformed_batches = (conform_batch(batch, self.input_schema) for batch in batches if batch.num_rows)
        with open_temp_database() as connection:
            connection.execute(";".join(self.setup_statements))
            for changes in _split_between_records(conformed_batches):
                connection.register(_TABLE_NAME, changes)
                yield from connection.sql(self.sql).to_arrow_reader(_OUTPUT_BATCH_ROWS)


def _split_between_records(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Regroup `batches`, which are sorted by record, into tables of about ROWS_PER_QUERY rows with complete records."""
    buffered_batches: list[pa.RecordBatch] = []
    row_count = 0
    for batch in batches:
        split_index = _find_record_boundary(buffered_batches[-1], batch) if row_count >= ROWS_PER_QUERY else None
        if split_index is not None:
            yield pa.Table.from_batches([*buffered_batches, batch[:split_index]])
            batch = batch[split_index:]
            buffered_batches = []
            row_count = 0
        buffered_batches.append(batch)
        row_count += batch.num_rows
    if row_count:
        yield pa.Table.from_batches(buffered_batches)


def _find_record_boundary(previous_batch: pa.RecordBatch, batch: pa.RecordBatch) -> int | None:
    """Return the index of the first row of `batch` that starts a new record, or None."""
    record_ids = pc.fill_null(pa.concat_arrays([previous_batch["record_id"][-1:], batch["record_id"]]), "")
    boundaries = np.flatnonzero(to_numpy_mask(pc.not_equal(record_ids[1:], record_ids[:-1])))
    return int(boundaries[0]) if len(boundaries) else None
