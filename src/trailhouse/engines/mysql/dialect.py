"""The SQL of MariaDB and MySQL."""

from collections.abc import Sequence
from typing import override

import pyarrow as pa
from pymysql.converters import escape_string

from trailhouse.core import column_types
from trailhouse.engines.base.source import SourceColumn
from trailhouse.engines.base.source.dialect import SourceDialect

_MAX_DECIMAL_SCALE = 30
# Substrings of the names of the large object and spatial types.
_LARGE_TYPE_SUBSTRINGS = ("text", "blob", "json", "geom", "poly", "line", "multi")


class MysqlDialect(SourceDialect):
    identifier_quotes = "``"

    @override
    def format_literal(self, text: str, type_: pa.DataType) -> str:
        literal = f"'{escape_string(text)}'"
        if not column_types.is_exact_number(type_):
            return literal
        # The server would compare text with a number as floats.
        scale = min(len(text.partition(".")[2]), _MAX_DECIMAL_SCALE)
        return f"CAST({literal} AS DECIMAL(65,{scale}))"

    @override
    def build_day_expression(self, cursor_column: SourceColumn) -> str:
        day = super().build_day_expression(cursor_column)
        if column_types.is_date_or_timestamp(cursor_column.type.type):
            return f"CASE WHEN {cursor_column.sql} > 0 THEN {day} END"  # A zero date is read as NULL.
        return day

    @override
    def build_row_hash(self, columns: Sequence[SourceColumn]) -> str:
        inputs = ", ".join(f"IFNULL({_build_hash_input(column)}, '-')" for column in columns)
        return f"CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {inputs}), 256), 15), 16, 10) AS SIGNED)"


def _build_hash_input(column: SourceColumn) -> str:
    """Return the bytes of `column` in hex, which no collation affects."""
    hex_value = f"HEX(CAST({column.sql} AS BINARY))"
    if any(substring in column.native_type for substring in _LARGE_TYPE_SUBSTRINGS):
        # A long value is replaced by its digest, or the concatenation could exceed max_allowed_packet.
        return f"IF(LENGTH({column.sql}) < 256, {hex_value}, CONCAT('#', SHA2({column.sql}, 256)))"
    return hex_value
