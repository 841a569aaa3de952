"""Converts the tables `jobs`, `files` and `load_details` to format 2. The other steps run first, on the old layout."""

import json

import pyarrow as pa

from trailhouse.engines.base.warehouse import Warehouse

# In format 1, this text started the quotation of the first reject in a failed load's error.
_FIRST_REJECT_PREFIX = "The first, at position"
_RENAMED_FILE_COLUMNS = {
    "digest": "content_digest",
    "settings": "settings_digest",
    "first_sid": "first_audit_sid",
    "spelling": "retry_options",
}
_RETRY_OPTIONS_SCHEMA = pa.schema({"audit_sid": pa.int64(), "options": pa.string()})


def migrate(warehouse: Warehouse) -> None:
    _migrate_jobs(warehouse)
    _migrate_files(warehouse)
    _migrate_load_details(warehouse)


def _migrate_jobs(warehouse: Warehouse) -> None:
    """Convert the table metadata. The source identity and the column map are NULL until a job's next load."""
    jobs = warehouse.names.jobs
    warehouse.execute(f"ALTER TABLE {jobs} RENAME COLUMN layout TO table_metadata")
    warehouse.execute(f"ALTER TABLE {jobs} ADD COLUMN source_identity text")
    warehouse.execute(f"ALTER TABLE {jobs} ADD COLUMN column_map text")
    for job, old_json in warehouse.fetch_all(f"SELECT job, table_metadata FROM {jobs}"):
        old = json.loads(old_json)
        new = {
            "kind": old["kind"],
            "key": old["key"],
            "record_key": ["record_id"] if old["kind"] == "siebel" else [],
            "changed_at_column": old["changed_at"],
            "changed_by_column": old["changed_by"],
            "untyped_columns": old["untyped"],
            "adopted_columns": old["adopted"],
            "has_erased_keys": old["has_erased"],
            "next_sequence_number": old["next_seq"],
        }
        warehouse.execute(f"UPDATE {jobs} SET table_metadata = $2 WHERE job = $1", job, json.dumps(new))


def _migrate_files(warehouse: Warehouse) -> None:
    """Derive each entry's status from the special values of its digests, and convert its retry options."""
    files = warehouse.names.files
    for old_name, new_name in _RENAMED_FILE_COLUMNS.items():
        warehouse.execute(f"ALTER TABLE {files} RENAME COLUMN {old_name} TO {new_name}")
    warehouse.execute(f"ALTER TABLE {files} ADD COLUMN status text")
    warehouse.execute(f"""
        UPDATE {files}
        SET status = CASE WHEN content_digest = '' THEN 'linked'
                          WHEN settings_digest = 'undone' THEN 'undone'
                          WHEN settings_digest = '' THEN 'reread'
                          ELSE 'loaded'
                     END,
            settings_digest = CASE WHEN settings_digest = 'undone' THEN '' ELSE settings_digest END
    """)
    rows = warehouse.fetch_all(f"SELECT audit_sid, retry_options FROM {files} WHERE retry_options IS NOT NULL")
    if not rows:
        return
    converted_rows = [{"audit_sid": audit_sid, "options": _convert_retry_options(text)} for audit_sid, text in rows]
    batch = pa.RecordBatch.from_pylist(converted_rows, _RETRY_OPTIONS_SCHEMA)
    with warehouse.stage_batches("_retry_options", _RETRY_OPTIONS_SCHEMA, [batch]):
        warehouse.execute(f"""
            UPDATE {files} f SET retry_options = o.options
            FROM _retry_options o WHERE o.audit_sid = f.audit_sid AND f.retry_options IS NOT NULL
        """)


def _convert_retry_options(old_json: str) -> str:
    old = json.loads(old_json)
    return json.dumps({"job_settings": old["job"], "line_format": old["lines"], "inferred_options": old["settled"]})


def _migrate_load_details(warehouse: Warehouse) -> None:
    """Move the quoted first reject of each failed load to its own column."""
    names = warehouse.names
    warehouse.execute(f"ALTER TABLE {names.load_details} ADD COLUMN first_reject text")
    position = f"strpos(error, '{_FIRST_REJECT_PREFIX}')"
    warehouse.execute(f"""
        UPDATE {names.load_details} SET first_reject = substr(error, {position}), error = left(error, {position} - 1)
        WHERE {position} > 0
    """)
    # The view keeps its columns and their types, so replacing it preserves grants and dependent views.
    warehouse.execute(f"""
        CREATE OR REPLACE VIEW {names.loads} AS
        SELECT a.audit_sid,
               a.varchar_col_2 AS job,
               a.varchar_col_1 AS file,
               CASE a.status WHEN 1 THEN 'loaded' WHEN 0 THEN 'superseded' ELSE 'failed' END AS status,
               a.time_created AS started_at,
               CAST(a.integer_col_1 AS double precision) / 1000 AS seconds,
               a.integer_col_2 AS rows_read,
               a.integer_col_4 AS rows_loaded,
               coalesce(d.rows_unchanged, 0) AS rows_unchanged,
               a.integer_col_6 AS rows_filtered,
               coalesce(a.integer_col_3, 0) + coalesce(a.integer_col_9, 0) AS rows_rejected,
               d.inserted, d.updated, d.deleted,
               d.error || coalesce(d.first_reject, '') AS error,
               d.notes
        FROM {names.dim_audit} a LEFT JOIN {names.load_details} d ON d.audit_sid = a.audit_sid
    """)
