"""Creates the indexes of a PostgreSQL warehouse. Each is named `trailhouse_<hash of table>_<hash of columns>`."""

import zlib
from collections.abc import Sequence

from trailhouse.core.identifiers import quote_identifier, quote_identifiers
from trailhouse.engines.base.warehouse import Warehouse

# The server's limit on the columns of an index.
_MAX_INDEX_COLUMNS = 32
_TEXT_COLUMNS = """
    SELECT attname FROM pg_attribute WHERE attrelid = to_regclass($1) AND atttypid = ANY ('{text,varchar}'::regtype[])
"""
_MATCHING_INDEXES = """
    SELECT FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = to_regclass($1) AND relname ~ $2
"""


def create_btree_index(warehouse: Warehouse, table: str, columns: Sequence[str]) -> None:
    if _has_index(warehouse, table, columns):
        return
    # Indexing text bytewise is several times faster than indexing it in a collation.
    text_columns = {column for (column,) in warehouse.fetch_all(_TEXT_COLUMNS, table)}
    key = ", ".join(
        quote_identifier(column) + (" text_pattern_ops" if column in text_columns else "")
        for column in columns[:_MAX_INDEX_COLUMNS]
    )
    warehouse.execute(f"CREATE INDEX {_format_index_name(table, columns)} ON {table} ({key})")
    warehouse.analyze_table(table)


def create_brin_index(warehouse: Warehouse, table: str, columns: Sequence[str]) -> None:
    if not _has_index(warehouse, table, columns):
        name = _format_index_name(table, columns)
        warehouse.execute(f"CREATE INDEX {name} ON {table} USING brin ({quote_identifiers(columns)})")


def _has_index(warehouse: Warehouse, table: str, columns: Sequence[str]) -> bool:
    # The table's hash only makes the name unique. It is ignored here, because it depends on how `table` was qualified.
    name_pattern = f"^trailhouse_[0-9a-f]{{8}}_{_hash_text(quote_identifiers(columns))}$"
    return bool(warehouse.fetch_all(_MATCHING_INDEXES, table, name_pattern))


def _format_index_name(table: str, columns: Sequence[str]) -> str:
    return f"trailhouse_{_hash_text(table)}_{_hash_text(quote_identifiers(columns))}"


def _hash_text(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"
