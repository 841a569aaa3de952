"""Audit triggers on SQLite, which has no users.

REPLACE deletes conflicting rows without firing a trigger. If such a row can have a different key, a BEFORE trigger
saves the conflicting rows in a conflict table, and the AFTER trigger audits those that no longer exist as deleted.
"""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import override

from trailhouse.engines.base.source import SourceColumn
from trailhouse.engines.base.triggers import ACTIONS_BY_EVENT, MANAGED_TABLE_COMMENT, AuditTriggers

# An INTEGER PRIMARY KEY is the rowid, and has no index.
_UNIQUE_COLUMNS_QUERY = """
    SELECT i.name, c.name, c.coll FROM pragma_index_list({name}) i, pragma_index_xinfo(i.name) c
    WHERE i."unique" AND NOT i.partial AND c.key
    UNION ALL
    SELECT '', name, 'BINARY' FROM pragma_table_info({name})
    WHERE pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list({name}) WHERE origin = 'pk')
"""
_REPLACING_EVENTS = ("insert", "update")


class SqliteTriggers(AuditTriggers):
    max_name_bytes = 1000
    text_type = "TEXT"
    timestamp_type = "TIMESTAMP"
    action_type = "TEXT"
    user_expression = "NULL"
    utc_now_expression = "strftime('%Y-%m-%d %H:%M:%f', 'now')"
    local_now_expression = utc_now_expression
    auditable_table_query = "SELECT 1 FROM sqlite_master WHERE name = {name} AND type = 'table' AND rootpage"
    unauditable_table_message = "a view or a virtual table cannot have these triggers"
    # SQLite has no table comments, but keeps a SQL comment inside CREATE TABLE.
    comment_query = f"""
        SELECT DISTINCT '{MANAGED_TABLE_COMMENT}' FROM sqlite_master
        WHERE name = {{name}} AND instr(sql, '{MANAGED_TABLE_COMMENT}')
    """
    constraints_query = """
        SELECT name, "notnull" AND dflt_value IS NULL AND NOT (pk AND upper(type) = 'INTEGER'), NULL, hidden > 1
        FROM pragma_table_xinfo({name})
    """
    definitions_query = "SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"

    @override
    def build_create_table(self, field_types: Mapping[str, str]) -> list[str]:
        types = dict(field_types)
        for column in self.spec.key_columns:
            types[self.dialect.quote_identifier(column.source_name)] = self._fetch_declared_type(column)
        definitions = ", ".join(f"{name} {type_name}" for name, type_name in types.items())
        return [f"CREATE TABLE {self.audit_table_sql} (\n  /* {MANAGED_TABLE_COMMENT} */\n  {definitions}\n)"]

    @override
    def build_create_triggers(self) -> list[str]:
        statements = self.build_drop_triggers()
        bodies = {event: [self.build_row_insert(event)] for event in ACTIONS_BY_EVENT}
        if conflict_condition := self._build_conflict_condition():
            statements += self._build_conflict_tracking(conflict_condition)
            for event in _REPLACING_EVENTS:
                bodies[event].insert(0, self._build_replaced_rows_insert())
            # With recursive_triggers on, REPLACE does fire the delete trigger, and the row must be audited only once.
            conflict_table = self._conflict_table
            bodies["delete"].append(
                f"DELETE FROM {conflict_table} WHERE {self._build_key_match(conflict_table, 'OLD')}"
            )
        return statements + [self._build_trigger(event, f"AFTER {event}", body) for event, body in bodies.items()]

    @override
    def build_drop_triggers(self) -> list[str]:
        suffixes = [*ACTIONS_BY_EVENT, *(f"before_{event}" for event in _REPLACING_EVENTS)]
        return [
            *(f"DROP TRIGGER IF EXISTS {self.name_prefix}_{suffix}" for suffix in suffixes),
            f"DROP TABLE IF EXISTS {self._conflict_table}",
        ]

    @override
    def wrap_statements(self, statements: list[str]) -> list[str]:
        return ["BEGIN IMMEDIATE", *statements, "COMMIT"]

    @property
    def _conflict_table(self) -> str:
        return f"{self.name_prefix}_noted"

    def _fetch_declared_type(self, column: SourceColumn) -> str:
        """Return the type and collation of `column`, for a column definition."""
        # No pragma returns the collation, but a union takes it from its first query.
        sample = f"SELECT {column.sql} AS value FROM {self.base_table.sql} WHERE 0 UNION ALL SELECT 'a'"
        detection = "CASE value WHEN 'A' THEN ' COLLATE NOCASE' WHEN 'a ' THEN ' COLLATE RTRIM' ELSE '' END"
        [(collate_clause,)] = self.driver.execute_query(f"SELECT {detection} FROM ({sample})")
        type_name = self.dialect.quote_identifier(column.native_type) if column.native_type else ""
        return f"{type_name}{collate_clause}"

    def _build_trigger(self, suffix: str, timing: str, body: Sequence[str]) -> str:
        statements = "".join(f"    {statement};\n" for statement in body)
        header = f"CREATE TRIGGER {self.name_prefix}_{suffix} {timing.upper()} ON {self.base_table.sql}"
        return f"{header} BEGIN\n{statements}END"

    def _build_conflict_condition(self) -> str:
        """Return the condition for base rows `b` that NEW would replace under a different key, or "" if none can."""
        quote = self.dialect.quote_identifier
        binary_key = {(column.source_name, "BINARY") for column in self.spec.key_columns}
        rows = self.query_table(_UNIQUE_COLUMNS_QUERY, self.base_table.catalog_name)
        conditions = []
        for _, index_rows in groupby(rows, lambda row: row[0]):
            index_columns = [(name, collation) for _, name, collation in index_rows]
            has_expression = not all(name for name, _ in index_columns)
            if has_expression or binary_key <= set(index_columns):
                continue
            matches = [
                f"b.{quote(name)} = NEW.{quote(name)} COLLATE {quote(collation)}" for name, collation in index_columns
            ]
            conditions.append(" AND ".join(matches))
        return " OR ".join(conditions)

    def _build_conflict_tracking(self, conflict_condition: str) -> list[str]:
        """Return statements that create the conflict table and the BEFORE triggers that fill it."""
        values = self.build_audit_values("n", "D").values()
        columns = ", ".join(value.removeprefix("n.") for value in values if value.startswith("n."))
        statements = [f"CREATE TABLE {self._conflict_table} ({columns})"]
        for event in _REPLACING_EVENTS:
            condition = f"({conflict_condition})"
            if event == "update":
                condition += f" AND NOT ({self._build_key_match('b', 'OLD')})"
            body = [
                f"DELETE FROM {self._conflict_table}",
                f"INSERT INTO {self._conflict_table} SELECT {columns} FROM {self.base_table.sql} b WHERE {condition}",
            ]
            statements.append(self._build_trigger(f"before_{event}", f"BEFORE {event}", body))
        return statements

    def _build_replaced_rows_insert(self) -> str:
        values = self.build_audit_values("n", "D")
        return (
            f"INSERT INTO {self.audit_table_sql} ({', '.join(values)})\n"
            f"    SELECT {', '.join(values.values())} FROM {self._conflict_table} n\n"
            f"    WHERE NOT EXISTS (SELECT 1 FROM {self.base_table.sql} b WHERE {self._build_key_match('b', 'n')})"
        )

    def _build_key_match(self, left_alias: str, right_alias: str) -> str:
        conditions = []
        for column in self.spec.key_columns:
            name = self.dialect.quote_identifier(column.source_name)
            comparison = f"{left_alias}.{name} IS {right_alias}.{name}"
            # The first comparison can use the key's index, but its collation may ignore a difference.
            conditions.append(f"{comparison} AND {comparison} COLLATE BINARY")
        return " AND ".join(conditions)
