"""The repository of the table `rejects`, and the Arrow batches from which it is written."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.conversion.plan import RecordError
from trailhouse.core.column_types import TEXT
from trailhouse.core.enums import AuditStatus
from trailhouse.core.identifiers import quote_identifier, quote_identifiers, quote_literal
from trailhouse.engines.base.warehouse import Warehouse

REJECT_SCHEMA = pa.schema(
    {
        "position": pa.int64(),
        "reason": TEXT,
        "raw": TEXT,
        "code": TEXT,
        "source_key": TEXT,
        "fault_offset": pa.int32(),
        "record": TEXT,
        "digest": pa.int64(),
    }
)
_ERASED_CODE = "erased"
# The values that replace those of an erased record's reject.
ERASED_REJECT_VALUES = {"reason": "the record was erased", "code": _ERASED_CODE, "raw": None, "record": None}
# The table has no key. These columns identify a reject as far as possible.
_IDENTITY_SCHEMA = pa.schema({"audit_sid": pa.int64(), "position": pa.int64(), "reason": pa.string()})
_OUTCOME_SCHEMA = pa.schema({"position": pa.int64(), "reason": pa.string()})


def build_open_condition(warehouse: Warehouse) -> str:
    """Return a condition that a reject is neither resolved nor erased, and its load neither superseded nor undone."""
    return f"""(
        mended_sid IS NULL AND code <> '{_ERASED_CODE}'
        AND audit_sid IN (SELECT audit_sid FROM {warehouse.names.dim_audit} WHERE status = {AuditStatus.LOADED})
    )"""


def build_reject_batch(
    positions: pa.Array,
    errors: Sequence[RecordError],
    raw: Sequence[str | None],
    keys: Sequence[str | None] | None = None,
    records: Sequence[str | None] | None = None,
    digests: Sequence[int] | None = None,
) -> pa.RecordBatch:
    """Return a batch of `REJECT_SCHEMA` with one row for each of `errors`.

    `keys` are the records' ids at the source. `records` are the complete records, where `raw` is only one field.
    `digests` are hashes of the rows, used to avoid recording the same reject twice.
    """
    nulls = [None] * len(errors)
    columns = {
        "position": positions,
        "reason": [error.reason for error in errors],
        "raw": raw,
        "code": [error.code for error in errors],
        "source_key": keys or nulls,
        "fault_offset": [error.offset for error in errors],
        "record": records or nulls,
        "digest": digests or nulls,
    }
    return pa.RecordBatch.from_pydict(columns, schema=REJECT_SCHEMA)


def save_rejects(warehouse: Warehouse, job: str, audit_sid: int, batches: Iterable[pa.RecordBatch]) -> None:
    """Insert `batches` of `REJECT_SCHEMA` as the rejects of a load."""
    schema = REJECT_SCHEMA.append(pa.field("job", TEXT))

    def convert_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = batch.columns if warehouse.supports_nul else map(_escape_nul, batch.columns)
        return pa.record_batch([*columns, pa.repeat(job, batch.num_rows)], schema=schema)

    warehouse.append_batches(warehouse.names.rejects, schema, map(convert_batch, batches), {"audit_sid": audit_sid})


def _escape_nul(column: pa.Array) -> pa.Array:
    return pc.replace_substring(column, "\0", "\\x00") if column.type == TEXT else column


def mark_resolved(warehouse: Warehouse, job: str, audit_sid: int, condition: str) -> None:
    """Mark the earlier rejects of `job` that meet `condition` as resolved by load `audit_sid`."""
    table = warehouse.names.rejects
    is_unresolved = f"job = {quote_literal(job)} AND mended_sid IS NULL AND audit_sid <> {audit_sid}"
    # `condition` can be expensive, and most jobs have no unresolved rejects.
    if warehouse.fetch_all(f"SELECT 1 FROM {table} WHERE {is_unresolved} LIMIT 1"):
        warehouse.execute(f"UPDATE {table} SET mended_sid = {audit_sid} WHERE {is_unresolved} AND {condition}")


def reopen_rejects(warehouse: Warehouse, audit_sid: int) -> None:
    """Mark the rejects that load `audit_sid` resolved as unresolved."""
    warehouse.execute(f"UPDATE {warehouse.names.rejects} SET mended_sid = NULL WHERE mended_sid = $1", audit_sid)


def record_retry_outcomes(
    warehouse: Warehouse, original_audit_sid: int, retry_audit_sid: int, reasons: Mapping[int, str | None]
) -> None:
    """Update retried rejects. `reasons` has, by position, the new reason, or None if the record was loaded."""
    outcomes = pa.record_batch([list(reasons), list(reasons.values())], schema=_OUTCOME_SCHEMA)
    with warehouse.stage_batches("_outcomes", _OUTCOME_SCHEMA, [outcomes]):
        warehouse.execute(f"""
            UPDATE {warehouse.names.rejects} r
            SET reason = coalesce(o.reason, r.reason),
                mended_sid = CASE WHEN o.reason IS NULL THEN {retry_audit_sid} END
            FROM _outcomes o WHERE r.audit_sid = {original_audit_sid} AND r."position" = o."position"
        """)


def erase_rejects(warehouse: Warehouse, job: str, should_erase: Callable[[dict[str, Any]], bool]) -> int:
    """Remove the source values from the rejects of `job` for which `should_erase` is true, and return their count."""
    table = warehouse.names.rejects
    is_candidate = f"job = {quote_literal(job)} AND code <> '{_ERASED_CODE}'"
    candidates = warehouse.stream_query(f"""
        SELECT {quote_identifiers(_IDENTITY_SCHEMA.names)}, code, raw, source_key, record
        FROM {table} WHERE {is_candidate}
    """)
    matches = pa.RecordBatch.from_pylist([reject for reject in candidates if should_erase(reject)], _IDENTITY_SCHEMA)
    assignments = ", ".join(
        f"{name} = {'NULL' if value is None else quote_literal(value)}" for name, value in ERASED_REJECT_VALUES.items()
    )
    is_same_reject = " AND ".join(f"m.{name} = r.{name}" for name in map(quote_identifier, _IDENTITY_SCHEMA.names))
    with warehouse.stage_batches("_matches", _IDENTITY_SCHEMA, [matches]):
        return warehouse.execute(f"""
            UPDATE {table} r SET {assignments}
            WHERE {is_candidate} AND EXISTS (SELECT 1 FROM _matches m WHERE {is_same_reject})
        """)


def count_prunable_rejects(warehouse: Warehouse, job: str, cutoff: datetime) -> tuple[int, int]:
    """Return the number of rejects that `prune_rejects` would delete, and how many of those are open."""
    [(reject_count, open_count)] = warehouse.fetch_all(f"""
        SELECT count(*), count(*) FILTER (WHERE {build_open_condition(warehouse)})
        FROM {warehouse.names.rejects} WHERE {_build_prunable_condition(warehouse, job, cutoff)}
    """)
    return reject_count, open_count


def prune_rejects(warehouse: Warehouse, job: str, cutoff: datetime) -> None:
    """Delete the rejects of the loads of `job` that started before `cutoff`."""
    condition = _build_prunable_condition(warehouse, job, cutoff)
    warehouse.execute(f"DELETE FROM {warehouse.names.rejects} WHERE {condition}")


def _build_prunable_condition(warehouse: Warehouse, job: str, cutoff: datetime) -> str:
    # A reject that a recent load resolved is kept, because an undo of that load reopens it.
    return f"""
        job = {quote_literal(job)} AND coalesce(mended_sid, audit_sid) IN (
            SELECT audit_sid FROM {warehouse.names.dim_audit} WHERE time_created < CAST('{cutoff}' AS timestamp)
        )
    """
