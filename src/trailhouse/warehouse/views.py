"""The views `T_history` and `T_changes` over a job's current rows and past versions.

Each job numbers its changes with one counter. A version's `_row_id` is the number of the change that opened it, and
`_closed_seq` is the number of the change that closed it, so the views need no sequence of their own.
"""

from collections.abc import Iterable, Sequence

from trailhouse.core.enums import ChangeType, RecordMode
from trailhouse.core.identifiers import quote_identifier, quote_identifiers
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse.table_metadata import TableMetadata


def select_public_columns(columns: Iterable[str]) -> list[str]:
    """Return the `columns` that came from the source."""
    return [name for name in columns if name.lower() != "audit_sid" and not name.startswith("_")]


def create_views(warehouse: Warehouse, job: str, columns: Sequence[str], metadata: TableMetadata) -> None:
    """Create or replace both views of `job`. `columns` are all columns of its table, in physical order."""
    names = warehouse.names
    current_table = names.qualify_public(job)
    past_table = names.qualify_job_table(job, "past")

    # Columns that were added after the first load go last in each view, because PostgreSQL replaces a view that others
    # depend on only if its existing columns keep their positions.
    row_id_index = columns.index("_row_id")
    initial_columns = select_public_columns(columns[:row_id_index])
    added_columns = select_public_columns(columns[row_id_index:])
    leading_columns = quote_identifiers([*initial_columns, "_row_id", "audit_sid"], "v.")
    trailing_columns = "".join(f", v.{quote_identifier(name)}" for name in added_columns)
    row_columns = quote_identifiers([*initial_columns, *added_columns, "_row_id"])

    changed_at = (
        quote_identifier(metadata.changed_at_column) if metadata.changed_at_column else "CAST(NULL AS timestamp)"
    )
    changed_by = quote_identifier(metadata.changed_by_column) if metadata.changed_by_column else "CAST(NULL AS text)"
    opening_change = f"""
        {row_columns}, audit_sid, _row_id AS _seq,
        CASE WHEN _replaces IS NULL THEN '{RecordMode.NEW_IMAGE}' ELSE '{RecordMode.AFTER_IMAGE}' END AS _recordmode,
        {changed_at} AS _changed_at, {changed_by} AS _changed_by
    """
    warehouse.execute(f"""
        CREATE OR REPLACE VIEW {names.qualify_history_view(job)} AS
        SELECT {leading_columns},
               opening_load.time_created AS _valid_from, closing_load.time_created AS _valid_to{trailing_columns}
        FROM (
            SELECT {row_columns}, audit_sid, CAST(NULL AS bigint) AS _closed_sid FROM {current_table}
            UNION ALL
            SELECT {row_columns}, audit_sid, _closed_sid FROM {past_table}
        ) v
        LEFT JOIN {names.dim_audit} opening_load ON opening_load.audit_sid = v.audit_sid
        LEFT JOIN {names.dim_audit} closing_load ON closing_load.audit_sid = v._closed_sid;

        CREATE OR REPLACE VIEW {names.qualify_changes_view(job)} AS
        SELECT {leading_columns}, v._seq, v._recordmode,
               CASE v._recordmode
                   WHEN '{RecordMode.NEW_IMAGE}' THEN '{ChangeType.INSERT}'
                   WHEN '{RecordMode.BEFORE_IMAGE}' THEN '{ChangeType.UPDATE_PREIMAGE}'
                   WHEN '{RecordMode.AFTER_IMAGE}' THEN '{ChangeType.UPDATE_POSTIMAGE}'
                   ELSE '{ChangeType.DELETE}'
               END AS _change_type,
               coalesce(v._changed_at, request.time_created) AS _changed_at, v._changed_by{trailing_columns}
        FROM (
            SELECT {opening_change} FROM {current_table}
            UNION ALL
            SELECT {opening_change} FROM {past_table}
            UNION ALL
            SELECT {row_columns}, _closed_sid, _closed_seq, _closed_as, _closed_at, _closed_by FROM {past_table}
        ) v
        LEFT JOIN {names.dim_audit} request ON request.audit_sid = v.audit_sid
    """)
