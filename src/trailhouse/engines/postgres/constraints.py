"""Reads a table's constraints from PostgreSQL's catalog."""

from trailhouse.engines.base.warehouse import Constraints, RowConstraint, UniqueConstraint, Warehouse, is_managed_type

_COLUMNS = """
    SELECT attname, format_type(atttypid, atttypmod), attnotnull, atthasdef OR attidentity <> ''
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
"""
_CONSTRAINTS = """
    SELECT conname || ', ' || pg_get_constraintdef(oid), pg_get_expr(conbin, conrelid), confrelid::regclass::text,
           ARRAY(SELECT attname::text FROM unnest(conkey) WITH ORDINALITY k (attnum, n)
                 JOIN pg_attribute USING (attnum) WHERE attrelid = conrelid ORDER BY n),
           ARRAY(SELECT attname::text FROM unnest(confkey) WITH ORDINALITY k (attnum, n)
                 JOIN pg_attribute USING (attnum) WHERE attrelid = confrelid ORDER BY n)
    FROM pg_constraint WHERE conrelid = to_regclass($1) AND contype IN ('c', 'f') AND confrelid <> conrelid
"""
_UNIQUE_INDEXES = """
    SELECT 'the unique index ' || indexrelid::regclass::text,
           ARRAY(SELECT pg_get_indexdef(indexrelid, n, false) FROM generate_series(1, indnkeyatts) n),
           coalesce(pg_get_expr(indpred, indrelid), 'true')
    FROM pg_index WHERE indrelid = to_regclass($1) AND indisunique
"""


def read_constraints(warehouse: Warehouse, table_name: str) -> Constraints:
    """Return the constraints of the unquoted public table `table_name`, except foreign keys to the table itself."""
    table = warehouse.names.qualify_public(table_name)
    columns = warehouse.fetch_all(_COLUMNS, table)
    row_constraints = [RowConstraint.from_not_null(name) for name, _, is_not_null, _ in columns if is_not_null]
    for row in warehouse.fetch_all(_CONSTRAINTS, table):
        label, check_expression, referenced_table, column_names, referenced_columns = row
        if check_expression:
            row_constraints.append(RowConstraint.from_check(label, column_names, check_expression))
        else:
            row_constraints.append(
                RowConstraint.from_foreign_key(label, column_names, referenced_table, referenced_columns)
            )
    return Constraints(
        row_constraints,
        [UniqueConstraint(*row) for row in warehouse.fetch_all(_UNIQUE_INDEXES, table)],
        {name: type_name for name, type_name, _, _ in columns if not is_managed_type(type_name)},
        frozenset(name for name, _, _, has_default in columns if has_default),
    )
