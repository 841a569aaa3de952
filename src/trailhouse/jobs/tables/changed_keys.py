"""Stages the keys that a load knows to have changed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.column_types import TEXT, ColumnType
from trailhouse.pipeline import PipelineSettings, open_pipeline
from trailhouse.pipeline.batch import find_unreadable_keys
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.staging import StagedTable, stage_batches


@contextmanager
def stage_changed_keys(load: Load, records: RecordStream, key: Sequence[str]) -> Iterator[StagedTable]:
    """Stage `records` with their `key` in the types of the job's table.

    A record whose key does not convert identifies no row of that table, and is left out.
    """
    stored_schema = load.table.schema
    assert stored_schema is not None
    key_types = {}
    for name in key:
        stored_type = stored_schema.field(name).type
        # A column that has held only NULL is stored as text.
        key_types[name] = ColumnType(TEXT if pa.types.is_null(stored_type) else stored_type)
    with open_pipeline(records, PipelineSettings(key_types, supports_nul=load.warehouse.supports_nul)) as pipeline:
        plan = pipeline.plan
        other_fields = [field for field in plan.schema if field.name not in key]
        empty_query = load.table.build_empty_select(key, other_fields)
        converted_batches = map(plan.convert_batch, plan.batches)
        batches = (batch.rows.filter(~find_unreadable_keys(batch, key)) for batch in converted_batches)
        with stage_batches(load.warehouse, "changed_keys", empty_query, plan.schema, batches) as changed_keys:
            yield changed_keys
