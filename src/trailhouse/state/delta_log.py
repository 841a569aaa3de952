"""The log of the delta records that a job has applied, which gives a late record its correct effect.

The log holds the key, effect and sort key of each record, and the values of additive records.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import override

lazy import pyarrow as pa

from trailhouse.core.enums import Action
from trailhouse.core.identifiers import quote_identifier, quote_identifiers, quote_literal
from trailhouse.engines.base.warehouse import Warehouse, build_column_definitions, get_stored_type
from trailhouse.state.store import StateStore
from trailhouse.warehouse import actions, keys
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.staging import StagedTable


class Effect(IntEnum):
    """What a delta record does. The values are stored. A group is the set of rows with the same `delete_key`."""

    NONE = 0
    SET = 1
    ADD = 2
    DELETE = 3
    DELETE_GROUP = 4


@dataclass(frozen=True)
class ColumnRoles:
    """The columns by which records find their rows, and those to which additive records add."""

    key: Sequence[str]
    delete_key: Sequence[str]
    key_figures: Sequence[str]

    @property
    def lookup_columns(self) -> list[str]:
        """The columns of `key` and `delete_key`, without duplicates."""
        return list(dict.fromkeys([*self.key, *self.delete_key]))


class DeltaLog:
    """The delta log of `job`.

    An event is a record that has an effect. A table of events has some columns of the job's table, and also `_effect`,
    `audit_sid` and `_order`: a string of digits that sorts as text, and is unique among all records of the job.
    """

    def __init__(self, warehouse: Warehouse, job: str) -> None:
        self._warehouse = warehouse
        self._job = job
        self._log_table = warehouse.names.qualify_job_table(job, "applied")
        self._arrivals_table = warehouse.names.qualify_job_table(job, "arrived")

    def exists(self) -> bool:
        return self._warehouse.get_job_table_schema(self._job, "applied") is not None

    def clear(self) -> None:
        """Discard all events, and the order in which requests have arrived."""
        for table in (self._log_table, self._arrivals_table):
            self._warehouse.execute(f"DROP TABLE IF EXISTS {table}")

    def append_events(self, events: StagedTable, columns: Sequence[str], roles: ColumnRoles) -> None:
        """Log `events`. Of their `columns`, only additive records keep more than the lookup columns."""
        self._warehouse.execute(f"CREATE TABLE IF NOT EXISTS {self._log_table} AS SELECT * FROM {events.name} LIMIT 0")
        self._align_column_types(columns)
        values = [
            quote_identifier(name)
            if name in roles.lookup_columns
            else f"CASE WHEN _effect = {Effect.ADD} THEN {quote_identifier(name)} END"
            for name in columns
        ]
        self._warehouse.execute(f"""
            INSERT INTO {self._log_table} ({quote_identifiers(columns)}, _effect, _order, audit_sid)
            SELECT {", ".join(values)}, _effect, _order, audit_sid FROM {events.name}
        """)

    def copy_later_events(
        self, events: StagedTable, columns: Sequence[str], roles: ColumnRoles, sort_key: str, audit_sid: int
    ) -> None:
        """Add to `events` those that follow `sort_key`, except the events of load `audit_sid` and of undone loads."""
        column_list = quote_identifiers([*columns, "_effect", "_order", "audit_sid"])
        # A group delete that was logged under an earlier `delete_key` cannot be applied without one.
        is_applicable = "true" if roles.delete_key else f"_effect <> {Effect.DELETE_GROUP}"
        self._warehouse.execute(f"""
            INSERT INTO {events.name} ({column_list})
            SELECT {column_list} FROM {self._log_table}
            WHERE _order > {quote_literal(sort_key)} AND {is_applicable}
              AND audit_sid <> {audit_sid} AND audit_sid NOT IN ({actions.build_canceled_loads_query(self._warehouse)})
        """)

    def count_shared_additions(self, columns: Sequence[str], earlier_sid: int, later_sid: int) -> tuple[int, int]:
        """Return how many additive records of load `earlier_sid` recur in load `later_sid`, and how many it has."""
        additions = f"FROM {self._log_table} WHERE _effect = {Effect.ADD} AND audit_sid ="
        [(shared_count, earlier_count)] = self._warehouse.fetch_all(f"""
            SELECT count(*), (SELECT count(*) {additions} {earlier_sid}) FROM (
                SELECT {quote_identifiers(columns)} {additions} {earlier_sid}
                INTERSECT ALL
                SELECT {quote_identifiers(columns)} {additions} {later_sid}
            ) shared
        """)
        return shared_count, earlier_count

    def assign_arrival_indexes(self, requests: Sequence[str]) -> tuple[list[int], int]:
        """Return the index of each of `requests` in the order of first arrival, and the lowest index of a new one."""
        warehouse = self._warehouse
        table = self._arrivals_table
        warehouse.execute(f"CREATE TABLE IF NOT EXISTS {table} (request text, place bigint)")
        [(first_new_index,)] = warehouse.fetch_all(f"SELECT coalesce(max(place), 0) + 1 FROM {table}")
        schema = pa.schema({"request": pa.string(), "request_index": pa.int64()})
        batch = pa.record_batch([requests, range(len(requests))], schema=schema)
        with warehouse.stage_batches("_requests", schema, [batch]):
            warehouse.execute(f"""
                INSERT INTO {table} SELECT request, {first_new_index} + request_index FROM _requests r
                WHERE NOT EXISTS (SELECT 1 FROM {table} a WHERE a.request = r.request)
            """)
            rows = warehouse.fetch_all(
                f"SELECT a.place FROM _requests r JOIN {table} a USING (request) ORDER BY r.request_index"
            )
        return [arrival_index for (arrival_index,) in rows], first_new_index

    def _align_column_types(self, columns: Sequence[str]) -> None:
        """Add or alter `columns` in the log so that they have the types of the job's table."""
        log_schema = self._warehouse.get_job_table_schema(self._job, "applied")
        table_schema = self._warehouse.get_schema(self._job)
        assert log_schema is not None and table_schema is not None
        for field in table_schema:
            if field.name not in columns:
                continue
            if field.name not in log_schema.names:
                self._warehouse.execute(f"ALTER TABLE {self._log_table} ADD COLUMN {build_column_definitions([field])}")
            elif log_schema.field(field.name).type != field.type:
                sql_type = get_stored_type(field.type)
                conversion = f"CAST({quote_identifier(field.name)} AS {sql_type})"
                self._warehouse.alter_column_types(self._log_table, {field.name: (sql_type, conversion)})


class DeltaLogStore(StateStore):
    """The maintenance of the delta log. An undo deletes nothing, because readers skip the events of undone loads."""

    table_suffixes = ("applied", "arrived")
    compact_after = (Action.ERASE, Action.PRUNE)

    @override
    def build_conflict_queries(self, load: Load, audit_sid: int, row_ids_query: str) -> list[str]:
        """Select the later loads that had a record for one of the same keys, even if it did not change the row."""
        log_table = _find_log_table(load)
        if log_table is None:
            return []
        key_match = keys.build_key_match(load.warehouse, _get_key(load), "later", "undone", log_table)
        query = f"""
            SELECT later.audit_sid FROM {log_table} later JOIN {log_table} undone ON {key_match}
            WHERE undone.audit_sid = {audit_sid} AND later.audit_sid > {audit_sid}
              AND later.audit_sid NOT IN ({actions.build_canceled_loads_query(load.warehouse)})
        """
        return [query]

    @override
    def erase_keys(self, load: Load, key_condition: str) -> None:
        if log_table := _find_log_table(load):
            load.warehouse.delete_rows(log_table, f"_effect <> {Effect.DELETE_GROUP} AND ({key_condition})")

    @override
    def prune_history(self, load: Load, through_audit_sid: int) -> None:
        """Delete the events that were undone, or that precede a SET or DELETE of their key.

        A pruned load cannot be undone, so its SET or DELETE overrides any record that precedes it, however late.
        """
        log_table = _find_log_table(load)
        if log_table is None:
            return
        warehouse = load.warehouse
        key = _get_key(load)
        canceled_loads = actions.build_canceled_loads_query(warehouse)
        warehouse.delete_rows(log_table, f"audit_sid <= {through_audit_sid} AND audit_sid IN ({canceled_loads})")
        last_resets = f"""
            SELECT {quote_identifiers(key)}, max(_order) AS _reset_order FROM {log_table}
            WHERE audit_sid <= {through_audit_sid} AND _effect IN ({Effect.SET}, {Effect.DELETE})
            GROUP BY {quote_identifiers(key)}
        """
        is_overridden = f"""
            {keys.build_key_match(warehouse, key, "e", "r", log_table)} AND e._order < r._reset_order
            AND e.audit_sid <= {through_audit_sid} AND e._effect <> {Effect.DELETE_GROUP}
        """
        warehouse.delete_rows(log_table, is_overridden, alias="e", using=f"({last_resets}) r")

    @override
    def reset_state(self, warehouse: Warehouse, job: str) -> None:
        DeltaLog(warehouse, job).clear()


def _find_log_table(load: Load) -> str | None:
    if not DeltaLog(load.warehouse, load.name).exists():
        return None
    return load.warehouse.names.qualify_job_table(load.name, "applied")


def _get_key(load: Load) -> Sequence[str]:
    assert load.table.metadata is not None
    return load.table.metadata.key
