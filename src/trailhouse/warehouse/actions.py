"""The repository of the metadata table `actions`: what a load did other than loading records, and to which load."""

from collections.abc import Collection
from datetime import datetime

from trailhouse.core.enums import Action, AuditStatus
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse import audit
from trailhouse.warehouse.load import Load

_MAINTENANCE_ACTIONS = (Action.ADOPT, Action.UNDO, Action.RETRY, Action.PRUNE, Action.ERASE)


def build_canceled_loads_query(warehouse: Warehouse) -> str:
    """Return a query for the ids of the loads that were undone, and of the loads that undid them."""
    return f"SELECT unnest(ARRAY[audit_sid, target]) FROM {warehouse.names.actions} WHERE action = '{Action.UNDO}'"


def build_regular_loads_query(warehouse: Warehouse) -> str:
    """Return a query for `loads` without the maintenance loads, which do not show that a job runs or data arrives."""
    maintenance_actions = ", ".join(f"'{action}'" for action in _MAINTENANCE_ACTIONS)
    return f"""
        SELECT * FROM {warehouse.names.loads} l WHERE NOT EXISTS (
            SELECT 1 FROM {warehouse.names.actions} a
            WHERE a.audit_sid = l.audit_sid AND a.action IN ({maintenance_actions})
        )
    """


def record_action(load: Load, action: Action, target: int | None = None) -> None:
    """Record that `load` performed `action`, on the load with the id `target` if there is one."""
    row = {"audit_sid": load.audit_sid, "job": load.name, "action": action.value, "target": target}
    load.warehouse.insert_row(load.warehouse.names.actions, row)


def list_actions(warehouse: Warehouse, audit_sid: int) -> list[tuple[Action, int | None]]:
    """Return the actions of a load, each with its target."""
    rows = warehouse.fetch_all(f"SELECT action, target FROM {warehouse.names.actions} WHERE audit_sid = $1", audit_sid)
    return [(Action(action), target) for action, target in rows]


def list_loads_acting_on(warehouse: Warehouse, target: int, action: Action) -> list[int]:
    """Return the ids of the loads that performed `action` on load `target`, oldest first."""
    query = f"SELECT audit_sid FROM {warehouse.names.actions} WHERE target = $1 AND action = $2 ORDER BY audit_sid"
    return [audit_sid for (audit_sid,) in warehouse.fetch_all(query, target, action.value)]


def supersede_loads(load: Load, audit_sids: Collection[int]) -> None:
    """Mark the loads among `audit_sids` whose status is `loaded` as superseded by `load`."""
    for audit_sid in audit.set_status(load.warehouse, audit_sids, AuditStatus.LOADED, AuditStatus.SUPERSEDED):
        record_action(load, Action.SUPERSEDE, audit_sid)


def get_last_pruned_load(warehouse: Warehouse, job: str) -> int:
    """Return the id of the last load of `job` whose history was pruned, or 0."""
    query = f"SELECT coalesce(max(target), 0) FROM {warehouse.names.actions} WHERE job = $1 AND action = $2"
    return int(warehouse.fetch_all(query, job, Action.PRUNE.value)[0][0])


def get_pruned_until(warehouse: Warehouse, job: str) -> datetime | None:
    """Return the time from which the history of `job` is complete, or None if none of it was pruned."""
    return audit.get_start_time(warehouse, get_last_pruned_load(warehouse, job))
