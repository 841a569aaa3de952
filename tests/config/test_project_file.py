"""The parsing and validation of the project file."""

from datetime import timedelta

import pytest

import trailhouse
from trailhouse import RunError, UsageError

JOB_YAML = "jobs:\n  sales:\n    kind: file\n    files: a.csv\n"


def open_project(directory, content):
    if isinstance(content, str):
        content = content.encode()
    (directory / "trailhouse.yml").write_bytes(content)
    return trailhouse.open(directory)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (JOB_YAML + "    filtr: a > 0", "line 5, jobs.sales.filtr: unknown key. Did you mean filter?"),
        ("warehous: a.duckdb", "line 1, warehous: unknown key. Did you mean warehouse?"),
        (JOB_YAML.replace("files:", "file:"), "line 4, jobs.sales.file: unknown key. Did you mean files?"),
        (JOB_YAML.replace("kind:", "kin:"), "line 3, jobs.sales.kin: unknown key. Did you mean kind?"),
        (JOB_YAML.replace("kind: file", "kind: sibel"), "Did you mean siebel?"),
        (JOB_YAML + "    files: b.csv", "line 5, jobs.sales.files: this key is given twice"),
        (JOB_YAML + "    settle: soon", "line 5, jobs.sales.settle: write a number and a unit"),
        (JOB_YAML + "    columns: {a: money}", "line 5, jobs.sales.columns.a: money is not a type"),
        (JOB_YAML + "\tkey: id", "line 5: found character"),
        (JOB_YAML.replace("sales", "loads"), "a table of its own named loads"),
        (JOB_YAML.replace("sales", "'a\"; DROP'"), "letters, digits and _"),
        ("sources: {crm: x}\njobs:\n  t: {kind: siebel, source: crn}", "Did you mean crm?"),
        ("jobs:\n  t: {kind: siebel}", "line 2, jobs.t: give either source or files"),
        ("warehouse: ${NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE is not set"),
        ("- a\n- b", "key: value, with no - before them"),
        (JOB_YAML.replace("a.csv", "*.csv"), "single quotes"),
        (JOB_YAML.replace("a.csv", r'"inbox\new.csv"'), "line 4, jobs.sales.files: between double quotes"),
        ("jobs:\n  t: {kind: siebel, source: 'sqlite:///a.db'}", "Give the URL a name there"),
        (b"warehouse: caf\xe9", "not UTF-8"),
        ("a: " + "[" * 5000, "nested over 20"),
        ("a: &a [*a]", "20 levels"),
        ("a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12)), "200,000 values"),
        (" " * (5 << 20), "over 4 MiB"),
    ],
    ids=[
        "unknown_job_key",
        "unknown_project_key",
        "misspelled_files",
        "misspelled_kind",
        "unknown_kind",
        "duplicate_key",
        "invalid_duration",
        "unknown_type",
        "tab_indentation",
        "reserved_job_name",
        "invalid_job_name",
        "unknown_source",
        "no_input",
        "unset_variable",
        "top_level_list",
        "unquoted_glob",
        "backslash_escape",
        "url_as_source_name",
        "invalid_encoding",
        "deep_nesting",
        "recursive_alias",
        "alias_expansion",
        "oversized_file",
    ],
)
def test_error_names_location_and_cause(tmp_path, content, message):
    with pytest.raises(UsageError) as raised:
        open_project(tmp_path, content)
    assert message in str(raised.value)


def test_reports_misnamed_project_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "trailhouse.yaml").write_text(JOB_YAML)
    with pytest.raises(UsageError, match=r"trailhouse\.yaml here, but no trailhouse\.yml"):
        trailhouse.open()
    assert list(trailhouse.open("trailhouse.yaml").config.jobs) == ["sales"]


def test_normalizes_backslashes_in_paths(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("id,name\n1,x\n")
    job = JOB_YAML.replace("a.csv", r"[in\*.csv]") + "    log_folder: logs\\today\n    null: \\N\n"
    project = open_project(tmp_path, "warehouse: data\\w.duckdb\n" + job)
    assert project.run().counts.rows_loaded == 1
    assert (tmp_path / "data/w.duckdb").is_file()
    assert (tmp_path / "logs/today").is_dir()
    assert project.config.jobs["sales"].null == ["\\N"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_accepts_encodings_crlf_and_merge_keys(tmp_path, encoding, monkeypatch):
    monkeypatch.setenv("INPUT_DIRECTORY", "in")
    content = "---\njobs:\n  a: &shared\n    kind: File\n    files: ${INPUT_DIRECTORY}/é.csv\n    null: [NO, 007]\n"
    content += "  B:\n    <<: *shared\n    settle: 2m\n"
    job = open_project(tmp_path, content.replace("\n", "\r\n").encode(encoding)).config.jobs["b"]
    assert (job.kind, job.files, job.null, job.settle) == ("file", ["in/é.csv"], ["NO", "007"], timedelta(minutes=2))


def test_unset_source_variable_fails_only_its_job(tmp_path):
    (tmp_path / "a.csv").write_text("id\n1\n")
    content = JOB_YAML.replace("jobs:", "sources: {crm: '${NO_SUCH_URL}'}\njobs:\n  trail: {kind: siebel, source: crm}")
    with pytest.raises(RunError, match="NO_SUCH_URL") as raised:
        open_project(tmp_path, content).run()
    assert [load.status for load in raised.value.run.loads] == ["failed", "loaded"]
    assert raised.value.exit_code == 2


def test_syntax_error_omits_line_content(tmp_path):
    with pytest.raises(UsageError) as raised:
        open_project(tmp_path, "sources:\n  crm: 'postgresql://u:hidden-Word@host/db\n")
    assert "hidden-Word" not in str(raised.value)
