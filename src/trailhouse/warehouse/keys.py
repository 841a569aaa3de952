"""SQL expressions and checks for row keys. A NULL in a key matches NULL."""

from collections.abc import Collection, Sequence

lazy import numpy as np
lazy import pyarrow as pa

from trailhouse.core.identifiers import quote_identifier, quote_identifiers, quote_literal
from trailhouse.engines.base.warehouse import Warehouse
lazy from trailhouse.core.spool import Spool

_MAX_BITMAP_BYTES = 64 << 20


def find_null_columns(warehouse: Warehouse, columns: Sequence[str], from_clause: str) -> frozenset[str]:
    """Return those of `columns` that contain a NULL in the rows of `from_clause`."""
    tests = ", ".join(f"count({quote_identifier(name)}) < count(*)" for name in columns)
    [results] = warehouse.fetch_all(f"SELECT {tests} FROM {from_clause}")
    return frozenset(name for name, has_nulls in zip(columns, results, strict=True) if has_nulls)


def build_key_equality(
    warehouse: Warehouse, key: Sequence[str], left: str, right: str, null_columns: Collection[str]
) -> str:
    """Return a condition that the rows with the aliases `left` and `right` have the same key.

    Only `null_columns` get a null-safe comparison, because plain equality can use an index.
    """
    conditions = []
    for name in key:
        left_value = f"{left}.{quote_identifier(name)}"
        right_value = f"{right}.{quote_identifier(name)}"
        if name in null_columns:
            conditions.append(warehouse.build_null_safe_equals(left_value, right_value))
        else:
            conditions.append(f"{left_value} = {right_value}")
    return " AND ".join(conditions)


def build_key_match(warehouse: Warehouse, key: Sequence[str], left: str, right: str, from_clause: str) -> str:
    """Return `build_key_equality` for a join that has `from_clause` on one side, which is queried for NULLs."""
    return build_key_equality(warehouse, key, left, right, find_null_columns(warehouse, key, from_clause))


def build_key_description(key: Sequence[str], alias: str) -> str:
    """Return an expression that formats the key of row `alias` as text: setid = SHARE, effdt = NULL."""
    parts = []
    for index, name in enumerate(key):
        separator = ", " if index else ""
        parts.append(quote_literal(f"{separator}{name} = "))
        parts.append(f"coalesce(CAST({alias}.{quote_identifier(name)} AS text), 'NULL')")
    return build_concatenation(parts)


def build_concatenation(expressions: Sequence[str]) -> str:
    """Concatenate `expressions` as a balanced tree, since a chain of hundreds exceeds a SQL parser's depth limit."""
    if len(expressions) == 1:
        return expressions[0]
    middle = len(expressions) // 2
    return f"({build_concatenation(expressions[:middle])} || {build_concatenation(expressions[middle:])})"


def find_duplicate_key(warehouse: Warehouse, key: Sequence[str], from_clause: str) -> str | None:
    """Return the description of a key that occurs more than once in the rows of `from_clause`, or None."""
    columns = quote_identifiers(key)
    duplicates = f"SELECT {columns} FROM {from_clause} GROUP BY {columns} HAVING count(*) > 1 LIMIT 1"
    rows = warehouse.fetch_all(f"SELECT {build_key_description(key, 'r')} FROM ({duplicates}) r")
    return rows[0][0] if rows else None


def is_dense_unique_sequence(batches: Spool, key: Sequence[str]) -> bool:
    """Return whether the first key column holds unique integers in a narrow range.

    A bitmap proves that much faster than `find_duplicate_key`. False does not mean that there are duplicates.
    """
    if not key:
        return False
    bounds: list[int] = []
    for batch in batches:
        column = batch[key[0]]
        if not pa.types.is_integer(column.type) or column.null_count:
            return False
        values = column.to_numpy()
        bounds += [int(values.min()), int(values.max())]
    if not bounds:
        return False
    minimum = min(bounds)
    range_size = max(bounds) - minimum + 1
    if range_size > _MAX_BITMAP_BYTES:
        return False
    is_present = np.zeros(range_size, np.bool_)
    for batch in batches:
        is_present[batch[key[0]].to_numpy().astype(np.int64) - minimum] = True
    return int(np.count_nonzero(is_present)) == batches.num_rows
