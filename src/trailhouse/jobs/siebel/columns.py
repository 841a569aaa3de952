"""The columns of S_AUDIT_ITEM, and those of the decoded trail."""

from collections.abc import Container, Iterable

import pyarrow as pa

from trailhouse.core.column_types import TEXT, TIMESTAMP
from trailhouse.core.errors import SourceError
from trailhouse.siebel.decoder import FIELD_SCHEMA
from trailhouse.warehouse.table_metadata import TableSpec

AUDIT_ROW_ID = "audit_row_id"
AUDIT_LOG = "audit_log"
TRAIL_KEY = [AUDIT_ROW_ID, "field_position"]
TRAIL_TABLE_SPEC = TableSpec(
    "siebel", TRAIL_KEY, record_key=["record_id"], changed_at_column="operation_dt", changed_by_column="user_id"
)

OPERATION_SCHEMA = pa.schema(
    {
        AUDIT_ROW_ID: TEXT,
        "record_id": TEXT,
        "buscomp_name": TEXT,
        "tbl_name": TEXT,
        "operation_cd": TEXT,
        "operation_dt": TIMESTAMP,
        "user_id": TEXT,
    }
)
# The leading columns of every trail. One that the source lacks is NULL.
BASE_SCHEMA = pa.schema([*OPERATION_SCHEMA, *FIELD_SCHEMA])
# The source columns that the decoded fields replace. Siebel 7 wrote the last three instead of a log.
ENCODED_COLUMNS = (AUDIT_LOG, "field_name", "old_val", "new_val")
TIMESTAMP_COLUMNS = ("operation_dt", "db_last_upd", "sync_dt")
NUMBER_COLUMNS = ("item_iden_num", "group_num")
# These describe the audit row itself, not the audited change.
_SYSTEM_COLUMNS = (
    "created", "created_by", "last_upd", "last_upd_by", "modification_num", "conflict_id", "db_last_upd_src",
)  # fmt: skip
_DESCRIPTIVE_COLUMNS = (
    "audit_source_cd", "bc_base_tbl", "tbl_record_id", "child_bc_name", "child_bc_base_tbl", "child_record_id",
    "link_name", "node_name", "src_dest_id",
)  # fmt: skip
SOURCE_COLUMNS = (
    "row_id",
    *OPERATION_SCHEMA.names[1:],
    *ENCODED_COLUMNS,
    *TIMESTAMP_COLUMNS,
    *NUMBER_COLUMNS,
    *_SYSTEM_COLUMNS,
    *_DESCRIPTIVE_COLUMNS,
)
_MAX_LISTED_COLUMNS = 40


def select_trail_columns(names: Iterable[str], declared_columns: Container[str]) -> list[str]:
    """Return `names` without Siebel's system columns, except those in `declared_columns`."""
    return [name for name in names if name not in _SYSTEM_COLUMNS or name in declared_columns]


def require_trail_columns(source_name: str, names: Iterable[str], *required: str) -> None:
    """Raise SourceError unless `names`, the columns of `source_name`, include the `required` ones."""
    names = list(names)
    # A Siebel 7 trail has FIELD_NAME instead of a log.
    available = {*names, AUDIT_LOG} if "field_name" in names else set(names)
    missing = [name for name in required if name not in available]
    if missing:
        raise SourceError(
            f"{source_name} has no column {', '.join(missing).upper()}; it has "
            f"{', '.join(names[:_MAX_LISTED_COLUMNS]).upper()}. Export S_AUDIT_ITEM with that column, and with a "
            "header that names it."
        )


def to_trail_name(source_column: str) -> str:
    """Return the trail's name for `source_column`. One that collides with a generated column gets a prefix."""
    if source_column == "row_id":
        return AUDIT_ROW_ID
    is_generated = source_column in (AUDIT_ROW_ID, *FIELD_SCHEMA.names) and source_column not in ENCODED_COLUMNS
    return f"source_{source_column}" if is_generated else source_column


def get_column_or_nulls(rows: pa.RecordBatch, name: str, data_type: pa.DataType = TEXT) -> pa.Array:
    return rows[name] if name in rows.schema.names else pa.nulls(rows.num_rows, data_type)
