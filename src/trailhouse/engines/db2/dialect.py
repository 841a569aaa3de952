"""Db2's SQL."""

from collections.abc import Sequence
from typing import override

import pyarrow as pa

from trailhouse.core import column_types
from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.base.source import SourceColumn
from trailhouse.engines.base.source.dialect import (
    MAX_PLANNED_IN_LIST_SIZE,
    DigestRowHash,
    SourceDialect,
    format_number_or_text_literal,
)
from trailhouse.engines.db2.catalog import LARGE_OBJECT_TYPES, STRING_TYPES


class Db2Dialect(SourceDialect):
    count_expression = "COUNT_BIG(*)"
    max_in_list_size = MAX_PLANNED_IN_LIST_SIZE

    @override
    def format_literal(self, text: str, type_: pa.DataType) -> str:
        if not column_types.is_date_or_timestamp(type_):
            return format_number_or_text_literal(text, type_)
        type_name = "TIMESTAMP" if " " in text else "DATE"
        return f"{type_name} {quote_literal(text)}"

    @override
    def build_modulo(self, row_hash: str, divisor: int) -> str:
        return f"MOD(BIGINT({row_hash}), {divisor})"

    @override
    def build_row_hash(self, columns: Sequence[SourceColumn]) -> str | None:
        return _ROW_HASH.build_expression(columns)


def _build_hash_input(column: SourceColumn) -> str | None:
    if column.native_type in LARGE_OBJECT_TYPES:
        return None
    value = _build_sha256(column.sql) if column.native_type in STRING_TYPES else f"HEX({column.sql})"
    return f"COALESCE({value}, '-')"


def _build_sha256(expression: str) -> str:
    return f"HEX(HASH({expression}, 2))"


_ROW_HASH = DigestRowHash(
    build_input=_build_hash_input,
    build_digest=lambda inputs: _build_sha256(" || ',' || ".join(inputs)),
    build_number=lambda digest: f"CAST(HASH8({digest}) AS DECIMAL(19,0))",
)
