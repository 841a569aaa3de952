"""Audit triggers on Oracle. They are row-level, and run with their owner's privileges."""

from collections.abc import Mapping, Sequence
from typing import override

from trailhouse.engines.base.triggers import ACTIONS_BY_EVENT, LOCK_TIMEOUT_SECONDS, AuditTriggers
from trailhouse.engines.oracle.catalog import CATALOG

_CLIENT_INFO = "SYS_CONTEXT('USERENV', 'CLIENT_INFO')"
_TRIGGER_NOT_FOUND_SQLCODE = -4080


class OracleTriggers(AuditTriggers):
    max_name_bytes = 128
    text_type = "VARCHAR2(128)"
    timestamp_type = "TIMESTAMP(6)"
    action_type = "VARCHAR2(1)"
    widest_types = {"NUMBER": "NUMBER", "VARCHAR2": "VARCHAR2(4000)", "NVARCHAR2": "NVARCHAR2(2000)"}
    user_expression = (
        f"NVL(SUBSTR({_CLIENT_INFO}, 1, INSTR({_CLIENT_INFO}, ',') - 1), SYS_CONTEXT('USERENV', 'SESSION_USER'))"
    )
    truncate_template = "SUBSTRB({}, 1, {})"
    utc_now_expression = "SYS_EXTRACT_UTC(SYSTIMESTAMP)"
    local_now_expression = "CAST(SYSTIMESTAMP AS TIMESTAMP)"
    auditable_table_query = CATALOG.base_table_query
    comment_query = "SELECT comments FROM all_tab_comments WHERE owner = {schema} AND table_name = {name}"
    constraints_query = """
        SELECT column_name, CASE WHEN nullable = 'N' AND default_length IS NULL THEN 1 ELSE 0 END, char_length,
               CASE WHEN virtual_column = 'YES' OR identity_column = 'YES' THEN 1 ELSE 0 END
        FROM all_tab_cols WHERE owner = {schema} AND table_name = {name} AND user_generated = 'YES'
    """
    definitions_query = "SELECT LOWER(trigger_name), trigger_body FROM all_triggers"

    @override
    def build_create_table(self, field_types: Mapping[str, str]) -> list[str]:
        return [
            f"CREATE TABLE {self.audit_table_sql} AS\n"
            f"  SELECT {self.build_audit_select_list(field_types)}\n"
            f"  FROM {self.base_table.sql} WHERE 1 = 0",
            self.build_comment_statement(),
        ]

    @override
    def build_index_name(self) -> str:
        return self.build_object_name(self.spec.audit_table, "stamp")

    @override
    def build_create_triggers(self) -> list[str]:
        statements = []
        for event in ACTIONS_BY_EVENT:
            statements += [self._build_trigger(event), self._build_compilation_check(event)]
        return statements

    @override
    def build_drop_triggers(self) -> list[str]:
        return [
            f"BEGIN\n  {self._build_dynamic_drop(event)};\n"
            f"EXCEPTION WHEN OTHERS THEN\n  IF SQLCODE <> {_TRIGGER_NOT_FOUND_SQLCODE} THEN RAISE; END IF;\nEND;"
            for event in ACTIONS_BY_EVENT
        ]

    @override
    def wrap_statements(self, statements: list[str]) -> list[str]:
        return [f"ALTER SESSION SET DDL_LOCK_TIMEOUT = {LOCK_TIMEOUT_SECONDS}", *statements]

    @override
    def format_script(self, statements: Sequence[str]) -> str:
        # By default, SQL*Plus treats & as a substitution variable and continues after an error.
        lines = ["SET DEFINE OFF", "WHENEVER SQLERROR EXIT FAILURE"]
        for statement in statements:
            is_plsql_block = statement.endswith(";")
            lines.append(f"{statement}\n/" if is_plsql_block else f"{statement};")
        return "\n".join(lines)

    def _build_trigger(self, event: str) -> str:
        body = ""
        for row_version, action in ACTIONS_BY_EVENT[event].items():
            values = self.build_audit_values(f":{row_version}", action)
            body += f"  INSERT INTO {self.audit_table_sql} ({', '.join(values)})\n"
            body += f"    VALUES ({', '.join(values.values())});\n"
        name = self.build_trigger_name(event)
        header = f"CREATE OR REPLACE TRIGGER {name} AFTER {event.upper()} ON {self.base_table.sql} FOR EACH ROW"
        return f"{header}\nBEGIN\n{body}END;"

    def _build_compilation_check(self, event: str) -> str:
        """Return a block that drops the trigger and raises its error if it did not compile.

        Oracle creates such a trigger anyway, and it would fail every write to the base table.
        """
        owner = self.dialect.format_text_literal(self.base_table.catalog_name.schema or "")
        name = self.dialect.format_text_literal(f"{self.name_prefix}_{event}".upper())
        errors_query = f"SELECT text FROM all_errors WHERE owner = {owner} AND name = {name} AND attribute = 'ERROR'"
        return (
            f"BEGIN\n  FOR e IN ({errors_query}) LOOP\n    {self._build_dynamic_drop(event)};\n"
            "    RAISE_APPLICATION_ERROR(-20000, e.text);\n  END LOOP;\nEND;"
        )

    def _build_dynamic_drop(self, event: str) -> str:
        statement = f"DROP TRIGGER {self.build_trigger_name(event)}"
        return f"EXECUTE IMMEDIATE {self.dialect.format_text_literal(statement)}"
