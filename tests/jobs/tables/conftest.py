import pytest

from tests.jobs.tables.support import TABLE_JOB_KINDS, TableJobHarness


@pytest.fixture(params=TABLE_JOB_KINDS)
def kind(request):
    return request.param


@pytest.fixture
def postgres(create_source):
    return create_source("postgres")


@pytest.fixture
def sqlite(create_source):
    return create_source("sqlite")


@pytest.fixture
def harness(workspace, postgres, kind):
    """A harness for each job kind on each warehouse, with a source that computes hashes."""
    return TableJobHarness(workspace, postgres, kind)


@pytest.fixture
def checksum_harness(duckdb_workspace, sqlite):
    """A harness for tests that depend on neither the job kind nor the engine."""
    return TableJobHarness(duckdb_workspace, sqlite, "checksum")
