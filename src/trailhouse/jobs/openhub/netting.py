"""Computes the net change of each key from a load's events, as if all records had arrived in order.

A late event is netted together with the logged events that follow it. A load that is newer than all earlier ones only
appends to the delta log. `DeltaLog` describes the columns of an event.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from trailhouse.core.identifiers import quote_identifier, quote_identifiers
from trailhouse.core.rows import Rows
from trailhouse.jobs.openhub.state import OpenHubState
from trailhouse.state.delta_log import ColumnRoles, DeltaLog, Effect
from trailhouse.warehouse import keys
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.staging import StagedTable, stage_query
from trailhouse.warehouse.version_writer import VersionWriter

# `_n` is the index of the event's record in its load. The delta log's table has this column too, and leaves it NULL.
EVENT_FIELDS = pa.schema({"_effect": pa.int16(), "_order": pa.string(), "_n": pa.int64()})


def list_event_columns(schema: pa.Schema, roles: ColumnRoles) -> list[str]:
    """Return the columns of `schema` that an event must carry. Only sums need more than the lookup columns."""
    return schema.names if roles.key_figures else roles.lookup_columns


@contextmanager
def net_events(
    load: Load[OpenHubState], schema: pa.Schema, roles: ColumnRoles, event_batches: Iterable[pa.RecordBatch]
) -> Iterator[NetChanges]:
    """Log and net the new events of `load`. Their batches have the event columns of `schema`, then EVENT_FIELDS."""
    warehouse = load.warehouse
    columns = list_event_columns(schema, roles)
    event_schema = pa.schema([*map(schema.field, columns), *EVENT_FIELDS])
    empty_query = load.table.build_empty_select([*columns, "audit_sid"], EVENT_FIELDS)
    with stage_query(warehouse, "events", empty_query) as events:
        warehouse.append_batches(events.name, event_schema, event_batches, {"audit_sid": load.audit_sid})
        _synchronize_with_log(load, events, columns, roles)
        warehouse.analyze_table(events.name)
        if roles.delete_key:
            _expand_group_deletes(load, events, roles)
        null_key_columns = keys.find_null_columns(warehouse, roles.key, events.name)
        query = _build_contested_query(load, events, roles.key, null_key_columns)
        with stage_query(warehouse, "contested", query) as contested_events:
            yield NetChanges(load, columns, roles, null_key_columns, events, contested_events)


def _synchronize_with_log(
    load: Load[OpenHubState], events: StagedTable, columns: Sequence[str], roles: ColumnRoles
) -> None:
    """Append the new `events` to the delta log, and add to them the logged ones that follow the first of them."""
    [(min_sort_key, max_sort_key)] = load.warehouse.fetch_all(f"SELECT min(_order), max(_order) FROM {events.name}")
    if min_sort_key is None:
        return
    delta_log = DeltaLog(load.warehouse, load.name)
    delta_log.append_events(events, columns, roles)
    if min_sort_key < load.state.max_sort_key:
        delta_log.copy_later_events(events, columns, roles, min_sort_key, load.audit_sid)
    load.state.max_sort_key = max(max_sort_key, load.state.max_sort_key)


def _expand_group_deletes(load: Load[OpenHubState], events: StagedTable, roles: ColumnRoles) -> None:
    """Replace each group delete in `events` with a delete of every key that was in the group at that point."""
    warehouse = load.warehouse
    is_group_delete = f"_effect = {Effect.DELETE_GROUP}"
    query = (
        f"SELECT {quote_identifiers(roles.delete_key)}, _order, audit_sid FROM {events.name} WHERE {is_group_delete}"
    )
    with stage_query(warehouse, "group_deletes", query) as group_deletes:
        if not group_deletes.row_count:
            return
        key = quote_identifiers(roles.key)
        lookup_columns = quote_identifiers(roles.lookup_columns)
        is_member = keys.build_key_match(warehouse, roles.delete_key, "m", "g", group_deletes.name)
        warehouse.execute(f"DELETE FROM {events.name} WHERE {is_group_delete}")
        # A key is in a group from its current row or from one of its events until its next event.
        warehouse.execute(f"""
            INSERT INTO {events.name} ({key}, _effect, _order, audit_sid)
            SELECT {quote_identifiers(roles.key, "m.")}, {Effect.DELETE}, g._order, g.audit_sid
            FROM (
                SELECT *, lead(_order) OVER (PARTITION BY {key} ORDER BY _order) AS _next_order
                FROM (
                    SELECT {lookup_columns}, '' AS _order FROM {load.table.current} m
                    WHERE EXISTS (SELECT 1 FROM {group_deletes.name} g WHERE {is_member})
                    UNION ALL
                    SELECT {lookup_columns}, _order FROM {events.name} WHERE _effect IN ({Effect.SET}, {Effect.ADD})
                ) members
            ) m
            JOIN {group_deletes.name} g
              ON {is_member} AND g._order > m._order AND coalesce(g._order < m._next_order, true)
        """)


def _build_contested_query(
    load: Load[OpenHubState], events: StagedTable, key: Sequence[str], null_key_columns: frozenset[str]
) -> str:
    """Return a query for the events of each key that has a new event, and either several events or a delete.

    It adds three columns, which are equal for all events of a key. `_reset_order` is the sort key of the last SET or
    DELETE. `_is_summed` is true if additions follow that. `_adds_to_current` is true if they are added to the current
    row, which is so unless the last reset is a delete or a new image.
    """
    key_match = keys.build_key_equality(load.warehouse, key, "e", "c", null_key_columns)
    discards_current = f"_effect = {Effect.DELETE} OR (_effect = {Effect.SET} AND audit_sid = {load.audit_sid})"
    return f"""
        SELECT *, coalesce(_last_add_order > _reset_order, _reset_order IS NULL) AS _is_summed,
               _reset_order IS NULL OR _reset_order IS DISTINCT FROM _discard_order AS _adds_to_current
        FROM (
            SELECT e.*,
                   max(CASE WHEN _effect <> {Effect.ADD} THEN _order END) OVER by_key AS _reset_order,
                   max(CASE WHEN _effect = {Effect.ADD} THEN _order END) OVER by_key AS _last_add_order,
                   max(CASE WHEN {discards_current} THEN _order END) OVER by_key AS _discard_order
            FROM {events.name} e JOIN (
                SELECT {quote_identifiers(key)} FROM {events.name} GROUP BY {quote_identifiers(key)}
                HAVING (count(*) > 1 OR max(_effect) = {Effect.DELETE}) AND max(audit_sid) = {load.audit_sid}
            ) c ON {key_match}
            WINDOW by_key AS (PARTITION BY {quote_identifiers(key, "e.")})
        ) annotated
    """


@dataclass(frozen=True)
class NetChanges:
    """The netted events of a load. `contested_events` holds the rows of `_build_contested_query`."""

    load: Load[OpenHubState]
    columns: Sequence[str]
    roles: ColumnRoles
    null_key_columns: frozenset[str]
    events: StagedTable
    contested_events: StagedTable

    def query_superseded_images(self) -> Rows:
        """Return the record index, as `_n`, of each new image that does not become its key's row unchanged."""
        return self.load.warehouse.stream_query(f"""
            SELECT _n FROM {self.contested_events.name}
            WHERE _effect = {Effect.SET} AND {self._is_new} AND (_order < _reset_order OR _is_summed)
        """)

    def query_sums(self) -> Rows:
        """Return the rows that additions produce, with key figures as text.

        Any other column has its last value that is not NULL.
        """
        columns = quote_identifiers(self.columns)
        totals = []
        for name in self.columns:
            column = quote_identifier(name)
            net_value = f"n.{column}"
            current_value = f"CASE WHEN n._adds_to_current THEN t.{column} END"
            if name in self.roles.key_figures:
                total = f"CAST(coalesce({net_value} + {current_value}, {net_value}, {current_value}) AS text)"
            else:
                total = f"coalesce({net_value}, {current_value})"
            totals.append(f"{total} AS {column}")
        # Window functions are slow, so an addition that is its key's only event bypasses them.
        return self.load.warehouse.stream_query(f"""
            WITH {self._build_contested_sums_ctes()}, _netted AS (
                SELECT {columns}, _adds_to_current FROM _totals WHERE _term_number = 1
                UNION ALL
                SELECT {columns}, true FROM {self.events.name} e
                WHERE _effect = {Effect.ADD} AND {self._is_new}
                  AND NOT EXISTS (SELECT 1 FROM {self.contested_events.name} c WHERE {self._build_key_match("e", "c")})
            )
            SELECT {", ".join(totals)}
            FROM _netted n LEFT JOIN {self.load.table.current} t ON {self._build_key_match("t", "n")}
        """)

    def delete_rows(self, writer: VersionWriter) -> None:
        """Delete the rows of the keys whose last event is a delete. Fail if that exceeds the job's delete limit."""
        load = self.load
        query = f"""
            SELECT {quote_identifiers(self.roles.key)} FROM {self.contested_events.name}
            WHERE _effect = {Effect.DELETE} AND _order = _reset_order AND NOT _is_summed
        """
        with stage_query(load.warehouse, "deleted_keys", query) as deleted_keys:
            if deleted_keys.row_count:
                [(row_count,)] = load.warehouse.fetch_all(f"SELECT count(*) FROM {load.table.current}")
                writer.delete_keys(deleted_keys)
                load.check_delete_limit(load.counts.deleted, row_count)

    def find_order_dependent_key(self, min_prefix: str) -> str | None:
        """Describe a key whose row depends on the order of the requests with a sort key prefix from `min_prefix` on."""
        rows = self.load.warehouse.fetch_all(f"""
            SELECT {keys.build_key_description(self.roles.key, "c")} FROM {self.contested_events.name} c
            WHERE _order >= '{min_prefix}' GROUP BY {quote_identifiers(self.roles.key)}
            HAVING count(DISTINCT left(_order, {len(min_prefix)})) > 1
               AND count(*) FILTER (WHERE _effect <> {Effect.ADD}) > 0
            LIMIT 1
        """)
        return rows[0][0] if rows else None

    def _build_contested_sums_ctes(self) -> str:
        """Return CTEs that end in `_totals`, in which every term of a contested key has that key's net values.

        A CTE shadows a table of the same name, so their names start with an underscore, which no job name does.
        """
        terms = []
        totals = []
        last_term_numbers = []
        for index, name in enumerate(self.columns):
            column = quote_identifier(name)
            if name in self.roles.key_figures:
                # The current row already includes the additions of earlier loads.
                terms.append(f"CASE WHEN {self._is_new} OR NOT _adds_to_current THEN {column} END AS {column}")
                totals.append(f"sum({column}) OVER by_key AS {column}")
            elif name in self.roles.key:
                terms.append(column)
                totals.append(column)
            else:
                last_term_number = f"max(CASE WHEN {column} IS NOT NULL THEN _term_number END) OVER by_key"
                last_term_numbers.append(f"CAST({last_term_number} AS integer) AS _last_{index}")
                terms.append(column)
                totals.append(f"nth_value({column}, _last_{index}) OVER by_key AS {column}")
        key_order = f"PARTITION BY {quote_identifiers(self.roles.key)} ORDER BY _order"
        window = f"by_key AS ({key_order} ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)"
        return f"""
            _terms AS (
                SELECT {", ".join(terms)}, _order, _adds_to_current FROM {self.contested_events.name}
                WHERE _is_summed AND _order >= coalesce(_reset_order, '')
                  AND (_effect = {Effect.ADD} OR (_effect = {Effect.SET} AND {self._is_new}))
            ), _numbered AS (
                SELECT *, row_number() OVER ({key_order}) AS _term_number FROM _terms
            ), _located AS (
                SELECT {", ".join(["*", *last_term_numbers])} FROM _numbered WINDOW {window}
            ), _totals AS (
                SELECT {", ".join(totals)}, _adds_to_current, _term_number FROM _located WINDOW {window}
            )
        """

    @property
    def _is_new(self) -> str:
        """A condition that an event is from this load, rather than from the delta log."""
        return f"audit_sid = {self.load.audit_sid}"

    def _build_key_match(self, left: str, right: str) -> str:
        return keys.build_key_equality(self.load.warehouse, self.roles.key, left, right, self.null_key_columns)
