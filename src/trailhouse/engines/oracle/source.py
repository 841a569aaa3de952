"""Oracle as a source."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, override

import oracledb

from trailhouse.core.errors import ConnectionLost, SourceError, UsageError, suggest_choice
from trailhouse.core.urls import ConnectionUrl, is_option_enabled
from trailhouse.engines.base.source import SourceDatabase
from trailhouse.engines.base.source.driver import SourceDriver
from trailhouse.engines.base.source.fetch import MAX_ROWS_PER_FETCH, FetchMany
from trailhouse.engines.base.source.query_catalog import QueryCatalog
from trailhouse.engines.oracle.catalog import CATALOG
from trailhouse.engines.oracle.dialect import OracleDialect

_URL_FORMAT = "oracle://user:password@host:port/?service_name=name"
_DIRECTORY_OPTIONS = ("config_dir", "wallet_location")
_IGNORED_OPTIONS = ("encoding", "nencoding")
_TABLE_CHANGED_ERRORS = ("ORA-01466", "ORA-08103", "ORA-08176")
_SNAPSHOT_TOO_OLD_ERROR = "ORA-01555"


def create_source(name: str, url: str, base_directory: Path) -> SourceDatabase:
    driver = OracleDriver(name, url, base_directory)
    dialect = OracleDialect()
    return SourceDatabase(driver, dialect, QueryCatalog(driver, dialect, CATALOG))


class OracleDriver(SourceDriver):
    # Values must be formatted and compared independently of the server's defaults and of logon triggers.
    session_statements = (
        "ALTER SESSION SET TIME_ZONE = '+00:00'",
        "ALTER SESSION SET NLS_NUMERIC_CHARACTERS = '.,'",
        "ALTER SESSION SET NLS_CALENDAR = 'GREGORIAN'",
        "ALTER SESSION SET NLS_COMP = 'BINARY'",
    )

    @override
    def connect(self) -> None:
        settings = self.build_connection_settings()
        if is_option_enabled(settings.pop("thick_mode", "no")):
            oracledb.init_oracle_client()
        try:
            self._connection = oracledb.connect(**settings)
        except (TypeError, ValueError) as error:
            raise UsageError(f"{self.error_prefix}: {error}. Check its URL's options.") from None
        self._cursor = self._connection.cursor()
        self._cursor.arraysize = MAX_ROWS_PER_FETCH
        self._cursor.outputtypehandler = _fetch_text_as_bytes

    def build_connection_settings(self) -> dict[str, Any]:
        """Return the arguments of `oracledb.connect`, and `thick_mode`.

        As in SQLAlchemy, the URL's path is a SID, and a host with no port, path or service is a tnsnames.ora alias.
        """
        url = ConnectionUrl.from_url(self.url, self.error_prefix, _URL_FORMAT)
        options = {name: value for name, value in url.options.items() if name not in _IGNORED_OPTIONS}
        options |= {name: str(self.base_directory / options[name]) for name in _DIRECTORY_OPTIONS if name in options}
        settings: dict[str, Any] = {"user": url.user, "password": url.password}
        if url.database or url.port or "service_name" in options:
            settings |= {"host": url.host, "port": url.port, "sid": url.database}
        elif url.host or "dsn" in options:
            settings["dsn"] = url.host
        else:
            raise UsageError(f"{self.error_prefix}: write its URL as {_URL_FORMAT}.")
        driver_options = inspect.signature(oracledb.ConnectParams).parameters
        for name in options:
            if name not in (*driver_options, "dsn", "thick_mode"):
                hint = suggest_choice(name, driver_options)
                raise UsageError(f"{self.error_prefix}: its URL has the unknown option {name}. {hint}")
        return {name: value for name, value in (settings | options).items() if value}

    @override
    def close(self) -> None:
        with suppress(oracledb.Error):
            self._connection.close()

    @override
    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except oracledb.Error as error:
            [details] = error.args
            cause = " ".join(details.message.split("\nHelp: ")[0].split())
            if details.full_code in _TABLE_CHANGED_ERRORS:
                raise ConnectionLost(f"{self.error_prefix}: {cause}. Run again in a few seconds.") from None
            if details.full_code == _SNAPSHOT_TOO_OLD_ERROR:
                advice = "Run it when there are fewer writes, or have UNDO_RETENTION raised above a load's duration."
                raise SourceError(f"{self.error_prefix}: {cause}. {advice}") from None
            is_connection_lost = details.is_session_dead or isinstance(error, oracledb.OperationalError)
            raise self.build_error(cause, is_connection_lost) from None
        except OSError as error:
            raise self.build_error(str(error), is_connection_lost=True) from None

    @override
    def begin_snapshot(self) -> bool:
        self.execute("SET TRANSACTION READ ONLY")
        return True

    @override
    def rollback(self) -> None:
        self._connection.rollback()

    @override
    def execute(self, statement: str) -> FetchMany | None:
        # A LOB is fetched with its row, because a locator would cost a round trip for each value.
        self._cursor.execute(statement, fetch_lobs=False, fetch_decimals=True)
        return self._cursor.fetchmany if self._cursor.description else None


def _fetch_text_as_bytes(cursor: oracledb.Cursor, column: oracledb.FetchInfo) -> oracledb.Var | None:
    """Skip decoding, so that a value with invalid UTF-8 rejects one row instead of failing the read."""
    if column.type_code in (oracledb.DB_TYPE_VARCHAR, oracledb.DB_TYPE_CHAR):
        return cursor.var(str, max(column.display_size or 0, 4000), cursor.arraysize, bypass_decode=True)
    return None
