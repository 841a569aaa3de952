"""Variable expansion, and connection strings where a file path is expected."""

import jsonschema_rs
import pytest
import yaml

import trailhouse
from trailhouse import UsageError
from trailhouse.config.variables import expand_variables
from trailhouse.core.rows import Rows
from trailhouse.siebel.decoder import FIELD_SCHEMA

CONNECTION_STRINGS = [
    "host=127.0.0.1 password=Hunter2",
    "host = 127.0.0.1 password = 'Hunter2 x'",
    "application_name=etl dbname=dw password=Hunter2",
    "host=/var/run/postgresql dbname=dw",
    "dbname=dw",
    "password=Hunter2/x.y",
    "Driver={PostgreSQL Unicode};Server=127.0.0.1;Uid=u;Pwd=Hunter2;",
    "Data Source=127.0.0.1;User Id=u;Password=Hunter2",
    "jdbc:postgresql://127.0.0.1/db?password=Hunter2",
    "jdbc:oracle:thin:u/Hunter2@127.0.0.1:1521/db",
    "postgresql:/u:Hunter2@127.0.0.1/db",
    "postgresql:///u:Hunter2@127.0.0.1/db",
    "postgresql//u:Hunter2@127.0.0.1/db",
    "postgresql:u:Hunter2@127.0.0.1/db",
    "u:Hunter2@127.0.0.1/db",
    "u:Hunter2/x@127.0.0.1/db",
    "127.0.0.1:5432/db",
]
URL = "postgresql://u:Hunter2@127.0.0.1/db"


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DEFINED", "value")
    monkeypatch.setenv("EMPTY", "")
    monkeypatch.delenv("UNSET", raising=False)


def open_with_warehouse(directory, warehouse):
    (directory / "trailhouse.yml").write_text(yaml.safe_dump({"warehouse": warehouse}))
    return trailhouse.open(directory)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("${UNSET:-dev.duckdb}", "dev.duckdb"),
        ("${EMPTY:-default}", "default"),
        ("${EMPTY}", ""),
        ("${DEFINED:-${UNSET}}", "value"),
        ("a${UNSET:-}b${DEFINED}}", "abvalue}"),
        ("${UNSET:-${EMPTY:-${DEFINED}}/x}", "value/x"),
        ("${UNSET:-sqlite:///a:-b}", "sqlite:///a:-b"),
        ("${ ${DEFINED} ${UNSET:-", "${ value ${UNSET:-"),
    ],
)
def test_variables_expand_as_in_the_shell(text, expected):
    assert expand_variables(text, "setting") == expected


def test_variable_values_are_not_expanded_again(tmp_path, monkeypatch):
    monkeypatch.setenv("DEFINED", "a${b.duckdb")
    assert open_with_warehouse(tmp_path, "${DEFINED}").config.warehouse == "a${b.duckdb"


def test_defaults_work_in_settings_and_in_the_schema(tmp_path):
    text = "warehouse: ${UNSET:-dev.duckdb}\nparallel: ${UNSET:-2}\nlock_timeout: ${UNSET:-5s}\n"
    (tmp_path / "trailhouse.yml").write_text(text)
    config = trailhouse.open().config
    assert (config.warehouse, config.parallel, config.lock_timeout.seconds) == ("dev.duckdb", 2, 5)
    assert jsonschema_rs.is_valid(trailhouse.schema(), yaml.safe_load(text))
    assert not jsonschema_rs.is_valid(trailhouse.schema(), {"parallel": "${UNSET-2}"})


@pytest.mark.parametrize("value", ["${DEFINED", "${}", "${UNSET-x}", "${UNSET:=x}", "${UNSET:-${A B}}", "${A:-" * 2000])
def test_malformed_reference_in_warehouse_is_rejected(tmp_path, value):
    with pytest.raises(UsageError, match="warehouse: malformed variable reference"):
        trailhouse.open(warehouse=value)
    with pytest.raises(UsageError, match="line 1, warehouse: malformed variable reference"):
        open_with_warehouse(tmp_path, value)


@pytest.mark.parametrize("value", [*CONNECTION_STRINGS, "postgresql//127.0.0.1/db"])
def test_connection_string_is_rejected_as_warehouse(tmp_path, monkeypatch, value):
    monkeypatch.setenv("DEFINED", value)
    for call in (
        lambda: trailhouse.open(warehouse=value),
        lambda: open_with_warehouse(tmp_path, value),
        lambda: open_with_warehouse(tmp_path, "${DEFINED}"),
    ):
        with pytest.raises(UsageError, match="connection string or a mistyped URL") as raised:
            call()
        assert "Hunter2" not in str(raised.value)
    assert [path.name for path in tmp_path.iterdir()] == ["trailhouse.yml"]


@pytest.mark.parametrize("value", [*CONNECTION_STRINGS, URL, f"{URL}.csv", f"{URL}.arrow"])
def test_connection_string_is_rejected_as_project_or_output_file(tmp_path, value):
    for call in (
        lambda: trailhouse.open(value),
        lambda: trailhouse.init("sqlite:///source.db", path=value),
        lambda: Rows.from_dicts(FIELD_SCHEMA, []).write(value),
        lambda: trailhouse.open().feed.pull_to(value, "sales"),
    ):
        with pytest.raises(UsageError, match="must be a file path") as raised:
            call()
        assert "Hunter2" not in str(raised.value)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "path",
    [
        "C:/me@work/x.duckdb",
        "C:\\me@work\\x.duckdb",
        "a=b/x.duckdb",
        "host=web1/x.duckdb",
        "me@work/x.duckdb",
        "postgresql/x.duckdb",
        "backups/12:00/me@work.duckdb",
        "./host=x",
        "/data/a:b@c/x.duckdb",
        "duckdb:///x.duckdb",
    ],
)
def test_file_path_is_accepted_as_warehouse(tmp_path, path):
    assert trailhouse.open(warehouse=path).config.warehouse.endswith(path.rpartition("/")[2])
    assert open_with_warehouse(tmp_path, path).config.warehouse == path.replace("\\", "/")


def test_existing_file_is_accepted_whatever_its_name(tmp_path):
    (tmp_path / "a.csv").write_text("id,name\n1,x\n")
    trailhouse.open(warehouse="./dbname=dw").load("a.csv", table="t")
    assert len(trailhouse.open(warehouse="dbname=dw").sql("FROM t")) == 1
    assert len(open_with_warehouse(tmp_path, "dbname=dw").sql("FROM t")) == 1
