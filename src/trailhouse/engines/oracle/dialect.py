"""Oracle's SQL."""

from collections.abc import Sequence
from itertools import batched
from typing import override

import pyarrow as pa

from trailhouse.core import column_types
from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.base.source import SourceColumn
from trailhouse.engines.base.source.dialect import (
    MAX_IN_LIST_ITEMS,
    MAX_PLANNED_IN_LIST_SIZE,
    DigestRowHash,
    SourceDialect,
    format_number_or_text_literal,
)

# The year is signed, or a year BC would be read as AD.
DATETIME_FORMAT = "SYYYY-MM-DD HH24:MI:SS"
# Only DBMS_CRYPTO could hash these, and a read-only user is seldom granted it.
_UNHASHABLE_TYPES = ("CLOB", "NCLOB", "LONG", "LONG RAW", "BLOB", "XMLTYPE", "JSON")


class OracleDialect(SourceDialect):
    max_in_list_size = MAX_PLANNED_IN_LIST_SIZE

    @override
    def format_literal(self, text: str, type_: pa.DataType) -> str:
        if not column_types.is_date_or_timestamp(type_):
            return format_number_or_text_literal(text, type_)
        if "." in text:
            return f"TIMESTAMP {quote_literal(text.replace('+', ' +'))}"
        # Comparing a DATE column with a TIMESTAMP would convert the column, so that its index could not be used.
        return f"TO_DATE({quote_literal(text)}, '{DATETIME_FORMAT}')"

    @override
    def build_day_expression(self, cursor_column: SourceColumn) -> str:
        if cursor_column.type.type == column_types.TIMESTAMPTZ:
            return f"TRUNC(SYS_EXTRACT_UTC({cursor_column.sql}))"
        if column_types.is_date_or_timestamp(cursor_column.type.type):
            return f"TRUNC({cursor_column.sql})"
        return f"SUBSTR({cursor_column.sql}, 1, 10)"

    @override
    def build_in_predicate(self, expression: str, numbers: Sequence[int]) -> str:
        build_predicate = super().build_in_predicate
        predicates = [build_predicate(expression, group) for group in batched(numbers, MAX_IN_LIST_ITEMS, strict=False)]
        return f"({' OR '.join(predicates)})"

    @override
    def build_row_hash(self, columns: Sequence[SourceColumn]) -> str | None:
        return _ROW_HASH.build_expression(columns)


def _build_hash_input(column: SourceColumn) -> str | None:
    if column.native_type in _UNHASHABLE_TYPES:
        return None
    is_short = column_types.is_exact_number(column.type.type) or column_types.is_date_or_timestamp(column.type.type)
    return column.select_expression if is_short else _build_sha256(column.select_expression)


def _build_sha256(expression: str) -> str:
    return f"RAWTOHEX(STANDARD_HASH({expression}, 'SHA256'))"


_ROW_HASH = DigestRowHash(
    build_input=_build_hash_input,
    build_digest=lambda inputs: _build_sha256(" || ".join(f"',' || {hash_input}" for hash_input in inputs)),
    build_number=lambda digest: f"TO_NUMBER(SUBSTR({digest}, 1, 15), '{'X' * 15}')",
)
