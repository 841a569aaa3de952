"""The inputs of the pipeline other than the records themselves."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import pyarrow as pa

from trailhouse.conversion.plan import parse_declared_types
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.column_types import ColumnType
lazy from trailhouse.config.jobs import Job
lazy from trailhouse.warehouse.erased_keys import ErasedKeys
lazy from trailhouse.warehouse.load import Load


@dataclass(frozen=True)
class PipelineSettings:
    """The settings of one run of the pipeline. Columns are identified by their warehouse names.

    Attributes:
        declared_types: The types that the job's `columns` or an adopted table prescribe.
        stored_schema: The columns that earlier loads stored. Their types may only widen.
        filter_predicate: The job's `filter`.
        excluded_columns: The columns that the filter may read, but whose values are stored nowhere.
        erased_keys: The records that must not be loaded again.
        supports_nul: Whether the destination can store U+0000 in text.
        infer_from_all_rows: If false, types are inferred from a sample, and a later batch that contradicts them raises
            `SchemaInferenceRetry`.
    """

    declared_types: Mapping[str, ColumnType] = field(default_factory=dict)
    stored_schema: pa.Schema | None = None
    filter_predicate: str | None = None
    excluded_columns: Collection[str] = ()
    erased_keys: ErasedKeys | None = None
    supports_nul: bool = True
    infer_from_all_rows: bool = True


def build_job_settings(
    job: Job,
    stream: RecordStream,
    stored_schema: pa.Schema | None = None,
    *,
    optional_columns: Collection[str] = (),
    excluded_columns: Collection[str] = (),
) -> PipelineSettings:
    """Return the settings for processing `stream` without a warehouse.

    The job's `columns` may name `optional_columns` even if neither `stream` nor `stored_schema` has them.
    """
    stored_columns = [name for name in stored_schema.names if not name.startswith("_")] if stored_schema else []
    known_columns = [*stream.types, *stored_columns, *optional_columns, *excluded_columns]
    return PipelineSettings(
        declared_types=parse_declared_types(job.columns, known_columns),
        stored_schema=stored_schema,
        filter_predicate=job.filter,
        excluded_columns=excluded_columns,
    )


def build_load_settings(
    load: Load,
    job: Job,
    stream: RecordStream,
    *,
    optional_columns: Collection[str] = (),
    excluded_columns: Collection[str] = (),
) -> PipelineSettings:
    """Return the settings for loading `stream` into the table of `load`. See `build_job_settings`."""
    settings = build_job_settings(
        job, stream, load.table.schema, optional_columns=optional_columns, excluded_columns=excluded_columns
    )
    return replace(
        settings,
        declared_types={**load.table.get_adopted_types(), **settings.declared_types},
        erased_keys=load.erased_keys,
        supports_nul=load.warehouse.supports_nul,
        infer_from_all_rows=load.infer_from_all_rows,
    )
