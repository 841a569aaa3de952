"""Expansion of audit rows into one row per changed field."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from trailhouse.core.batches import BATCH_ROWS, compute_rows_per_batch
from trailhouse.core.string_arrays import Mask, nullify_unselected, to_numpy_mask
from trailhouse.jobs.siebel.columns import AUDIT_LOG, get_column_or_nulls
from trailhouse.siebel.decoder import FIELD_SCHEMA, DecodedLogs, decode_logs

# The Siebel 7 source column for each field column.
_SIEBEL_7_COLUMNS = {"field_name": "field_name", "old_value": "old_val", "new_value": "new_val"}


def decode_row_logs(rows: pa.RecordBatch, *, emit_fields: bool = True) -> DecodedLogs:
    """Decode the logs of the audit `rows`, or only validate them if `emit_fields` is false."""
    return decode_logs(get_column_or_nulls(rows, AUDIT_LOG), _find_modify_rows(rows), emit_fields=emit_fields)


def unpack_fields(
    rows: pa.RecordBatch, schema: pa.Schema, decoded: DecodedLogs | None = None
) -> Iterator[pa.RecordBatch]:
    """Return the fields of the valid audit `rows` in `schema`, whose other columns are copied from `rows`.

    The logs are decoded immediately, unless the caller passes them as `decoded`. The copied columns can be far larger
    than the logs, so they are copied lazily, one output batch at a time.
    """
    decoded = decoded or decode_row_logs(rows)
    fields = _merge_siebel_7_fields(decoded.fields, rows, decoded.log_indexes)
    copied_columns = {
        column.name: get_column_or_nulls(rows, column.name, column.type)
        for column in schema
        if column.name not in FIELD_SCHEMA.names
    }
    bytes_per_row = sum(column.nbytes for column in copied_columns.values()) / max(rows.num_rows, 1)
    batch_size = compute_rows_per_batch(bytes_per_row / 4, 2 * BATCH_ROWS)

    def build_batch(start: int) -> pa.RecordBatch:
        row_indexes = pa.array(decoded.log_indexes[start : start + batch_size])
        field_slice = fields[start : start + batch_size]
        columns = [
            copied_columns[name].take(row_indexes) if name in copied_columns else field_slice[name]
            for name in schema.names
        ]
        return pa.record_batch(columns, schema=schema)

    return map(build_batch, range(0, fields.num_rows, batch_size))


def _find_modify_rows(rows: pa.RecordBatch) -> Mask:
    operations = get_column_or_nulls(rows, "operation_cd").dictionary_encode()
    is_modify = pa.array([name.strip().lower() == "modify" for name in operations.dictionary.to_pylist()], pa.bool_())
    return to_numpy_mask(is_modify.take(operations.indices))


def _merge_siebel_7_fields(
    fields: pa.RecordBatch, rows: pa.RecordBatch, row_indexes: NDArray[np.int32]
) -> pa.RecordBatch:
    """Return `fields` with FIELD_NAME, OLD_VAL and NEW_VAL filled in for each row whose log has no field."""
    siebel_7_columns = {name: get_column_or_nulls(rows, source) for name, source in _SIEBEL_7_COLUMNS.items()}
    if all(values.null_count == rows.num_rows for values in siebel_7_columns.values()):
        return fields
    has_empty_log = fields["field_kind"].is_null()
    columns = dict(zip(fields.schema.names, fields.columns, strict=True))
    for name, values in siebel_7_columns.items():
        non_empty_values = nullify_unselected(values, to_numpy_mask(pc.not_equal(values, "")))
        columns[name] = pc.if_else(has_empty_log, non_empty_values.take(row_indexes), columns[name])
    is_siebel_7_field = pc.and_(has_empty_log, columns["field_name"].is_valid())
    columns["field_kind"] = pc.if_else(is_siebel_7_field, "joined", fields["field_kind"])
    return pa.record_batch(columns, schema=FIELD_SCHEMA)
