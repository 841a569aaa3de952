"""`init` generates a project file that runs unmodified."""

import pytest
import yaml

import trailhouse
from tests.support import trail
from tests.support.harness import DatabaseHarness, run_cli
from tests.support.postgres import PASSWORD
from trailhouse import UsageError

AUDIT_COLUMNS_SQL = "audit_oprid varchar(30), audit_stamp timestamp NULL, audit_actn varchar(1)"
CAMPUS_STATEMENTS = [
    "CREATE TABLE ps_job (emplid varchar(11), effdt date, lastupddttm timestamp NULL, UNIQUE (emplid, effdt))",
    f"CREATE TABLE ps_audit_job ({AUDIT_COLUMNS_SQL}, emplid varchar(11), effdt date)",
    "CREATE TABLE ps_names (emplid varchar(11) PRIMARY KEY)",
    f"CREATE TABLE ps_audit_person ({AUDIT_COLUMNS_SQL}, audit_recname varchar(15), emplid varchar(11))",
    "INSERT INTO ps_audit_person VALUES ('X', '2024-01-01', 'A', 'NAMES', 'a'), ('X', '2024-01-01', 'A', 'PAY', 'a')",
    "CREATE TABLE ps_pay (id int PRIMARY KEY, created_at timestamp NULL, lastupddttm timestamp NULL)",
    "CREATE TABLE ps_rate (id int PRIMARY KEY, effdt timestamp NULL, created_at timestamp NULL)",
    "CREATE TABLE ps_two (a int UNIQUE, b int NOT NULL UNIQUE)",
    "CREATE TABLE ps_nulls (email varchar(9) UNIQUE, updated_at timestamp NULL)",
    "INSERT INTO ps_nulls VALUES (NULL, NULL), (NULL, NULL)",
    "CREATE VIEW ps_view AS SELECT emplid FROM ps_names",
    "INSERT INTO ps_names VALUES ('a')",
]


def read_job_settings(starter):
    jobs = yaml.load(starter.path.read_text(), yaml.BaseLoader)["jobs"]
    return {name: [value for key, value in job.items() if key not in ("source", "table")] for name, job in jobs.items()}


def test_selects_job_kind_for_each_table(any_source, tmp_path, monkeypatch):
    any_source.execute(*CAMPUS_STATEMENTS, "CREATE TABLE other (a int)")
    trail.create_audit_item_table(any_source)
    starter = trailhouse.init(any_source.url, "PS_*", "s_audit_ite?", path=tmp_path)
    assert read_job_settings(starter) == {
        "ps_job": ["audit", ["emplid", "effdt"], "ps_audit_job"],
        "ps_names": ["audit", ["emplid"], "ps_audit_person"],
        "ps_nulls": ["checksum", []],
        "ps_pay": ["timestamp", ["id"], "lastupddttm"],
        "ps_rate": ["checksum", ["id"]],
        "ps_two": ["checksum", ["b"]],
        "ps_view": ["checksum", []],
        "s_audit_item": ["siebel"],
    }
    assert PASSWORD not in starter.path.read_text()
    if starter.url_variable:
        monkeypatch.setenv(starter.url_variable, any_source.url)
    assert trailhouse.open(tmp_path).run().counts.inserted == 4


def test_finds_unmatched_audit_table_in_named_schema(create_source, tmp_path):
    source = create_source("postgres")
    source.execute('CREATE SCHEMA "Hr"', 'SET search_path = "Hr"', *CAMPUS_STATEMENTS)
    starter = trailhouse.init(source.url, "hr.PS_JOB", path=tmp_path)
    assert read_job_settings(starter) == {"ps_job": ["audit", ["emplid", "effdt"], "Hr.ps_audit_job"]}


def test_skips_unreadable_tables(create_source, tmp_path):
    source = create_source("postgres")
    source.execute(*CAMPUS_STATEMENTS, f"CREATE USER narrow PASSWORD '{PASSWORD}'", "GRANT SELECT ON ps_job TO narrow")
    assert trailhouse.init(source.url.replace("owner:", "narrow:"), path=tmp_path).job_kinds == {"ps_job": "timestamp"}


def test_derives_valid_job_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = DatabaseHarness("sqlite", tmp_path / "odd.db")
    table_names = [
        "job",
        "job_history",
        "loads",
        "2024",
        "Größe: #1\n- x",
        "東京",
        "a.b",
        "x" * 60,
        "x" * 61,
        "no",
        "${HOME}",
    ]
    for name in table_names:
        source.execute(f'CREATE TABLE "{name}" ("a, [b]" int PRIMARY KEY)', f'INSERT INTO "{name}" VALUES (1)')
    source.execute("CREATE VIEW broken AS SELECT * FROM gone")
    starter = trailhouse.init("sqlite:///odd.db", path="elsewhere/project.yml")
    assert list(starter.job_kinds) == [
        *("t_2024", "groe_1_x", "a_b", "job", "job_history_2", "loads_2", "no"),
        *("x" * 48, "x" * 46 + "_2", "t"),
    ]
    assert "${HOME} is skipped" in starter.notes[0]
    assert trailhouse.open(starter.path).run().counts.inserted == len(table_names) - 1


def test_replaces_password_url_with_variable(create_source, tmp_path, monkeypatch):
    source = create_source("postgres")
    source.execute("CREATE TABLE t (a int)")
    query_password_url = source.url.replace(f":{PASSWORD}", "") + f"?password={PASSWORD}"
    variable_password_url = source.url.replace(PASSWORD, "${HR_PASSWORD}")
    monkeypatch.setenv("HR_PASSWORD", PASSWORD)
    monkeypatch.setenv("HR_URL", source.url)
    cases = {
        source.url: ("${HR_URL}", None),
        variable_password_url: (variable_password_url, None),
        query_password_url: ("${SOURCE_URL}", "SOURCE_URL"),
    }
    for index, (url, expected) in enumerate(cases.items()):
        starter = trailhouse.init(url, path=tmp_path / f"{index}.yml")
        assert (yaml.safe_load(starter.path.read_text())["sources"]["source"], starter.url_variable) == expected


def test_writes_no_file_on_error(tmp_path):
    DatabaseHarness("sqlite", tmp_path / "campus.db").execute(*CAMPUS_STATEMENTS)
    with pytest.raises(UsageError, match=r"no table matching PS_JOBS .* Did you mean ps_job\?"):
        trailhouse.init(f"sqlite:///{tmp_path}/campus.db", "PS_JOBS", path=tmp_path)
    first_result = run_cli(tmp_path, "init", "sqlite:///campus.db", "ps_job", "ps_pay")
    assert (first_result.returncode, first_result.stdout.splitlines()[0]) == (
        0,
        "Wrote trailhouse.yml. Jobs: 1 audit, 1 timestamp.",
    )
    text = (tmp_path / "trailhouse.yml").read_text()
    assert 'source: "sqlite:///campus.db"' in text
    second_result = run_cli(tmp_path, "init", "sqlite:///campus.db")
    assert (second_result.returncode, (tmp_path / "trailhouse.yml").read_text()) == (2, text)
    assert "does not overwrite" in second_result.stderr


@pytest.mark.parametrize(
    ("credentials", "is_written"),
    [
        ("${HR_USER:-owner}", True),
        ("${HR_USER:-${HR_LOGIN:-owner}}:${HR_PASSWORD}", True),
        ("owner:${HR_PASSWORD:-}", True),
        (f"owner:${{HR_PASSWORD:-{PASSWORD}}}", False),
        (f"${{HR_USER:-owner}}:{PASSWORD}", False),
    ],
)
def test_distinguishes_variable_default_from_password(create_source, tmp_path, monkeypatch, credentials, is_written):
    source = create_source("postgres")
    source.execute("CREATE TABLE t (a int)")
    monkeypatch.setenv("HR_PASSWORD", PASSWORD)
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    url = source.url.replace(f"owner:{PASSWORD}", credentials)
    starter = trailhouse.init(url, path=tmp_path)
    expected = (url, None) if is_written else ("${SOURCE_URL}", "SOURCE_URL")
    assert (yaml.safe_load(starter.path.read_text())["sources"]["source"], starter.url_variable) == expected
