"""The index of the records that a job has applied or rejected, which makes reading a record again a no-op.

An entry has these columns:

- `id`: the record's id.
- `mark`: a hash of the values that the id stands for. It tells a duplicate from another record that reuses the id.
- `digest`: for an invalid record only, a hash of its bytes.
- `applied`: whether the record was accepted.
- `scope`: the digest of the filter that the record was applied under. It is classified again under another filter.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import IntEnum
from typing import override

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trailhouse.core.table_names import format_job_table_name
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.state import file_manifest
from trailhouse.state.store import StateStore, UndoneLoad
from trailhouse.warehouse import rejects
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.table import JobTable

# A candidate is a record to classify. `n` numbers the candidates of a load from 0, in order of arrival.
CANDIDATE_SCHEMA = pa.schema({"n": pa.int64(), "id": pa.string(), "mark": pa.int64(), "digest": pa.int64()})


class DuplicateStatus(IntEnum):
    NEW = 0
    KNOWN = 1
    REUSED_ID = 2


@dataclass(frozen=True)
class DuplicateClassification:
    """The result of `classify_duplicates`.

    Attributes:
        statuses: The `DuplicateStatus` of each candidate, indexed by `n`.
        rescoped: Whether some new candidates were applied under another filter, and so may be partly in the table.
    """

    statuses: NDArray[np.int8]
    is_rescoped: bool


class DedupIndexStore(StateStore):
    table_suffixes = ("seen",)

    @override
    def undo_load(self, load: Load, undone: UndoneLoad) -> None:
        warehouse = load.warehouse
        if not _has_index(warehouse, load.name):
            return
        warehouse.delete_rows(_qualify_index(warehouse, load.name), "audit_sid = $1", undone.audit_sid)
        if file_count := file_manifest.schedule_reread(warehouse, load.name, after=undone.audit_sid):
            load.notes.append(
                f"{file_count:,} later files may hold some of the same records. The next run reads them again, so "
                "restore any that have been archived"
            )

    @override
    def reset_state(self, warehouse: Warehouse, job: str) -> None:
        warehouse.execute(f"DROP TABLE IF EXISTS {_qualify_index(warehouse, job)}")


def classify_duplicates(
    warehouse: Warehouse,
    job: str,
    audit_sid: int,
    candidates: Iterable[pa.RecordBatch],
    candidate_count: int,
    scope: int | None,
) -> DuplicateClassification:
    """Classify `candidates`, add those that are not known to the index, and resolve earlier rejects of their ids."""
    index_table = _qualify_index(warehouse, job)
    warehouse.execute(f"""
        CREATE TABLE IF NOT EXISTS {index_table} (
            id text {warehouse.uncompressed_clause}, mark bigint {warehouse.uncompressed_clause},
            digest bigint, applied boolean, scope bigint, audit_sid bigint
        )
    """)
    statuses = np.full(candidate_count, DuplicateStatus.NEW, np.int8)
    if not candidate_count:
        return DuplicateClassification(statuses, is_rescoped=False)
    duplicates_query = build_duplicates_query(index_table, "_candidates", scope)
    with (
        warehouse.stage_batches("_candidates", CANDIDATE_SCHEMA, candidates),
        warehouse.create_temp_table("_duplicates", duplicates_query) as duplicate_count,
    ):
        if duplicate_count:
            for batch in warehouse.stream_query("SELECT n, status FROM _duplicates").batches():
                statuses[batch["n"].to_numpy()] = batch["status"].to_numpy()
        rescoped_rows = warehouse.fetch_all(f"""
            SELECT 1 FROM {index_table}
            WHERE scope IS NOT NULL AND scope IS DISTINCT FROM {_format_scope(scope)}
              AND id IN (SELECT id FROM _candidates)
            LIMIT 1
        """)
        entries_query = build_entries_query("_candidates", "_duplicates", scope, audit_sid)
        warehouse.execute(f"INSERT INTO {index_table} {entries_query}")
    warehouse.create_index(index_table, ["id"])
    applied_ids = f"SELECT id FROM {index_table} WHERE applied AND audit_sid = {audit_sid}"
    rejects.mark_resolved(warehouse, job, audit_sid, f"code <> 'reused_id' AND source_key IN ({applied_ids})")
    return DuplicateClassification(statuses, is_rescoped=bool(rescoped_rows))


def build_duplicates_query(index_table: str, candidates_table: str, scope: int | None) -> str:
    """Return a query for the `n` and `status` of each candidate that is not the best copy of its id. The rest are new.

    The copies of an id, in both tables, are ranked: the applied one, then valid ones, then invalid ones, each in order
    of arrival. The entries of earlier loads take part with `n = -1`.
    """
    return f"""
        WITH _copies AS (
            SELECT -1 AS n, id, mark, digest, applied FROM {index_table}
            WHERE id IN (SELECT id FROM {candidates_table}) AND (scope IS NULL OR scope = {_format_scope(scope)})
            UNION ALL
            SELECT n, id, mark, digest, false FROM {candidates_table}
        ), _ranked AS (
            SELECT n, mark, digest,
                   row_number() OVER by_rank AS copy_rank,
                   first_value(mark) OVER by_rank AS best_mark,
                   first_value(digest) OVER by_rank IS NULL AS best_is_valid,
                   row_number() OVER (PARTITION BY id, mark, digest ORDER BY n) AS occurrence
            FROM _copies
            WHERE id IN (SELECT id FROM _copies GROUP BY id HAVING count(*) > 1)
            WINDOW by_rank AS (PARTITION BY id ORDER BY applied DESC, digest IS NOT NULL, n)
        )
        SELECT n, CASE WHEN occurrence > 1 OR (best_is_valid AND mark = best_mark) THEN {DuplicateStatus.KNOWN}
                       WHEN digest IS NULL THEN {DuplicateStatus.REUSED_ID}
                       ELSE {DuplicateStatus.NEW}
                  END AS status
        FROM _ranked WHERE n >= 0 AND copy_rank > 1
    """


def build_entries_query(candidates_table: str, duplicates_table: str, scope: int | None, audit_sid: int) -> str:
    """Return a query for the new index entries. `duplicates_table` holds the result of `build_duplicates_query`."""
    return f"""
        SELECT c.id, c.mark, c.digest, c.digest IS NULL AND d.n IS NULL AS applied,
               CASE WHEN c.digest IS NULL THEN CAST({_format_scope(scope)} AS bigint) END AS scope,
               CAST({audit_sid} AS bigint) AS audit_sid
        FROM {candidates_table} c LEFT JOIN {duplicates_table} d ON d.n = c.n
        WHERE d.status IS DISTINCT FROM {DuplicateStatus.KNOWN}
    """


def number_duplicates(
    warehouse: Warehouse, candidates: Iterable[pa.RecordBatch], candidate_count: int
) -> NDArray[np.int32]:
    """Return, indexed by `n`, the number of earlier `candidates` with the same id, to tell identical records apart."""
    earlier_counts = np.zeros(candidate_count, np.int32)
    with warehouse.stage_batches("_candidates", CANDIDATE_SCHEMA, candidates):
        duplicates = warehouse.stream_query("""
            SELECT n, row_number() OVER (PARTITION BY id ORDER BY n) - 1 AS earlier_count
            FROM _candidates WHERE id IN (SELECT id FROM _candidates GROUP BY id HAVING count(*) > 1)
        """)
    for batch in duplicates.batches():
        earlier_counts[batch["n"].to_numpy()] = batch["earlier_count"].to_numpy()
    return earlier_counts


@contextmanager
def hide_rejected_ids(warehouse: Warehouse, job: str) -> Iterator[None]:
    """Classify previously rejected records as new within the block, and restore their entries afterward."""
    if not _has_index(warehouse, job):
        yield
        return
    index_table = _qualify_index(warehouse, job)
    with warehouse.create_temp_table("_hidden_entries", f"SELECT * FROM {index_table} WHERE digest IS NOT NULL"):
        warehouse.delete_rows(index_table, "digest IS NOT NULL")
        yield
        warehouse.delete_rows(index_table, "digest IN (SELECT digest FROM _hidden_entries)")
        warehouse.execute(f"INSERT INTO {index_table} SELECT * FROM _hidden_entries")


def list_unloaded_ids(warehouse: Warehouse, table: JobTable) -> list[str]:
    """Return the sorted ids of the records that were rejected, or that have no `audit_row_id` in `table`."""
    index_table = _qualify_index(warehouse, table.name)
    rows = warehouse.fetch_all(f"""
        SELECT id FROM {index_table} WHERE NOT applied
        UNION
        SELECT id FROM {index_table} entry
        WHERE NOT EXISTS (SELECT 1 FROM {table.current} t WHERE CAST(t.audit_row_id AS text) = entry.id)
    """)
    return sorted(record_id for (record_id,) in rows)


def _qualify_index(warehouse: Warehouse, job: str) -> str:
    return warehouse.names.qualify_job_table(job, "seen")


def _has_index(warehouse: Warehouse, job: str) -> bool:
    return warehouse.get_schema(format_job_table_name(job, "seen"), warehouse.names.metadata_schema) is not None


def _format_scope(scope: int | None) -> str:
    return "NULL" if scope is None else str(scope)
