"""Format 2 for `siebel` jobs: the dataset and star tables, cursor positions, and the marker of managed views.

Filter scopes are the digest of the job's own `filter` text in both formats, so they need no change.
"""

import json
import re

from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.base.warehouse import Warehouse
lazy from trailhouse.warehouse.connection import get_mart_dialect

_FORMAT_1_VIEW_MARKER = re.compile(r" Made by Trailhouse \(([0-9a-f]{8})\)\.$")
_RENAMED_CHUNK_COLUMNS = {
    "records": "record_count",
    "seen": "index_file",
    "scope": "filter_scope",
    "name": "data_file",
    "staged": "staged_file",
}


def migrate(warehouse: Warehouse) -> None:
    # Format 1 created the tables of this step on first use.
    _migrate_dataset_tables(warehouse)
    _migrate_stars(warehouse)
    for job, layout, state in warehouse.fetch_all(f"SELECT job, layout, state FROM {warehouse.names.jobs}"):
        if json.loads(layout)["kind"] == "siebel":
            _discard_cursor_position(warehouse, warehouse.names.jobs, job, state)


def _migrate_dataset_tables(warehouse: Warehouse) -> None:
    names = warehouse.names
    if warehouse.get_schema("datasets", names.metadata_schema) is None:
        warehouse.execute(f"""
            CREATE TABLE {names.datasets} (job text NOT NULL, state text NOT NULL);
            CREATE TABLE {names.chunks} (
                job text NOT NULL, audit_sid bigint, record_count bigint, index_file text, filter_scope bigint,
                data_file text, staged_file text
            )
        """)
        return
    for old_name, new_name in _RENAMED_CHUNK_COLUMNS.items():
        warehouse.execute(f'ALTER TABLE {names.chunks} RENAME COLUMN "{old_name}" TO {new_name}')
    for job, state in warehouse.fetch_all(f"SELECT job, state FROM {names.datasets}"):
        _discard_cursor_position(warehouse, names.datasets, job, state)


def _discard_cursor_position(warehouse: Warehouse, table: str, job: str, state_json: str) -> None:
    """Make `job` read its entire source table once. The dedup index skips the rows that it has already read."""
    state = json.loads(state_json)
    if "position" in state:
        del state["position"]
        state["settings"] = None
        warehouse.execute(f"UPDATE {table} SET state = $2 WHERE job = $1", job, json.dumps(state))


def _migrate_stars(warehouse: Warehouse) -> None:
    names = warehouse.names
    if warehouse.get_schema("stars", names.metadata_schema) is None:
        warehouse.execute(f"CREATE TABLE {names.stars} (job text NOT NULL, settings text NOT NULL)")
        return
    for schema, view, comment in warehouse.fetch_all(get_mart_dialect(warehouse).view_comments_query):
        new_comment, marker_count = _FORMAT_1_VIEW_MARKER.subn(r" [trailhouse:\1]", comment or "")
        if marker_count and schema in (names.schema, names.metadata_schema):
            warehouse.execute(f"COMMENT ON VIEW {names.qualify(schema, view)} IS {quote_literal(new_comment)}")
