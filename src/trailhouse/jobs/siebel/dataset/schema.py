"""The schema of a dataset, which is the one that the job's table would have. Every file has all of its columns."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from trailhouse.conversion.casts import ConversionTarget, convert_column
from trailhouse.core.column_types import TEXT, format_sql_type, parse_type, widen_type
from trailhouse.core.errors import WarehouseError
from trailhouse.jobs.siebel.columns import get_column_or_nulls

_MANAGED_COLUMNS = ("_row_id", "audit_sid", "_replaces")
# The stored type of a column that has held only NULL.
_NULL_TYPE_NAME = "null"


def widen_schema(stored: pa.Schema, incoming: pa.Schema) -> pa.Schema:
    """Return `stored` extended to hold `incoming`. A type changes its family only if the job's `columns` says so."""
    types = dict(zip(stored.names, stored.types, strict=True))
    for column in incoming:
        types[column.name] = widen_type(types.get(column.name, pa.null()), column.type) or column.type
    return pa.schema(types)


def has_type_conflict(planned: pa.Schema, current: pa.Schema, incoming: pa.Schema) -> bool:
    """Return whether `incoming`, which was read for the schema `planned`, conflicts with its evolution `current`."""
    changed_columns = [column for column in current if column not in planned and column.name in incoming.names]
    return any(widen_type(column.type, incoming.field(column.name).type) is None for column in changed_columns)


def unify_schemas(schemas: Iterable[pa.Schema]) -> pa.Schema:
    """Return one schema for the ranges of a table. A column whose types are of different families becomes text."""
    types: dict[str, pa.DataType] = {}
    for schema in schemas:
        for column in schema:
            types[column.name] = widen_type(types.get(column.name, pa.null()), column.type) or TEXT
    return pa.schema(types)


def build_file_schema(schema: pa.Schema) -> pa.Schema:
    """Return the schema of the Parquet files. A column that has held only NULL is text until it has a value."""
    types = {column.name: TEXT if pa.types.is_null(column.type) else column.type for column in schema}
    return pa.schema(types | dict.fromkeys(_MANAGED_COLUMNS, pa.int64()))


def conform_batch(rows: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Return `rows` converted to `schema`, with NULL in the columns that they lack."""
    arrays = []
    for column in schema:
        values = get_column_or_nulls(rows, column.name, column.type)
        if values.type != column.type:
            values, invalid_mask = convert_column(values, ConversionTarget(column.type))
            if invalid_mask is not None:
                raise WarehouseError(
                    f"The values of column {column.name} do not all fit {format_sql_type(column.type)}. In columns, "
                    "declare a type that holds both the old and the new values, such as text."
                )
        arrays.append(values)
    return pa.record_batch(arrays, schema=schema)


def serialize_schema(schema: pa.Schema) -> dict[str, str]:
    return {
        column.name: _NULL_TYPE_NAME if pa.types.is_null(column.type) else format_sql_type(column.type)
        for column in schema
    }


def parse_schema(sql_types: Mapping[str, str]) -> pa.Schema:
    return pa.schema(
        (name, pa.null() if sql_type == _NULL_TYPE_NAME else parse_type(sql_type).type)
        for name, sql_type in sql_types.items()
    )
