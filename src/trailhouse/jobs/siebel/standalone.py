"""Decoding of a single log or an exported file, without a warehouse."""

import re
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa

from trailhouse.config import FileOptions
from trailhouse.conversion.plan import parse_declared_types
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.batches import map_in_parallel
from trailhouse.core.errors import LogError
from trailhouse.core.progress import Progress, track_progress
from trailhouse.core.results import Counts
from trailhouse.core.rows import Rows
from trailhouse.core.spool import Spool
from trailhouse.files.reader import read_file
from trailhouse.files.source_file import SourceFile
from trailhouse.jobs.siebel.columns import AUDIT_LOG, AUDIT_ROW_ID, SOURCE_COLUMNS, require_trail_columns
from trailhouse.jobs.siebel.fields import unpack_fields
from trailhouse.jobs.siebel.trail import TrailRules, adapt_trail_input
from trailhouse.pipeline import PipelineSettings, open_pipeline
from trailhouse.siebel.change import FieldChange
from trailhouse.siebel.decoder import FIELD_SCHEMA, decode_logs
from trailhouse.warehouse.rejects import REJECT_SCHEMA

# An optional byte order mark and quote, then the length prefix of a token.
_LOG_START_PATTERN = re.compile(rb'(\xef\xbb\xbf)?\s*"?\d+\*')
_POSITION = pa.field("position", pa.int64())


@dataclass(frozen=True)
class DecodedFile:
    """The `fields` of a file's valid records, the `rejects` for the others, and the number of records."""

    fields: Rows
    rejects: Rows
    rows_read: int


def decode_text(log: str | bytes | None) -> list[FieldChange]:
    """Return the fields of `log`. Raise LogError if it is invalid."""
    try:
        text = log.decode() if isinstance(log, bytes) else log
        decoded = decode_logs(pa.array([text], pa.string()))
    except (UnicodeDecodeError, UnicodeEncodeError) as error:
        # A decoding error counts bytes, but the offset of a LogError counts characters.
        offset = len(error.object[: error.start].decode()) if isinstance(error, UnicodeDecodeError) else error.start
        raise LogError(f"The log is not UTF-8 at offset {offset}. Decode it to text first.", offset) from None
    if decoded.errors:
        raise LogError(f"The log does not parse: {decoded.errors[0].reason}.", decoded.errors[0].offset)
    return [FieldChange(**row) for row in decoded.fields.drop_columns("field_position").to_pylist()]


def decode_file(file: SourceFile, options: FileOptions, progress: Progress) -> DecodedFile:
    """Decode an export of S_AUDIT_ITEM, or a single column of logs with or without a header."""
    if options.header is None and _LOG_START_PATTERN.match(file.read_head(64)):
        options = options.model_copy(update={"header": 0, "delimiter": options.delimiter or ""})
    with read_file(file, options, SOURCE_COLUMNS) as stream, Spool() as accepted_rows, Spool() as rejects:
        if len(stream.types) == 1:
            stream = _rename_to_audit_log(stream)
        require_trail_columns(file.name, stream.types, AUDIT_LOG)
        settings = PipelineSettings(parse_declared_types(options.columns, [*stream.types, *SOURCE_COLUMNS]))
        counts = Counts()
        with open_pipeline(*adapt_trail_input(stream, settings)) as pipeline:
            rules = TrailRules(pipeline.schema)
            for batch in pipeline.process_batches(rules, counts, progress=progress, job_name=file.name):
                positions = batch.positions.filter(batch.accepted_mask)
                accepted_rows.add_batch(batch.accepted_rows.append_column(_POSITION, positions))
                if batch.rejects is not None:
                    rejects.add_batch(batch.rejects)
        schema = _build_output_schema(stream, rules.field_schema)
        batches = track_progress(accepted_rows, progress, file.name, "decoding", accepted_rows.num_rows)
        unpacked_batches = map_in_parallel(partial(unpack_fields, schema=schema), batches)
        fields = Rows(schema, (batch for field_batches in unpacked_batches for batch in field_batches), stream.notes)
        return DecodedFile(fields, Rows(REJECT_SCHEMA, rejects), counts.rows_read)


def _build_output_schema(stream: RecordStream, field_schema: pa.Schema) -> pa.Schema:
    """Return `field_schema` without the columns that `stream` lacks. Without ROW_ID, `position` identifies a record."""
    available = {AUDIT_ROW_ID if name == "row_id" else name for name in stream.types} | set(FIELD_SCHEMA.names)
    columns = [column for column in field_schema if column.name in available or column.name.endswith("_ns")]
    return pa.schema(columns if AUDIT_ROW_ID in available else [_POSITION, *columns])


def _rename_to_audit_log(stream: RecordStream) -> RecordStream:
    """Return `stream` with its only column named AUDIT_LOG."""
    [name] = stream.types
    return replace(
        stream,
        types={AUDIT_LOG: stream.types[name]},
        source_names={AUDIT_LOG: stream.source_names[name] or AUDIT_LOG},
        batches=(batch.rename_columns([AUDIT_LOG, *batch.schema.names[1:]]) for batch in stream.batches),
    )
