"""Converts the state of `audit`, `checksum` and `timestamp` jobs to format 2.

The settings digest of format 1 cannot be recomputed, and its local row hashes came from DuckDB's `hash()`. The digest
is therefore dropped, so each job's next load is a full comparison that rebuilds its row hash index. An audit job keeps
its watermark, from which that load learns who made the pending changes.
"""

import json
import re
from typing import Any

from trailhouse.engines.base.warehouse import Warehouse

_TABLE_KINDS = ("audit", "checksum", "timestamp")
# Format 1 stored the text of each column's Arrow type.
_SQL_TYPES = {
    "null": None,
    "string": "text",
    "bool": "boolean",
    "int16": "smallint",
    "int32": "integer",
    "int64": "bigint",
    "float": "real",
    "double": "double precision",
    "date32[day]": "date",
    "time64[us]": "time",
    "timestamp[us]": "timestamp",
    "timestamp[us, tz=UTC]": "timestamptz",
    "binary": "bytea",
}


def migrate(warehouse: Warehouse) -> None:
    jobs_table = warehouse.names.jobs
    for job, table_metadata, state in warehouse.fetch_all(f"SELECT job, layout, state FROM {jobs_table}"):
        if json.loads(table_metadata)["kind"] in _TABLE_KINDS:
            new_state = json.dumps(_convert_state(json.loads(state)))
            warehouse.execute(f"UPDATE {jobs_table} SET state = $2 WHERE job = $1", job, new_state)


def _convert_state(old_state: dict[str, Any]) -> dict[str, Any]:
    if "file" in old_state:
        return {"file_name": old_state["file"], "file_modified_ns": old_state["modified"]}
    new_state: dict[str, Any] = {
        "source_columns": [
            {"name": name, "source_name": name, "type": _convert_type(arrow_type)}
            for name, arrow_type in old_state.get("types", {}).items()
        ]
    }
    if "timestamp" in old_state:
        new_state["watermark"] = old_state["timestamp"]["newest"]
    if "audit" in old_state:
        new_state["position"] = {"watermark": old_state["audit"]["position"]["newest"]}
    return new_state


def _convert_type(arrow_type: str) -> str | None:
    if match := re.fullmatch(r"decimal128\((\d+), (\d+)\)", arrow_type):
        return f"decimal({match[1]},{match[2]})"
    return _SQL_TYPES.get(arrow_type, arrow_type)
