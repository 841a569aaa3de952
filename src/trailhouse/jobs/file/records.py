"""The columns of a file's records, and the rules that a record must meet."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import override

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.config.jobs import FileJob
from trailhouse.conversion.plan import ConvertedBatch, RecordError
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.column_types import TEXT
from trailhouse.core.errors import UsageError
from trailhouse.core.identifiers import resolve_column_name
from trailhouse.core.string_arrays import Mask
from trailhouse.files.reader import read_file
from trailhouse.files.source_file import SourceFile
from trailhouse.pipeline import RecordRules
from trailhouse.pipeline.batch import find_null_keys

# An index entry cannot be much larger.
MAX_KEY_BYTES = 2000
# The warehouse name of a file's own `audit_sid` column. `columns` may declare it although `audit_sid_column` drops it.
SOURCE_AUDIT_SID_COLUMN = "source_audit_sid"


class FileRules(RecordRules):
    """A record that is written needs a key that is not entirely NULL, and is short enough to index."""

    @override
    def validate_accepted_rows(self, batch: ConvertedBatch, details: None, accepted_mask: Mask) -> None:
        key_names = ", ".join(self.key)
        reason = f"the record has no value for its key, {key_names}. Add one"
        batch.add_errors(accepted_mask & find_null_keys(batch.rows, self.key), RecordError("no_key", reason))

        string_columns = [
            column for column in batch.rows.select(self.key).columns if column.type in (TEXT, pa.binary())
        ]
        if string_columns:
            key_sizes = np.add.reduce([pc.binary_length(column).fill_null(0).to_numpy() for column in string_columns])
            reason = (
                f"the record's key, {key_names}, is over the limit of {MAX_KEY_BYTES:,} bytes. Choose a shorter key"
            )
            batch.add_errors(accepted_mask & (key_sizes > MAX_KEY_BYTES), RecordError("long_key", reason))


@contextmanager
def read_records(file: SourceFile, job: FileJob, stored_columns: Sequence[str]) -> Iterator[RecordStream]:
    """Open `file` without its `audit_sid_column`. If nothing names its columns, they are `stored_columns`, in order."""
    with read_file(file, job, stored_columns) as stream:
        file_columns = list(stream.types)
        if job.audit_sid_column is not None:
            file_columns.remove(_resolve_audit_sid_column(job.audit_sid_column, file_columns, file.name))
        has_names = job.header != 0 or not {*stored_columns, *job.columns}.isdisjoint(file_columns)
        is_positional = not has_names and len(stored_columns) == len(file_columns)
        output_columns = stored_columns if is_positional else file_columns
        yield _project_stream(stream, dict(zip(output_columns, file_columns, strict=True)))


def _resolve_audit_sid_column(setting: int | str, file_columns: Sequence[str], file_name: str) -> str:
    if isinstance(setting, str):
        return resolve_column_name(setting, file_columns, "audit_sid_column")
    if setting >= len(file_columns):
        raise UsageError(f"audit_sid_column is {setting}, but {file_name} has columns 0 to {len(file_columns) - 1}.")
    return file_columns[setting]


def _project_stream(stream: RecordStream, input_names: Mapping[str, str]) -> RecordStream:
    """Select and rename the columns of `stream`. `input_names` maps each new name to the current one."""
    if list(input_names) == list(stream.types):
        return stream

    def project_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = {name: batch[input_name] for name, input_name in input_names.items()}
        internal_columns = {name: batch[name] for name in batch.schema.names if name.startswith("_")}
        return pa.record_batch(columns | internal_columns)

    return replace(
        stream,
        types={name: stream.types[input_name] for name, input_name in input_names.items()},
        source_names={name: stream.source_names[input_name] for name, input_name in input_names.items()},
        batches=map(project_batch, stream.batches),
    )
