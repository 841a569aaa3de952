"""A trigger that stops a SQL consumer from acknowledging past an expired request, unless it reports a snapshot."""

from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.base.feed_access import EXPIRED_MESSAGE
from trailhouse.engines.base.warehouse import Warehouse

# Trailhouse's own connections are exempt, because their pulls already refuse an expired request.
EXEMPT_SESSION_SQL = "SET trailhouse.is_trailhouse = on"


def create_expiry_guard(warehouse: Warehouse) -> None:
    names = warehouse.names
    function = names.qualify_metadata("refuse_expired")
    body = f"""
        DECLARE
            expired_sid bigint;
        BEGIN
            SELECT max(r.audit_sid) INTO expired_sid FROM {names.feed_requests} r
            WHERE r.job = NEW.job AND r.status = 'expired' AND r.audit_sid <= NEW.audit_sid AND NOT EXISTS (
                SELECT FROM {names.feed_fetches} f
                WHERE f.consumer = NEW.consumer AND f.job = NEW.job AND f.status = 'acknowledged'
                  AND f.audit_sid >= r.audit_sid
            );
            IF expired_sid IS NOT NULL THEN
                RAISE USING MESSAGE = format({quote_literal(EXPIRED_MESSAGE)}, expired_sid, NEW.job);
            END IF;
            RETURN NEW;
        END
    """
    warehouse.execute(f"""
        CREATE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql
        SET search_path FROM CURRENT AS {quote_literal(body)};
        CREATE TRIGGER refuse_expired BEFORE INSERT OR UPDATE ON {names.feed_fetches} FOR EACH ROW
        WHEN (NEW.status = 'acknowledged' AND NEW.message IS DISTINCT FROM 'snapshot'
              AND current_setting('trailhouse.is_trailhouse', true) IS DISTINCT FROM 'on')
        EXECUTE FUNCTION {function}()
    """)
