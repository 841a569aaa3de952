"""Applies one stream of delta records to a job's table.

The first pass validates and spools every record. The warehouse then finds the records that are new, and nets them by
key from their keys and sort keys alone. The last pass writes the images that remain, and the sums.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa

from trailhouse.config.openhub import OpenHubJob
from trailhouse.conversion.casts import ConversionTarget, convert_column
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.core.errors import SourceError, UsageError
from trailhouse.core.progress import Progress, track_progress
from trailhouse.jobs.openhub import sap_formats
from trailhouse.jobs.openhub.control_columns import ControlColumns
from trailhouse.jobs.openhub.netting import NetChanges, list_event_columns, net_events
from trailhouse.jobs.openhub.ordering import order_requests
from trailhouse.jobs.openhub.record_buffer import RecordBuffer
from trailhouse.jobs.openhub.record_ids import FileIdentity
from trailhouse.jobs.openhub.rules import DeltaRules
from trailhouse.jobs.openhub.state import IdScheme, OpenHubState, RequestOrder
from trailhouse.pipeline import RowPipeline, build_load_settings, filter_rows, open_load_pipeline
from trailhouse.state.delta_log import DeltaLog
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.table_metadata import TableSpec
from trailhouse.warehouse.version_writer import VersionWriter


@dataclass(frozen=True)
class DeltaSource:
    """An open source of delta records.

    Attributes:
        close: Releases the source. It is called as soon as `records` has been read, before the long part of the load.
        file_identity: Set for a file that has no request column.
        previous_upload_id: A load whose additive records this one must not repeat, because no id would reveal that.
    """

    records: RecordStream
    controls: ControlColumns
    close: Callable[[], None]
    file_identity: FileIdentity | None = None
    previous_upload_id: int | None = None


def apply_deltas(load: Load[OpenHubState], job: OpenHubJob, source: DeltaSource, progress: Progress) -> None:
    controls = source.controls
    _require_same_id_scheme(load, IdScheme(request_column=controls.request if job.request else None))
    load.notes += source.records.notes
    if not controls.modes and load.is_first:
        load.notes.append("found no record mode, so every record is an after image. If there is one, set recordmode")

    with _open_delta_pipeline(load, job, source) as pipeline, ExitStack() as stack:
        has_numeric_requests = controls.is_ordered_by_request and load.state.request_order == RequestOrder.NUMBER
        rules = DeltaRules(
            pipeline.stream, controls, source.file_identity, requires_numeric_requests=has_numeric_requests
        )
        buffer = RecordBuffer(load, pipeline, controls, stack)
        for batch in pipeline.process_batches(rules, load.counts, progress=progress, job_name=load.name):
            buffer.add_batch(batch)
        source.close()
        writer = load.prepare_table(pipeline.schema, TableSpec(job.kind, controls.roles.key))
        if buffer.record_count:
            _write_net_changes(load, source, pipeline, buffer, writer, progress)


def _require_same_id_scheme(load: Load[OpenHubState], id_scheme: IdScheme) -> None:
    stored_scheme = load.state.id_scheme
    if stored_scheme and stored_scheme != id_scheme:
        raise UsageError(
            f"{load.name} identifies the records that it has applied by "
            f"{stored_scheme.request_column or 'their own ids'}, and would apply them again under another request "
            "column. Restore the previous value of request, or give the job a new name."
        )
    load.state.id_scheme = id_scheme


@contextmanager
def _open_delta_pipeline(load: Load[OpenHubState], job: OpenHubJob, source: DeltaSource) -> Iterator[RowPipeline]:
    """Plan the conversion of the columns that are stored. The batches keep the control columns unconverted."""
    controls = source.controls
    settings = build_load_settings(load, job, source.records)
    types = {
        name: _widen_for_sums(column_type) if name in controls.roles.key_figures else column_type
        for name, column_type in source.records.types.items()
        if name not in controls.unstored
    }
    stream = replace(source.records, types=types)
    with ExitStack() as stack:
        if not controls.is_feed:
            stream = stack.enter_context(
                sap_formats.normalize_stream(stream, settings.declared_types, settings.stored_schema, controls.roles)
            )
        pipeline = stack.enter_context(open_load_pipeline(load, stream, settings))
        for name in controls.roles.key_figures:
            if name in controls.roles.key or not column_types.is_number(pipeline.schema.field(name).type):
                raise UsageError(
                    f"key_figures names {stream.source_names[name]}, which is part of the key or not stored as a "
                    "number. Remove it from key_figures, or declare its type in columns, such as decimal(17,2)."
                )
        yield pipeline


def _widen_for_sums(source_type: ColumnType) -> ColumnType:
    """Return the type for a key figure, whose sums may exceed the `source_type` of their terms."""
    if source_type.can_widen or source_type.type == column_types.TEXT:
        return source_type if column_types.is_number(source_type.type) else column_types.ANY_NUMBER
    if pa.types.is_decimal(source_type.type):
        return ColumnType(column_types.choose_decimal_type(*column_types.get_digit_counts(source_type.type)))
    return ColumnType(pa.int64()) if pa.types.is_integer(source_type.type) else source_type


def _write_net_changes(
    load: Load[OpenHubState],
    source: DeltaSource,
    pipeline: RowPipeline,
    buffer: RecordBuffer,
    writer: VersionWriter,
    progress: Progress,
) -> None:
    roles = source.controls.roles
    buffer.classify_duplicates()
    prefixes = order_requests(load, source.controls, buffer.request_ids)
    events = buffer.iterate_events(list_event_columns(pipeline.schema, roles), prefixes.by_request)
    with net_events(load, pipeline.schema, roles, events) as changes:
        # The order of the requests within one file is meaningful, but that of a table's rows is not.
        if prefixes.first_new_arrival and not load.file:
            _require_known_request_order(changes, prefixes.first_new_arrival, source.records.name)
        if source.previous_upload_id:
            _refuse_repeated_additions(load, changes, source.previous_upload_id)
        for batch in changes.query_superseded_images().batches():
            buffer.image_mask[batch["_n"].to_numpy()] = False
        sums: Iterable[pa.RecordBatch] = changes.query_sums().batches() if roles.key_figures else ()
        changes.delete_rows(writer)

    records = track_progress(buffer.valid_records, progress, load.name, "loading", buffer.valid_records.num_rows)
    images = (
        filter_rows(batch.select(pipeline.schema.names), buffer.image_mask[batch["_n"].to_numpy()]) for batch in records
    )
    rows = chain(images, (_convert_sums(batch, pipeline, load.name) for batch in sums))
    if load.is_first:
        writer.append_rows(rows)
    else:
        with writer.stage_rows(rows) as staged:
            writer.merge_rows(staged)


def _require_known_request_order(changes: NetChanges, first_new_prefix: str, table_name: str) -> None:
    if key := changes.find_order_dependent_key(first_new_prefix):
        raise SourceError(
            f"{table_name} has several new requests that change the row with {key}, and their order is unknown. Set "
            "order_by to the column that orders them."
        )


def _refuse_repeated_additions(load: Load[OpenHubState], changes: NetChanges, previous_upload_id: int) -> None:
    """Fail if the file seems to be a completed or corrected upload, whose additions would be applied a second time."""
    delta_log = DeltaLog(load.warehouse, load.name)
    if not delta_log.exists():
        return
    shared_count, previous_count = delta_log.count_shared_additions(changes.columns, previous_upload_id, load.audit_sid)
    if shared_count * 2 > previous_count:
        raise SourceError(
            f"{load.file} repeats {shared_count:,} of the {previous_count:,} additive records that it had in load "
            f"{previous_upload_id}, and they have no ids, so they would count twice. If it replaces that file, run "
            f"trailhouse undo {previous_upload_id} first. If it is a new request, rename it."
        )


def _convert_sums(sums: pa.RecordBatch, pipeline: RowPipeline, job_name: str) -> pa.RecordBatch:
    """Return `sums` in the table's types, without those that fail the job's filter."""
    columns = []
    for field in pipeline.schema:
        values, overflow_mask = convert_column(sums[field.name], ConversionTarget(field.type))
        if overflow_mask is not None:
            raise SourceError(
                f"The sum {sums[field.name][int(overflow_mask.argmax())]} does not fit {field.name} of {job_name}, "
                f"which is {column_types.format_sql_type(field.type)}. Declare a wider type in columns."
            )
        columns.append(values)
    rows = pa.record_batch(columns, schema=pipeline.schema)
    return filter_rows(rows, pipeline.row_filter.compute_mask(rows)) if pipeline.row_filter else rows
