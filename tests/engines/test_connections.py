"""Snapshots, passwords, lost connections and large values, on every engine."""

import gc
import tracemalloc
from urllib.parse import quote

import pyarrow as pa
import pytest

from tests.support.postgres import PASSWORD
from trailhouse import ConnectionLost, SourceError, UsageError
from trailhouse.core.string_arrays import get_string_buffers
from trailhouse.engines.sources import open_source_database

SERVER_ENGINES = ["postgres", "mariadb", "general"]

# pg8000 closes its socket, but not the file object that wraps it. If a traceback puts both in a reference cycle, the
# garbage collector may finalize the socket first, which warns.
pytestmark = pytest.mark.filterwarnings(r"ignore:unclosed <socket.socket \[closed\]:ResourceWarning")


@pytest.fixture(params=SERVER_ENGINES)
def server_source(request, create_source):
    yield create_source(request.param)
    if request.param == "general":
        gc.collect()  # Otherwise that warning could fail a later test.


def count_rows(database):
    return int(database.fetch_rows(["count(*)"], "FROM t")[0][0])


def create_table(source, row_count):
    source.execute("CREATE TABLE t (n int)", f"INSERT INTO t VALUES {', '.join(f'({n})' for n in range(row_count))}")


def stream_large_result(database):
    """Stream a result that exceeds every buffer between the server and the client."""
    return database.stream_query(["a.n", f"'{'x' * 4000}'"], "FROM t a, t b")


def terminate_connections(source):
    if source.engine == "mariadb":
        connection_ids_query = (
            "SELECT id FROM information_schema.processlist WHERE db = database() AND id <> connection_id()"
        )
        with source.connect() as connection:
            for (id_,) in connection.execute(connection_ids_query).fetchall():
                connection.execute(f"KILL {id_}")
    else:
        source.execute("""
            SELECT pg_terminate_backend(pid, 100) FROM pg_stat_activity
            WHERE datname = current_database() AND pid <> pg_backend_pid()
        """)


def test_snapshot_is_isolated_from_later_writes(any_source, tmp_path):
    if any_source.engine == "sqlite":
        any_source.execute("PRAGMA journal_mode = wal")
    create_table(any_source, 1)
    with open_source_database("crm", any_source.url, tmp_path) as database:
        for row_count in (1, 2):
            with database.open_snapshot():
                assert count_rows(database) == row_count
                any_source.execute("INSERT INTO t VALUES (9)", f"CREATE TABLE new{row_count} (n int)")
                assert count_rows(database) == row_count
        with database.open_snapshot():
            assert list(database.get_table("new2").columns) == ["n"]


def test_snapshot_is_read_only(server_source, tmp_path):
    create_table(server_source, 1)
    body = "BEGIN DELETE FROM t; RETURN 1; END"
    server_source.execute(
        "CREATE FUNCTION wipe() RETURNS int "
        + (body if server_source.engine == "mariadb" else f"LANGUAGE plpgsql AS '{body}'"),
        "CREATE VIEW v AS SELECT wipe() AS n",
    )
    with open_source_database("crm", server_source.url, tmp_path) as database:
        for _ in range(2):
            with pytest.raises(SourceError, match=r"(?i)read.only"), database.open_snapshot():
                database.fetch_rows(["n"], "FROM v")
    assert server_source.fetch_value("SELECT count(*) FROM t") == 1


def test_missing_sqlite_file_is_not_created(tmp_path):
    with (
        pytest.raises(SourceError, match=r"gone\.db.*unable to open"),
        open_source_database("crm", "sqlite:///gone.db", tmp_path),
    ):
        pass
    assert list(tmp_path.iterdir()) == []


def test_connection_is_reusable_after_abandoned_or_failed_read(any_source, tmp_path):
    create_table(any_source, 1000)
    with open_source_database("crm", any_source.url, tmp_path) as database:
        with database.open_snapshot():
            abandoned_stream = stream_large_result(database)
            next(abandoned_stream)
        with pytest.raises(SourceError, match="absent") as error, database.open_snapshot():
            database.fetch_rows(["absent"], "FROM t")
        assert not isinstance(error.value, ConnectionLost)
        with database.open_snapshot():
            abandoned_stream.close()
            assert count_rows(database) == 1000


def test_disconnect_fails_read_but_idle_connection_reconnects(server_source, tmp_path):
    create_table(server_source, 1000)
    with open_source_database("crm", server_source.url, tmp_path) as database:
        with pytest.raises(ConnectionLost, match="Source crm"), database.open_snapshot():
            for batch_index, _ in enumerate(stream_large_result(database)):
                if batch_index == 0:
                    terminate_connections(server_source)
        for _ in range(2):
            with database.open_snapshot():
                assert count_rows(database) == 1000
            terminate_connections(server_source)


@pytest.mark.parametrize("engine", ["postgres", "mariadb"])
def test_truncate_during_snapshot_raises_connection_lost(create_source, tmp_path, engine):
    source = create_source(engine)
    create_table(source, 1)
    source.execute("CREATE VIEW v AS SELECT n FROM t")
    with (
        open_source_database("crm", source.url, tmp_path) as database,
        pytest.raises(ConnectionLost),
        database.open_snapshot(),
    ):
        database.list_tables(None)
        source.execute("TRUNCATE t", "INSERT INTO t VALUES (1)")
        database.fetch_rows(["n"], f"FROM {database.get_table('v').sql}")


def test_authentication_error_redacts_password(server_source, tmp_path):
    for url_password in (
        "Wr0ngA",
        "Wr0ngB%40Wr0ngC",
        "Wr0ngD@Wr0ngE/Wr0ngF#Wr0ngG?Wr0ngH:Wr0ngI",
        "Wr0ngJ%zz Wr0ngK[ü",
    ):
        urls = [
            server_source.url.replace(PASSWORD, url_password),
            server_source.url.replace(f":{PASSWORD}", "") + f"?password={quote(url_password)}",
        ]
        for url in urls:
            with pytest.raises(SourceError, match=r"authentication failed|Access denied") as error:
                open_source_database("crm", url, tmp_path).__enter__()
            assert not isinstance(error.value, ConnectionLost)
            assert "Wr0ng" not in str(error.value)
            assert "{" not in str(error.value)


def test_malformed_query_string_error_redacts_password(server_source, tmp_path):
    for url_password in ("Br0kenA Br0kenB", "Br0kenC&Br0kenD", "Br0kenE%zzBr0kenF"):
        url = server_source.url.replace(f":{PASSWORD}", "") + f"?password={url_password}"
        with pytest.raises(SourceError) as error:
            open_source_database("crm", url, tmp_path).__enter__()
        assert "Br0ken" not in str(error.value)


def test_missing_certificate_raises_source_error(mariadb, tmp_path):
    with pytest.raises(SourceError, match="No such file"):
        open_source_database("crm", f"{mariadb.url}?ssl_ca=gone.pem", tmp_path).__enter__()


def test_accepts_escaped_and_unescaped_password(server_source, tmp_path):
    password = "p@ss/w#rd?:ü"
    user = f"odd_{server_source.engine}"
    if server_source.engine == "mariadb":
        server_source.execute(f"CREATE USER {user} IDENTIFIED BY '{password}'", f"GRANT SELECT ON * TO {user}")
    else:
        server_source.execute(f"CREATE USER {user} PASSWORD '{password}'")
    for url_password in (password, quote(password, safe="")):
        url = server_source.url.replace(f"owner:{PASSWORD}", f"{user}:{url_password}")
        with open_source_database("crm", url, tmp_path) as database, database.open_snapshot():
            assert database.fetch_rows(["1"], "") == [("1",)]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("crm.db", "is not a URL"),
        ("nosuch://user:Hidden1@127.0.0.1/db", "dialect is installed"),
        ("mysql://user:Hidden2@127.0.0.1:port/db", "write its URL as"),
        ("mysql://user:Hidden3@127.0.0.1/db?ssl_cax=1", "Did you mean ssl_ca"),
    ],
)
def test_invalid_url_raises_usage_error(tmp_path, url, message):
    with pytest.raises(UsageError, match=message) as error:
        open_source_database("crm", url, tmp_path).__enter__()
    assert "Hidden" not in str(error.value)


def test_large_values_stream_in_bounded_memory(any_source, tmp_path):
    create_table(any_source, 150)
    value = "hex(zeroblob(500000 + n - n))" if any_source.engine == "sqlite" else "repeat('0', 1000000)"
    initial_bytes = pa.total_allocated_bytes()
    peak_bytes = 0
    bytes_read = 0
    with open_source_database("crm", any_source.url, tmp_path) as database, database.open_snapshot():
        tracemalloc.start()
        try:
            for batch in database.stream_query([value], "FROM t"):
                bytes_read += len(get_string_buffers(batch[0])[0])
                peak_bytes = max(
                    peak_bytes, pa.total_allocated_bytes() - initial_bytes + tracemalloc.get_traced_memory()[1]
                )
        finally:
            tracemalloc.stop()
    assert bytes_read == 150_000_000
    assert peak_bytes < 100_000_000
