"""The engine-independent part of the audit trigger scripts."""

import re
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

from trailhouse.core.errors import UsageError
from trailhouse.engines.base.source.database import SourceDatabase
from trailhouse.engines.base.source.query_catalog import format_table_query
from trailhouse.engines.base.source.table import SourceTable, TableName
from trailhouse.engines.base.triggers.audit_table import (
    ACTION_COLUMN,
    RECORD_NAME_COLUMN,
    TIMESTAMP_COLUMN,
    USER_COLUMN,
    AuditLayout,
    AuditSpec,
    ColumnConstraints,
    derive_existing_layout,
    find_incompatibility,
    plan_new_layout,
)

# Installed objects are recognized by this comment and by their names, so neither may change between releases.
MANAGED_TABLE_COMMENT = "Made by trailhouse triggers"
_MANAGED_NAME_PREFIX = "trailhouse_"
# A statement that waits for a table lock blocks every statement queued behind it.
LOCK_TIMEOUT_SECONDS = 5
# The action code that each event writes for the OLD or the NEW row.
ACTIONS_BY_EVENT = {"insert": {"NEW": "A"}, "update": {"OLD": "K", "NEW": "N"}, "delete": {"OLD": "D"}}


class AuditTriggers(ABC):
    """Builder of the trigger scripts for one base table. It queries the source inside the caller's snapshot."""

    max_name_bytes: ClassVar[int]

    # The types of the audit fields in a new audit table.
    text_type: ClassVar[str]
    timestamp_type: ClassVar[str]
    action_type: ClassVar[str]
    # The type of a key column in a new audit table, by its native type. If the base column is widened later, its
    # values must still fit, or every write to the base table would fail.
    widest_types: ClassVar[Mapping[str, str]] = {}

    user_expression: ClassVar[str]
    # Takes a text expression and a maximum length.
    truncate_template: ClassVar[str] = "substr({}, 1, {})"
    utc_now_expression: ClassVar[str]
    local_now_expression: ClassVar[str]

    # In the next three queries, {schema} and {name} are literals for one table.
    # Returns a row if triggers can capture every change of the table.
    auditable_table_query: ClassVar[str]
    unauditable_table_message: ClassVar[str] = "a view cannot have these triggers"
    # Returns the table's comment.
    comment_query: ClassVar[str]
    # Returns each column's name and the fields of `ColumnConstraints`, with 1 for true.
    constraints_query: ClassVar[str]
    # Returns the name and the body of every visible trigger.
    definitions_query: ClassVar[str]

    def __init__(self, source: SourceDatabase, spec: AuditSpec, existing_audit_table: SourceTable | None) -> None:
        self.driver = source.driver
        self.dialect = source.dialect
        self.spec = spec
        self.base_table = spec.base_table
        self.existing_audit_table = existing_audit_table
        self.audit_table_sql = self.dialect.quote_identifier(*spec.audit_table.parts)
        self.name_prefix = _build_name_prefix(spec)
        self.notes: list[str] = []
        # Whether Trailhouse created the audit table, or is about to.
        self.is_managed = existing_audit_table is None or self._has_managed_comment()

    @abstractmethod
    def build_create_table(self, field_types: Mapping[str, str]) -> list[str]:
        """Return statements that create the audit table, with `MANAGED_TABLE_COMMENT`.

        Its columns are `field_types`, which maps quoted names to types, followed by the key columns.
        """

    @abstractmethod
    def build_create_triggers(self) -> list[str]:
        """Return statements that create or replace the triggers, with no interval in which a write is not audited."""

    @abstractmethod
    def wrap_statements(self, statements: list[str]) -> list[str]:
        """Add the session settings to `statements`, and a transaction if the engine has transactional DDL."""

    def build_drop_triggers(self) -> list[str]:
        return [f"DROP TRIGGER IF EXISTS {self.build_trigger_name(event)}" for event in ACTIONS_BY_EVENT]

    def build_index_name(self) -> str:
        return self.dialect.quote_identifier(f"{self.name_prefix}_stamp")

    def format_script(self, statements: Sequence[str]) -> str:
        """Return `statements` as a script for the engine's command-line client."""
        return "\n".join(f"{statement};" for statement in statements)

    # Scripts

    def build_install_script(self) -> list[str]:
        if not self.query_table(self.auditable_table_query, self.base_table.catalog_name):
            raise self._build_usage_error(f"{self.unauditable_table_message}. Use a checksum job")
        name = self.spec.audit_table.name
        if len(name.encode()) > self.max_name_bytes:
            raise self._build_usage_error(
                f"the name {name} is too long (maximum: {self.max_name_bytes} bytes). Set audit_table to a shorter one"
            )
        if self.existing_audit_table:
            self._validate_existing_table(self.existing_audit_table)
            statements = []
        else:
            statements = self._build_new_table()
        return self.wrap_statements([*statements, *self.build_create_triggers()])

    def build_uninstall_script(self) -> list[str]:
        statements = self.build_drop_triggers()
        if self.existing_audit_table:
            name = self.existing_audit_table.display_name
            if not self.is_managed:
                self.notes.append(f"{name} is not dropped, because Trailhouse did not create it")
            elif other_triggers := self._list_other_triggers():
                self.notes.append(f"{name} is not dropped, because these triggers use it: {', '.join(other_triggers)}")
            else:
                statements.append(f"DROP TABLE {self.audit_table_sql}")
        return self.wrap_statements(statements)

    def _build_new_table(self) -> list[str]:
        types = {
            USER_COLUMN: self.text_type,
            TIMESTAMP_COLUMN: self.timestamp_type,
            ACTION_COLUMN: self.action_type,
            RECORD_NAME_COLUMN: self.text_type,
        }
        quoted_names = {field: self.dialect.quote_identifier(name) for field, name in self._layout.field_names.items()}
        return [
            *self.build_create_table({name: types[field] for field, name in quoted_names.items()}),
            f"CREATE INDEX {self.build_index_name()} ON {self.audit_table_sql} ({quoted_names[TIMESTAMP_COLUMN]})",
        ]

    def _validate_existing_table(self, audit_table: SourceTable) -> None:
        base_constraints = self._fetch_constraints(self.base_table.catalog_name)
        if problem := find_incompatibility(self.spec, audit_table, self._layout, base_constraints):
            advice = "Drop and apply the triggers" if self.is_managed else "Alter it, or set audit_table to another"
            raise self._build_usage_error(f"{problem}. {advice}")
        if not self.is_managed:
            self.notes.append(f"{audit_table.display_name} was not created by Trailhouse, and is used unchanged")
        unmanaged_triggers = [name for name in self._list_other_triggers() if not name.startswith(_MANAGED_NAME_PREFIX)]
        if unmanaged_triggers:
            self.notes.append(f"These triggers also write to it, and are kept: {', '.join(unmanaged_triggers)}")

    def _build_usage_error(self, problem: str) -> UsageError:
        return UsageError(f"{self.driver.error_prefix}, triggers on {self.base_table.display_name}: {problem}.")

    # SQL fragments for the engines

    def build_trigger_name(self, event: str) -> str:
        return self.build_object_name(self.base_table.catalog_name, event)

    def build_object_name(self, table: TableName, suffix: str) -> str:
        """Return the name of a managed object in the schema of `table`. It is unquoted, so the engine sets its case."""
        return f"{self.dialect.quote_identifier(table.schema or '')}.{self.name_prefix}_{suffix}"

    def build_comment_statement(self) -> str:
        return f"COMMENT ON TABLE {self.audit_table_sql} IS '{MANAGED_TABLE_COMMENT}'"

    def build_audit_select_list(self, field_types: Mapping[str, str]) -> str:
        """Return a select list on the base table that has the columns of a new audit table."""
        columns = [f"CAST(NULL AS {type_name}) AS {name}" for name, type_name in field_types.items()]
        for column in self.spec.key_columns:
            name = self.dialect.quote_identifier(column.source_name)
            widest_type = self.widest_types.get(column.native_type)
            columns.append(f"CAST({name} AS {widest_type}) AS {name}" if widest_type else name)
        return ", ".join(columns)

    def build_audit_values(self, row_alias: str, action: str) -> dict[str, str]:
        """Return the expression for each quoted audit column, for the base row `row_alias`."""
        quote = self.dialect.quote_identifier
        field_values = {
            USER_COLUMN: self._build_user_value(),
            TIMESTAMP_COLUMN: self.utc_now_expression if self.is_managed else self.local_now_expression,
            ACTION_COLUMN: f"'{action}'",
            RECORD_NAME_COLUMN: self.dialect.format_text_literal(self.spec.record_name),
        }
        values = {quote(name): field_values[field] for field, name in self._layout.field_names.items()}
        for name, base_column in self._layout.copied_columns.items():
            values[quote(name)] = f"{row_alias}.{quote(base_column.source_name)}"
        return values

    def _build_user_value(self) -> str:
        constraints = self._layout.constraints.get(self._layout.field_names[USER_COLUMN], ColumnConstraints())
        if self.user_expression == "NULL" and constraints.required:
            return "' '"
        if constraints.max_length and not self.is_managed:
            return self.truncate_template.format(self.user_expression, constraints.max_length)
        return self.user_expression

    def build_row_insert(self, event: str, target_table: str | None = None) -> str:
        """Return the INSERT of a row-level trigger. `target_table` replaces the audit table's qualified name."""
        rows = [self.build_audit_values(row_alias, action) for row_alias, action in ACTIONS_BY_EVENT[event].items()]
        row_list = ",\n           ".join(f"({', '.join(row.values())})" for row in rows)
        return f"INSERT INTO {target_table or self.audit_table_sql} ({', '.join(rows[0])})\n    VALUES {row_list}"

    def build_statement_insert(self, event: str, transition_tables: Mapping[str, str]) -> str:
        """Return the INSERT of a statement-level trigger, whose OLD and NEW rows are in `transition_tables`."""
        selects = []
        for row_version, action in ACTIONS_BY_EVENT[event].items():
            values = self.build_audit_values("r", action)
            # As subqueries, the user and the time are evaluated once, instead of once per row.
            expressions = [value if value.startswith(("r.", "'")) else f"(SELECT {value})" for value in values.values()]
            selects.append(f"SELECT {', '.join(expressions)} FROM {transition_tables[row_version]} r")
        return f"INSERT INTO {self.audit_table_sql} ({', '.join(values)})\n    " + "\n    UNION ALL\n    ".join(selects)

    # Catalog queries

    def query_table(self, query: str, table: TableName) -> list[tuple[Any, ...]]:
        """Execute `query` with {schema} and {name} set for `table`, and return its rows as text."""
        return self.driver.execute_query(format_table_query(self.dialect, query, table))

    @cached_property
    def _layout(self) -> AuditLayout:
        if self.existing_audit_table is None:
            return plan_new_layout(self.spec)
        constraints = self._fetch_constraints(self.spec.audit_table)
        return derive_existing_layout(self.spec, self.existing_audit_table, constraints)

    def _has_managed_comment(self) -> bool:
        return self.query_table(self.comment_query, self.spec.audit_table) == [(MANAGED_TABLE_COMMENT,)]

    def _fetch_constraints(self, table: TableName) -> dict[str, ColumnConstraints]:
        return {
            name: ColumnConstraints(required == "1", int(max_length or 0) or None, generated == "1")
            for name, required, max_length, generated in self.query_table(self.constraints_query, table)
        }

    def _list_other_triggers(self) -> list[str]:
        """Return the names of the triggers that mention the audit table, except this base table's managed ones."""
        # A quote character inside the name may be doubled in a trigger's body.
        name_parts = re.split(r"[\"`']", self.spec.audit_table.name)
        name_pattern = re.compile(rf"(?<!\w){'.{1,2}'.join(map(re.escape, name_parts))}(?!\w)", re.IGNORECASE)
        names = {
            name
            for name, body in self.driver.execute_query(self.definitions_query)
            if not name.startswith(self.name_prefix) and name_pattern.search(body or "")
        }
        return sorted(names)


def _build_name_prefix(spec: AuditSpec) -> str:
    """Return the prefix of the managed objects' names, which is specific to the base table and the audit table."""
    base_name = spec.base_table.catalog_name.name
    readable_part = re.sub(r"[^a-z0-9]+", "_", base_name.lower())[:24]
    checksum = zlib.crc32(f"{base_name}\n{spec.audit_table.name.lower()}".encode())
    return f"{_MANAGED_NAME_PREFIX}{readable_part}_{checksum:08x}"
