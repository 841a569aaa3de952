"""SQL Server's SQL."""

import re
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


class MssqlDialect(SourceDialect):
    identifier_quotes = "[]"
    count_expression = "COUNT_BIG(*)"
    max_in_list_size = MAX_PLANNED_IN_LIST_SIZE

    @override
    def format_literal(self, text: str, type_: pa.DataType) -> str:
        if column_types.is_date_or_timestamp(type_):
            literal = _format_temporal_literal(text)
        else:
            literal = format_number_or_text_literal(text, type_)
            # The prefix is added only if needed, because it can prevent the use of an index on a varchar column.
            if not text.isascii():
                literal = f"N{literal}"
        # A backslash before a line break is a line continuation, which would remove both.
        return re.sub(r"\\(\r?\n)", r"\\\\\1\1", literal)

    @override
    def build_modulo(self, row_hash: str, divisor: int) -> str:
        return f"{row_hash} % {divisor}"

    @override
    def build_in_predicate(self, expression: str, numbers: Sequence[int]) -> str:
        # For a plain list, the server would copy `expression` once for each number.
        rows = ", ".join(f"({number})" for number in numbers)
        return f"{expression} IN (SELECT n FROM (VALUES {rows}) AS listed (n))"

    @override
    def build_row_hash(self, columns: Sequence[SourceColumn]) -> str | None:
        return _ROW_HASH.build_expression(columns)


def _format_temporal_literal(text: str) -> str:
    """Return `text` in one of the two formats that are independent of the session's language.

    The literal is untyped, so that it takes the column's type: as a datetime2, .003 would not equal the datetime that
    it was read from.
    """
    date_part, _, time_part = text.partition(" ")
    if time_part:
        return quote_literal(f"{date_part}T{time_part.replace(' ', '')}")
    return quote_literal(date_part.replace("-", ""))


def _build_hash_input(column: SourceColumn) -> str:
    value = f"CAST({column.select_expression} AS varbinary(max))"
    return f"ISNULL(CAST(DATALENGTH({value}) AS binary(8)) + {value}, 0xFF)"


_ROW_HASH = DigestRowHash(
    build_input=_build_hash_input,
    build_digest=lambda inputs: f"HASHBYTES('SHA2_256', {' + '.join(inputs)})",
    build_number=lambda digest: f"CAST(CAST(SUBSTRING({digest}, 1, 7) AS bigint) AS decimal(19,0))",
)
