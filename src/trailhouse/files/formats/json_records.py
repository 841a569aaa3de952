"""The reader of JSON Lines and of JSON arrays of objects. All values are read as text, so numbers keep their digits."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, compress

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trailhouse.config import FileOptions
from trailhouse.conversion.record_stream import ERROR_COLUMN, ParseOptions, RecordStream
from trailhouse.core import column_types
from trailhouse.core.batches import BATCH_CELLS, coalesce_batches, map_in_parallel
from trailhouse.core.errors import SourceError
from trailhouse.core.identifiers import normalize_column_names
from trailhouse.core.spool import Spool
from trailhouse.core.string_arrays import Mask
from trailhouse.files.formats import json_syntax
from trailhouse.files.formats.framing import (
    RawRecordReader,
    RecordFrame,
    count_lines,
    read_frames,
    replace_null_markers,
    skip_bytes,
)
from trailhouse.files.formats.header import EmptyFileError, check_column_count
from trailhouse.files.source_file import SourceFile

_RECORDS_PER_TASK = 1 << 14
_VALUES_PER_PARSE_CALL = 1 << 12
# Python's parser, which locates the error in an invalid record, is recursive, and its own limit varies by platform.
_MAX_DIAGNOSED_DEPTH = 500
_INVALID_OBJECT_REASON = (
    "the record is not a valid JSON object: {}. Fix it, and in JSON Lines keep each object on one line"
)


@dataclass(frozen=True)
class _ParsedBatch:
    """A batch whose first columns correspond to `keys`. `non_string_keys` have a value that is not a string or null."""

    batch: pa.RecordBatch
    keys: list[str]
    non_string_keys: set[str]


@contextmanager
def read_json(
    file: SourceFile, options: FileOptions, known_columns: Collection[str], *, preamble: bytes, is_array: bool
) -> Iterator[RecordStream]:
    """Yield the records that follow `preamble` in `file`. All are parsed first, because the last may add a key."""
    open_text = partial(file.open_text, options.encoding)
    key_indexes: dict[str, int] = {}
    non_string_keys: set[str] = set()
    with open_text() as stream, Spool() as spool, RawRecordReader(open_text) as raw_reader:
        skip_bytes(stream, len(preamble))
        read_json_frames = json_syntax.read_array_frames if is_array else read_frames
        selections = (
            selection
            for frame in read_json_frames(stream, file.name, len(preamble), 1 + count_lines(preamble))
            for selection in frame.split_records(
                frame.select_data_records(frame.find_blank_records(" \t"), options.footer), _RECORDS_PER_TASK
            )
        )
        for parsed in chain.from_iterable(map_in_parallel(partial(_parse_records, file.name, options), selections)):
            # Warehouse names depend on all keys, so a spooled column is named by its key's index in the file.
            index_names = [str(key_indexes.setdefault(key, len(key_indexes))) for key in parsed.keys]
            check_column_count(file.name, len(key_indexes))
            non_string_keys |= parsed.non_string_keys
            internal_names = parsed.batch.schema.names[len(index_names) :]
            spool.add_batch(parsed.batch.rename_columns([*index_names, *internal_names]))
        if not key_indexes:
            raise _build_no_records_error(file.name, spool)

        names = normalize_column_names(key_indexes, known_columns)
        keys_by_name = dict(zip(names, key_indexes, strict=True))
        string_columns = frozenset(name for name, key in keys_by_name.items() if key not in non_string_keys)
        yield RecordStream(
            name=file.name,
            types=dict.fromkeys(names, column_types.UNKNOWN),
            source_names={name: key or name for name, key in keys_by_name.items()},
            batches=coalesce_batches(chain.from_iterable(_align_columns(batch, names) for batch in spool)),
            parse_options=ParseOptions.from_typed_format(options, string_columns),
            get_raw_records=partial(_read_raw_elements, raw_reader) if is_array else raw_reader.read_raw_records,
            position_unit="element" if is_array else "line",
            row_count=spool.num_rows,
            is_utf8=True,
            has_optional_columns=True,
        )


def _parse_records(file_name: str, options: FileOptions, selection: tuple[RecordFrame, Mask]) -> list[_ParsedBatch]:
    frame, data_mask = selection
    valid_mask = data_mask.copy()
    valid_mask[data_mask] = json_syntax.find_valid_objects(frame.get_record_texts(data_mask))
    invalid_mask = data_mask & ~valid_mask
    reasons = map(_describe_invalid_record, frame.get_record_texts(invalid_mask).to_pylist())
    errors = dict(zip(np.flatnonzero(invalid_mask).tolist(), reasons, strict=True))

    # A second iteration omits the records with a duplicate key, so that their other keys do not become columns.
    while True:
        members = json_syntax.split_object_members(frame.get_record_texts(valid_mask))
        check_column_count(file_name, len(members.keys))
        record_count = int(valid_mask.sum())
        max_records = BATCH_CELLS // max(len(members.keys), 1)
        if record_count > max_records:
            subselections = frame.split_records(data_mask, max_records)
            return [
                batch for subselection in subselections for batch in _parse_records(file_name, options, subselection)
            ]
        index_matrix, duplicate_key_mask = members.build_value_index_matrix(record_count)
        if not duplicate_key_mask.any():
            break
        rejected_indexes = np.flatnonzero(valid_mask)[duplicate_key_mask]
        valid_mask[rejected_indexes] = False
        errors |= dict.fromkeys(rejected_indexes.tolist(), _INVALID_OBJECT_REASON.format("it has a duplicate key"))

    columns: dict[str, pa.Array] = {}
    non_string_keys: set[str] = set()
    # Sparse keys are parsed in groups, because the overhead of one call per key would dominate.
    keys_per_call = max(_VALUES_PER_PARSE_CALL * len(members.keys) // max(len(members.value_indexes), 1), 1)
    for start in range(0, len(members.keys), keys_per_call):
        key_slice = slice(start, start + keys_per_call)
        texts, non_string_mask = _parse_columns(members.segments, index_matrix[key_slice], options.decimal or ".")
        columns |= {str(key_index): text for key_index, text in enumerate(texts, start)}
        non_string_keys.update(compress(members.keys[key_slice], non_string_mask))
    batch = frame.build_batch(replace_null_markers(columns, options.null), valid_mask, errors)
    return [_ParsedBatch(batch, members.keys, non_string_keys)]


def _parse_columns(
    segments: pa.StringArray, index_matrix: NDArray[np.int32], decimal_separator: str
) -> tuple[list[pa.StringArray], Mask]:
    """Return a text column for every key in `index_matrix`, and the mask of the keys that have a non-string value."""
    key_count, row_count = index_matrix.shape
    present_mask = index_matrix.ravel() >= 0
    cell_indexes = np.flatnonzero(present_mask)
    value_segments = segments.take(index_matrix.take(cell_indexes))
    texts, non_string_mask = json_syntax.parse_json_values(value_segments, decimal_separator)
    if key_count == 1 and len(cell_indexes) == row_count:
        return [texts], np.array([non_string_mask.any()])
    text_indexes = np.zeros(index_matrix.size, np.int32)
    text_indexes[cell_indexes] = np.arange(len(cell_indexes))
    nullable_indexes = pa.array(text_indexes, mask=~present_mask)
    columns = [texts.take(nullable_indexes.slice(index * row_count, row_count)) for index in range(key_count)]
    return columns, np.bincount(cell_indexes[non_string_mask] // row_count, minlength=key_count) > 0


def _align_columns(batch: pa.RecordBatch, names: list[str]) -> Iterator[pa.RecordBatch]:
    """Yield slices of the spooled `batch` that have all of `names`, with NULL for the keys that it lacks."""
    max_rows = BATCH_CELLS // len(names)
    for offset in range(0, batch.num_rows, max_rows):
        rows = batch.slice(offset, max_rows)
        remaining_columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        nulls = pa.nulls(rows.num_rows, column_types.TEXT)
        columns = {name: remaining_columns.pop(str(index), nulls) for index, name in enumerate(names)}
        yield pa.record_batch(columns | remaining_columns)


def _read_raw_elements(raw_reader: RawRecordReader, rows: pa.RecordBatch) -> list[str]:
    """Return array elements on one line each, without the following comma or bracket, for a retry as JSON Lines."""
    return [text[:-1].strip().replace("\r", " ").replace("\n", " ") for text in raw_reader.read_raw_records(rows)]


def _describe_invalid_record(text: str) -> str:
    """Return the reject reason for `text`, which `find_valid_objects` did not accept."""
    if json_syntax.exceeds_depth(text, _MAX_DIAGNOSED_DEPTH):
        return _INVALID_OBJECT_REASON.format(f"it is malformed, and nested over {_MAX_DIAGNOSED_DEPTH} levels deep")
    try:
        value = json.loads(text.rstrip("\r\n"), parse_int=str)
    except json.JSONDecodeError as error:
        problem = f"{error.msg.removesuffix(' at').lower()} at character {error.pos + 1}"
    else:
        problem = "it has an unpaired surrogate" if isinstance(value, dict) else "it is a scalar or an array"
    return _INVALID_OBJECT_REASON.format(problem)


def _build_no_records_error(file_name: str, spool: Spool) -> SourceError:
    first_reason = next((reason for batch in spool for reason in batch[ERROR_COLUMN].drop_null()), None)
    if not first_reason:
        return EmptyFileError.from_file_name(file_name)
    return SourceError(f"{file_name} has no record: {first_reason}. To ignore lines above an array, use skip.")
