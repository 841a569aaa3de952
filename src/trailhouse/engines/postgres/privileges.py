"""Checks the privileges that loads need on PostgreSQL."""

from collections.abc import Mapping, Sequence

from trailhouse.engines.base.warehouse import MissingPrivilege, Warehouse

_SESSION = """
    SELECT quote_ident(current_user), pg_is_in_recovery() OR current_setting('default_transaction_read_only')::boolean
"""
# $1 is the schema of the public tables, and $2 the metadata schema.
_MISSING_SCHEMA_GRANTS = """
    SELECT format('%s ON DATABASE %I', privilege, current_database()) FROM unnest(ARRAY['TEMP', 'CREATE']) privilege
    WHERE NOT has_database_privilege(current_database(), privilege)
      AND (privilege = 'TEMP' OR NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = $2::text))
    UNION ALL
    SELECT format('%s ON SCHEMA %I', privilege, nspname) FROM pg_namespace, unnest(ARRAY['USAGE', 'CREATE']) privilege
    WHERE nspname IN ($1::text, $2::text) AND NOT has_schema_privilege(oid, privilege)
"""
# Resolves the SQL name `t.name`. to_regclass would fail for a user who lacks USAGE on the schema.
_JOIN_TABLE = """
    JOIN pg_namespace n ON nspname = (parse_ident(t.name))[1]::name
    JOIN pg_class c ON relnamespace = n.oid AND relname = (parse_ident(t.name))[2]::name
"""
_MISSING_TABLE_GRANTS = f"""
    SELECT format('%s ON %I.%I', string_agg(privilege, ', ' ORDER BY privilege_order), nspname, relname)
    FROM unnest($1::text[]) t (name) {_JOIN_TABLE},
         unnest(ARRAY['SELECT', 'INSERT', 'UPDATE']) WITH ORDINALITY p (privilege, privilege_order)
    WHERE NOT has_table_privilege(c.oid, privilege) GROUP BY nspname, relname ORDER BY 1
"""
# Loads index, alter and replace a job's tables, which only their owner may do.
_FIRST_UNOWNED_TABLES = f"""
    SELECT DISTINCT ON (job) job, format('%I.%I', nspname, relname), relowner::regrole::text
    FROM unnest($1::text[], $2::text[]) WITH ORDINALITY t (job, name, table_order) {_JOIN_TABLE}
    WHERE NOT pg_has_role(relowner, 'USAGE') ORDER BY job, table_order
"""


def list_missing_privileges(
    warehouse: Warehouse, job_tables: Mapping[str, Sequence[str]], shared_tables: Sequence[str]
) -> list[MissingPrivilege]:
    """Implement `Warehouse.list_missing_privileges`. Of a job's tables, report only the first that is not owned."""
    missing = []
    [(user, is_read_only)] = warehouse.fetch_all(_SESSION)
    if is_read_only:
        problem = "The warehouse is a standby, or read-only for this user."
        missing.append(MissingPrivilege(None, problem, "Set warehouse to a server that accepts writes."))

    rows = warehouse.fetch_all(_MISSING_SCHEMA_GRANTS, warehouse.names.schema, warehouse.names.metadata_schema)
    rows += warehouse.fetch_all(_MISSING_TABLE_GRANTS, list(shared_tables))
    if grants := [grant for (grant,) in rows]:
        problem = f"User {user} lacks {'; '.join(grants)}."
        statements = " ".join(f"GRANT {grant} TO {user};" for grant in grants)
        missing.append(MissingPrivilege(None, problem, f"Have the owner run: {statements}"))

    job_column = [job for job, tables in job_tables.items() for _ in tables]
    table_column = [table for tables in job_tables.values() for table in tables]
    for job, table, owner in warehouse.fetch_all(_FIRST_UNOWNED_TABLES, job_column, table_column):
        advice = f"Connect as {owner}, or run: GRANT {owner} TO {user};"
        missing.append(MissingPrivilege(job, f"User {user} does not own {table}.", advice))
    return missing
