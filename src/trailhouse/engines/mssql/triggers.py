"""Audit triggers on SQL Server. Each fires once per statement, and audits all its rows."""

from collections.abc import Mapping
from typing import override

from trailhouse.engines.base.triggers import (
    ACTIONS_BY_EVENT,
    LOCK_TIMEOUT_SECONDS,
    MANAGED_TABLE_COMMENT,
    AuditTriggers,
)
from trailhouse.engines.mssql.catalog import CATALOG, TABLE_ID

# CONTEXT_INFO is padded with zero bytes, and has more of them if it was set from nvarchar. REPLACE finds them only
# under a binary collation.
_CLIENT_INFO = "REPLACE(CAST(CONTEXT_INFO() AS varchar(128)) COLLATE Latin1_General_BIN, CHAR(0), '')"
_TRANSITION_TABLES = {"OLD": "deleted", "NEW": "inserted"}


class MssqlTriggers(AuditTriggers):
    max_name_bytes = 128
    text_type = "nvarchar(128)"
    timestamp_type = "datetime2(6)"
    action_type = "char(1)"
    widest_types = {
        **dict.fromkeys(["tinyint", "smallint", "int"], "bigint"),
        "varchar": "varchar(8000)",
        "nvarchar": "nvarchar(4000)",
        "timestamp": "bigint",
    }
    user_expression = (
        f"COALESCE(NULLIF(LEFT({_CLIENT_INFO}, NULLIF(CHARINDEX(',', {_CLIENT_INFO}), 0) - 1), ''), ORIGINAL_LOGIN())"
    )
    truncate_template = "LEFT({}, {})"
    utc_now_expression = "SYSUTCDATETIME()"
    local_now_expression = "SYSDATETIME()"
    auditable_table_query = CATALOG.base_table_query
    comment_query = f"""
        SELECT CAST(p.value AS nvarchar(4000)) FROM sys.extended_properties p
        WHERE p.class = 1 AND p.major_id = {TABLE_ID} AND p.minor_id = 0 AND p.name = 'MS_Description'
    """
    constraints_query = f"""
        SELECT c.name, CASE WHEN c.is_nullable = 0 AND c.default_object_id = 0 THEN 1 ELSE 0 END,
               CASE WHEN c.max_length < 0 THEN NULL
                    WHEN TYPE_NAME(c.system_type_id) IN ('char', 'varchar') THEN c.max_length
                    WHEN TYPE_NAME(c.system_type_id) IN ('nchar', 'nvarchar') THEN c.max_length / 2 END,
               CASE WHEN c.is_identity = 1 OR c.is_computed = 1 OR c.generated_always_type > 0
                      OR TYPE_NAME(c.system_type_id) = 'timestamp' THEN 1 ELSE 0 END
        FROM sys.columns c WHERE c.object_id = {TABLE_ID}
    """
    definitions_query = "SELECT name, OBJECT_DEFINITION(object_id) FROM sys.triggers"

    @override
    def build_create_table(self, field_types: Mapping[str, str]) -> list[str]:
        schema = self.dialect.format_text_literal(self.spec.audit_table.schema or "")
        name = self.dialect.format_text_literal(self.spec.audit_table.name)
        return [
            # The outer join removes IDENTITY and NOT NULL from the key columns.
            f"SELECT {self.build_audit_select_list(field_types)}\n"
            f"  INTO {self.audit_table_sql}\n"
            f"  FROM (SELECT 1 AS trailhouse_row) AS one LEFT JOIN {self.base_table.sql} ON 1 = 0 WHERE 1 = 0",
            f"EXEC sys.sp_addextendedproperty 'MS_Description', '{MANAGED_TABLE_COMMENT}', "
            f"'SCHEMA', {schema}, 'TABLE', {name}",
        ]

    @override
    def build_create_triggers(self) -> list[str]:
        self.notes.append("SQL Server refuses a write with OUTPUT but no INTO on a table that has triggers")
        # With GO instead of EXEC, a client would create the triggers even after creating the audit table had failed.
        return [f"EXEC ({self.dialect.format_text_literal(self._build_trigger(event))})" for event in ACTIONS_BY_EVENT]

    @override
    def wrap_statements(self, statements: list[str]) -> list[str]:
        return [
            "SET XACT_ABORT ON",
            f"SET LOCK_TIMEOUT {1000 * LOCK_TIMEOUT_SECONDS}",
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
            "BEGIN TRANSACTION",
            *statements,
            "COMMIT",
        ]

    def _build_trigger(self, event: str) -> str:
        name = self.build_trigger_name(event)
        return (
            f"CREATE OR ALTER TRIGGER {name} ON {self.base_table.sql} AFTER {event.upper()} AS\n"
            "  BEGIN\n"
            "    SET NOCOUNT ON;\n"
            f"    {self.build_statement_insert(event, _TRANSITION_TABLES)};\n"
            "  END"
        )
