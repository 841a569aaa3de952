import pytest
from hypothesis import HealthCheck, settings

from tests.support import mariadb as mariadb_support
from tests.support import postgres
from tests.support.harness import DatabaseHarness, ProjectHarness
from trailhouse.core import redaction

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated_secrets(monkeypatch):
    """Isolate the process-wide secrets, so that one test's password is not redacted from another's messages."""
    monkeypatch.setattr(redaction, "_secrets", set(redaction._secrets))


@pytest.fixture(scope="session")
def server():
    with postgres.run_postgres_server(fsync="off", shared_buffers="32MB") as running_server:
        yield running_server


@pytest.fixture
def create_postgres_database(server):
    """A factory that creates an empty PostgreSQL database and returns its URL."""
    urls = []

    def create_database():
        urls.append(server.create_database())
        return urls[-1]

    yield create_database
    for url in urls:
        server.drop_database(url)


@pytest.fixture
def create_workspace(request, tmp_path_factory):
    def create_project(engine):
        directory = tmp_path_factory.mktemp("workspace")
        location = (
            directory / "warehouse.duckdb"
            if engine == "duckdb"
            else request.getfixturevalue("create_postgres_database")()
        )
        return ProjectHarness(engine, location, directory)

    return create_project


@pytest.fixture(params=["duckdb", "postgres"])
def workspace(request, create_workspace):
    """An empty project, once on each warehouse."""
    return create_workspace(request.param)


@pytest.fixture
def duckdb_workspace(create_workspace):
    """An empty project on DuckDB, for tests that do not depend on the warehouse."""
    return create_workspace("duckdb")


@pytest.fixture(scope="session")
def mariadb_server():
    with mariadb_support.run_mariadb_server(innodb_flush_log_at_trx_commit=0, debug_no_sync=1) as running_server:
        yield running_server


@pytest.fixture
def mariadb(mariadb_server):
    """An empty MariaDB database."""
    url = mariadb_server.create_database()
    yield DatabaseHarness("mariadb", url)
    mariadb_server.drop_database(url)


@pytest.fixture
def create_source(request, tmp_path):
    """A factory for empty source databases. `general` is PostgreSQL through the generic SQLAlchemy engine."""

    def create_source(engine):
        if engine == "mariadb":
            return request.getfixturevalue("mariadb")
        if engine == "sqlite":
            return DatabaseHarness(engine, tmp_path / "source.db")
        return DatabaseHarness(engine, request.getfixturevalue("create_postgres_database")())

    return create_source


@pytest.fixture(params=["sqlite", "postgres"])
def source(request, create_source):
    """An empty source database: SQLite, which cannot compute row hashes, and PostgreSQL, which can."""
    return create_source(request.param)


@pytest.fixture(params=["sqlite", "postgres", "mariadb", "general"])
def any_source(request, create_source):
    """An empty source database, once on each engine."""
    return create_source(request.param)
