"""The columns of an audit table, and the checks that triggers can always insert into it."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trailhouse.engines.base.source.table import SourceColumn, SourceTable, TableName

USER_COLUMN = "audit_oprid"
TIMESTAMP_COLUMN = "audit_stamp"
ACTION_COLUMN = "audit_actn"
RECORD_NAME_COLUMN = "audit_recname"
_REQUIRED_FIELDS = (USER_COLUMN, TIMESTAMP_COLUMN, ACTION_COLUMN)
_ALL_FIELDS = (*_REQUIRED_FIELDS, RECORD_NAME_COLUMN)


@dataclass(frozen=True)
class AuditSpec:
    """The audit of `base_table` into `audit_table`. With `is_shared`, a new audit table gets AUDIT_RECNAME."""

    base_table: SourceTable
    key_columns: Sequence[SourceColumn]
    audit_table: TableName
    record_name: str
    is_shared: bool


class ColumnConstraints(NamedTuple):
    """A column's constraints on inserts: `required` is NOT NULL without a default, and `generated` accepts no value."""

    required: bool = False
    max_length: int | None = None
    generated: bool = False


@dataclass(frozen=True)
class AuditLayout:
    """The columns that triggers fill in an audit table."""

    # The source name of each audit field, by its constant, such as `USER_COLUMN`.
    field_names: dict[str, str]
    # The base table's column for each audit column that copies one, by the audit column's source name.
    copied_columns: dict[str, SourceColumn]
    # By source name. Empty if the table does not exist yet.
    constraints: Mapping[str, ColumnConstraints]


def plan_new_layout(spec: AuditSpec) -> AuditLayout:
    """Return the layout of an audit table that does not exist yet. Its fields follow the base table's letter case."""
    fields = _ALL_FIELDS if spec.is_shared else _REQUIRED_FIELDS
    is_uppercase = spec.base_table.catalog_name.name.isupper()
    return AuditLayout(
        field_names={field: field.upper() if is_uppercase else field for field in fields},
        copied_columns={column.source_name: column for column in spec.key_columns},
        constraints={},
    )


def derive_existing_layout(
    spec: AuditSpec, audit_table: SourceTable, constraints: Mapping[str, ColumnConstraints]
) -> AuditLayout:
    columns = audit_table.columns
    field_names = {field: columns[field].source_name for field in _ALL_FIELDS if field in columns}
    copied_columns = {}
    for name, column in columns.items():
        is_generated = constraints.get(column.source_name, ColumnConstraints()).generated
        if name in spec.base_table.columns and name not in field_names and not is_generated:
            copied_columns[column.source_name] = spec.base_table.columns[name]
    return AuditLayout(field_names, copied_columns, constraints)


def find_incompatibility(
    spec: AuditSpec, audit_table: SourceTable, layout: AuditLayout, base_constraints: Mapping[str, ColumnConstraints]
) -> str | None:
    """Return why a trigger's insert into the existing `audit_table` could fail, or None if it cannot.

    A failed trigger also fails the application's statement, so such a table must be refused.
    """
    table_name = audit_table.display_name
    missing_names = [field.upper() for field in _REQUIRED_FIELDS if field not in layout.field_names]
    missing_names += [column.source_name for column in spec.key_columns if column not in layout.copied_columns.values()]
    if missing_names:
        return f"the audit table {table_name} lacks {', '.join(missing_names)}"

    filled_names = {*layout.field_names.values(), *layout.copied_columns}
    for key in audit_table.unique_keys:
        if all(audit_table.columns[name].source_name in filled_names for name in key):
            return f"{table_name} has a unique index, which two changes of one row may violate"

    for name, constraints in layout.constraints.items():
        base_column = layout.copied_columns.get(name)
        may_be_null = name not in filled_names or (base_column is not None and base_column.nullable)
        if constraints.required and not constraints.generated and may_be_null:
            return f"{table_name}.{name} is NOT NULL, but a trigger may have no value for it"
        value_length = 0
        if base_column:
            value_length = base_constraints.get(base_column.source_name, ColumnConstraints()).max_length or sys.maxsize
        elif name == layout.field_names.get(RECORD_NAME_COLUMN):
            value_length = len(spec.record_name)
        if constraints.max_length and constraints.max_length < value_length:
            return f"{table_name}.{name} is too short for the values that a trigger would insert"
    return None
