"""User-supplied dimension tables and label lookups."""

import duckdb
import psycopg
import pytest

from tests.siebel.marts.support import build_trail_job, load_audit_rows, make_audit_event, run_report, to_tuples
from tests.support.trail import build_csv_export
from trailhouse import RunError, UsageError
from trailhouse.jobs.selection import order_jobs

USER_KEYS_QUERY = "SELECT user_key FROM trail_fact ORDER BY operation_dt NULLS LAST, user_id"
VALID_FROM_DIMENSION = {"table": "W_USER_D", "valid_from": "EFFECTIVE_FROM_DT"}
VALID_RANGE_DIMENSION = VALID_FROM_DIMENSION | {"valid_to": "EFFECTIVE_TO_DT"}
CREATE_USER_DIMENSION = (
    "CREATE TABLE w_user_d (row_wid int, integration_id text, effective_from_dt date, effective_to_dt date)"
)


def test_missing_member_has_key_0_and_table_stays_alterable(workspace):
    workspace.configure(jobs=build_trail_job(dimensions={"user": "W_USER_D"}))
    [first_load] = load_audit_rows(
        workspace, make_audit_event(1, A=("a", "b")), make_audit_event(2, user="U2", A=("b", "c"))
    ).loads
    assert first_load.notes == ("the table W_USER_D of dimensions.user is not in the warehouse yet, so user_key is 0",)
    assert workspace.fetch_column(USER_KEYS_QUERY) == [0, 0]
    workspace.execute(
        CREATE_USER_DIMENSION, "INSERT INTO w_user_d VALUES (11, 'U1', NULL, NULL), (0, NULL, NULL, NULL)"
    )
    workspace.run()
    assert workspace.fetch_column(USER_KEYS_QUERY) == [11, 0]
    workspace.execute(
        "ALTER TABLE w_user_d ALTER row_wid TYPE bigint", "INSERT INTO w_user_d VALUES (5000000000, 'U2', NULL, NULL)"
    )
    assert workspace.fetch_column(USER_KEYS_QUERY) == [11, 5_000_000_000]
    workspace.execute("DROP TABLE w_user_d", CREATE_USER_DIMENSION, "INSERT INTO w_user_d VALUES (3, 'U2', NULL, NULL)")
    assert workspace.fetch_column(USER_KEYS_QUERY) == [0, 3]
    assert workspace.fetch_column("SELECT table_name FROM information_schema.views WHERE table_name = 'dim_user'") == []


def test_joins_dimension_row_valid_at_event_time(workspace):
    workspace.configure(jobs=build_trail_job(dimensions={"user": VALID_RANGE_DIMENSION}))
    workspace.execute(
        CREATE_USER_DIMENSION,
        """INSERT INTO w_user_d VALUES (1, 'U1', NULL, '2024-03-02'), (2, 'U1', '2024-03-02', '2024-03-03'),
           (3, 'U1', '2024-03-04', '2024-03-05'), (4, 'U1', '2024-03-08', NULL)""",
    )
    load_audit_rows(workspace, *(make_audit_event(day, A=("a", "b")) for day in (1, 2, 3, 4, 6, 9)))
    assert workspace.fetch_column(USER_KEYS_QUERY) == [1, 2, 2, 3, 0, 4]
    workspace.configure(jobs=build_trail_job(dimensions={"user": VALID_FROM_DIMENSION}))
    workspace.run()
    assert workspace.fetch_column(USER_KEYS_QUERY) == [1, 2, 2, 3, 3, 4]


@pytest.mark.parametrize("dimension", ["W_USER_D", VALID_RANGE_DIMENSION, VALID_FROM_DIMENSION])
def test_overlapping_dimension_rows_fail_run_and_queries(workspace, dimension):
    workspace.configure(jobs=build_trail_job(dimensions={"user": dimension}))
    workspace.execute(
        CREATE_USER_DIMENSION,
        "INSERT INTO w_user_d VALUES (7, 'U1', '2024-01-01', NULL), (8, 'U1', '2024-01-01', NULL)",
    )
    expected_message = "Rows of W_USER_D overlap: ROW_WID 7 and 8 both match INTEGRATION_ID U1"
    with pytest.raises(RunError, match=expected_message):
        load_audit_rows(workspace, make_audit_event(1, A=("a", "b")))
    with pytest.raises((duckdb.Error, psycopg.Error), match=expected_message):
        workspace.fetch_rows("SELECT count(*) FROM trail_fact")
    workspace.execute("DELETE FROM w_user_d WHERE row_wid = 7")
    assert workspace.fetch_column(USER_KEYS_QUERY) == [8]


def test_custom_date_record_and_field_dimensions(workspace):
    dimensions = {
        "date": {"table": "dw.Days", "key": "Day Key", "natural_key": "calendar_date"},
        "record": {"table": "w_opty_d", "buscomp": "Opportunity"},
        "field": {"table": "fields", "key": "id", "natural_key": "name", "buscomp_column": "component"},
    }
    workspace.execute(
        "CREATE SCHEMA dw",
        """CREATE TABLE dw."Days" AS SELECT 61 AS "Day Key", DATE '2024-03-01' AS calendar_date""",
        "CREATE TABLE w_opty_d AS SELECT CAST(5 AS decimal(10,0)) AS row_wid, 'R1' AS integration_id",
        "CREATE TABLE fields (id int, name text, component text)",
        "INSERT INTO fields VALUES (1, 'A', 'Opportunity'), (2, 'A', 'Account')",
    )
    workspace.configure(jobs=build_trail_job())
    load_audit_rows(
        workspace, make_audit_event(1, A=("a", "b")), make_audit_event(2, A=("a", "b")) | {"BUSCOMP_NAME": "Account"}
    )
    workspace.configure(jobs=build_trail_job(dimensions=dimensions))
    workspace.run()
    assert workspace.fetch_rows("SELECT date_key, record_key, field_key FROM trail_fact ORDER BY 3") == [
        (61, 5, 1),
        (0, 0, 2),
    ]
    workspace.configure(jobs=build_trail_job(dimensions={"record": {"table": "w_opty_d", "key": "row_id"}}))
    with pytest.raises(RunError, match=r"record needs a column row_id in w_opty_d, .* Did you mean row_wid\?"):
        workspace.run()


def test_siebel_tables_provide_default_labels(workspace):
    workspace.configure(jobs=build_trail_job(labels={"values": {"pr_postn_id": {"table": "positions", "key": "id"}}}))
    workspace.execute(
        "CREATE TABLE s_user AS SELECT 'U1' AS row_id, 'AMY' AS login",
        "CREATE TABLE s_stg AS SELECT * FROM (VALUES ('1-S', 'Quoted'), ('1-S', 'Quoted again')) s (row_id, name)",
        "CREATE TABLE positions AS SELECT 12 AS id, 'North' AS name",
        "CREATE TABLE s_audit_buscomp AS SELECT 'B1' AS row_id, 'Opportunity' AS buscomp_name",
        """CREATE TABLE s_audit_field AS SELECT * FROM (VALUES
           ('B1', 'S_OPTY', 'CURR_STG_ID', 'Stage Id'), ('B1', 'S_OPTY', 'CURR_STG_ID', 'Stage Id Copy'),
           ('B2', 'S_OPTY', 'PR_POSTN_ID', 'Other buscomp')) f (audit_bc_id, tbl_name, col_name, field_name)""",
    )
    load_audit_rows(
        workspace,
        make_audit_event(1, CURR_STG_ID=("1-R", "1-S"), PR_POSTN_ID=("12", "1-S")),
        make_audit_event(3, user="U2", CURR_STG_ID=("1-S", "1-T")) | {"TBL_NAME": None},
    )
    assert workspace.fetch_rows(
        "SELECT login, field_label, old_label, new_label FROM trail_fact ORDER BY date_key, field_position"
    ) == [
        ("AMY", "Stage Id", "1-R", "Quoted"),
        ("AMY", "PR_POSTN_ID", "North", "1-S"),
        ("U2", "Stage Id", "Quoted", "1-T"),
    ]
    assert workspace.fetch_rows("""
        SELECT field_label, value, value_label, next_label, entered_by_login, left_by_login
        FROM trail_durations WHERE days = 2
    """) == [("Stage Id", "1-S", "Quoted", "1-T", "AMY", "U2")]
    assert workspace.fetch_column("SELECT login FROM dim_user ORDER BY 1") == ["AMY", "U2", "Unspecified"]
    assert (
        workspace.fetch_column("SELECT field_label FROM dim_field WHERE field_name = 'CURR_STG_ID'") == ["Stage Id"] * 2
    )
    assert to_tuples(run_report(workspace, "stages", field="stage id"), "stage") == [("1-R",), ("Quoted",), ("1-T",)]
    assert to_tuples(run_report(workspace, "pipeline", as_of="2024-03-02"), "stage") == [("Quoted",)]


def test_detects_label_table_loaded_later(workspace):
    workspace.configure(jobs=build_trail_job())
    load_audit_rows(workspace, make_audit_event(1, CURR_STG_ID=(None, "1-S")))
    assert "holds ids" in run_report(workspace, "stages").notes[1]
    workspace.project.load(workspace.write_file("stages.csv", "ROW_ID,NAME\n1-S,Quoted\n"), table="s_stg")
    assert workspace.fetch_column("SELECT new_label FROM trail_fact") == ["Quoted"]


def test_view_grants_suffice_and_survive_recreation(create_workspace):
    workspace = create_workspace("postgres")
    workspace.configure(jobs=build_trail_job())
    load_audit_rows(workspace, make_audit_event(1, A=("a", "b")))
    workspace.execute(
        "CREATE ROLE star_reader",
        "GRANT SELECT ON trail_fact, trail_durations, dim_user TO star_reader",
        "CREATE TABLE s_user AS SELECT 'U1' AS row_id, 'AMY' AS login",
    )
    load_audit_rows(workspace, make_audit_event(2, A=("b", "c")) | {"ITEM_IDEN_NUM": 10**25})
    with workspace.connect() as connection:
        connection.execute("SET ROLE star_reader")
        query = (
            "SELECT DISTINCT u.login, left_by_login FROM trail_fact JOIN dim_user u USING (user_key), trail_durations"
        )
        assert connection.execute(f"{query} WHERE days = 1").fetchall() == [("AMY", "AMY")]


def test_orders_lookup_jobs_before_trail(duckdb_workspace):
    checksum_job = {"kind": "checksum", "source": "crm"}
    duckdb_workspace.configure(
        sources={"crm": "sqlite:///crm.db", "hr": "sqlite:///hr.db"},
        jobs={
            "sales": {"kind": "file", "files": "*.csv"},
            "trail": {"kind": "siebel", "source": "crm", "dimensions": {"user": "W_USER_D"}},
            "staff": checksum_job | {"source": "hr", "table": "S_USER"},
            "stages": checksum_job | {"table": "siebel.S_STG"},
            "w_user_d": {"kind": "file", "files": "*.csv"},
        },
    )
    jobs = duckdb_workspace.project.config.jobs
    assert list(order_jobs(jobs, jobs)) == ["sales", "stages", "w_user_d", "trail", "staff"]
    [resolved_job] = order_jobs({"trail": jobs["trail"]}, jobs).values()
    assert (resolved_job.labels.values["CURR_STG_ID"].table, resolved_job.labels.users.table) == ("stages", "S_USER")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dimensions": {"users": "w"}}, r"line 7, jobs.trail.dimensions.users: unknown key. Did you mean user\?"),
        ({"labels": {"users": {"table": "u", "labl": "x"}}}, r"line 9, .*labl: unknown key. Did you mean label\?"),
        ({"dimensions": {"user": {"key": "id"}}}, "user.table: this key is needed"),
        ({"dimensions": {"user": {"table": "w", "valid_to": "x"}}}, "give valid_from as well"),
        ({"labels": "s_user"}, "expected lines of the form key: value"),
    ],
)
def test_invalid_settings_report_location(duckdb_workspace, settings, message):
    duckdb_workspace.configure(jobs=build_trail_job(**settings))
    with pytest.raises(UsageError, match=message):
        duckdb_workspace.run()


def test_run_loads_dimension_before_trail(duckdb_workspace):
    users = {"dim_user": {"kind": "file", "files": "users.csv"}}
    duckdb_workspace.configure(jobs=build_trail_job(dimensions={"user": "dim_user"}) | users)
    duckdb_workspace.write_file("users.csv", "ROW_WID,INTEGRATION_ID\n7,U1\n")
    duckdb_workspace.write_file("trail/a.csv", build_csv_export(make_audit_event(1, A=("a", "b"))))
    assert duckdb_workspace.run().jobs == ("dim_user", "trail")
    assert duckdb_workspace.fetch_column(USER_KEYS_QUERY) == [7]


def test_job_replaces_generated_dimension_view(workspace):
    workspace.configure(jobs=build_trail_job())
    load_audit_rows(workspace, make_audit_event(1, A=("a", "b")))
    workspace.configure(
        jobs=build_trail_job(dimensions={"user": "dim_user"}) | {"dim_user": {"kind": "file", "files": "*.csv"}}
    )
    workspace.write_file("users.csv", "ROW_WID,INTEGRATION_ID\n7,U1\n")
    assert workspace.project.check("dim_user").exit_code == 0
    workspace.project.run("dim_user", dry_run=True)
    assert workspace.fetch_column("SELECT login FROM dim_user WHERE user_id = 'U1'") == ["U1"]
    assert workspace.run().exit_code == 0
    assert workspace.fetch_column(USER_KEYS_QUERY) == [7]
