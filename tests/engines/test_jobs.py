"""End-to-end tests of the job kinds on every source engine."""

import pytest

from tests.support import trail
from trailhouse.operations.triggers import manage_triggers

NUMBERS_SUBQUERY = f"({' UNION '.join(f'SELECT {n} AS n' for n in range(2, 51))}) numbers"
SETTINGS_BY_KIND = {"audit": {}, "checksum": {}, "timestamp": {"cursor": "updated"}}


def test_siebel_job_handles_cursor_ties_late_rows_and_nulls(duckdb_workspace, any_source):
    trail.create_audit_item_table(any_source)
    trail.configure_trail_table_job(duckdb_workspace, any_source)
    any_source.execute(
        trail.build_audit_insert(trail.make_audit_row("A", "2024-02-01 09:00:00"), trail.make_audit_row("B"))
    )
    assert duckdb_workspace.run().counts.rows_loaded == 2
    late_row = trail.make_audit_row(
        "a", "2024-01-01 09:00:00", AUDIT_LOG=trail.encode_audit_log(NAME=("Zoë\\", "東京\r\n"))
    )
    any_source.execute(
        trail.build_audit_insert(late_row, trail.make_audit_row("C"), trail.make_audit_row("D", DB_LAST_UPD=None))
    )
    assert [duckdb_workspace.run().counts.rows_loaded for _ in range(2)] == [3, 0]
    assert duckdb_workspace.fetch_rows(trail.FIELD_CHANGES_QUERY)[-1] == ("a", "NAME", "Zoë\\", "東京\r\n")


def configure_all_job_kinds(workspace, source):
    jobs = {
        f"by_{kind}": {"kind": kind, "source": "s", "table": "t", **settings}
        for kind, settings in SETTINGS_BY_KIND.items()
    }
    workspace.configure(sources={"s": source.location if source.engine == "general" else source.url}, jobs=jobs)
    manage_triggers(workspace.project, "by_audit", apply=True)
    workspace.configure(sources={"s": source.url}, jobs=jobs)


def assert_synced(workspace, source, columns, *statements):
    """Execute `statements`, run the jobs, and assert that `columns` of each loaded table equal the source."""
    source.execute(*statements)
    run = workspace.run()
    for kind in SETTINGS_BY_KIND:
        loaded_rows = workspace.fetch_rows(f"SELECT {columns} FROM by_{kind}")
        assert sorted(loaded_rows, key=repr) == sorted(source.fetch_rows(f"SELECT {columns} FROM t"), key=repr), (
            kind,
            statements,
        )
    return run


def test_detects_key_changes_that_collation_ignores(workspace, any_source):
    collation = "COLLATE NOCASE" if any_source.engine == "sqlite" else ""
    rows = [f"('k{n}', {2**53 + n}, 'v', '2024-01-{n % 28 + 1:02} 10:00:00')" for n in range(200)]
    any_source.execute(
        f"CREATE TABLE t (code varchar(9) {collation}, n bigint, v text, updated timestamp NULL, UNIQUE (code, n))",
        f"INSERT INTO t VALUES {', '.join(rows)}",
    )
    configure_all_job_kinds(workspace, any_source)
    steps = [
        [],
        ["UPDATE t SET code = 'K1', updated = '2024-02-01 10:00:00' WHERE code = 'k1'"],
        ["UPDATE t SET code = 'k2 ' WHERE code = 'k2'", "UPDATE t SET code = 'K3' WHERE code = 'k3'"],
        ["UPDATE t SET v = 'V', updated = '2024-02-01 10:00:00' WHERE code = 'k4'", "DELETE FROM t WHERE code = 'k5'"],
        ["INSERT INTO t VALUES ('a\\''b', NULL, '', NULL), ('late', 1, 'v', '2023-01-01 10:00:00')"],
        ["UPDATE t SET v = NULL WHERE n IS NULL"],
    ]
    runs = [assert_synced(workspace, any_source, "code, n, v", *statements) for statements in steps]
    for run in runs[1:]:
        assert max(run.for_job(job).counts.rows_read for job in ("by_audit", "by_timestamp")) < 100
    assert workspace.run().counts.rows_loaded == 0


@pytest.mark.parametrize("nullability", ["NULL", "NOT NULL"])
def test_zero_dates_in_cursor_and_key(duckdb_workspace, mariadb, nullability):
    mariadb.execute(
        f"CREATE TABLE t (id int, day date {nullability}, v int, updated datetime {nullability}, UNIQUE (id, day))",
        "INSERT INTO t VALUES (1, 0, 0, 0)",
    )
    configure_all_job_kinds(duckdb_workspace, mariadb)
    for statement in (
        "SELECT 1",
        f"INSERT INTO t SELECT n, 0, 0, '2024-01-01' + INTERVAL n DAY FROM {NUMBERS_SUBQUERY}",
        "INSERT INTO t VALUES (51, 0, 0, 0)",
        "UPDATE t SET v = 1, updated = '2023-01-01' WHERE id = 1",
        "DELETE FROM t WHERE id = 51",
    ):
        assert_synced(duckdb_workspace, mariadb, "id, v", statement)


def test_binary_and_float_keys(duckdb_workspace, mariadb):
    mariadb.execute(
        "CREATE TABLE t (id binary(2), f float, b bit(4), v int, updated timestamp NULL, PRIMARY KEY (id, f, b))",
        f"INSERT INTO t SELECT char(255, n), 0.1, 3, n, '2024-01-01' + INTERVAL n DAY FROM {NUMBERS_SUBQUERY}",
    )
    configure_all_job_kinds(duckdb_workspace, mariadb)
    for statement in ("SELECT 1", "UPDATE t SET v = 0, updated = now() WHERE v = 7", "DELETE FROM t WHERE v = 9"):
        assert_synced(duckdb_workspace, mariadb, "id, v", statement)
