"""Checksums of groups of source rows, computed by the source if it can hash, and locally otherwise."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from trailhouse.conversion.casts import convert_to_text
from trailhouse.core import column_types
from trailhouse.engines.base.source import SourceColumn, SourceDatabase, SourceTable
from trailhouse.state.checksum import Checksum
from trailhouse.warehouse.keys import build_concatenation
lazy from trailhouse.core import arrow_sql

# Row hashes are stored. Increase this when the local hash or an engine's `build_row_hash` gives other values.
ROW_HASH_VERSION = 1


def compute_checksums(
    source: SourceDatabase,
    table: SourceTable,
    hashed_columns: Sequence[SourceColumn],
    groups: Sequence[str],
    condition: str | None,
) -> Iterator[pa.RecordBatch]:
    """Yield, as text, the values of the expressions `groups`, and each group's row count and sum of hashes."""
    from_clause = f"FROM {table.sql} WHERE {condition}" if condition else f"FROM {table.sql}"
    row_hash = source.build_row_hash(hashed_columns)
    if row_hash is None:
        return _compute_checksums_locally(source, hashed_columns, groups, from_clause)
    if not groups:
        return source.stream_query([source.count_expression, f"coalesce(sum({row_hash}), 0)"], from_clause)
    # A query planner estimates as many groups as rows for a hash of a key, and then aggregates neither in parallel nor
    # in memory. It has no estimate for the columns of a union, so this one has a second, empty branch.
    group_names = _name_columns("g", len(groups))
    select_list = ", ".join(
        f"{expression} AS {name}" for expression, name in zip([*groups, row_hash], [*group_names, "h"], strict=True)
    )
    rows = f"SELECT {select_list} {from_clause} UNION ALL SELECT {select_list} FROM {table.sql} WHERE 1 = 0"
    return source.stream_query(
        [*group_names, source.count_expression, "sum(h)"], f"FROM ({rows}) hashed GROUP BY {', '.join(group_names)}"
    )


def iterate_checksums(
    source: SourceDatabase,
    table: SourceTable,
    hashed_columns: Sequence[SourceColumn],
    groups: Sequence[str],
    condition: str | None,
) -> Iterator[tuple[list[str | None], Checksum]]:
    """Yield the result of `compute_checksums` as each group's values and checksum. Use it for few groups only."""
    for batch in compute_checksums(source, table, hashed_columns, groups, condition):
        columns = [convert_to_text(column, errors="replace").to_pylist() for column in batch.columns]
        for *group_values, row_count, hash_sum in zip(*columns, strict=True):
            yield group_values, Checksum(int(row_count), int(hash_sum) % 2**64)


def hash_rows_locally(columns: Sequence[pa.Array]) -> pa.Int64Array:
    """Return the hash that `compute_checksums` uses for each row of a source that cannot hash.

    `columns` must hold the values as the source sent them.
    """
    names = _name_columns("c", len(columns))
    batch = pa.record_batch([column.cast(pa.binary()) for column in columns], names)
    with arrow_sql.register_batches(batch.schema, [batch]) as connection:
        hashes = connection.sql(f"SELECT {_build_local_hash(names)} FROM _batches").to_arrow_table()
    return hashes.column(0).combine_chunks()


def _compute_checksums_locally(
    source: SourceDatabase, hashed_columns: Sequence[SourceColumn], groups: Sequence[str], from_clause: str
) -> Iterator[pa.RecordBatch]:
    group_names = _name_columns("g", len(groups))
    value_names = _name_columns("c", len(hashed_columns))
    schema = pa.schema(dict.fromkeys(group_names, column_types.TEXT) | dict.fromkeys(value_names, pa.binary()))
    binary_indexes = {
        index for index, column in enumerate(hashed_columns, len(groups)) if column.type.type == pa.binary()
    }
    expressions = [*groups, *(column.select_expression for column in hashed_columns)]
    source_batches = source.stream_query(expressions, from_clause, binary_indexes)
    batches = (batch.rename_columns(schema.names).cast(schema) for batch in source_batches)
    select_list = ", ".join([*group_names, "count(*)", f"coalesce(sum({_build_local_hash(value_names)}), 0)"])
    with arrow_sql.register_batches(schema, batches) as connection:
        checksums = connection.sql(f"SELECT {select_list} FROM _batches GROUP BY ALL").to_arrow_table()
    for batch in checksums.to_batches():
        yield pa.record_batch([convert_to_text(column) for column in batch.columns], batch.schema.names)


def _build_local_hash(blob_columns: Sequence[str]) -> str:
    """Return DuckDB SQL for the first 60 bits of the MD5 of a row.

    The row is the concatenation of its values, each encoded as `<decimal length>:<bytes>`, or as `N` if it is NULL.
    """
    values = [f"coalesce(encode(octet_length({name}) || ':') || {name}, encode('N'))" for name in blob_columns]
    return f"CAST('0x' || left(md5({build_concatenation(values)}), 15) AS bigint)"


def _name_columns(prefix: str, count: int) -> list[str]:
    return [f"{prefix}{index}" for index in range(count)]
