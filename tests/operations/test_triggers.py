"""Audit triggers, executed on SQLite, PostgreSQL and MariaDB."""

import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.support import mariadb, postgres
from tests.support.harness import DatabaseHarness
from tests.support.postgres import PASSWORD
from trailhouse import SourceError, UsageError
from trailhouse.core.retry import wait_until
from trailhouse.operations.triggers import manage_triggers

CREATE_TABLE = "CREATE TABLE ps_job (emplid varchar(11) NOT NULL, seq int NOT NULL, grade int, UNIQUE (emplid, seq))"
AUDIT_COLUMNS = "audit_oprid varchar(3) NOT NULL, audit_stamp timestamp(6) NULL, audit_actn varchar(4) NOT NULL"
OBJECT_NAME_QUERIES = {
    "sqlite": "SELECT name FROM sqlite_master",
    "postgres": """
        SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace
        UNION SELECT proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace
        UNION SELECT tgname FROM pg_trigger
    """,
    "mariadb": """
        SELECT table_name FROM information_schema.tables WHERE table_schema = database()
        UNION SELECT trigger_name FROM information_schema.triggers WHERE trigger_schema = database()
    """,
}


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def source(request, create_source):
    return create_source(request.param)


@pytest.fixture
def configure_project(duckdb_workspace):
    def configure_audit_job(source, table="PS_JOB", **job):
        jobs = {"job": {"kind": "audit", "source": "hr", "table": table, **job}}
        duckdb_workspace.configure(sources={"hr": source.url}, jobs=jobs)
        return duckdb_workspace.project

    return configure_audit_job


def list_object_names(source):
    return sorted(source.fetch_column(OBJECT_NAME_QUERIES[source.engine]))


def capture_audit_rows(source, *statements, columns="emplid, seq", table="ps_audit_job"):
    source.execute(f"DELETE FROM {table}", *statements)
    return sorted(source.fetch_rows(f"SELECT audit_actn, {columns} FROM {table}"))


def test_audits_each_row_once_after_repeated_apply(source, configure_project):
    source.execute(CREATE_TABLE)
    manage_triggers(configure_project(source), "job", apply=True)
    source.execute("INSERT INTO ps_job VALUES ('a', 1, 0), ('b', 1, 0)")
    manage_triggers(configure_project(source), "JOB", apply=True)
    assert source.fetch_rows("SELECT audit_actn, emplid FROM ps_audit_job ORDER BY 2") == [("A", "a"), ("A", "b")]
    audit_timestamp = datetime.fromisoformat(str(source.fetch_value("SELECT max(audit_stamp) FROM ps_audit_job")))
    assert abs(datetime.now(UTC) - audit_timestamp.replace(tzinfo=UTC)) < timedelta(minutes=30)
    assert capture_audit_rows(source, "UPDATE ps_job SET seq = 2") == [
        ("K", "a", 1),
        ("K", "b", 1),
        ("N", "a", 2),
        ("N", "b", 2),
    ]
    assert capture_audit_rows(source, "UPDATE ps_job SET grade = 1 WHERE emplid = 'a'") == [
        ("K", "a", 2),
        ("N", "a", 2),
    ]
    assert (
        capture_audit_rows(source, "BEGIN", "DELETE FROM ps_job", "ROLLBACK", "UPDATE ps_job SET seq = 9 WHERE seq = 0")
        == []
    )
    conflict = "ON DUPLICATE KEY UPDATE" if source.engine == "mariadb" else "ON CONFLICT (emplid, seq) DO UPDATE SET"
    upsert = f"INSERT INTO ps_job VALUES ('a', 2, 5), ('c', 1, 5) {conflict} grade = 5"
    assert capture_audit_rows(source, upsert) == [("A", "c", 1), ("K", "a", 2), ("N", "a", 2)]
    assert capture_audit_rows(source, "DELETE FROM ps_job") == [("D", "a", 2), ("D", "b", 2), ("D", "c", 1)]


@pytest.mark.parametrize(("engine", "recursive_triggers"), [("sqlite", 0), ("sqlite", 1), ("mariadb", None)])
def test_replace_audits_deleted_rows(create_source, configure_project, engine, recursive_triggers):
    source = create_source(engine)
    collation = "COLLATE NOCASE" if engine == "sqlite" else ""
    source.execute(f"CREATE TABLE ps_job (id varchar(9) {collation} PRIMARY KEY, badge int UNIQUE)")
    source.execute("INSERT INTO ps_job VALUES ('a', 1), ('b', 2), ('c', 3)")
    manage_triggers(configure_project(source), "job", apply=True)

    def capture_audited_ids(statement):
        setup_statements = [f"PRAGMA recursive_triggers = {recursive_triggers}"] if engine == "sqlite" else []
        return capture_audit_rows(source, *setup_statements, statement, columns="id")

    insert_ignore = "INSERT OR IGNORE" if engine == "sqlite" else "INSERT IGNORE"
    assert capture_audited_ids(f"{insert_ignore} INTO ps_job VALUES ('x', 1)") == []
    assert capture_audited_ids("REPLACE INTO ps_job VALUES ('d', 1), ('B', 7)") == [
        ("A", "B"),
        ("A", "d"),
        ("D", "a"),
        ("D", "b"),
    ]
    if engine == "sqlite":
        update_or_replace = "UPDATE OR REPLACE ps_job SET id = 'e', badge = 3 WHERE id = 'd'"
        assert capture_audited_ids(update_or_replace) == [("D", "c"), ("K", "d"), ("N", "e")]


def test_printed_script_runs_in_native_client(source, configure_project, duckdb_workspace):
    source.execute(CREATE_TABLE)
    original_objects = list_object_names(source)
    configure_project(source)
    result = duckdb_workspace.run_command("triggers", "job")
    assert (result.returncode, result.stderr, list_object_names(source)) == (0, "", original_objects)
    if source.engine == "sqlite":
        with source.connect() as connection:
            connection.executescript(result.stdout)
    else:
        port, database = source.url.rsplit(":", 1)[1].split("/")
        client_commands = {
            "postgres": [postgres.find_postgres_bin_directory() / "psql", "-X", "-v", "ON_ERROR_STOP=1", source.url],
            "mariadb": [
                mariadb.find_mariadb_executable("mariadb"),
                "--no-defaults",
                "-h127.0.0.1",
                f"-P{port}",
                "-uowner",
                f"-p{PASSWORD}",
                database,
            ],
        }
        subprocess.run(client_commands[source.engine], input=result.stdout, text=True, check=True, capture_output=True)
    assert capture_audit_rows(source, "INSERT INTO ps_job VALUES ('a', 1, 0)") == [("A", "a", 1)]
    assert duckdb_workspace.run_command("triggers", "job", "--drop").returncode == 0
    assert list_object_names(source) == original_objects


def test_quotes_special_names_and_drop_is_idempotent(source, configure_project):
    label = 'Größe "x" `y` 100%s {z} $body$ ;\'\\ --'
    name = '"' + label.replace('"', '""') + '"'
    source.execute(f'CREATE TABLE {name} ({name} int PRIMARY KEY, "order" int UNIQUE)')
    original_objects = list_object_names(source)
    project = configure_project(source, label, audit_table=f"a{label}", audit_recname="it's\\")
    manage_triggers(project, "job", apply=True)
    changes = f"INSERT INTO {name} VALUES (1, 1)", f"UPDATE {name} SET {name} = 2"
    audit_rows = capture_audit_rows(source, *changes, columns=f"{name}, audit_recname", table=f'"a{name[1:]}')
    assert audit_rows == [("A", 1, "IT'S\\"), ("K", 1, "IT'S\\"), ("N", 2, "IT'S\\")]
    for _ in range(2):
        manage_triggers(project, "job", drop=True)
        assert list_object_names(source) == original_objects


def test_existing_audit_table_is_used_and_not_dropped(source, configure_project):
    other_columns = (
        "audit_recname varchar(15) NOT NULL, emplid varchar(11) NOT NULL, seq int NOT NULL, grade int, remark text"
    )
    source.execute(CREATE_TABLE, f"CREATE TABLE ps_audit_job ({AUDIT_COLUMNS}, {other_columns})")
    original_objects = list_object_names(source)
    manage_triggers(configure_project(source), "job", apply=True)
    user = " " if source.engine == "sqlite" else "own"
    audit_rows = capture_audit_rows(
        source, "INSERT INTO ps_job VALUES ('a', 1, 7)", columns="audit_oprid, audit_recname, emplid, grade"
    )
    assert audit_rows == [("A", user, "JOB", "a", 7)]
    assert "is not dropped" in manage_triggers(configure_project(source), "job", drop=True).notes[0]
    assert list_object_names(source) == original_objects
    assert source.fetch_value("SELECT count(*) FROM ps_audit_job") == 1


def test_skips_generated_audit_column(source, configure_project):
    grade = "grade int GENERATED ALWAYS AS (seq + 1) STORED"
    source.execute(CREATE_TABLE, f"CREATE TABLE ps_audit_job ({AUDIT_COLUMNS}, emplid varchar(11), seq int, {grade})")
    assert "grade" not in str(manage_triggers(configure_project(source), "job", apply=True))
    assert capture_audit_rows(source, "INSERT INTO ps_job VALUES ('a', 1, 7)", columns="grade") == [("A", 2)]


def test_rejects_incompatible_audit_table(source, configure_project):
    source.execute(CREATE_TABLE)
    cases = {
        "emplid varchar(11)": "lacks seq",
        "emplid varchar(11), seq int, remark int NOT NULL": "remark is NOT NULL",
        "emplid varchar(11), seq int, grade int NOT NULL": "grade is NOT NULL",
        "emplid varchar(11), seq int, UNIQUE (audit_stamp, emplid, seq)": "has a unique index",
    }
    if source.engine != "sqlite":
        cases["emplid varchar(5), seq int"] = "emplid is too short"
    for columns, message in cases.items():
        source.execute("DROP TABLE IF EXISTS ps_audit_job", f"CREATE TABLE ps_audit_job ({AUDIT_COLUMNS}, {columns})")
        with pytest.raises(UsageError, match=message):
            manage_triggers(configure_project(source), "job", apply=True)
    assert not any(name.startswith("trailhouse") for name in list_object_names(source))


def test_shared_audit_table_is_dropped_with_last_triggers(source, configure_project):
    source.execute(CREATE_TABLE, CREATE_TABLE.replace("ps_job", "ps_pay"))
    original_objects = list_object_names(source)

    def configure_record(record):
        return configure_project(source, f"ps_{record}", audit_table="ps_audit_job", audit_recname=record)

    manage_triggers(configure_record("job"), "job", apply=True)
    manage_triggers(configure_record("pay"), "job", apply=True)
    statements = "INSERT INTO ps_job VALUES ('a', 1, 0)", "INSERT INTO ps_pay VALUES ('a', 1, 0)"
    assert capture_audit_rows(source, *statements, columns="audit_recname") == [("A", "JOB"), ("A", "PAY")]
    manage_triggers(configure_record("job"), "job", drop=True)
    assert capture_audit_rows(source, "DELETE FROM ps_job", "DELETE FROM ps_pay", columns="audit_recname") == [
        ("D", "PAY")
    ]
    manage_triggers(configure_record("pay"), "job", drop=True)
    assert list_object_names(source) == original_objects


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_unprivileged_writer_is_audited_with_client_info(create_source, configure_project, engine):
    source = create_source(engine)
    create_user = f"CREATE USER clerk {'PASSWORD' if engine == 'postgres' else 'IDENTIFIED BY'} '{PASSWORD}'"
    source.execute(CREATE_TABLE, create_user, "GRANT SELECT, INSERT ON ps_job TO clerk")
    clerk = DatabaseHarness(engine, source.url.replace("owner:", "clerk:"))
    with pytest.raises(SourceError, match="privileges of PS_JOB's owner"):
        manage_triggers(configure_project(clerk), "job", apply=True)
    manage_triggers(configure_project(source), "job", apply=True)
    setting = "application_name" if engine == "postgres" else "@client_info"
    clerk.execute("INSERT INTO ps_job VALUES ('a', 0, 0)")
    for seq, client_info in enumerate(["VP1,,host,PSAPPSRV", "a program", ",,host"], 1):
        clerk.execute(f"SET {setting} = '{client_info}'", f"INSERT INTO ps_job VALUES ('a', {seq}, 0)")
    assert source.fetch_column("SELECT audit_oprid FROM ps_audit_job ORDER BY seq") == [
        "clerk",
        "VP1",
        "clerk",
        "clerk",
    ]


def test_audits_partitioned_table_after_key_widening(create_source, configure_project):
    source = create_source("postgres")
    source.execute(
        'CREATE SCHEMA "Hr"',
        'CREATE TABLE "Hr".job (id int PRIMARY KEY, code varchar(2)) PARTITION BY RANGE (id)',
        'CREATE TABLE low PARTITION OF "Hr".job FOR VALUES FROM (0) TO (10)',
        'CREATE TABLE high PARTITION OF "Hr".job DEFAULT',
    )
    manage_triggers(configure_project(source, "HR.JOB", key=["id", "code"]), "job", apply=True)
    source.execute('ALTER TABLE "Hr".job ALTER code TYPE varchar(9)')
    statements = "INSERT INTO low VALUES (1, 'long one')", 'UPDATE "Hr".job SET id = 11'
    assert capture_audit_rows(source, *statements, columns="id", table='"Hr".audit_job') == [
        ("A", 1),
        ("A", 11),
        ("D", 1),
    ]


def test_audits_logical_replication_writes(create_source, configure_project):
    replica = create_source("postgres")
    replica.execute(CREATE_TABLE)
    with postgres.run_postgres_server(wal_level="logical", fsync="off") as server:
        publisher = DatabaseHarness("postgres", server.build_url())
        publisher.execute(CREATE_TABLE, "CREATE PUBLICATION p FOR TABLE ps_job")
        replica.execute(f"CREATE SUBSCRIPTION s CONNECTION '{publisher.url}' PUBLICATION p")
        try:
            manage_triggers(configure_project(replica), "job", apply=True)
            publisher.execute("INSERT INTO ps_job VALUES ('a', 1, 0)")
            wait_until(lambda: replica.fetch_rows("SELECT 1 FROM ps_job"), timeout_seconds=60)
        finally:
            replica.execute("DROP SUBSCRIPTION s")
    assert replica.fetch_rows("SELECT audit_actn, emplid FROM ps_audit_job") == [("A", "a")]


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_apply_times_out_on_open_transaction(create_source, configure_project, engine, monkeypatch):
    monkeypatch.setattr(f"trailhouse.engines.{engine.replace('mariadb', 'mysql')}.triggers.LOCK_TIMEOUT_SECONDS", 1)
    source = create_source(engine)
    source.execute(CREATE_TABLE)
    with source.connect() as writer:
        writer.execute("BEGIN")
        writer.execute("INSERT INTO ps_job VALUES ('a', 1, 0)")
        with pytest.raises(SourceError, match=r"timeout.*exclusive lock"):
            manage_triggers(configure_project(source), "job", apply=True)
        writer.execute("COMMIT")
    manage_triggers(configure_project(source), "job", apply=True)
    assert capture_audit_rows(source, "DELETE FROM ps_job") == [("D", "a", 1)]


def test_documented_mariadb_privileges_suffice(create_source, configure_project):
    source = create_source("mariadb")
    privileges = "CREATE, DROP, INDEX, TRIGGER, LOCK TABLES, SELECT, INSERT"
    source.execute(CREATE_TABLE, f"CREATE USER maker IDENTIFIED BY '{PASSWORD}'", f"GRANT {privileges} ON * TO maker")
    restricted_project = configure_project(DatabaseHarness("mariadb", source.url.replace("owner:", "maker:")))
    for _ in range(2):
        manage_triggers(restricted_project, "job", apply=True)
    assert len(capture_audit_rows(source, "INSERT INTO ps_job VALUES ('a', 1, 0)", "UPDATE ps_job SET seq = 2")) == 3
    manage_triggers(restricted_project, "job", drop=True)
    assert list_object_names(source) == ["ps_job"]


def test_rejects_unsupported_job_settings(source, configure_project):
    source.execute("CREATE TABLE ps_job (a int)", "CREATE VIEW v AS SELECT a FROM ps_job")
    original_objects = list_object_names(source)
    cases = [
        ({}, "Set its key"),
        ({"key": "b"}, "no such column"),
        ({"table": "v", "key": "a"}, "Use a checksum job"),
        ({"key": "a", "audit_table": "ps_job"}, "its own audit table"),
        ({"key": "a", "audit_table": "x" * 2000}, "too long"),
        ({"kind": "checksum"}, "only audit jobs"),
    ]
    for settings, message in cases:
        with pytest.raises(UsageError, match=message):
            manage_triggers(configure_project(source, **settings), "job", apply=True)
    with pytest.raises(UsageError, match="either --apply or --drop"):
        manage_triggers(configure_project(source), "job", apply=True, drop=True)
    assert list_object_names(source) == original_objects


def test_generic_engine_has_no_triggers(create_source, configure_project):
    with pytest.raises(UsageError, match="writes no triggers for this engine"):
        manage_triggers(configure_project(create_source("general")), "job")
