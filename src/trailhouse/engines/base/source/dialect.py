"""The SQL expressions that jobs send to a source."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import ClassVar

import pyarrow as pa

from trailhouse.core import column_types, identifiers
from trailhouse.engines.base.source.table import SourceColumn

# The longest literal list that every engine accepts after IN.
MAX_IN_LIST_ITEMS = 1000
# Oracle, SQL Server and Db2 plan a longer `build_in_predicate` slowly, or fail to plan it.
MAX_PLANNED_IN_LIST_SIZE = 5000

_NUMBER_PATTERN = re.compile(r"-?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
# The concatenated inputs of one digest must stay under 4,000 bytes.
_MAX_INPUTS_PER_DIGEST = 25


class SourceDialect:
    """Standard SQL. An engine overrides only what differs. No method uses a connection."""

    # The opening and the closing character.
    identifier_quotes: ClassVar[str] = '""'
    # It must not overflow, whatever the number of rows.
    count_expression: ClassVar[str] = "count(*)"
    # The maximum length of `numbers` in `build_in_predicate`.
    max_in_list_size: ClassVar[int] = sys.maxsize

    def quote_identifier(self, *parts: str) -> str:
        return identifiers.quote_identifier(*parts, quotes=self.identifier_quotes)

    def format_literal(self, text: str, type_: pa.DataType) -> str:
        """Return a literal to compare with a column of `type_`. `text` is a value read from such a column."""
        return identifiers.quote_literal(text)

    def format_text_literal(self, text: str) -> str:
        return self.format_literal(text, column_types.TEXT)

    def build_day_expression(self, cursor_column: SourceColumn) -> str:
        """Return an expression that groups cursor values by about one day, and is NULL for NULL."""
        type_name = "DATE" if column_types.is_date_or_timestamp(cursor_column.type.type) else "CHAR(10)"
        return f"CAST({cursor_column.sql} AS {type_name})"

    def build_row_hash(self, columns: Sequence[SourceColumn]) -> str | None:
        """Return an expression that hashes `columns` to an integer in bigint range, or None if there is none.

        Changing any value must change the hash, and swapping values between rows must change the sum of the hashes.
        The values are stored in warehouses, so they must stay the same between releases.
        """
        return None

    def build_modulo(self, row_hash: str, divisor: int) -> str:
        """Return the remainder of `row_hash` divided by `divisor`, with the sign of `row_hash`."""
        return f"MOD({row_hash}, {divisor})"

    def build_in_predicate(self, expression: str, numbers: Sequence[int]) -> str:
        return f"{expression} IN ({', '.join(map(str, numbers))})"


def format_number_or_text_literal(text: str, type_: pa.DataType) -> str:
    """Return `text` unquoted if it is a number and `type_` is numeric, and quoted otherwise."""
    if column_types.is_number(type_) and _NUMBER_PATTERN.fullmatch(text):
        return text
    return identifiers.quote_literal(text)


@dataclass(frozen=True, kw_only=True)
class DigestRowHash:
    """A row hash built from a digest function whose input length is limited."""

    # Returns a column's value as an input of a digest, or None if it cannot be one. Distinct values must give
    # distinct inputs, whatever the collation.
    build_input: Callable[[SourceColumn], str | None]
    # The result is never NULL, and is itself a valid input.
    build_digest: Callable[[Sequence[str]], str]
    # Converts part of a digest to a number in bigint range, whose type can hold any sum.
    build_number: Callable[[str], str]

    def build_expression(self, columns: Sequence[SourceColumn]) -> str | None:
        """Return the hash of `columns`, or None if one of them cannot be hashed."""
        inputs = []
        for column in columns:
            hash_input = self.build_input(column) if column.select_template else None
            if hash_input is None:
                return None
            inputs.append(hash_input)
        while len(inputs) > _MAX_INPUTS_PER_DIGEST:
            inputs = [self.build_digest(group) for group in batched(inputs, _MAX_INPUTS_PER_DIGEST, strict=False)]
        return self.build_number(self.build_digest(inputs))
