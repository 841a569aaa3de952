"""PostgreSQL's row hash."""

from collections.abc import Sequence
from typing import override

import pyarrow as pa

from trailhouse.engines.base.source import SourceColumn
from trailhouse.engines.base.source.dialect import SourceDialect

# The server's hash functions are designed for joins, so some distinct values collide: they ignore a number's sign,
# fold the halves of a bigint together, and follow the collation. These expressions avoid all three.
_TEXT_HASH = 'hashtextextended(({0})::text COLLATE "C", {seed})'
_DECIMAL_HASH = "hashint4extended(({0} < 0)::int, hash_numeric_extended({0}, {seed}))"
_HASHES_BY_TYPE = {
    "bool": "hashint4extended({0}::int, {seed})",
    "date": "CASE WHEN isfinite({0}) THEN hashint4extended({0} - DATE 'epoch', {seed}) ELSE " + _TEXT_HASH + " END",
    "int2": "hashint2extended({0}, {seed})",
    "int4": "hashint4extended({0}, {seed})",
    "int8": "hashint8extended({0}, ({0} >> 32) # {seed})",
    "timestamp": "timestamp_hash_extended({0}, {seed})",
    "uuid": "uuid_hash_extended({0}, {seed})",
}
# SQL can hash these types only as fields of a record, which is slow to build.
_RECORD_FIELDS_BY_TYPE = {
    **dict.fromkeys(["time", "timestamptz", "bytea"], "{0}"),
    "numeric": "numeric_send({0})",
    "float4": "float4send({0})",
    "float8": "float8send({0})",
    "bpchar": "bpcharsend({0})",
}


class PostgresDialect(SourceDialect):
    @override
    def build_row_hash(self, columns: Sequence[SourceColumn]) -> str:
        hashes = []
        record_fields = []
        for position, column in enumerate(columns, 1):
            is_decimal = pa.types.is_decimal(column.type.type)
            if column.native_type in _RECORD_FIELDS_BY_TYPE and not is_decimal:
                record_fields.append(_RECORD_FIELDS_BY_TYPE[column.native_type].format(column.sql))
            else:
                template = _DECIMAL_HASH if is_decimal else _HASHES_BY_TYPE.get(column.native_type, _TEXT_HASH)
                hashes.append(f"coalesce({template.format(column.sql, seed=position << 32)}, 0)")
        if record_fields:
            # The seed is not 0, because some values hash to the seed and NULL hashes to 0.
            hashes.append(f"hash_record_extended(ROW({', '.join(record_fields)}), 1)")
        # Without this final hash, swapping values between two rows might not change the sum of their hashes.
        return f"hashint4extended(0, {' # '.join(hashes)})"
