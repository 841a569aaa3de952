"""Resolution of the user tables and columns that `dimensions` and `labels` name."""

import pyarrow as pa

from trailhouse.core import column_types
from trailhouse.core.errors import UsageError, suggest_choice
from trailhouse.core.identifiers import quote_identifier, strip_word_separators
from trailhouse.siebel.marts.sql_casts import build_date_key
from trailhouse.siebel.marts.view_catalog import ViewCatalog


class TableNotFoundError(Exception):
    """A setting names a table that does not exist. The message identifies the table and the setting."""


class UserTable:
    """The table `configured_name` that `setting` names, in lower case or as written. Raises TableNotFoundError."""

    def __init__(self, catalog: ViewCatalog, setting: str, configured_name: str) -> None:
        self._setting = setting
        self._configured_name = configured_name
        for candidate in dict.fromkeys([configured_name.lower(), configured_name]):
            schema, _, name = candidate.rpartition(".")
            if catalog.is_managed(name, schema):
                continue
            columns = catalog.warehouse.get_schema(name, schema or None)
            if columns is not None:
                self.sql = catalog.names.qualify(schema or catalog.names.schema, name)
                self._columns = columns
                return
        raise TableNotFoundError(f"the table {configured_name} of {setting}")

    def get_column(self, name: str) -> pa.Field:
        """Return the column `name`, or else the first that differs from it only in case and word separators."""
        if name in self._columns.names:
            return self._columns.field(name)
        for column in self._columns:
            if strip_word_separators(column.name) == strip_word_separators(name):
                return column
        raise UsageError(
            f"{self._setting} needs a column {name} in {self._configured_name}, but there is none. "
            f"{suggest_choice(name, self._columns.names)}"
        )

    def cast_column(self, name: str, sql_type: str = "text") -> str:
        return f"CAST({quote_identifier(self.get_column(name).name)} AS {sql_type})"

    def cast_to_timestamp(self, name: str | None) -> str:
        """Return an expression for the column `name` as a timestamp without a zone, or NULL if `name` is None."""
        if name is None:
            return "CAST(NULL AS timestamp)"
        column = self.get_column(name)
        if column_types.is_number(column.type):
            raise UsageError(
                f"{self._setting}: column {name} of {self._configured_name} is numeric. Name a column of dates."
            )
        if column.type == column_types.TIMESTAMPTZ:
            return f"timezone('UTC', {quote_identifier(column.name)})"
        return self.cast_column(name, "timestamp")

    def cast_to_date_key(self, name: str) -> str:
        """Return an expression for the text YYYYMMDD, from a date column or one that holds YYYYMMDD or YYYY-MM-DD."""
        if column_types.is_date_or_timestamp(self.get_column(name).type):
            return f"CAST({build_date_key(self.cast_to_timestamp(name))} AS text)"
        return f"replace({self.cast_column(name)}, '-', '')"
