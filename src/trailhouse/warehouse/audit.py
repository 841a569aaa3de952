"""The repository of `dim_audit`, which has SmartLoader's layout, and of `load_details`. The view `loads` joins them."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from trailhouse.core.enums import AuditStatus
from trailhouse.core.redaction import redact_secrets
from trailhouse.core.results import LoadResult
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.version import __version__

_MAX_FILE_NAME_LENGTH = 1000  # The width of dim_audit.varchar_col_1.


@dataclass
class LoadMetadata:
    """The values that are recorded for a load in addition to its `LoadResult`.

    Attributes:
        size: The size of the load's file, in bytes.
        unpacked_size: The size of the file after decompression.
        rejected_by_database: The number of rejects that violated a constraint of the table.
        first_reject: The part of a failed load's error message that quotes its first reject. It is stored in its own
            column, so that `erase` can remove it.
    """

    process_id: str
    started_at: datetime
    file_size: int | None = None
    decompressed_size: int | None = None
    rejected_by_database: int = 0
    first_reject: str | None = None


def allocate_audit_sid(warehouse: Warehouse, *, reserve: bool = False) -> tuple[int, datetime]:
    """Return an unused load id and the warehouse's time in UTC. Set `reserve` if the id may get no `dim_audit` row."""
    names = warehouse.names
    next_audit_sid = f"""
        greatest(
            last_audit_sid,
            (SELECT max(audit_sid) FROM {names.dim_audit}),
            (SELECT max(audit_sid) FROM {names.load_details})
        ) + 1
    """
    # Only concurrent loads need the counter. A dry run must not update it, since it would lock the row until it ends.
    if warehouse.is_dry_run or (warehouse.is_exclusive and not reserve):
        statement = f"SELECT {next_audit_sid}, timezone('UTC', now()) FROM {names.meta}"
    else:
        statement = f"""
            UPDATE {names.meta} SET last_audit_sid = {next_audit_sid} RETURNING last_audit_sid, timezone('UTC', now())
        """
    [(audit_sid, now)] = warehouse.fetch_all(statement)
    return audit_sid, now


def skip_existing_audit_sids(warehouse: Warehouse, table: str) -> None:
    """Advance the id counter past every value in the `audit_sid` column of `table`, which is a SQL name."""
    warehouse.execute(f"""
        UPDATE {warehouse.names.meta}
        SET last_audit_sid = greatest(last_audit_sid, (SELECT max(CAST(audit_sid AS bigint)) FROM {table}))
    """)


def is_recorded(warehouse: Warehouse, audit_sid: int) -> bool:
    return bool(warehouse.fetch_all(f"SELECT 1 FROM {warehouse.names.dim_audit} WHERE audit_sid = $1", audit_sid))


def get_status(warehouse: Warehouse, audit_sid: int) -> int | None:
    """Return the `dim_audit.status` of a recorded load. Another loader's load may have any value."""
    rows = warehouse.fetch_all(f"SELECT status FROM {warehouse.names.dim_audit} WHERE audit_sid = $1", audit_sid)
    status: int | None = rows[0][0]
    return status


def get_start_time(warehouse: Warehouse, audit_sid: int) -> datetime | None:
    """Return the UTC time at which a load started, or None if it is not recorded."""
    query = f"SELECT max(time_created) FROM {warehouse.names.dim_audit} WHERE audit_sid = $1"
    started_at: datetime | None = warehouse.fetch_all(query, audit_sid)[0][0]
    return started_at


def find_job(warehouse: Warehouse, audit_sid: int) -> str | None:
    """Return the job of a load, or None if the load is not recorded or names no job."""
    rows = warehouse.fetch_all(f"SELECT job FROM {warehouse.names.loads} WHERE audit_sid = $1", audit_sid)
    return rows[0][0] if rows else None


def set_status(
    warehouse: Warehouse, audit_sids: Collection[int], old_status: AuditStatus, new_status: AuditStatus
) -> list[int]:
    """Set `new_status` on the loads among `audit_sids` that have `old_status`, and return their ids."""
    if not audit_sids:
        return []
    dim_audit = warehouse.names.dim_audit
    condition = f"status = {old_status} AND audit_sid IN ({', '.join(map(str, audit_sids))})"
    rows = warehouse.fetch_all(f"SELECT audit_sid FROM {dim_audit} WHERE {condition}")
    warehouse.execute(f"UPDATE {dim_audit} SET status = {new_status} WHERE {condition}")
    return [audit_sid for (audit_sid,) in rows]


def record_load(warehouse: Warehouse, result: LoadResult, metadata: LoadMetadata) -> None:
    """Insert the rows of a committed or failed load."""
    counts = result.counts
    status = AuditStatus.FAILED if result.error else AuditStatus.LOADED
    audit_row = {
        "audit_sid": result.audit_sid,
        "time_created": metadata.started_at,
        "date_sid": int(f"{metadata.started_at:%Y%m%d}"),
        "process_id": metadata.process_id,
        "status": status.value,
        "integer_col_1": round(result.seconds * 1000),
        "integer_col_2": counts.rows_read,
        "integer_col_3": metadata.rejected_by_database,
        "integer_col_4": counts.rows_loaded,
        "integer_col_6": counts.rows_filtered,
        "integer_col_7": metadata.file_size,
        "integer_col_8": metadata.decompressed_size,
        "integer_col_9": counts.rows_rejected - metadata.rejected_by_database,
        "varchar_col_1": result.file and result.file[-_MAX_FILE_NAME_LENGTH:],
        "varchar_col_2": result.job,
        "varchar_col_4": __version__,
    }
    warehouse.insert_row(warehouse.names.dim_audit, audit_row)
    error, first_reject = _split_error(result.error, metadata.first_reject)
    details_row = {
        "audit_sid": result.audit_sid,
        "rows_unchanged": counts.rows_unchanged,
        "inserted": counts.inserted,
        "updated": counts.updated,
        "deleted": counts.deleted,
        "error": _escape_nul(error),
        "first_reject": _escape_nul(first_reject),
        "notes": "\n".join(result.notes) or None,
    }
    warehouse.insert_row(warehouse.names.load_details, details_row)


def _split_error(error: str | None, first_reject: str | None) -> tuple[str | None, str | None]:
    """Split `error` where `first_reject` starts. `loads.error` concatenates the two parts."""
    if not error or not first_reject:
        return error, None
    # Error messages are redacted. If the quotation is still not found, the entire message is treated as erasable.
    offset = max(error.find(redact_secrets(first_reject)), 0)
    return error[:offset], error[offset:]


def _escape_nul(text: str | None) -> str | None:
    return text and text.replace("\0", "\\0")


def erase_first_rejects(warehouse: Warehouse, job: str) -> None:
    """Remove the quoted reject from the error of every failed load of `job`.

    A failed load stores no rejects, so there is no way to tell which record a quotation belongs to.
    """
    names = warehouse.names
    warehouse.execute(
        f"""
        UPDATE {names.load_details} SET first_reject = NULL
        WHERE first_reject IS NOT NULL AND audit_sid IN (SELECT audit_sid FROM {names.loads} WHERE job = $1)
        """,
        job,
    )
