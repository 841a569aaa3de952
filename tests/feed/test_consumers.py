"""Tokens and roles restrict each consumer to its own jobs and acknowledgments."""

import psycopg
import pytest

from tests.feed.support import configure_feed_jobs, create_role, load_table_snapshot, select_columns
from trailhouse import UsageError
from trailhouse.feed import Forbidden, UnknownToken

ACK_STATEMENT = "INSERT INTO feed_fetches (consumer, job, audit_sid, status) VALUES ('{}', '{}', {}, 'acknowledged')"


def test_token_is_scoped_and_expires_on_rotation_or_revocation(workspace):
    feed = configure_feed_jobs(workspace)
    token = feed.add_consumer("bi", ["stock"])
    feed.add_consumer("payroll", ["stock", "wages"])
    stock_sid = load_table_snapshot(workspace, "1,10")
    wages_sid = load_table_snapshot(workspace, "9,90", job="wages")
    assert token[3:] not in str(workspace.fetch_rows("SELECT * FROM _trailhouse.consumers"))
    bi = feed.create_token_client(token)
    for call in (
        lambda: bi.pull("wages"),
        lambda: bi.pull("no_such_job"),
        lambda: bi.requests("wages"),
        lambda: bi.ack("wages", through=wages_sid),
        lambda: bi.pull("stock", "payroll"),
        lambda: bi.consumers("payroll"),
        lambda: bi.ack("stock", "payroll", through=stock_sid),
    ):
        with pytest.raises(Forbidden) as error:
            call()
        assert "wages" not in str(error.value)
    assert select_columns(bi.requests(), ["job"]) == select_columns(bi.consumers(), ["job"]) == [("stock",)]
    assert bi.ack("stock", through=stock_sid) == stock_sid
    assert select_columns(feed.consumers(), ["consumer", "position"]) == [
        ("bi", stock_sid),
        ("payroll", None),
        ("payroll", None),
    ]
    rotated_client = feed.create_token_client(feed.new_token("bi"))
    assert len(rotated_client.requests()) == 0
    with pytest.raises(UnknownToken):
        bi.requests()
    feed.revoke("bi")
    with pytest.raises(UnknownToken):
        rotated_client.requests()


def test_recreated_consumer_has_no_position(workspace):
    feed = configure_feed_jobs(workspace)
    feed.add_consumer("bi", ["stock"])
    feed.ack("stock", "bi", through=load_table_snapshot(workspace, "1,10"))
    feed.remove_consumer("bi")
    feed.add_consumer("bi", ["stock"])
    assert workspace.fetch_column("SELECT consumer FROM feed_fetches") == ["bi (removed)"]
    assert select_columns(feed.pull("stock", "bi")) == [("N", 1, 10)]


@pytest.fixture
def granted_role(create_workspace):
    """Publish requests 1 (stock) and 2 (wages), acknowledge both as 'payroll', and grant 'bi' a role."""
    workspace = create_workspace("postgres")
    feed = configure_feed_jobs(workspace)
    feed.add_consumer("bi", ["stock"])
    feed.add_consumer("payroll", ["stock", "wages"])
    feed.ack("stock", "payroll", through=load_table_snapshot(workspace, "1,10"))
    feed.ack("wages", "payroll", through=load_table_snapshot(workspace, "9,90", job="wages"))
    role, role_database = create_role(workspace)
    feed.grant("bi", role)
    feed.grant("payroll", create_role(workspace)[0])
    return workspace, feed, role, role_database


def test_role_accesses_only_own_jobs_and_fetches(granted_role):
    workspace, feed, _, bi = granted_role
    for statement in (
        *(f"SELECT * FROM {name}" for name in ("wages_changes", "wages", "stock", "rejects", "dim_audit")),
        "SELECT * FROM _trailhouse.consumers",
        ACK_STATEMENT.format("payroll", "stock", 1),
        ACK_STATEMENT.format("bi", "wages", 2),
        "UPDATE feed_fetches SET consumer = 'payroll'",
        "UPDATE feed_requests SET status = 'expired'",
        "DELETE FROM feed_fetches",
        "BEGIN; LOCK feed_fetches",
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            bi.execute(statement)
    for unpublished_sid in (2, 99):
        with pytest.raises(psycopg.errors.ForeignKeyViolation):
            bi.execute(ACK_STATEMENT.format("bi", "stock", unpublished_sid))
    assert (bi.fetch_column("SELECT job FROM feed_requests"), bi.fetch_rows("SELECT * FROM feed_fetches")) == (
        ["stock"],
        [],
    )
    bi.execute(ACK_STATEMENT.format("bi", "stock", 1), "UPDATE feed_fetches SET message = 'mine'")
    assert workspace.fetch_rows("SELECT consumer FROM feed_fetches WHERE message = 'mine'") == [("bi",)]
    assert len(feed.pull("stock", "bi")) == 0
    load_table_snapshot(workspace, "1,10.5,new", header="id,qty,note")
    assert bi.fetch_column("SELECT note FROM stock_changes ORDER BY _seq") == [None, None, "new"]


def test_role_privileges_follow_subscriptions_and_revocation(granted_role):
    workspace, feed, role, bi = granted_role
    analyst, analyst_database = create_role(workspace)
    workspace.execute(psycopg.sql.SQL("GRANT SELECT ON feed_fetches TO {}").format(psycopg.sql.Identifier(analyst)))
    assert analyst_database.fetch_value("SELECT count(*) FROM feed_fetches") == 2
    feed.grant("bi", role)
    feed.set_jobs("bi", ["wages"])
    assert bi.fetch_column("SELECT qty FROM wages_changes") == [90]
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        bi.fetch_rows("SELECT * FROM stock_changes")
    feed.revoke("bi")
    for statement in (
        "SELECT * FROM wages_changes",
        "SELECT * FROM feed_fetches",
        ACK_STATEMENT.format("bi", "wages", 2),
    ):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            bi.execute(statement)


def test_grant_rejects_unrestrictable_role(granted_role):
    workspace, feed, role, bi = granted_role
    messages_by_role = {
        "owner": "does not apply",
        create_role(workspace, "BYPASSRLS")[0]: "does not apply",
        "absent": "CREATE ROLE",
    }
    for invalid_role, message in messages_by_role.items():
        with pytest.raises(UsageError, match=message):
            feed.grant("bi", invalid_role)
    with pytest.raises(UsageError, match="its own role"):
        feed.grant("payroll", role)
    assert bi.fetch_column("SELECT qty FROM stock_changes") == [10]
