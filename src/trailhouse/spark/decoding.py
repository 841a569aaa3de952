"""Decoding of a DataFrame of S_AUDIT_ITEM, one partition at a time."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame

from trailhouse.config import FileOptions
from trailhouse.config.project_file import validate_settings
from trailhouse.conversion.plan import parse_declared_types
from trailhouse.conversion.record_stream import ParseOptions, RecordStream, add_position_column
from trailhouse.core.batches import coalesce_batches
from trailhouse.core.column_types import ColumnType
from trailhouse.core.identifiers import normalize_column_names
from trailhouse.jobs.siebel.columns import AUDIT_LOG, SOURCE_COLUMNS, require_trail_columns, select_trail_columns
from trailhouse.jobs.siebel.fields import unpack_fields
from trailhouse.jobs.siebel.trail import TrailRules, adapt_trail_input, get_accepted_logs
from trailhouse.pipeline import PipelineSettings, RowPipeline, open_pipeline
from trailhouse.siebel.spark_arrow import map_arrow_partitions
from trailhouse.spark import frames
from trailhouse.warehouse.rejects import REJECT_SCHEMA

_SOURCE_NAME = "The DataFrame"
_REJECT_SCHEMA = pa.schema(column for column in REJECT_SCHEMA if column.name not in ("position", "digest"))


class Decoded(NamedTuple):
    """The `changes`, with one row per changed field, and the `rejects`, with one row per invalid record."""

    changes: DataFrame
    rejects: DataFrame


def decode(
    frame: DataFrame,
    *,
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    nanoseconds: bool = False,
) -> Decoded:
    """Decode rows of S_AUDIT_ITEM lazily. `columns` and `date_format` have the same meaning as in a job.

    With `nanoseconds`, each timestamp column has an `_ns` column for its digits below the microsecond.
    """
    options = validate_settings(FileOptions, {"columns": columns, "date_format": date_format})
    frame_columns = frames.get_column_names(frame)
    # A single column is the log, whatever its name.
    names = normalize_column_names(frame_columns, SOURCE_COLUMNS) if len(frame_columns) > 1 else [AUDIT_LOG]
    source_names = dict(zip(names, frame_columns, strict=False))
    require_trail_columns(_SOURCE_NAME, source_names, AUDIT_LOG)
    declared_types = parse_declared_types(options.columns, [*source_names, *SOURCE_COLUMNS])
    source_names = {name: source_names[name] for name in select_trail_columns(source_names, declared_types)}
    frame = frames.select_columns(frame, source_names)
    types = {column.name: ColumnType(column.type) for column in frames.get_warehouse_schema(frame)}
    # No partition sees all values, so none may infer a type or the order of day and month.
    parse_options = ParseOptions.from_file_options(options)
    empty_stream = RecordStream(_SOURCE_NAME, types, source_names, (), parse_options, is_complete=False)
    decoder = _PartitionDecoder(empty_stream, PipelineSettings(declared_types), nanoseconds)
    return Decoded(
        map_arrow_partitions(frame, decoder.decode_changes, decoder.build_change_schema()),
        map_arrow_partitions(frame, decoder.find_rejects, _REJECT_SCHEMA),
    )


@dataclass(frozen=True)
class _PartitionDecoder:
    """The tasks for one partition, whose columns `empty_stream` describes."""

    empty_stream: RecordStream
    settings: PipelineSettings
    nanoseconds: bool

    def build_change_schema(self) -> pa.Schema:
        with self._open_pipeline((), keep_fields=False) as (_, rules):
            return rules.field_schema_with_nanoseconds if self.nanoseconds else rules.field_schema

    def decode_changes(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        schema = self.build_change_schema()
        with self._open_pipeline(batches, keep_fields=True) as (pipeline, rules):
            for batch in pipeline.process_batches(rules, parallel=False):
                yield from unpack_fields(batch.accepted_rows, schema, get_accepted_logs(batch))

    def find_rejects(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with self._open_pipeline(batches, keep_fields=False) as (pipeline, rules):
            for batch in pipeline.process_batches(rules, parallel=False):
                if batch.rejects is not None:
                    yield batch.rejects.select(_REJECT_SCHEMA.names)

    @contextmanager
    def _open_pipeline(
        self, batches: Iterable[pa.RecordBatch], keep_fields: bool
    ) -> Iterator[tuple[RowPipeline, TrailRules]]:
        positioned_batches = add_position_column(coalesce_batches(batches), list(self.empty_stream.types))
        stream = replace(self.empty_stream, batches=positioned_batches)
        with open_pipeline(*adapt_trail_input(stream, self.settings)) as pipeline:
            yield pipeline, TrailRules(pipeline.schema, keep_fields=keep_fields, allow_nanoseconds=self.nanoseconds)
