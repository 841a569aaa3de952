"""The registry of database engines."""

import re
from collections.abc import Callable

from trailhouse.engines import db2, duckdb, generic, hana, mssql, mysql, oracle, postgres, sqlite
from trailhouse.engines.base.engine import Engine
lazy from trailhouse.engines.base.jdbc import JdbcMapping

ENGINES: list[Engine] = [
    duckdb.ENGINE,
    sqlite.ENGINE,
    postgres.ENGINE,
    mysql.ENGINE,
    oracle.ENGINE,
    mssql.ENGINE,
    db2.ENGINE,
    hana.ENGINE,
]


def find_engine(url: str) -> Engine:
    """Return the engine that reads the source at `url`. The default is to go through SQLAlchemy."""
    engine = _match_scheme(url, lambda engine: engine.url_schemes)
    return engine if engine and engine.create_source else generic.ENGINE


def find_destination_engine(url: str) -> Engine:
    """Return the engine that writes to the destination at `url`. An unregistered scheme goes through SQLAlchemy."""
    return _match_scheme(url, lambda engine: engine.destination_url_schemes or engine.url_schemes) or generic.ENGINE


def find_warehouse_engine(location: str) -> Engine | None:
    """Return the engine of the warehouse at `location`, or None if it supports none. A path is a DuckDB file."""
    if "://" not in location:
        return duckdb.ENGINE
    engine = _match_scheme(location, lambda engine: engine.warehouse_url_schemes or engine.url_schemes)
    return engine if engine and engine.connect_warehouse else None


def find_jdbc_mapping(url: str) -> JdbcMapping | None:
    """Return the JDBC mapping for the source at `url`, whichever Python driver it names, or None if there is none."""
    backend_name = url.partition("://")[0].partition("+")[0].lower()
    engine = find_engine(f"{backend_name}://")
    return engine.get_jdbc_mapping(backend_name) if engine.get_jdbc_mapping else None


def _match_scheme(url: str, get_pattern: Callable[[Engine], str]) -> Engine | None:
    scheme = url.partition("://")[0].lower()
    return next((engine for engine in ENGINES if re.fullmatch(get_pattern(engine), scheme)), None)
