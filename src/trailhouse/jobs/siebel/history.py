"""The change history of a record in a `siebel` job's table, and its state at a point in time."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

import pyarrow as pa

from trailhouse.core.column_types import TEXT, TIMESTAMP
from trailhouse.core.identifiers import quote_identifiers, quote_literal
from trailhouse.core.rows import Rows
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.siebel.marts import events
from trailhouse.siebel.marts.lookup_joins import LABEL_COLUMNS_SQL, LookupJoins
from trailhouse.warehouse.table import JobTable

type Row = dict[str, Any]

_HISTORY_COLUMNS = [
    "record_id", "buscomp_name", "operation_dt", "operation_cd", "user_id", "field_name", "old_value", "new_value",
    "audit_row_id", "audit_sid",
]  # fmt: skip
_STATE_SCHEMA = pa.schema(
    {
        "record_id": TEXT,
        "buscomp_name": TEXT,
        "field_name": TEXT,
        "value": TEXT,
        "changed_at": TIMESTAMP,
        "changed_by": TEXT,
    }
)


def query_trail_history(
    warehouse: Warehouse, table: JobTable, key_values: Sequence[object], as_of: datetime | None
) -> Rows:
    """Return the changes of the record ids `key_values` in order, or their field values at the source time `as_of`."""
    record_ids = [str(value) for value in key_values]
    rows = query_record_changes(warehouse, table, record_ids)
    changes = sorted(rows, key=_get_record_key)
    missing_ids = set(record_ids) - {change["record_id"] for change in changes}
    notes = [f"{table.name} holds no change of record {record_id}." for record_id in sorted(missing_ids)]
    if as_of is None:
        return Rows.from_dicts(pa.schema(rows.schema.field(name) for name in _HISTORY_COLUMNS), changes, notes)
    notes.append(f"As of {as_of} on the source's clock (OPERATION_DT), not load time.")
    return Rows.from_dicts(_STATE_SCHEMA, compute_state_as_of(changes, as_of, notes), notes)


def query_record_changes(
    warehouse: Warehouse, table: JobTable, record_ids: Sequence[str], *, labelled: bool = False
) -> Rows:
    """Return the changes of `record_ids` in order. `labelled` adds the labels of `T_fact`, which needs the star."""
    source_columns = dict.fromkeys(
        [*_HISTORY_COLUMNS, "tbl_name", "field_position", *events.get_ordering_columns(table)]
    )
    select_list = f"{quote_identifiers(_HISTORY_COLUMNS)}, _field_table AS field_table, {events.EFFECT_SQL} AS effect"
    label_joins = ""
    if labelled:
        select_list += f", {LABEL_COLUMNS_SQL}"
        label_joins = LookupJoins(warehouse.names, table.name).build_fact_label_joins()
    return warehouse.stream_query(f"""
        WITH _changes AS MATERIALIZED (
            SELECT {quote_identifiers(source_columns)} FROM {table.current}
            WHERE record_id IN ({", ".join(map(quote_literal, record_ids))})
        )
        SELECT {select_list} FROM {events.build_field_table_source("_changes", "true")} {label_joins}
        ORDER BY {events.build_event_order(table)}
    """)


def compute_state_as_of(changes: Iterable[Row], as_of: datetime, notes: list[str]) -> list[Row]:
    """Return each field's value at `as_of`, from ordered `changes`. Add to `notes` each record that did not exist."""
    dated_changes = sorted((change for change in changes if change["operation_dt"]), key=_get_record_key)
    state = []
    for _, record_changes in groupby(dated_changes, _get_record_key):
        state += _compute_record_state(list(record_changes), as_of, notes)
    return state


def _get_record_key(change: Row) -> tuple[str, str]:
    # A record id is unique only within one table.
    return change["record_id"], change["buscomp_name"] or ""


def _compute_record_state(changes: list[Row], as_of: datetime, notes: list[str]) -> list[Row]:
    past_changes = [change for change in changes if change["operation_dt"] <= as_of]
    later_changes = changes[len(past_changes) :]
    record_id = changes[0]["record_id"]
    values: dict[tuple[str | None, str], Row] = {}
    deleted_at = None
    for change in past_changes:
        if change["effect"] == "delete":
            values.clear()
            deleted_at = change["operation_dt"]
        elif change["field_name"] is not None:
            deleted_at = None
            values[change["field_table"], change["field_name"]] = {
                "value": change["new_value"],
                "changed_at": change["operation_dt"],
                "changed_by": change["user_id"],
            }
    if deleted_at:
        notes.append(f"Record {record_id} had been deleted, at {deleted_at}.")
        return []
    if not past_changes and later_changes[0]["effect"] == "create":
        notes.append(f"Record {record_id} was not created until {later_changes[0]['operation_dt']}.")
        return []
    # A field without an earlier change had the old value of its next change.
    for change in later_changes:
        if change["field_name"] is not None and change["effect"] != "create":
            values.setdefault((change["field_table"], change["field_name"]), {"value": change["old_value"]})
    record = {"record_id": record_id, "buscomp_name": changes[0]["buscomp_name"]}
    field_keys = sorted(values, key=lambda field_key: field_key[1])
    return [record | {"field_name": name} | values[table, name] for table, name in field_keys]
