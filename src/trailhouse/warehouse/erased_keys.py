"""The repository of the metadata table `erased`: the keys of erased records, which no later load may bring back."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.conversion.casts import ConversionTarget, convert_column
from trailhouse.core.column_types import TEXT, is_date_or_timestamp, is_exact_number
from trailhouse.core.string_arrays import Mask, to_numpy_mask
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse.key_lookup import build_key_condition, get_record_key
from trailhouse.warehouse.key_matcher import KeyMatcher
from trailhouse.warehouse.rejects import ERASED_REJECT_VALUES
from trailhouse.warehouse.table import JobTable

# The values of a record key as the user gave them. A prefix of the key matches all rows that start with it.
type Key = tuple[str, ...]


def read_erased_keys(warehouse: Warehouse, job: str) -> dict[Key, int]:
    """Return each erased key of `job` with the id of the load that erased it."""
    rows = warehouse.fetch_all(f"SELECT record_key, audit_sid FROM {warehouse.names.erased} WHERE job = $1", job)
    return {tuple(json.loads(key)): audit_sid for key, audit_sid in rows}


class ErasedKeys:
    """The erased keys of one job. The methods that match rows and rejects do not use the warehouse connection."""

    def __init__(self, warehouse: Warehouse, table: JobTable) -> None:
        self._warehouse = warehouse
        self._table = table
        self._audit_sids_by_key: dict[Key, int] = {}
        self._matcher: KeyMatcher | None = None
        if table.metadata and table.metadata.has_erased_keys:
            self._audit_sids_by_key = read_erased_keys(warehouse, table.name)

    def __bool__(self) -> bool:
        return bool(self._audit_sids_by_key)

    def add_key(self, key: Key, audit_sid: int) -> None:
        """Store `key` as erased by load `audit_sid`, unless it is already erased."""
        assert self._table.metadata is not None
        self._table.metadata.has_erased_keys = True
        if key in self._audit_sids_by_key:
            return
        self._audit_sids_by_key[key] = audit_sid
        self._matcher = None
        row = {"job": self._table.name, "record_key": json.dumps(key, ensure_ascii=False), "audit_sid": audit_sid}
        self._warehouse.insert_row(self._warehouse.names.erased, row)

    def match_rows(self, rows: pa.RecordBatch) -> Mask:
        """Return a mask of the converted `rows` that belong to erased records."""
        erased_mask = np.zeros(rows.num_rows, np.bool_)
        keys_by_length: dict[int, list[Key]] = defaultdict(list)
        for key in self._audit_sids_by_key:
            keys_by_length[len(key)].append(key)
        for length, keys in keys_by_length.items():
            key_columns = [rows[name] for name in get_record_key(self._table)[:length]]
            erased_mask[_find_matching_rows(key_columns, keys)] = True
        return erased_mask

    def matches_reject(self, reject: Mapping[str, str | None]) -> bool:
        """Return whether `reject` belongs to an erased record.

        If the record could not be split into columns, an occurrence of an erased key anywhere in it is a match.
        """
        if self._matcher is None:
            keys = self._audit_sids_by_key
            self._matcher = KeyMatcher({*keys, *map(self._parse_key, keys)})
        if reject["record"]:
            record = json.loads(reject["record"])
            key_columns = get_record_key(self._table)
            if record.keys() >= set(key_columns):
                values = ("NULL" if record[name] is None else str(record[name]) for name in key_columns)
                return self._matcher.matches_key_prefix(", ".join(values))
        if reject["source_key"] and reject["code"] != "shape":
            return self._matcher.matches_key_prefix(reject["source_key"])
        return self._matcher.occurs_in(reject["raw"] or "")

    def scrub_rejects(self, rejects: pa.RecordBatch) -> pa.RecordBatch:
        """Return `rejects` without the source values of erased records."""
        if not self:
            return rejects
        rows = rejects.to_pylist()
        for row in rows:
            if self.matches_reject(row):
                row.update(ERASED_REJECT_VALUES)
        return pa.RecordBatch.from_pylist(rows, rejects.schema)

    def build_erasing_load_queries(self, rows: str) -> list[str]:
        """Return queries for the ids of the loads that erased a record in `rows`, a table with the key's columns."""
        metadata = self._table.metadata
        # With a separate record key, `rows` lacks the columns to match.
        if not self or metadata is None or metadata.record_key:
            return []
        cases = " ".join(
            f"WHEN {build_key_condition(self._table, key)} THEN {audit_sid}"
            for key, audit_sid in self._audit_sids_by_key.items()
        )
        return [f"SELECT * FROM (SELECT CASE {cases} END AS audit_sid FROM {rows}) e WHERE audit_sid IS NOT NULL"]

    def _parse_key(self, key: Key) -> tuple[object, ...]:
        """Return `key` with its numbers and dates parsed, since a reject can have them in another format."""
        schema = self._table.schema
        assert schema is not None
        values = []
        for text, name in zip(key, get_record_key(self._table), strict=False):
            column_type = schema.field(name).type
            if is_exact_number(column_type) or is_date_or_timestamp(column_type):
                values.append(_convert_key_values([text], column_type)[0].as_py())
            else:
                values.append(text)
        return tuple(values)


def _find_matching_rows(key_columns: Sequence[pa.Array], keys: Sequence[Key]) -> list[int]:
    """Return the indexes of the rows of `key_columns` that equal one of `keys`."""
    erased_columns = []
    candidate_mask = np.ones(len(key_columns[0]), np.bool_)
    for index, column in enumerate(key_columns):
        erased_values = _convert_key_values([key[index] for key in keys], column.type)
        erased_columns.append(erased_values.to_pylist())
        candidate_mask &= to_numpy_mask(pc.is_in(column, erased_values))
    # Only the few rows that match in every single column become Python objects.
    candidate_indexes = np.flatnonzero(candidate_mask)
    candidate_keys = zip(*(column.take(candidate_indexes).to_pylist() for column in key_columns), strict=True)
    erased_keys = set(zip(*erased_columns, strict=True))
    return [index for index, key in zip(candidate_indexes.tolist(), candidate_keys, strict=True) if key in erased_keys]


def _convert_key_values(texts: Sequence[str], column_type: pa.DataType) -> pa.Array:
    if pa.types.is_null(column_type):
        return pa.nulls(len(texts))
    strings = pa.array([None if text == "NULL" else text for text in texts], TEXT)
    return convert_column(strings, ConversionTarget(column_type))[0]
