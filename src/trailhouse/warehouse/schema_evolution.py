"""Determines the column changes that let a table hold a load's rows without altering any stored value."""

from dataclasses import dataclass

import pyarrow as pa

from trailhouse.core.column_types import TEXT, widen_type
from trailhouse.core.errors import WarehouseError
from trailhouse.core.identifiers import quote_identifier
from trailhouse.engines.base.warehouse import Warehouse, get_stored_type
from trailhouse.warehouse.table_metadata import TableMetadata


@dataclass(frozen=True)
class SchemaChanges:
    """The changes to a table's columns.

    Attributes:
        added_columns: The columns to add.
        type_changes: For each column to alter, its new SQL type and the expression that converts its values.
        untyped_columns: The new value of the table metadata's list of untyped columns.
    """

    added_columns: list[pa.Field]
    type_changes: dict[str, tuple[str, str]]
    untyped_columns: list[str]


def plan_schema_changes(
    warehouse: Warehouse,
    job: str,
    metadata: TableMetadata,
    stored_schema: pa.Schema,
    incoming_schema: pa.Schema,
) -> SchemaChanges:
    """Return the changes that let the table of `job`, which has `stored_schema`, hold rows of `incoming_schema`."""
    stored_columns = {column.name: column for column in stored_schema}
    added_columns = []
    type_changes = {}
    untyped_columns = list(metadata.untyped_columns)
    for column in incoming_schema:
        stored_column = stored_columns.get(column.name)
        if stored_column is None:
            added_columns.append(column)
            if pa.types.is_null(column.type):
                untyped_columns.append(column.name)
            continue
        if column.name in metadata.adopted_columns or widen_type(stored_column.type, column.type) == stored_column.type:
            continue
        if column.name in untyped_columns:
            untyped_columns.remove(column.name)
        if get_stored_type(column.type) != get_stored_type(stored_column.type):
            sql_type = _choose_sql_type(warehouse, job, stored_column, column.type)
            type_changes[column.name] = (sql_type, _build_conversion(stored_column, sql_type))
    return SchemaChanges(added_columns, type_changes, untyped_columns)


def _choose_sql_type(warehouse: Warehouse, job: str, stored_column: pa.Field, incoming_type: pa.DataType) -> str:
    """Return the SQL type to which `stored_column` can be changed losslessly so that it holds `incoming_type`."""
    if incoming_type == TEXT:
        return get_stored_type(TEXT)
    common_type = widen_type(stored_column.type, incoming_type)
    if common_type is not None and common_type != TEXT:
        return get_stored_type(common_type)
    sql_type = get_stored_type(incoming_type)
    _require_lossless_cast(warehouse, job, stored_column, sql_type)
    return sql_type


def _require_lossless_cast(warehouse: Warehouse, job: str, stored_column: pa.Field, new_type: str) -> None:
    column = quote_identifier(stored_column.name)
    old_type = get_stored_type(stored_column.type)
    try:
        altered_values = warehouse.fetch_all(f"""
            SELECT 1 FROM (
                SELECT {column} FROM {warehouse.names.qualify_public(job)}
                UNION ALL
                SELECT {column} FROM {warehouse.names.qualify_job_table(job, "past")}
            ) v
            WHERE CAST(CAST({column} AS {new_type}) AS {old_type}) <> {column} LIMIT 1
        """)
    except WarehouseError as error:
        cause = str(error).removeprefix(f"{warehouse.label}: ")
    else:
        if not altered_values:
            return
        cause = "some would change"
    raise WarehouseError(
        f"Column {stored_column.name} of {job} is {old_type}, and its stored values do not all fit {new_type} "
        f"({cause}). In the job's columns setting, declare a type that holds both the old and the new values, such as "
        "text."
    )


def _build_conversion(stored_column: pa.Field, sql_type: str) -> str:
    value = f"CAST({quote_identifier(stored_column.name)} AS {sql_type})"
    if sql_type == "text" and pa.types.is_decimal(stored_column.type) and stored_column.type.scale:
        # The trailing zeros come from the column's scale, and not from the source.
        return f"rtrim(rtrim({value}, '0'), '.')"
    return value
