"""Audit triggers on PostgreSQL."""

from collections.abc import Mapping
from typing import override

from trailhouse.engines.base.triggers import ACTIONS_BY_EVENT, LOCK_TIMEOUT_SECONDS, AuditTriggers

_TABLE_OID = "to_regclass(format('%I.%I', {schema}, {name}))"
_HAS_PARTITIONS_OR_PARENT_QUERY = f"""
    SELECT 1 FROM pg_class c
    WHERE oid = {_TABLE_OID} AND (relkind = 'p' OR EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid))
"""
_IS_REPLICATED_QUERY = f"SELECT 1 FROM pg_subscription_rel WHERE srrelid = {_TABLE_OID}"


class PostgresTriggers(AuditTriggers):
    max_name_bytes = 63
    text_type = "text"
    timestamp_type = "timestamp"
    action_type = "varchar(1)"
    widest_types = {"int2": "bigint", "int4": "bigint", "varchar": "varchar", "numeric": "numeric"}
    user_expression = (
        "CASE WHEN strpos(current_setting('application_name'), ',') > 1 "
        "THEN split_part(current_setting('application_name'), ',', 1) ELSE session_user::text END"
    )
    utc_now_expression = "statement_timestamp() AT TIME ZONE 'UTC'"
    local_now_expression = "statement_timestamp()"
    auditable_table_query = f"""
        SELECT 1 FROM pg_class c WHERE oid = {_TABLE_OID}
          AND (relkind = 'p' OR (relkind = 'r' AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)))
    """
    unauditable_table_message = "triggers would miss changes of a view or of tables that inherit"
    comment_query = f"SELECT obj_description({_TABLE_OID}, 'pg_class')"
    constraints_query = """
        SELECT column_name,
               (is_nullable = 'NO' AND column_default IS NULL AND is_identity = 'NO' AND is_generated = 'NEVER')::int,
               character_maximum_length,
               (is_generated = 'ALWAYS' OR identity_generation IS NOT DISTINCT FROM 'ALWAYS')::int
        FROM information_schema.columns WHERE table_schema = {schema} AND table_name = {name}
    """
    definitions_query = "SELECT tgname, prosrc FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE NOT tgisinternal"

    @override
    def build_create_table(self, field_types: Mapping[str, str]) -> list[str]:
        [(current_user,)] = self.driver.execute_query("SELECT current_user")
        return [
            f"CREATE TABLE {self.audit_table_sql} AS\n"
            f"  SELECT {self.build_audit_select_list(field_types)}\n"
            f"  FROM {self.base_table.sql} WITH NO DATA",
            self.build_comment_statement(),
            f"GRANT SELECT ON {self.audit_table_sql} TO {self.dialect.quote_identifier(current_user)}",
        ]

    @override
    def build_create_triggers(self) -> list[str]:
        table = self.base_table
        is_replicated = bool(self.query_table(_IS_REPLICATED_QUERY, table.catalog_name))
        # Statement-level triggers are cheaper, but do not fire for replicated writes, or for writes through a parent
        # or a partition.
        is_row_level = is_replicated or bool(self.query_table(_HAS_PARTITIONS_OR_PARENT_QUERY, table.catalog_name))
        statements = []
        for event in ACTIONS_BY_EVENT:
            statements += self._build_trigger(event, is_row_level)
            if is_replicated:
                statements.append(f"ALTER TABLE {table.sql} ENABLE ALWAYS TRIGGER {self.name_prefix}_{event}")
        return statements

    @override
    def build_drop_triggers(self) -> list[str]:
        table = self.base_table.sql
        return [
            *(f"DROP TRIGGER IF EXISTS {self.name_prefix}_{event} ON {table}" for event in ACTIONS_BY_EVENT),
            *(f"DROP FUNCTION IF EXISTS {self._build_function_signature(event)}" for event in ACTIONS_BY_EVENT),
        ]

    @override
    def wrap_statements(self, statements: list[str]) -> list[str]:
        return ["BEGIN", f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_SECONDS}s'", *statements, "COMMIT"]

    def _build_trigger(self, event: str, is_row_level: bool) -> list[str]:
        if is_row_level:
            insert = self.build_row_insert(event)
            level_clause = "FOR EACH ROW"
        else:
            transition_tables = {row_version: f"{row_version}_ROWS" for row_version in ACTIONS_BY_EVENT[event]}
            insert = self.build_statement_insert(event, transition_tables)
            references = " ".join(f"{row_version} TABLE AS {name}" for row_version, name in transition_tables.items())
            level_clause = f"REFERENCING {references} FOR EACH STATEMENT"
        body = _dollar_quote(f"\n  BEGIN\n    {insert};\n    RETURN NULL;\n  END")
        function = self._build_function_signature(event)
        return [
            # The function runs as its owner, so that writers need no privileges on the audit table.
            f"CREATE OR REPLACE FUNCTION {function} RETURNS trigger\n"
            f"  LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS {body}",
            f"REVOKE ALL ON FUNCTION {function} FROM PUBLIC",
            f"CREATE OR REPLACE TRIGGER {self.name_prefix}_{event} AFTER {event.upper()} ON {self.base_table.sql}\n"
            f"  {level_clause} EXECUTE FUNCTION {function}",
        ]

    def _build_function_signature(self, event: str) -> str:
        return f"{self.build_object_name(self.base_table.catalog_name, event)}()"


def _dollar_quote(code: str) -> str:
    """Return `code` as a dollar-quoted literal, with a tag that does not occur in it."""
    tag = "$body$"
    while tag in code:
        tag = f"${tag.strip('$')}_$"
    return f"{tag}{code} {tag}"
