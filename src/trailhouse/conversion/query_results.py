"""Conversion of a query result that was transferred as text back to its column types."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from trailhouse.conversion import numbers
from trailhouse.conversion.casts import ConversionTarget, convert_column
from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.core.rows import Rows
from trailhouse.core.spool import Spool
from trailhouse.core.string_arrays import compute_shapes


class ColumnConversionError(Exception):
    """A value that the type of the column at `column_index` cannot hold."""

    def __init__(self, column_index: int) -> None:
        self.column_index = column_index


def convert_query_result(columns: Sequence[tuple[str, ColumnType]], batches: Iterable[pa.RecordBatch]) -> Rows:
    """Convert the text in `batches` to the types of `columns`.

    A column stays text if Arrow cannot hold one of its values, such as an infinite date or a number of 50 digits.
    """
    names = [name for name, _ in columns]
    with Spool(batches) as spool:
        types = [
            _infer_decimal_type(spool, index, column_type.type) if column_type.can_widen else column_type.type
            for index, (_, column_type) in enumerate(columns)
        ]
        while True:
            schema = pa.schema(list(zip(names, types, strict=True)))
            try:
                return Rows(schema, (convert_batch_to_schema(batch, schema) for batch in spool))
            except ColumnConversionError as error:
                types[error.column_index] = column_types.TEXT


def convert_batch_to_schema(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Convert `batch` to `schema`. Raise ColumnConversionError if a column other than text has an invalid value."""
    columns = []
    for index, type_ in enumerate(schema.types):
        values, invalid_mask = convert_column(batch.column(index), ConversionTarget(type_))
        if invalid_mask is not None and type_ != column_types.TEXT:
            raise ColumnConversionError(index)
        columns.append(values)
    return pa.record_batch(columns, schema=schema)


def _infer_decimal_type(spool: Spool, column_index: int, default_type: pa.DataType) -> pa.DataType:
    """Return a type that holds every number in the column at `column_index`, or `default_type` if it has none."""
    shapes = {shape for batch in spool for shape in compute_shapes(batch.column(column_index)).distinct_shapes}
    number_shapes = [number for shape in shapes if (number := numbers.parse_number_shape(shape, "."))]
    if not number_shapes:
        return default_type
    integer_digits = max(number.integer_digits for number in number_shapes)
    return column_types.choose_decimal_type(integer_digits, max(number.scale for number in number_shapes))
