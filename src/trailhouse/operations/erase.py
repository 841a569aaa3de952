"""Removes a record's values from all of a job's tables. Only its key remains."""

from collections.abc import Sequence
from pathlib import Path

from trailhouse.config import Config
from trailhouse.core.enums import Action
from trailhouse.core.errors import OperationRefused
from trailhouse.core.identifiers import quote_identifier
from trailhouse.operations.state_stores import compact_job_tables, list_state_stores
from trailhouse.warehouse import actions, audit, rejects
from trailhouse.warehouse.key_lookup import build_key_condition, get_record_key
from trailhouse.warehouse.load import Load


def erase_records(values: Sequence[str], load: Load) -> None:
    """Erase records as the work of `load`.

    If the table has a separate record key, as an audit trail does, each of `values` is the id of one record. Otherwise
    `values` are one key, or a prefix of it.
    """
    warehouse = load.warehouse
    table = load.table
    if table.metadata is None or table.was_dropped:
        raise OperationRefused(f"Job {load.name} has loaded nothing yet, so there is nothing to erase.")
    if not values:
        raise OperationRefused("Give the key of a record; for a Siebel job, its record_id.")
    if not get_record_key(table):
        raise OperationRefused(
            f"{table.name} has no key, so erase cannot identify a record's rows or block them in later loads. Delete "
            "them at the source, run the job, and then run prune --keep 0."
        )
    keys = [(value,) for value in values] if table.metadata.record_key else [tuple(values)]
    key_condition = " OR ".join(f"({build_key_condition(table, key)})" for key in keys)

    actions.record_action(load, Action.ERASE)
    for key in keys:
        load.erased_keys.add_key(key, load.audit_sid)
    load.get_version_writer().delete_rows(key_condition)
    for store in list_state_stores(table.metadata):
        store.erase_keys(load, key_condition)

    # Past versions are set to NULL instead of being deleted, so that a lagging consumer still receives each delete.
    value_columns = [name for name in (*table.columns, "_closed_by") if name not in table.metadata.key]
    assignments = ", ".join(f"{quote_identifier(name)} = NULL" for name in value_columns)
    version_count = warehouse.execute(f"UPDATE {table.past} SET {assignments} WHERE {key_condition}")
    reject_count = rejects.erase_rejects(warehouse, load.name, load.erased_keys.matches_reject)
    audit.erase_first_rejects(warehouse, load.name)
    load.notes.append(f"erased the values of {version_count:,} versions and {reject_count:,} rejects")


def compact_erased_tables(config: Config, project_directory: Path, job: str) -> None:
    """Remove the values that `erase_records` deleted from the warehouse's storage. The warehouse must not be open."""
    compact_job_tables(config, project_directory, [job], Action.ERASE)
