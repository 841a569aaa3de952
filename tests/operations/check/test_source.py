"""The checks of source databases."""

import pytest

from tests.jobs.tables.support import TableJobHarness
from tests.support import trail
from tests.support.postgres import PASSWORD
from trailhouse.engines.sources import open_source_database
from trailhouse.operations.triggers import manage_triggers


def find_trigger_name(source, event):
    queries = {
        "sqlite": "SELECT name FROM sqlite_master WHERE type = 'trigger'",
        "postgres": "SELECT DISTINCT tgname FROM pg_trigger",
        "mariadb": "SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = DATABASE()",
    }
    [name] = [name for name in source.fetch_column(queries[source.engine]) if name.endswith(event)]
    return name


@pytest.mark.parametrize("engine", ["sqlite", "postgres", "mariadb"])
def test_reports_missing_trigger(duckdb_workspace, create_source, get_findings, engine):
    source = create_source(engine)
    TableJobHarness(duckdb_workspace, source, "audit").create()
    assert get_findings(duckdb_workspace) == {}
    for event, missing_events in [
        ("update", "update"),
        ("insert", "insert or update"),
        ("delete", "insert or update or delete"),
    ]:
        table_clause = " ON items" if engine == "postgres" else ""
        source.execute(f"DROP TRIGGER {find_trigger_name(source, event)}{table_clause}")
        [(finding, message)] = get_findings(duckdb_workspace).items()
        assert finding == ("items", "missing_trigger")
        assert f"each {missing_events} of items" in message
    assert not (duckdb_workspace.directory / "warehouse.duckdb").exists()


@pytest.mark.parametrize("change", ["items DISABLE", "items ENABLE REPLICA", "part DISABLE"])
def test_reports_disabled_trigger(duckdb_workspace, create_source, get_findings, change):
    source = create_source("postgres")
    harness = TableJobHarness(duckdb_workspace, source, "audit")
    source.execute(
        "CREATE TABLE items (id int PRIMARY KEY) PARTITION BY RANGE (id)",
        "CREATE TABLE part PARTITION OF items DEFAULT",
    )
    harness.configure()
    manage_triggers(duckdb_workspace.project, "items", apply=True)
    assert get_findings(duckdb_workspace) == {}
    source.execute(f"ALTER TABLE {change} TRIGGER {find_trigger_name(source, 'delete')}")
    [(finding, message)] = get_findings(duckdb_workspace).items()
    assert (finding, find_trigger_name(source, "delete") in message) == (("items", "disabled_trigger"), True)


def test_checks_user_defined_audit_table_and_triggers(duckdb_workspace, create_source, get_findings):
    source = create_source("sqlite")
    source.execute(
        "CREATE TABLE items (id int PRIMARY KEY)", "CREATE TABLE audit_items (audit_stamp timestamp, id int)"
    )
    TableJobHarness(duckdb_workspace, source, "audit").configure()
    assert set(get_findings(duckdb_workspace)) == {("items", "triggers_unknown"), ("items", "no_index")}
    source.execute("CREATE INDEX stamps ON audit_items (audit_stamp)")
    trigger_template = (
        "CREATE TRIGGER on_{0} AFTER {0} ON items BEGIN INSERT INTO AUDIT_ITEMS VALUES (datetime(), 1); END"
    )
    source.execute(trigger_template.format("insert"), trigger_template.format("update"))
    assert set(get_findings(duckdb_workspace)) == {("items", "missing_trigger")}
    source.execute(trigger_template.format("delete"))
    assert get_findings(duckdb_workspace) == {}


def test_invisible_triggers_are_reported_as_unknown(duckdb_workspace, mariadb, get_findings):
    TableJobHarness(duckdb_workspace, mariadb, "audit").create()
    address = mariadb.url.rpartition("@")[2]
    mariadb.execute(
        "CREATE USER select_only_user@'%' IDENTIFIED BY 'sesame'",
        f"GRANT SELECT ON {address.partition('/')[2]}.* TO select_only_user@'%'",
    )
    job = {"kind": "audit", "source": "db", "table": "items"}
    duckdb_workspace.configure(sources={"db": f"mysql://select_only_user:sesame@{address}"}, jobs={"items": job})
    assert set(get_findings(duckdb_workspace)) == {("items", "triggers_unknown")}


def test_cursor_must_be_leading_index_column(duckdb_workspace, any_source, get_findings):
    TableJobHarness(duckdb_workspace, any_source, "timestamp").create()
    any_source.execute("CREATE INDEX second ON items (name, stamp)")
    [(finding, message)] = get_findings(duckdb_workspace).items()
    assert finding == ("items", "no_index")
    any_source.execute(message.partition("run: ")[2])
    assert get_findings(duckdb_workspace) == {}


def test_reports_findings_per_job_over_one_connection(duckdb_workspace, source, get_findings, monkeypatch):
    source.execute("CREATE TABLE t (id int PRIMARY KEY, flag boolean)", "CREATE TABLE keyless (n int)")
    trail.create_audit_item_table(source)
    jobs = {
        "valid": ({"kind": "checksum"}, None),
        "no_table": ({"kind": "checksum", "table": "tt"}, "missing_table"),
        "no_audit_table": ({"kind": "audit"}, "missing_table"),
        "no_stamp": ({"kind": "audit", "audit_table": "keyless"}, "missing_column"),
        "no_key": ({"kind": "timestamp", "table": "keyless", "cursor": "n"}, "missing_key"),
        "no_key_column": ({"kind": "checksum", "key": "idd"}, "missing_column"),
        "no_cursor": ({"kind": "timestamp", "cursor": "at"}, "missing_column"),
        "boolean_cursor": ({"kind": "timestamp", "cursor": "flag"}, "bad_cursor"),
        "key_cursor": ({"kind": "timestamp", "cursor": "id"}, None),
        "no_trail": ({"kind": "siebel"}, "missing_column"),
        "trail": ({"kind": "siebel", "table": "S_AUDIT_ITEM"}, "no_index"),
        "hub": ({"kind": "openhub", "key": "doc"}, "missing_column"),
    }
    settings = {name: {"source": "db", "table": "t"} | job for name, (job, _) in jobs.items()}
    duckdb_workspace.configure(sources={"db": source.url}, jobs=settings)
    open_calls = []
    monkeypatch.setattr(
        "trailhouse.runtime.connections.open_source_database",
        lambda *arguments: open_calls.append(arguments) or open_source_database(*arguments),
    )
    assert list(get_findings(duckdb_workspace)) == [(name, code) for name, (_, code) in jobs.items() if code]
    assert len(open_calls) == 1
    assert list(get_findings(duckdb_workspace, "NO_KEY")) == [("no_key", "missing_key")]


def test_reports_source_changes_since_last_load(workspace, create_source, get_findings):
    harness = TableJobHarness(workspace, create_source("sqlite"), "checksum").create(rows=1)
    harness.run()
    harness.execute("ALTER TABLE items DROP COLUMN name")
    assert list(get_findings(workspace)) == [("items", "column_gone")]
    harness.run()
    assert get_findings(workspace) == {}
    harness.configure(key="stamp")
    assert list(get_findings(workspace)) == [("items", "key_changed")]


def test_reports_connection_and_privilege_errors(duckdb_workspace, create_source, server, get_findings):
    source = create_source("postgres")
    server.execute_as_admin("CREATE ROLE column_reader LOGIN PASSWORD 'sesame'")
    source.execute("CREATE TABLE t (id int PRIMARY KEY, pay int)", "GRANT SELECT (id) ON t TO column_reader")
    sources = {
        "wrong": source.url.replace(PASSWORD, "not-the-Password"),
        "unset": "${TRAILHOUSE_NO_SUCH_URL}",
        "absent": "sqlite:///absent.db",
        "restricted": f"postgresql://column_reader:sesame@{source.url.partition('@')[2]}",
    }
    jobs = {name: {"kind": "checksum", "source": name, "table": "t"} for name in sources}
    duckdb_workspace.configure(sources=sources, jobs=jobs | {"excluding": jobs["restricted"] | {"exclude": "pay"}})
    findings = get_findings(duckdb_workspace)
    assert list(findings) == [
        *((name, "source_connection") for name in list(sources)[:3]),
        ("restricted", "source_privilege"),
    ]
    assert "not-the-Password" not in str(findings)
    assert not (duckdb_workspace.directory / "absent.db").exists()
