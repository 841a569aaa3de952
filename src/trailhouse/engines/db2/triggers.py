"""Audit triggers on Db2. They are row-level. Each body is one statement, so a script needs no special terminator."""

from collections.abc import Mapping
from typing import override

from trailhouse.engines.base.triggers import ACTIONS_BY_EVENT, LOCK_TIMEOUT_SECONDS, AuditTriggers
from trailhouse.engines.db2.catalog import CATALOG

# PeopleSoft sets this register to the user name only, without a comma.
_CLIENT_INFO = "CURRENT CLIENT_USERID"
_TRIGGER_NAMES_QUERY = "SELECT LOWER(trigname) FROM syscat.triggers WHERE tabschema = {schema} AND tabname = {name}"


class Db2Triggers(AuditTriggers):
    max_name_bytes = 128
    text_type = "VARCHAR(255)"
    timestamp_type = "TIMESTAMP"
    action_type = "CHAR(1)"
    widest_types = dict.fromkeys(["SMALLINT", "INTEGER"], "BIGINT")
    user_expression = (
        f"COALESCE(NULLIF(LEFT({_CLIENT_INFO}, LOCATE(',', {_CLIENT_INFO} || ',') - 1), ''), RTRIM(SESSION_USER))"
    )
    truncate_template = "CAST({} AS VARCHAR({}))"
    utc_now_expression = "CURRENT_TIMESTAMP - CURRENT_TIMEZONE"
    local_now_expression = "CURRENT_TIMESTAMP"
    auditable_table_query = CATALOG.base_table_query
    comment_query = "SELECT remarks FROM syscat.tables WHERE tabschema = {schema} AND tabname = {name}"
    constraints_query = """
        SELECT c.colname, CASE WHEN c.nulls = 'N' AND c."DEFAULT" IS NULL AND c.generated = ' ' THEN 1 ELSE 0 END,
               CASE WHEN c.typename IN ('CHARACTER', 'VARCHAR', 'GRAPHIC', 'VARGRAPHIC')
                    THEN COALESCE(c.stringunitslength, c.length) END,
               CASE c.generated WHEN 'A' THEN 1 ELSE 0 END
        FROM syscat.columns c WHERE c.tabschema = {schema} AND c.tabname = {name}
    """
    definitions_query = "SELECT LOWER(t.trigname), t.text FROM syscat.triggers t"

    @override
    def build_create_table(self, field_types: Mapping[str, str]) -> list[str]:
        return [
            f"CREATE TABLE {self.audit_table_sql} AS (\n"
            f"  SELECT {self.build_audit_select_list(field_types)}\n"
            f"  FROM {self.base_table.sql}\n"
            ") WITH NO DATA",
            self.build_comment_statement(),
        ]

    @override
    def build_index_name(self) -> str:
        return self.build_object_name(self.spec.audit_table, "stamp")

    @override
    def build_create_triggers(self) -> list[str]:
        return [self._build_trigger(event) for event in ACTIONS_BY_EVENT]

    @override
    def build_drop_triggers(self) -> list[str]:
        existing_names = {name for (name,) in self.query_table(_TRIGGER_NAMES_QUERY, self.base_table.catalog_name)}
        return [
            f"DROP TRIGGER {self.build_trigger_name(event)}"
            for event in ACTIONS_BY_EVENT
            if f"{self.name_prefix}_{event}" in existing_names
        ]

    @override
    def wrap_statements(self, statements: list[str]) -> list[str]:
        return [f"SET CURRENT LOCK TIMEOUT = {LOCK_TIMEOUT_SECONDS}", *statements, "COMMIT"]

    def _build_trigger(self, event: str) -> str:
        name = self.build_trigger_name(event)
        references = " ".join(f"{row_version} AS {row_version}" for row_version in ACTIONS_BY_EVENT[event])
        return (
            f"CREATE OR REPLACE TRIGGER {name} AFTER {event.upper()} ON {self.base_table.sql}\n"
            f"  REFERENCING {references} FOR EACH ROW\n"
            f"    {self.build_row_insert(event)}"
        )
