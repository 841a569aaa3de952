"""Reads a table's constraints from DuckDB's catalog."""

from trailhouse.core.identifiers import quote_identifier
from trailhouse.engines.base.warehouse import Constraints, RowConstraint, UniqueConstraint, Warehouse, is_managed_type

_IS_TABLE = "database_name = current_database() AND schema_name = $1 AND lower(table_name) = $2"
_COLUMNS = f"SELECT column_name, data_type, column_default FROM duckdb_columns() WHERE {_IS_TABLE}"
_CONSTRAINTS = f"""
    SELECT constraint_type, constraint_text, constraint_column_names, expression, referenced_table,
           referenced_column_names
    FROM duckdb_constraints() WHERE {_IS_TABLE}
"""
_UNIQUE_INDEXES = f"""
    SELECT index_name, CAST(expressions AS text[]) FROM duckdb_indexes() WHERE is_unique AND {_IS_TABLE}
"""


def read_constraints(warehouse: Warehouse, table_name: str) -> Constraints:
    """Return the constraints of the unquoted public table `table_name`, except foreign keys to the table itself."""
    parameters = (warehouse.names.schema, table_name)
    columns = warehouse.fetch_all(_COLUMNS, *parameters)
    if not columns:
        return Constraints()
    row_constraints = []
    unique_constraints = []
    for row in warehouse.fetch_all(_CONSTRAINTS, *parameters):
        constraint_type, label, column_names, expression, referenced_name, referenced_columns = row
        if constraint_type == "NOT NULL":
            row_constraints.append(RowConstraint.from_not_null(column_names[0]))
        elif constraint_type == "CHECK":
            row_constraints.append(RowConstraint.from_check(label, column_names, expression))
        elif constraint_type != "FOREIGN KEY":
            unique_constraints.append(UniqueConstraint(label, list(map(quote_identifier, column_names))))
        elif referenced_name.lower() != table_name:
            referenced_table = warehouse.names.qualify_public(referenced_name)
            row_constraints.append(
                RowConstraint.from_foreign_key(label, column_names, referenced_table, referenced_columns)
            )
    for index_name, expressions in warehouse.fetch_all(_UNIQUE_INDEXES, *parameters):
        unique_constraints.append(UniqueConstraint(f"the unique index {index_name}", expressions))
    return Constraints(
        row_constraints,
        unique_constraints,
        {name: type_name for name, type_name, _ in columns if not is_managed_type(type_name)},
        frozenset(name for name, _, default in columns if default),
    )
