"""Descriptions of a source's tables, columns, indexes and triggers."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from trailhouse.core import column_types
from trailhouse.core.column_types import ColumnType
from trailhouse.core.errors import SourceError

# The `select_template` of a column whose values the driver returns exactly.
NO_CONVERSION = "{}"


class TableName(NamedTuple):
    """The name of a table or view, exactly as the catalog stores it."""

    schema: str | None
    name: str

    @property
    def parts(self) -> tuple[str, ...]:
        """The identifiers of the qualified name."""
        return (self.schema, self.name) if self.schema else (self.name,)


@dataclass(frozen=True)
class SourceColumn:
    """A column of a source table. `sql` is the expression for its value, and `native_type` the engine's type name.

    Where the driver would lose precision, `select_template` makes the server convert the value to text. It is None if
    the type cannot be read exactly.
    """

    source_name: str
    sql: str
    type: ColumnType
    native_type: str = ""
    nullable: bool = True
    select_template: str | None = NO_CONVERSION

    @property
    def select_expression(self) -> str:
        """The expression that selects the column's exact value."""
        return self.build_select_expression(self.sql)

    def build_select_expression(self, expression: str) -> str:
        """Return the SQL that selects the exact value of `expression`, which has this column's type."""
        if self.select_template is None:
            raise SourceError(
                f"The column {self.source_name} has the type {self.native_type}, which cannot be read exactly. "
                "Add it to exclude, or read a view that casts it."
            )
        return self.select_template.format(expression)


@dataclass(frozen=True)
class SourceTable:
    """A table or view of a source. `columns`, `key` and `unique_keys` use warehouse column names.

    `unique_keys` holds the columns of every unique index, the primary key first. `key` is the primary key, else the
    only unique index, else empty.
    """

    display_name: str
    sql: str
    columns: dict[str, SourceColumn]
    key: tuple[str, ...]
    catalog_name: TableName
    unique_keys: tuple[tuple[str, ...], ...]


@dataclass(frozen=True)
class UniqueIndex:
    """A unique index that is neither partial nor on expressions."""

    table: TableName
    column_names: tuple[str, ...]
    primary: bool


class TriggerInfo(NamedTuple):
    """A trigger on one `event`: insert, update or delete. `definition` is empty if this user cannot read it."""

    name: str
    event: str
    definition: str
    enabled: bool = True


def resolve_decimal_type(precision: str | int | None, scale: str | int | None) -> ColumnType:
    """Return `decimal(precision, scale)`, or a type inferred from the values if that size is missing or unsupported."""
    with suppress(ValueError):
        return column_types.parse_type(f"decimal({precision},{scale})")
    return column_types.ANY_NUMBER
