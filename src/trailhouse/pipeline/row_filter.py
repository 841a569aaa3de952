"""A job's `filter`: a SQL predicate that selects the rows to keep. DuckDB evaluates it, whatever the warehouse."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import duckdb
import pyarrow as pa

from trailhouse.core import arrow_sql
from trailhouse.core.embedded_duckdb import get_shared_connection
from trailhouse.core.errors import UsageError
from trailhouse.core.string_arrays import Mask, to_numpy_mask

# The syntax tree nodes, `COLUMNS(...)` and `#1`, that can refer to a column without naming it.
_WILDCARD_NODE_CLASSES = ("STAR", "POSITIONAL_REFERENCE")


@dataclass(frozen=True)
class RowFilter:
    """A predicate that may refer to a column by its warehouse name or by its source name.

    Attributes:
        source_names: The source's name for each column, by warehouse name.
        optional_columns: The columns that are NULL if the rows lack them. Any other missing column is an error.
    """

    predicate: str
    source_names: Mapping[str, str]
    optional_columns: pa.Schema | None = None

    def compute_mask(self, rows: pa.RecordBatch) -> Mask:
        """Return the mask of the `rows` for which the predicate is true."""
        batch = self._build_input_batch(rows)
        try:
            with arrow_sql.register_batches(batch.schema, [batch]) as connection:
                expression = duckdb.SQLExpression(self.predicate)
                result = connection.table("_batches").select(expression).to_arrow_table()
        except duckdb.Error as error:
            raise _build_filter_error(self.predicate, arrow_sql.format_driver_error(error)) from None
        if result.shape != (rows.num_rows, 1) or result.schema.types != [pa.bool_()]:
            raise UsageError(f"The filter {self.predicate} must be true or false for each row, such as amount > 0.")
        return to_numpy_mask(result.column(0).combine_chunks())

    def _build_input_batch(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Return `rows` with the missing optional columns, and with each column also under its source name."""
        columns = {
            field.name: pa.nulls(rows.num_rows, field.type)
            for field in self.optional_columns or ()
            if field.name not in rows.schema.names
        }
        columns |= dict(zip(rows.schema.names, rows.columns, strict=True))
        aliases = {
            source_name.lower(): columns[name]
            for name, source_name in self.source_names.items()
            if source_name and name in columns
        }
        return pa.record_batch(aliases | columns)


def find_filter_columns(predicate: str | None, source_names: Mapping[str, str]) -> set[str]:
    """Return the warehouse names of the columns that `predicate` refers to.

    `source_names` maps each warehouse name to its source name. Raise `UsageError` if `predicate` does not parse.
    """
    if not predicate:
        return set()
    identifiers = _parse_column_identifiers(predicate)
    if identifiers is None:
        return set(source_names)
    return {name for name, source_name in source_names.items() if identifiers & {name.lower(), source_name.lower()}}


@lru_cache(maxsize=256)
def _parse_column_identifiers(predicate: str) -> frozenset[str] | None:
    """Return the lowercase identifiers in the column references of `predicate`, or None if it has a wildcard."""
    with get_shared_connection().cursor() as connection:
        [(serialized,)] = connection.execute("SELECT json_serialize_sql($1)", [f"SELECT {predicate}"]).fetchall()
    syntax_tree = json.loads(serialized)
    if syntax_tree["error"]:
        raise _build_filter_error(predicate, syntax_tree["error_message"])
    identifiers: set[str] = set()
    for node in _walk_syntax_tree(syntax_tree):
        if node.get("class") in _WILDCARD_NODE_CLASSES:
            return None
        if node.get("class") == "COLUMN_REF":
            # Only the binder knows whether `a.b` is a column of a table or a field of a column, so both parts count.
            identifiers.update(part.lower() for part in node["column_names"])
        elif node.get("class") == "FUNCTION":
            # The method call `a.upper()` is parsed as the function `upper` of a schema `a`.
            identifiers.update(part.lower() for part in (node["catalog"], node["schema"]) if part)
    return frozenset(identifiers)


def _walk_syntax_tree(node: object) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        for child in node.values():
            yield from _walk_syntax_tree(child)
    elif isinstance(node, list):
        for child in node:
            yield from _walk_syntax_tree(child)


def _build_filter_error(predicate: str, problem: str) -> UsageError:
    return UsageError(f"The filter {predicate} cannot be applied: {problem}")
