"""Audit triggers on MariaDB and MySQL. They run with their definer's privileges."""

from collections.abc import Mapping
from typing import override

from trailhouse.engines.base.triggers import (
    ACTIONS_BY_EVENT,
    LOCK_TIMEOUT_SECONDS,
    MANAGED_TABLE_COMMENT,
    AuditTriggers,
)
from trailhouse.engines.mysql.catalog import CATALOG

_TABLE_FILTER = "WHERE table_schema = {schema} AND table_name = {name}"
_COLUMN_TYPES_QUERY = f"SELECT column_name, column_type, collation_name FROM information_schema.columns {_TABLE_FILTER}"
_CASCADING_KEYS_QUERY = """
    SELECT constraint_name FROM information_schema.referential_constraints
    WHERE constraint_schema = {schema} AND table_name = {name}
      AND (update_rule IN ('CASCADE', 'SET NULL') OR delete_rule IN ('CASCADE', 'SET NULL'))
"""


class MysqlTriggers(AuditTriggers):
    max_name_bytes = 64
    text_type = "varchar(128)"
    timestamp_type = "datetime(6)"
    action_type = "char(1)"
    user_expression = (
        "IF(LOCATE(',', @client_info) > 1, SUBSTRING_INDEX(CONVERT(@client_info USING utf8mb4), ',', 1), "
        "SUBSTRING_INDEX(CONVERT(USER() USING utf8mb4), '@', 1))"
    )
    utc_now_expression = "UTC_TIMESTAMP(6)"
    local_now_expression = "NOW(6)"
    auditable_table_query = CATALOG.base_table_query
    comment_query = f"SELECT table_comment FROM information_schema.tables {_TABLE_FILTER}"
    constraints_query = f"""
        SELECT column_name, is_nullable = 'NO' AND column_default IS NULL AND extra = '', character_maximum_length,
               extra IN ('VIRTUAL GENERATED', 'STORED GENERATED')
        FROM information_schema.columns {_TABLE_FILTER}
    """
    definitions_query = "SELECT trigger_name, action_statement FROM information_schema.triggers"

    @override
    def build_create_table(self, field_types: Mapping[str, str]) -> list[str]:
        base_types = {
            name: f"{type_name} COLLATE {collation}" if collation else type_name
            for name, type_name, collation in self.query_table(_COLUMN_TYPES_QUERY, self.base_table.catalog_name)
        }
        types = dict(field_types)
        for column in self.spec.key_columns:
            types[self.dialect.quote_identifier(column.source_name)] = base_types[column.source_name]
        definitions = ", ".join(f"{name} {type_name} NULL" for name, type_name in types.items())
        return [
            f"CREATE TABLE {self.audit_table_sql} ({definitions})\n"
            f"  ENGINE = InnoDB CHARACTER SET utf8mb4 COMMENT '{MANAGED_TABLE_COMMENT}'"
        ]

    @override
    def build_create_triggers(self) -> list[str]:
        for (constraint,) in self.query_table(_CASCADING_KEYS_QUERY, self.base_table.catalog_name):
            self.notes.append(
                f"This engine fires no trigger for changes that the foreign key {constraint} cascades. A run detects "
                "such deletes by its row count, and such updates at the next full_check"
            )
        target_table = self.audit_table_sql
        if self.spec.audit_table.schema == self.base_table.catalog_name.schema:
            # Unqualified, so that a copy of the database under another name writes to its own audit table.
            target_table = self.dialect.quote_identifier(self.spec.audit_table.name)
        table = self.base_table.sql
        statements = [f"LOCK TABLES {table} WRITE"]
        for event, drop_statement in zip(ACTIONS_BY_EVENT, self.build_drop_triggers(), strict=True):
            statements.append(drop_statement)
            statements.append(
                f"CREATE TRIGGER {self.build_trigger_name(event)} AFTER {event.upper()} ON {table} FOR EACH ROW\n"
                f"    {self.build_row_insert(event, target_table)}"
            )
        return [*statements, "UNLOCK TABLES"]

    @override
    def wrap_statements(self, statements: list[str]) -> list[str]:
        # A trigger keeps the sql_mode of its creation, and a strict mode could refuse a row that the table accepted.
        return [
            "SET NAMES utf8mb4",
            f"SET SESSION sql_mode = '', lock_wait_timeout = {LOCK_TIMEOUT_SECONDS}",
            *statements,
        ]
