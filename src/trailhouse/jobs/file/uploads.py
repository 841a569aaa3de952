"""The effect of a file on the rows that earlier files wrote."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from trailhouse.core.identifiers import quote_identifier
from trailhouse.jobs.task import FileInput
from trailhouse.pipeline import recount_unwritten_rows
from trailhouse.state.row_ownership import RowOwnership
from trailhouse.warehouse import actions
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.version_writer import VersionWriter

# The ownership records are indexed once the table is this many times as large as a file.
_MIN_INDEX_RATIO = 200


def delete_uploads(writer: VersionWriter, load_ids: Sequence[int]) -> None:
    """Delete the rows that the loads `load_ids` wrote."""
    if load_ids:
        writer.delete_rows(f"t.audit_sid IN ({_format_ids(load_ids)})")


def supersede_uploads(load: Load, load_ids: Sequence[int]) -> None:
    """Mark the loads `load_ids` as replaced by `load`. Fail if `load` lacks too many of their rows."""
    if not load_ids:
        return
    actions.supersede_loads(load, load_ids)
    deleted_count = load.counts.deleted
    # The comparison is expensive, so it is skipped if losing all deleted rows would be acceptable.
    if not load.is_mass_deletion(deleted_count, deleted_count):
        return
    table = load.table
    values = ", ".join(table.build_comparable_value(name, quote_identifier(name)) for name in table.columns)
    [(lost_count,)] = load.warehouse.fetch_all(f"""
        SELECT count(*) FROM (
            SELECT {values} FROM {table.past} WHERE _closed_sid = {load.audit_sid}
            EXCEPT ALL
            SELECT {values} FROM {table.current} WHERE audit_sid = {load.audit_sid}
        ) lost
    """)
    advice = f"If the sender reuses the name {load.file} for new data, set reupload: append (--reupload append)."
    load.check_delete_limit(lost_count, deleted_count, advice)


def upsert_upload(
    load: Load, writer: VersionWriter, batches: Iterable[pa.RecordBatch], key: Sequence[str], file_input: FileInput
) -> None:
    """Insert and update `batches` by `key`.

    A row is not updated if a later file owns it, or if it is newer than the reject that is being retried.
    """
    if load.is_first:
        writer.append_rows(batches)
        load.table.require_unique_keys(f"{load.table.current} new_rows", key)
        return
    ownership = RowOwnership(load)
    ownership.create_table()
    first_sid = min([*file_input.earlier_load_ids, load.audit_sid])
    replaceable = ownership.build_replaceable_condition(first_sid) if file_input.earlier_load_ids else "true"
    if file_input.retried_load_id:
        replaceable += f" AND {ownership.build_untouched_since_condition(file_input.retried_load_id)}"

    with writer.stage_rows(batches) as staged:
        load.table.require_unique_keys(staged.name, key)
        writer.merge_rows(staged, replaceable=replaceable)
        recount_unwritten_rows(load.counts)
        if load.counts.rows_unchanged:
            ownership.take_ownership(first_sid, writer.build_unchanged_query(staged))
    # An index slows a large load down, but saves a small one a scan.
    if load.counts.rows_read * _MIN_INDEX_RATIO < writer.next_row_id:
        ownership.create_index()
    if file_input.earlier_load_ids and not file_input.retried_load_id:
        _supersede_overwritten_loads(load, file_input.earlier_load_ids)


def _supersede_overwritten_loads(load: Load, load_ids: Sequence[int]) -> None:
    """Supersede those of the loads `load_ids` that have no current row left."""
    rows = load.warehouse.fetch_all(
        f"SELECT DISTINCT audit_sid FROM {load.table.current} WHERE audit_sid IN ({_format_ids(load_ids)})"
    )
    actions.supersede_loads(load, set(load_ids) - {audit_sid for (audit_sid,) in rows})


def _format_ids(load_ids: Sequence[int]) -> str:
    return ", ".join(map(str, load_ids))
