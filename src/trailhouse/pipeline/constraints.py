"""The stage that rejects the rows which the constraints of a user's table would refuse.

A database stops at the first such row, and DuckDB has no savepoint to resume from. The constraints are therefore read
from the catalog and evaluated as queries, which cost the same whether or not a row violates them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from trailhouse.conversion.plan import RecordError
from trailhouse.conversion.record_stream import format_source_keys
from trailhouse.core.identifiers import quote_identifier
from trailhouse.core.spool import Spool
from trailhouse.engines.base.warehouse import Constraints, UniqueConstraint, get_stored_type
from trailhouse.pipeline.accounting import record_late_rejects
from trailhouse.pipeline.batch import ProcessedBatch, filter_rows
from trailhouse.pipeline.row_pipeline import RowPipeline
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.table import is_managed_column

# The rows to check, numbered from 0 in the column `_row_index`.
_CANDIDATES_TABLE = "_candidates"
_ROW_INDEX_FIELD = pa.field("_row_index", pa.int64())


def reject_constraint_violations[DetailsT](
    load: Load, pipeline: RowPipeline, batches: Iterable[ProcessedBatch[DetailsT]], constraints: Constraints
) -> Iterator[pa.RecordBatch]:
    """Return the accepted rows of `batches` that satisfy `constraints`. The others are rejected during iteration.

    This consumes `batches` and checks them against the current table before it returns, so that the result can be
    passed to a write on the same connection.
    """
    accepted_rows = Spool()
    source_rows = Spool()

    def spool_candidates() -> Iterator[pa.RecordBatch]:
        for batch in batches:
            first_index = accepted_rows.num_rows
            accepted_rows.add_batch(batch.accepted_rows)
            source_rows.add_batch(filter_rows(batch.source_batch, batch.accepted_mask))
            row_indexes = pa.array(np.arange(first_index, accepted_rows.num_rows))
            yield batch.accepted_rows.append_column(_ROW_INDEX_FIELD, row_indexes)

    with load.warehouse.stage_batches(_CANDIDATES_TABLE, pipeline.schema.append(_ROW_INDEX_FIELD), spool_candidates()):
        violations = _ConstraintChecker(load, constraints, pipeline.schema).find_violations()
    load.metadata.rejected_by_database = len(violations)
    return _remove_violations(load, pipeline, violations, accepted_rows, source_rows)


def _remove_violations(
    load: Load, pipeline: RowPipeline, violations: dict[int, str], accepted_rows: Spool, source_rows: Spool
) -> Iterator[pa.RecordBatch]:
    assert load.table.metadata is not None
    is_violation = np.zeros(accepted_rows.num_rows, np.bool_)
    is_violation[list(violations)] = True
    offset = 0
    with accepted_rows, source_rows:
        for rows, source_batch in zip(accepted_rows, source_rows, strict=True):
            violation_mask = is_violation[offset : offset + rows.num_rows]
            if violation_mask.any():
                errors = [
                    RecordError("constraint", f"table {load.name} refuses the record: {violations[index]}. Correct it")
                    for index in (offset + np.flatnonzero(violation_mask)).tolist()
                ]
                rejected_rows = source_batch.filter(violation_mask)
                source_keys = format_source_keys(rejected_rows, load.table.metadata.key)
                record_late_rejects(load, pipeline.build_rejects(rejected_rows, errors, source_keys))
            offset += rows.num_rows
            yield filter_rows(rows, ~violation_mask)


class _ConstraintChecker:
    """The evaluation of `constraints` for the candidate rows, which have the columns of `schema`."""

    def __init__(self, load: Load, constraints: Constraints, schema: pa.Schema) -> None:
        self._load = load
        self._constraints = constraints
        self._schema = schema
        self._stored_values = self._build_stored_values()
        columns = ", ".join(f"{value} AS {quote_identifier(name)}" for name, value in self._stored_values.items())
        self._stored_candidates = f"(SELECT {columns}, _row_index FROM {_CANDIDATES_TABLE})"
        self._violations: dict[int, str] = {}

    def find_violations(self) -> dict[int, str]:
        """Return the first violation of each row that has one, by row index."""
        self._check_types()
        self._check_rules()
        for unique in self._constraints.uniques:
            self._check_unique_against_table(unique)
        self._check_unique_among_candidates()
        return self._violations

    def _build_stored_values(self) -> dict[str, str]:
        """Return, for each column of the table, an expression for the value that a candidate would store in it."""
        assert self._load.table.schema is not None
        values = {}
        for field in self._load.table.schema:
            null_value = f"CAST(NULL AS {get_stored_type(field.type)})"
            values[field.name] = quote_identifier(field.name) if field.name in self._schema.names else null_value
        for name, sql_type in self._constraints.types.items():
            value = quote_identifier(name) if name in self._schema.names else "NULL"
            values[name] = self._load.warehouse.build_try_cast(value, sql_type)
        source_values = {name: value for name, value in values.items() if not is_managed_column(name)}
        return source_values | {"audit_sid": str(self._load.audit_sid), "_row_id": "-1 - _row_index"}

    def _check_types(self) -> None:
        for field in self._schema:
            sql_type = self._constraints.types.get(field.name)
            if sql_type is None:
                continue
            column = quote_identifier(field.name)
            stored_value = self._stored_values[field.name]
            if field.type != pa.string():
                is_altered = f"{stored_value} <> {column}"
            elif "char" in sql_type:
                is_altered = f"length(rtrim({column})) > length({stored_value})"
            else:
                # A type such as uuid may normalize text, but only a type with a length truncates it.
                is_altered = "false"
            query = f"""
                SELECT _row_index FROM {_CANDIDATES_TABLE}
                WHERE {column} IS NOT NULL AND ({stored_value} IS NULL OR {is_altered})
            """
            self._add_violations(query, f"column {field.name} does not fit its type {sql_type}")

    def _check_rules(self) -> None:
        # The value that a default gives is unknown, so a rule on such a column is left to the database.
        defaulted_columns = self._constraints.defaulted - set(self._schema.names)
        for rule in self._constraints.rules:
            if defaulted_columns.isdisjoint(rule.columns):
                query = f"SELECT _row_index FROM {self._stored_candidates} s WHERE {rule.violation_condition}"
                self._add_violations(query, f"it violates {rule.label}")

    def _check_unique_against_table(self, unique: UniqueConstraint) -> None:
        candidates = self._build_unique_values_query(unique, self._stored_candidates, "_row_index")
        current_rows = self._build_unique_values_query(unique, self._load.table.current, "0")
        same_key = " AND ".join(f"c.key_{index} IS NOT DISTINCT FROM o.key_{index}" for index in range(len(self._key)))
        # A candidate does not conflict with the row that it replaces.
        query = f"""
            SELECT c.row_index FROM ({candidates}) c JOIN ({current_rows}) o ON {_build_value_match(unique)}
            WHERE NOT ({same_key or "false"})
        """
        self._add_violations(query, f"it violates {unique.label}, because the table already has this value")

    def _check_unique_among_candidates(self) -> None:
        """Of the candidates that share a unique value, keep the first that has no other violation."""
        # A group of duplicates is identified by its constraint's label and its lowest row index.
        groups_by_row: dict[int, list[tuple[str, int]]] = defaultdict(list)
        for unique in self._constraints.uniques:
            candidates = self._build_unique_values_query(unique, self._stored_candidates, "_row_index")
            values = ", ".join(f"value_{index}" for index in range(len(unique.expressions)))
            query = f"""
                SELECT c.row_index, o.first_index FROM ({candidates}) c JOIN (
                    SELECT {values}, min(row_index) AS first_index FROM ({candidates}) g
                    GROUP BY {values} HAVING count(*) > 1
                ) o ON {_build_value_match(unique)}
            """
            for row_index, first_index in self._stream_rows(query):
                groups_by_row[row_index].append((unique.label, first_index))
        occupied_groups: set[tuple[str, int]] = set()
        for row_index in sorted(groups_by_row.keys() - self._violations.keys()):
            if conflicts := occupied_groups.intersection(groups_by_row[row_index]):
                label, _ = min(conflicts)
                self._violations[row_index] = f"it violates {label}, because an earlier record has the same value"
            else:
                occupied_groups.update(groups_by_row[row_index])

    @property
    def _key(self) -> Sequence[str]:
        assert self._load.table.metadata is not None
        return self._load.table.metadata.key

    def _build_unique_values_query(self, unique: UniqueConstraint, from_clause: str, row_index: str) -> str:
        """Return a query for each row's index, the values that `unique` constrains, and the job's key."""
        columns = [f"{expression} AS value_{index}" for index, expression in enumerate(unique.expressions)]
        columns += [f"{quote_identifier(name)} AS key_{index}" for index, name in enumerate(self._key)]
        return f"SELECT {row_index} AS row_index, {', '.join(columns)} FROM {from_clause} s WHERE {unique.condition}"

    def _add_violations(self, row_indexes_query: str, description: str) -> None:
        for (row_index,) in self._stream_rows(row_indexes_query):
            self._violations.setdefault(row_index, description)

    def _stream_rows(self, query: str) -> Iterator[tuple[int, ...]]:
        for batch in self._load.warehouse.stream_query(query).batches():
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _build_value_match(unique: UniqueConstraint) -> str:
    return " AND ".join(f"c.value_{index} = o.value_{index}" for index in range(len(unique.expressions)))
