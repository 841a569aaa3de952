"""Triggers that stop a SQL consumer from acknowledging past an expired request, unless it reports a snapshot."""

from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.base.feed_access import EXPIRED_MESSAGE
from trailhouse.engines.base.warehouse import Warehouse

# Trailhouse's own connections are exempt, because their pulls already refuse an expired request.
EXEMPT_SESSION_SQL = "SET VARIABLE is_trailhouse = true"

# A DuckDB trigger can only write, and runs after its statement. So this one raises the error while it computes a row
# that is never inserted, and reconstructs the table's previous rows from the transition tables.
_TRIGGER = """
    CREATE TRIGGER refuse_expired_{event} AFTER {event} ON {fetches}
    REFERENCING NEW TABLE AS written {old_table} FOR EACH STATEMENT
    INSERT INTO {consumers} (consumer)
    SELECT error(printf({message}, CAST(r.audit_sid AS text), r.job))
    FROM written w JOIN {requests} r ON r.job = w.job AND r.audit_sid <= w.audit_sid
    WHERE getvariable('is_trailhouse') IS NULL AND r.status = 'expired'
      AND w.status = 'acknowledged' AND w.message IS DISTINCT FROM 'snapshot'
      AND NOT EXISTS (
          FROM ((FROM {fetches} EXCEPT ALL FROM written) {old_rows}) f
          WHERE f.consumer = w.consumer AND f.job = w.job AND f.status = 'acknowledged' AND f.audit_sid >= r.audit_sid
      )
"""
_CLAUSES_BY_EVENT = {
    "insert": {"old_table": "", "old_rows": ""},
    "update": {"old_table": "OLD TABLE AS replaced", "old_rows": "UNION ALL FROM replaced"},
}
# A file in the storage format of DuckDB 1.x cannot store triggers.
_SUPPORTS_TRIGGERS = """
    FROM duckdb_databases() WHERE database_name = current_database() AND tags['storage_version'] NOT LIKE 'v1.%'
"""


def create_expiry_guard(warehouse: Warehouse) -> None:
    if not warehouse.fetch_all(_SUPPORTS_TRIGGERS):
        return
    names = warehouse.names
    for event, clauses in _CLAUSES_BY_EVENT.items():
        statement = _TRIGGER.format(
            event=event,
            fetches=names.feed_fetches,
            requests=names.feed_requests,
            consumers=names.consumers,
            message=quote_literal(EXPIRED_MESSAGE),
            **clauses,
        )
        warehouse.execute(statement)
