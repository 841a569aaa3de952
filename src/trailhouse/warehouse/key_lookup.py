"""Builds SQL conditions from the key values that a user gives for a record."""

from collections.abc import Sequence

import pyarrow as pa

from trailhouse.conversion.casts import ConversionTarget, convert_column, convert_to_text
from trailhouse.core.column_types import TEXT, format_sql_type
from trailhouse.core.errors import UsageError
from trailhouse.core.identifiers import quote_identifier, quote_literal
from trailhouse.warehouse.table import JobTable


def get_record_key(table: JobTable) -> list[str]:
    """Return the columns that identify a source record: the table's key, unless a record has many rows."""
    assert table.metadata is not None
    return table.metadata.record_key or table.metadata.key


def build_key_condition(table: JobTable, values: Sequence[object]) -> str:
    """Return a condition that matches the rows whose record key starts with `values`."""
    key = get_record_key(table)
    if not key:
        raise UsageError(f"{table.name} has no key to find a row by. Query {table.name}_history with trailhouse sql.")
    if len(values) > len(key):
        raise UsageError(f"The key of {table.name} is {', '.join(key)}. Give one value for each, in that order.")
    schema = table.schema
    assert schema is not None
    conditions = (_build_column_condition(schema.field(name), value) for name, value in zip(key, values, strict=False))
    return " AND ".join(conditions)


def _build_column_condition(column: pa.Field, value: object) -> str:
    """Return a condition that `column` equals `value`. "NULL" matches NULL, and in a text column also that string."""
    name = quote_identifier(column.name)
    text = str(value)
    if value is None:
        return f"{name} IS NULL"
    if text == "NULL":
        return f"({name} = 'NULL' OR {name} IS NULL)" if column.type == TEXT else f"{name} IS NULL"
    if column.type in (TEXT, pa.null(), pa.binary()):
        return f"{name} = {quote_literal(text)}"
    sql_type = format_sql_type(column.type)
    converted, _ = convert_column(pa.array([text]), ConversionTarget(column.type))
    if converted.null_count:
        raise UsageError(f"{column.name} is {sql_type}, so it cannot be {text!r}. Check the order of the key values.")
    return f"{name} = CAST({quote_literal(convert_to_text(converted)[0].as_py())} AS {sql_type})"
