"""The source identity that is stored with a job's table."""

import json

import pytest

from tests.support.files import configure_file_job, write_inbox_file
from trailhouse.config import Config
from trailhouse.config.tables import ChecksumJob
from trailhouse.runtime.source_identity import build_source_identity
from trailhouse.warehouse import open_warehouse
from trailhouse.warehouse.jobs import read_stored_job

JOB = ChecksumJob(kind="checksum", source="hr", table="people")


def build_identity(url):
    return build_source_identity(Config(sources={"hr": url}), JOB)


def test_table_job_has_engine_host_database_and_table():
    expected = {"engine": "postgres", "host": "127.0.0.1", "database": "hr", "table": "people"}
    assert json.loads(build_identity("postgresql://reader:Hunter2@127.0.0.1:5432/hr?sslmode=require")) == expected


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://reader:Hun/t@er2@127.0.0.1/hr",
        "postgresql://127.0.0.1/hr?user=reader&password=Hunter2",
        "postgresql:///reader:Hunter2@127.0.0.1",
        "mssql://127.0.0.1;user=reader;password=Hunter2",
        "mssql://127.0.0.1/hr;user=reader;password=Hunter2",
    ],
)
def test_identity_contains_no_credentials(url):
    identity = build_identity(url).lower()
    assert "reader" not in identity
    assert "er2" not in identity


@pytest.mark.parametrize("url", ["${UNSET_SOURCE_URL}", "not a URL"])
def test_invalid_url_has_no_identity(url):
    assert build_identity(url) is None


def test_run_stores_file_patterns_and_explicit_files_keep_them(duckdb_workspace):
    configure_file_job(duckdb_workspace)
    write_inbox_file(duckdb_workspace, "a", "1,10")
    duckdb_workspace.run()
    project = duckdb_workspace.project
    project.load(duckdb_workspace.write_file("other.csv", "id,amount\n2,20\n"), table="sales")
    with open_warehouse(project.config, duckdb_workspace.directory, write=False) as warehouse:
        table, _ = read_stored_job(warehouse, "sales")
    assert json.loads(table.source_identity) == {"files": project.config.jobs["sales"].files}
