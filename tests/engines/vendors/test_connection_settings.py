"""URL parsing and driver error translation of the vendor engines, tested without a server."""

import socket
import sys
from ctypes.util import find_library
from pathlib import Path
from urllib.parse import quote, quote_plus

import mssql_python
import oracledb
import pyarrow as pa
import pytest
import sqlalchemy as sa

from trailhouse import ConnectionLost, SourceError, UsageError, WarehouseError
from trailhouse.core import column_types
from trailhouse.destinations import open_destination
from trailhouse.engines.db2.destination import Db2Destination
from trailhouse.engines.mssql.destination import MssqlDestination
from trailhouse.engines.oracle.destination import OracleDestination
from trailhouse.engines.sources import create_source_database, open_source_database

PASSWORD = "Hidd3n@{a}/b#ü"
CONNECTION_ERROR_PATTERNS = {
    "oracle": "DPY-6005",
    "mssql": "TCP Provider|Login timeout",
    "db2": "SQL30081N",
    "hana": "-10709",
}
DRIVERS = {"oracle": "oracledb", "mssql": "mssql_python", "db2": "ibm_db", "hana": "sqlalchemy_hana"}


@pytest.fixture
def closed_port():
    """Reserve a loopback port that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def build_settings(url):
    return create_source_database("crm", url, Path("/project")).driver.build_connection_settings()


def parse_connection_string(text):
    return {name.lower(): value for name, _, value in (pair.partition("=") for pair in text.split(";")) if value}


def build_sqlalchemy_arguments(url):
    engine = sa.create_engine(url)
    return engine.dialect.create_connect_args(engine.url)


@pytest.mark.parametrize("engine", CONNECTION_ERROR_PATTERNS)
def test_unreachable_server_raises_retryable_error(engine, closed_port, tmp_path):
    url = f"{engine}://reader:{PASSWORD}@127.0.0.1:{closed_port}/db"
    if engine == "mssql":
        url += "?timeout=1"
    if engine == "mssql" and sys.platform == "linux" and not find_library("ltdl"):
        pytest.skip("the driver needs the system's libltdl")
    source = create_source_database("crm", url, tmp_path)
    with pytest.raises(
        ConnectionLost, match=f"^Source crm: .*({CONNECTION_ERROR_PATTERNS[engine]}).* server is up"
    ) as raised:
        source.open_snapshot().__enter__()
    assert not any(text in str(raised.value) for text in ("Hidd3n", "\n", "http"))


@pytest.mark.parametrize("engine", DRIVERS)
def test_missing_driver_error_names_extra(engine, monkeypatch):
    monkeypatch.setitem(sys.modules, DRIVERS[engine], None)
    with pytest.raises(UsageError, match=f"{engine} extra with: .*pip install"):
        create_source_database("crm", f"{engine}://127.0.0.1/db", None)
    with pytest.raises(UsageError, match=f"{engine} extra with: .*pip install"):
        open_destination(f"{engine}://127.0.0.1/db")


@pytest.mark.parametrize("url_part", ["db1:1522/ORCL", "db1/?service_name=crm.example", "crm_alias"])
def test_oracle_url_matches_sqlalchemy(url_part):
    _, sqlalchemy_settings = build_sqlalchemy_arguments(f"oracle://reader:{quote(PASSWORD, safe='')}@{url_part}")
    actual_settings = build_settings(f"oracle+cx_oracle://reader:{PASSWORD}@{url_part}")
    assert (actual_settings["user"], actual_settings["password"]) == (
        sqlalchemy_settings["user"],
        sqlalchemy_settings["password"],
    )
    if "dsn" in actual_settings:
        assert actual_settings["dsn"] == sqlalchemy_settings["dsn"]
    else:
        expected = oracledb.ConnectParams()
        expected.parse_connect_string(sqlalchemy_settings["dsn"])
        assert oracledb.ConnectParams(**actual_settings).get_connect_string() == expected.get_connect_string()


def test_oracle_options_are_passed_to_driver():
    url = "oracle://db1:2484/?service_name=crm&protocol=tcps&wallet_location=wallet&encoding=UTF-8"
    params = oracledb.ConnectParams(**build_settings(url))
    assert (params.protocol, params.wallet_location) == ("tcps", "/project/wallet")


def test_db2_url_matches_sqlalchemy():
    url = f"db2+ibm_db://reader:{quote(PASSWORD, safe='')}@db1:50001/CAMPUS?Security=SSL&CurrentSchema=SYSADM"
    (sqlalchemy_settings, *_), _ = build_sqlalchemy_arguments(url)
    actual_settings = parse_connection_string(build_settings(f"{url}&TxnIsolation=1"))
    assert actual_settings.items() >= parse_connection_string(sqlalchemy_settings).items() | {
        ("txnisolation", "2"),
        ("patch2", "15"),
    }
    assert parse_connection_string(build_settings("ibm_db_sa://reader@/CAMPUS")).items() >= {
        ("dsn", "CAMPUS"),
        ("uid", "reader"),
    }


def test_mssql_url_accepts_any_driver_name():
    connection_string, timeout_seconds = build_settings(
        f"mssql://reader:{PASSWORD}@db1:1444/campus?Encrypt=no&timeout=3"
    )
    assert (connection_string, timeout_seconds) == (
        "server={db1,1444};database={campus};uid={reader};pwd={Hidd3n@{a}}/b#ü};encrypt={no}",
        3,
    )
    url = f"mssql+pyodbc://reader:{PASSWORD}@db1:1444/campus?driver=ODBC+Driver+18+for+SQL+Server&Encrypt=no"
    assert build_settings(url) == (connection_string, 15)
    assert build_settings("mssql://db1\\hr/campus")[0] == "server={db1\\hr};database={campus};trusted_connection={yes}"
    odbc_connect = quote_plus("DRIVER={ODBC Driver 17; x};Server=db1;Database=campus")
    assert build_settings(f"mssql+pyodbc:///?odbc_connect={odbc_connect}")[0] == "Server=db1;Database=campus"


@pytest.mark.parametrize(
    ("url_part", "message"),
    [
        ("oracle:{}:port/db", "write its URL as oracle://"),
        ("oracle:{}:PORT/?servicename=x", "Did you mean service_name"),
        ("oracle:{}:PORT/db?retry_count=many", "Check its URL's options"),
        ("mssql:{}:PORT", "write its URL as mssql://"),
        ("mssql:{}:PORT/db?timeout=soon", "whole seconds"),
        ("mssql:{}:PORT/db?encrpyt=no", "Unknown keyword 'encrpyt'"),
        ("db2:{}:PORT", "write its URL as db2://"),
        ("db2:{}:PORT/db?password=Hidd3n%3Bx", "no semicolon"),
    ],
)
def test_invalid_url_raises_usage_error(url_part, message, closed_port, tmp_path):
    url = url_part.format(f"//reader:{PASSWORD}@127.0.0.1").replace("PORT", str(closed_port))
    with pytest.raises(UsageError, match=message) as raised:
        open_source_database("crm", url, tmp_path).__enter__()
    assert "Hidd3n" not in str(raised.value)


def create_oracle_error(code):
    return oracledb.DatabaseError(oracledb._Error(f"ORA-{code:05}: cause", code=code))


def create_mssql_error(state, number):
    return mssql_python.exceptions.sqlstate_to_exception(state, "[Microsoft][SQL Server]cause", native_error=number)


@pytest.mark.parametrize(
    ("engine", "error", "is_retried"),
    [
        ("oracle", create_oracle_error(1017), False),
        ("oracle", create_oracle_error(1555), False),
        ("oracle", create_oracle_error(1466), True),
        ("oracle", create_oracle_error(3113), True),
        ("mssql", create_mssql_error("28000", 18456), False),
        ("mssql", create_mssql_error("08S01", 10054), True),
        ("mssql", create_mssql_error("40001", 1205), True),
        ("db2", Exception("[IBM][CLI Driver] SQL30082N  cause  SQLSTATE=08001"), False),
        ("db2", Exception("Fetch Failure: [IBM][CLI Driver][DB2/NT64] SQL0911N  cause  SQLSTATE=40001"), True),
    ],
)
def test_classifies_driver_errors_for_retry(engine, error, is_retried):
    source = create_source_database("crm", f"{engine}://127.0.0.1/db", None)
    with pytest.raises(SourceError, match=r"^Source crm: [^[]*cause") as raised, source.translate_errors():
        raise error
    assert isinstance(raised.value, ConnectionLost) == is_retried


def test_db2_translation_preserves_trailhouse_errors():
    with (
        pytest.raises(SourceError, match=r"^original$"),
        create_source_database("crm", "db2:///db", None).translate_errors(),
    ):
        raise SourceError("original")


def test_mssql_literals_preserve_values():
    source = create_source_database("crm", "mssql://127.0.0.1/db", None)
    cases = [
        ("2024-03-01", column_types.TIMESTAMP, "'20240301'"),
        ("2024-03-01 10:00:00.003", column_types.TIMESTAMP, "'2024-03-01T10:00:00.003'"),
        ("2024-03-01 10:00:00.0000001 +00:00", column_types.TIMESTAMPTZ, "'2024-03-01T10:00:00.0000001+00:00'"),
        ("9007199254740993", pa.int64(), "9007199254740993"),
        ("1 OR 1=1", pa.int64(), "'1 OR 1=1'"),
        ("東'", column_types.TEXT, "N'東'''"),
        ("a\\\nb", column_types.TEXT, "'a\\\\\n\nb'"),
    ]
    assert [source.format_literal(text, type_) for text, type_, _ in cases] == [expected for _, _, expected in cases]
    assert source.quote_identifier("a]b", "c") == "[a]]b].[c]"


def test_destination_types_preserve_microseconds(closed_port):
    targets = [(OracleDestination, "oracle://"), (MssqlDestination, "mssql://"), (Db2Destination, "db2:///db")]
    actual_types = [
        destination_class(None).get_column_type(type_).compile(destination_class.create_engine(url).dialect)
        for destination_class, url in targets
        for type_ in (column_types.TIMESTAMP, pa.time64("us"))
    ]
    assert actual_types == ["TIMESTAMP", "VARCHAR2(15 CHAR)", "DATETIME2", "TIME", "TIMESTAMP", "VARCHAR(15)"]
    assert Db2Destination(None).to_driver_values(pa.array([1], pa.time64("us"))) == ["00:00:00.000001"]
    with pytest.raises(WarehouseError, match="DPY-6005"):
        open_destination(f"oracle://writer:x@127.0.0.1:{closed_port}/db").__enter__()
