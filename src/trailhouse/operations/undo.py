"""Reverts one load. The history keeps both the load and the undo, and a restored row is a new version."""

from collections.abc import Collection

from trailhouse.core.enums import Action, AuditStatus
from trailhouse.core.errors import OperationRefused, UsageError, WarehouseError
from trailhouse.core.identifiers import quote_identifiers
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.operations.state_stores import list_state_stores
from trailhouse.runtime import restart
from trailhouse.state import file_manifest
from trailhouse.state.store import UndoneLoad
from trailhouse.warehouse import actions, audit, keys, rejects, restored_versions
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.staging import StagedTable, stage_query

_IRREVERSIBLE_ACTIONS = {
    Action.ADOPT: "adopted a table whose rows already existed. Drop the table to remove them",
    Action.UNDO: "is itself an undo. Load the data again instead",
    Action.ERASE: "erased records, which cannot be restored",
    Action.PRUNE: "pruned history, which cannot be restored",
}
_MAX_LISTED_LOADS = 10


def get_job_of_load(warehouse: Warehouse, audit_sid: int) -> str:
    job = audit.find_job(warehouse, audit_sid)
    if not job:
        raise UsageError(f"There is no load {audit_sid}. List the loads with: trailhouse loads")
    return job.lower()


def undo_load(audit_sid: int, load: Load) -> None:
    """Revert load `audit_sid` as the work of `load`. Raise `OperationRefused` if that is not possible."""
    warehouse = load.warehouse
    _require_reversible(load, audit_sid)
    with (
        stage_query(warehouse, "opened", _build_opened_versions_query(load, audit_sid)) as opened,
        stage_query(warehouse, "closed", _build_closed_versions_query(load, audit_sid)) as closed,
    ):
        _require_no_conflicts(load, audit_sid, opened, closed)
        writer = load.get_version_writer()
        writer.delete_rows(f"""t._row_id IN (
            SELECT o.current_row_id FROM {opened.name} o
            WHERE NOT EXISTS (SELECT 1 FROM {closed.name} c WHERE c._row_id = o._replaces)
        )""")
        row_id_pairs = f"""
            SELECT c._row_id, o.current_row_id FROM {closed.name} c LEFT JOIN {opened.name} o ON o._replaces = c._row_id
        """
        with writer.restore_rows(row_id_pairs) as copies:
            restored = f"{copies.name} r JOIN {closed.name} c ON c._row_id = r.past_row_id"
            restored_versions.record_roots(warehouse, load.name, f"SELECT r.new_row_id, c._root FROM {restored}")
            _revert_metadata(load, audit_sid)
            undone = UndoneLoad(
                audit_sid, f"SELECT r.new_row_id AS _new, r.past_row_id AS _old, c.audit_sid FROM {restored}"
            )
            for store in list_state_stores(load.table.metadata):
                store.undo_load(load, undone)


def _build_opened_versions_query(load: Load, audit_sid: int) -> str:
    """Return a query for the versions that load `audit_sid` opened, except those that it also closed.

    `current_row_id` is the version itself or the copy that an undo restored. It is NULL if neither is current.
    """
    table = load.table
    current_versions = restored_versions.build_versions_query(load.warehouse, load.name, table.current)
    return f"""
        SELECT o._row_id, o._replaces, t._row_id AS current_row_id
        FROM (
            SELECT _row_id, _replaces FROM {table.current} WHERE audit_sid = {audit_sid}
            UNION ALL
            SELECT _row_id, _replaces FROM {table.past} WHERE audit_sid = {audit_sid} AND _closed_sid <> {audit_sid}
        ) o
        LEFT JOIN (
            SELECT _row_id, _root FROM ({current_versions}) v WHERE audit_sid >= {audit_sid}
        ) t ON t._root = o._row_id
    """


def _build_closed_versions_query(load: Load, audit_sid: int) -> str:
    """Return a query for the versions of earlier loads that load `audit_sid` closed."""
    table = load.table
    assert table.metadata is not None
    past_versions = restored_versions.build_versions_query(load.warehouse, load.name, table.past)
    return f"""
        SELECT {quote_identifiers([*table.metadata.key, "_row_id", "audit_sid", "_root"])}
        FROM ({past_versions}) v WHERE _closed_sid = {audit_sid} AND audit_sid <> {audit_sid}
    """


def _require_reversible(load: Load, audit_sid: int) -> None:
    warehouse = load.warehouse
    status = audit.get_status(warehouse, audit_sid)
    if status == AuditStatus.FAILED or load.table.metadata is None:
        raise OperationRefused(f"Load {audit_sid} changed nothing, so there is nothing to undo.")
    for action, _ in actions.list_actions(warehouse, audit_sid):
        if action in _IRREVERSIBLE_ACTIONS:
            raise OperationRefused(f"Load {audit_sid} {_IRREVERSIBLE_ACTIONS[action]}.")
    if audit_sid <= actions.get_last_pruned_load(warehouse, load.name):
        raise OperationRefused(f"The history of load {audit_sid} has been pruned. Load corrected data instead.")
    if undo_sids := actions.list_loads_acting_on(warehouse, audit_sid, Action.UNDO):
        raise OperationRefused(f"Load {audit_sid} has been undone already, by load {undo_sids[-1]}.")
    if status == AuditStatus.SUPERSEDED:
        superseding_sids = actions.list_loads_acting_on(warehouse, audit_sid, Action.SUPERSEDE)
        raise _build_conflict_error(audit_sid, superseding_sids[-1:])


def _require_no_conflicts(load: Load, audit_sid: int, opened: StagedTable, closed: StagedTable) -> None:
    """Raise `OperationRefused` if a later load that is still in effect changed the same rows as load `audit_sid`."""
    warehouse = load.warehouse
    table = load.table
    assert table.metadata is not None
    missing_row_ids = f"SELECT _row_id FROM {opened.name} WHERE current_row_id IS NULL"
    past_versions = restored_versions.build_versions_query(warehouse, load.name, table.past)
    queries = [f"SELECT max(_closed_sid) FROM ({past_versions}) v WHERE _root IN ({missing_row_ids}) GROUP BY _root"]
    queries += load.erased_keys.build_erasing_load_queries(closed.name)
    for store in list_state_stores(table.metadata):
        queries += store.build_conflict_queries(load, audit_sid, f"SELECT current_row_id FROM {opened.name}")
    if table.metadata.key:
        # A later load may have inserted the key of a deleted row, and another may have deleted it again.
        key_match = keys.build_key_match(warehouse, table.metadata.key, "v", "c", closed.name)
        canceled_loads = actions.build_canceled_loads_query(warehouse)
        for versions in (table.current, table.past):
            queries.append(f"""
                SELECT v.audit_sid FROM {versions} v JOIN {closed.name} c ON {key_match}
                WHERE v.audit_sid > {audit_sid} AND v.audit_sid NOT IN ({canceled_loads})
            """)
    union = " UNION ALL ".join(f"({query})" for query in queries)
    later_sids = [later_sid for (later_sid,) in warehouse.fetch_all(f"SELECT DISTINCT * FROM ({union}) conflicts")]
    # A row can also be missing because something other than a load deleted it.
    if later_sids or warehouse.fetch_all(f"{missing_row_ids} LIMIT 1"):
        raise _build_conflict_error(audit_sid, later_sids)


def _build_conflict_error(audit_sid: int, later_sids: Collection[int]) -> OperationRefused:
    listed_loads = ", ".join(map(str, sorted(later_sids, reverse=True)[:_MAX_LISTED_LOADS])) or "another loader"
    if len(later_sids) > _MAX_LISTED_LOADS:
        listed_loads += " and more"
    return OperationRefused(
        f"Load {audit_sid} cannot be undone, as later loads touched the same rows: {listed_loads}. Undo those first, "
        "newest first, or load corrected data.",
        WarehouseError.exit_code,
    )


def _revert_metadata(load: Load, audit_sid: int) -> None:
    """Record the undo, revert the load's effect on other loads and on rejects, and reset the job's position."""
    warehouse = load.warehouse
    actions.record_action(load, Action.UNDO, audit_sid)
    audit.set_status(warehouse, [audit_sid], AuditStatus.LOADED, AuditStatus.SUPERSEDED)
    superseded_sids = [
        target for action, target in actions.list_actions(warehouse, audit_sid) if action is Action.SUPERSEDE and target
    ]
    audit.set_status(warehouse, superseded_sids, AuditStatus.SUPERSEDED, AuditStatus.LOADED)
    rejects.reopen_rejects(warehouse, audit_sid)
    restart.reset_position(load.state)
    load.notes.append(f"undid load {audit_sid}")
    if file_manifest.find_entry(warehouse, load.name, audit_sid) is None:
        load.notes.append("the next run reads all of the source again, and loads what it holds then")
