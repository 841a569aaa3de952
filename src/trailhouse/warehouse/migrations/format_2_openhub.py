"""Converts the state of `openhub` jobs to format 2.

The settings digest and the request checksums of format 1 cannot be recomputed, so they are dropped. The next run of a
job with a source table therefore reads all of it, and recognizes by their ids the records that it has applied.
"""

import json
from typing import Any

from trailhouse.engines.base.warehouse import Warehouse

# In format 1, one of these markers could precede the column names in `ordering`.
_REQUEST_ORDERS = {"(by number)": "number", "(by arrival)": "arrival"}


def migrate(warehouse: Warehouse) -> None:
    jobs_table = warehouse.names.jobs
    for job, table_metadata, state in warehouse.fetch_all(f"SELECT job, layout, state FROM {jobs_table}"):
        if json.loads(table_metadata)["kind"] == "openhub":
            new_state = json.dumps(convert_state(json.loads(state)))
            warehouse.execute(f"UPDATE {jobs_table} SET state = $2 WHERE job = $1", job, new_state)


def convert_state(old_state: dict[str, Any]) -> dict[str, Any]:
    new_state: dict[str, Any] = {"max_sort_key": old_state.get("newest", "")}
    if "request" in old_state:
        new_state["id_scheme"] = {"request_column": old_state["request"] or None}
    if "ordering" in old_state:
        columns = old_state["ordering"]
        request_order = _REQUEST_ORDERS.get(columns[0]) if columns else None
        new_state["ordering"] = {"request_order": request_order, "columns": columns[1:] if request_order else columns}
    return new_state
