"""The decoder from an Arrow array of audit logs to one row per field."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy import pyarrow.compute as pc

lazy from trailhouse.siebel import kernel

FIELD_SCHEMA = pa.schema(
    {
        "field_position": pa.int32(),
        "field_name": pa.string(),
        "field_kind": pa.string(),
        "old_value": pa.string(),
        "new_value": pa.string(),
    }
)

# Indexed by the kernel's field kinds.
_FIELD_KINDS = ["column", "joined", None]
# The smallest field is an empty name and an empty value: 0*0*.
_MIN_BYTES_PER_FIELD = 4
_MAX_BYTES_PER_CHARACTER = 4


@dataclass(frozen=True)
class LogParseError:
    """The reason why a log is invalid. `code` is a reject code, and `offset` counts characters from 0."""

    code: str
    offset: int
    reason: str


@dataclass(frozen=True)
class DecodedLogs:
    """The `fields` of the valid logs in FIELD_SCHEMA, each field's index into the logs, and the errors by log index."""

    fields: pa.RecordBatch
    log_indexes: NDArray[np.int32]
    errors: dict[int, LogParseError]


def decode_logs(
    logs: pa.StringArray, modify_mask: NDArray[np.bool_] | None = None, *, emit_fields: bool = True
) -> DecodedLogs:
    """Decode `logs`, or only validate them if `emit_fields` is false.

    `modify_mask` selects the logs of Modify operations, which must have both old and new values.
    """
    data, offsets = _get_string_buffers(logs)
    if modify_mask is None:
        modify_mask = np.zeros(len(logs), np.bool_)
    # Allocating for the worst case is free, because the operating system commits only the pages that are written.
    max_bytes = int(offsets[-1] - offsets[0]) if emit_fields else 0
    max_rows = max_bytes // _MIN_BYTES_PER_FIELD + len(logs) if emit_fields else 0
    rows = _allocate_columns(max_rows, np.int32)
    text = _allocate_columns(max_bytes, np.uint8)
    text_offsets = _allocate_columns(max_rows + 1, np.int32)
    text_offsets[:, 0] = 0
    scratch = np.empty((2, kernel.SECTION_COUNT), np.int32)
    errors = np.empty((2, len(logs)), np.int32)
    row_count = kernel.decode_buffers(
        data, offsets, modify_mask, emit_fields, scratch, errors, rows, text, text_offsets
    )

    names, old_values, new_values = (
        _build_string_array(text[list_index], text_offsets[list_index, : row_count + 1])
        for list_index in (kernel.FIELD_NAMES, kernel.OLD_VALUES, kernel.NEW_VALUES)
    )
    positions = rows[kernel.ROW_POSITION, :row_count]
    kinds = pa.array(_FIELD_KINDS).take(rows[kernel.ROW_KIND, :row_count])
    fields = pa.record_batch([positions, names, kinds, old_values, new_values], schema=FIELD_SCHEMA)

    parse_errors = {}
    for index in np.flatnonzero(errors[kernel.ERROR_STATUS]).tolist():
        status, error_offset = errors[:, index].tolist()
        log = data[offsets[index] : offsets[index + 1]].tobytes()
        parse_errors[index] = _build_parse_error(status, error_offset, log)
    return DecodedLogs(fields, rows[kernel.ROW_LOG_INDEX, :row_count], parse_errors)


def compute_fingerprints(numbers: pa.Int64Array, texts: pa.StringArray) -> NDArray[np.int64]:
    """Return a 64-bit hash of each pair of a number and a text. The hash is the same in every release."""
    hashes = np.array(pc.fill_null(numbers, 0), np.int64)
    kernel.update_fnv1a_hashes(*_get_string_buffers(texts), hashes.view(np.uint64))
    return hashes


def _allocate_columns[IntegerT: np.integer](length: int, dtype: type[IntegerT]) -> NDArray[IntegerT]:
    """Return an uninitialized array of shape (3, `length`)."""
    # NumPy's allocator would request huge pages, which the operating system must clear in full.
    buffer = pa.allocate_buffer(3 * length * np.dtype(dtype).itemsize)
    return np.frombuffer(buffer, dtype).reshape(3, length)


def _get_string_buffers(strings: pa.StringArray) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """Return the data and the offsets of `strings`, in which a NULL is an empty string."""
    # In Arrow a NULL slot may span bytes, which must not be parsed as a log.
    if strings.null_count:
        strings = pc.fill_null(strings, "")
    _, offset_buffer, data_buffer = strings.buffers()
    data = np.frombuffer(data_buffer or b"", np.uint8)
    offsets = np.frombuffer(offset_buffer or bytes(4), np.int32)[strings.offset : strings.offset + len(strings) + 1]
    # Numba would compile each function twice: for writable and for read-only arrays.
    data.flags.writeable = False
    offsets.flags.writeable = False
    return data, offsets


def _build_string_array(text: NDArray[np.uint8], offsets: NDArray[np.int32]) -> pa.StringArray:
    """Wrap `text` and `offsets` without copying. Empty strings become NULL."""
    validity = np.packbits(offsets[1:] != offsets[:-1], bitorder="little")
    buffers = [pa.py_buffer(array) for array in (validity, offsets, text[: offsets[-1]])]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def _build_parse_error(status: int, offset: int, log: bytes) -> LogParseError:
    reason = {
        kernel.UNEXPECTED_END: "the log ends before its last section does",
        kernel.LIST_MISSING: "the log ends without its list of old or new values",
        kernel.LENGTH_MISSING: "expected a length and a *",
        kernel.SPLITS_CHARACTER: "this length ends in the middle of a character",
        kernel.BAD_HEADER: "expected a section header, such as 2*C1",
        kernel.UNKNOWN_SECTION: "unknown section letter; expected C, N, O, J, L or K",
        kernel.DUPLICATE_SECTION: "duplicate section",
        kernel.VALUE_COUNT_MISMATCH: "this list does not have one value for each field name",
    }[status]
    if status not in (kernel.UNEXPECTED_END, kernel.LIST_MISSING):
        return LogParseError("bad_log", offset, f"at offset {offset}, {reason}")
    if _has_export_truncation_length(log):
        cause = "It was cut at 4,000 characters, where many export tools truncate a CLOB"
    else:
        cause = "It was truncated"
    return LogParseError("cut_short", offset, f"at offset {offset}, {reason}. {cause}: export the complete AUDIT_LOG")


def _has_export_truncation_length(log: bytes) -> bool:
    """Return whether `log` has the length at which export tools truncate, in characters, UTF-16 units or bytes."""
    limit = kernel.EXPORT_TRUNCATION_LENGTH
    text = log.decode(errors="replace")
    if limit in (len(text), len(text.encode("utf-16-le")) // 2):
        return True
    # Truncation by bytes stops before a character that it would split.
    has_multibyte_characters = len(text) < len(log)
    return has_multibyte_characters and 0 <= limit - len(log) < _MAX_BYTES_PER_CHARACTER
