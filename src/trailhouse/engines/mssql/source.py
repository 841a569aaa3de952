"""SQL Server as a source."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import override

import mssql_python

from trailhouse.core.errors import UsageError
from trailhouse.core.urls import ConnectionUrl
from trailhouse.engines.base.source import SourceDatabase
from trailhouse.engines.base.source.driver import SourceDriver
from trailhouse.engines.base.source.fetch import FetchMany
from trailhouse.engines.base.source.query_catalog import QueryCatalog
from trailhouse.engines.mssql.catalog import CATALOG
from trailhouse.engines.mssql.dialect import MssqlDialect

_URL_FORMAT = "mssql://user:password@host:port/database"
_ODBC_DRIVER_PATTERN = re.compile(r"(^|(?<=;))\s*driver\s*=\s*(\{[^}]*\}|[^;]*);?", re.IGNORECASE)
_SNAPSHOT_STATE_QUERY = "SELECT snapshot_isolation_state FROM sys.databases WHERE name = DB_NAME()"
# Connection exceptions and timeouts.
_RETRYABLE_SQLSTATE_PREFIXES = ("08", "HYT")
_RETRYABLE_ERROR_NUMBERS = {
    596,  # The session was killed.
    601,  # Data moved during a scan.
    1205,  # The session was a deadlock victim.
    3961,  # A table was altered after the snapshot began.
}


def create_source(name: str, url: str, base_directory: Path) -> SourceDatabase:
    driver = MssqlDriver(name, url, base_directory)
    dialect = MssqlDialect()
    return SourceDatabase(driver, dialect, QueryCatalog(driver, dialect, CATALOG))


class MssqlDriver(SourceDriver):
    # In a deadlock, the server cancels this reader instead of a writer.
    session_statements = ("SET NOCOUNT ON", "SET DEADLOCK_PRIORITY LOW")

    @override
    def connect(self) -> None:
        connection_string, timeout_seconds = self.build_connection_settings()
        # With pooling, a closed connection would stay open and continue its read.
        mssql_python.pooling(enabled=False)
        try:
            self._connection = mssql_python.connect(connection_string, autocommit=True, timeout=timeout_seconds)
        except mssql_python.ConnectionStringParseError as error:
            cause = " ".join(str(error).split())
            raise UsageError(f"{self.error_prefix}: {cause}. Check its URL's options.") from None
        self._cursor = self._connection.cursor()

    def build_connection_settings(self) -> tuple[str, int]:
        """Return the connection string and the login timeout in seconds. Any ODBC driver in the URL is ignored."""
        url = ConnectionUrl.from_url(self.url, self.error_prefix, _URL_FORMAT)
        options = {name.lower(): value for name, value in url.options.items() if name.lower() != "driver"}
        timeout = options.pop("timeout", "15")
        has_address = (url.host and url.database) or "odbc_connect" in options
        if not has_address or not timeout.isdecimal():
            raise UsageError(f"{self.error_prefix}: write its URL as {_URL_FORMAT}, with any timeout in whole seconds.")
        if "odbc_connect" in options:
            return _ODBC_DRIVER_PATTERN.sub("", options["odbc_connect"]), int(timeout)
        settings = {
            "server": f"{url.host},{url.port}" if url.port else url.host,
            "database": url.database,
            "uid": url.user,
            "pwd": options.pop("password", url.password),
            **options,
        }
        if not settings["uid"] and "authentication" not in options:
            settings["trusted_connection"] = "yes"
        return ";".join(f"{name}={_quote_value(value)}" for name, value in settings.items() if value), int(timeout)

    @override
    def close(self) -> None:
        with suppress(mssql_python.Error):
            self._connection.close()

    @override
    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except mssql_python.Error as error:
            # A message starts with the names of the components that it passed through, in brackets.
            cause = re.sub(r"^(\[[^]]*\])+", "", error.ddbc_error or error.driver_error).rstrip(".")
            if cause.startswith("Failed to load the driver"):
                advice = "On Debian and Ubuntu, install libltdl7, libkrb5-3 and libgssapi-krb5-2."
                raise UsageError(f"{self.error_prefix}: its driver needs a missing system library. {advice}") from None
            has_retryable_state = (error.sqlstate or "").startswith(_RETRYABLE_SQLSTATE_PREFIXES)
            is_connection_lost = has_retryable_state or error.native_error in _RETRYABLE_ERROR_NUMBERS
            raise self.build_error(cause, is_connection_lost) from None

    @override
    def begin_snapshot(self) -> bool:
        allows_snapshots = self.execute_query(_SNAPSHOT_STATE_QUERY) == [("1",)]
        # REPEATABLE READ and SERIALIZABLE would block writers for the entire load.
        isolation_level = "SNAPSHOT" if allows_snapshots else "READ COMMITTED"
        self.execute(f"SET TRANSACTION ISOLATION LEVEL {isolation_level}")
        self.execute("BEGIN TRANSACTION")
        return allows_snapshots

    @override
    def rollback(self) -> None:
        self.execute("IF @@TRANCOUNT > 0 ROLLBACK")

    @override
    def execute(self, statement: str) -> FetchMany | None:
        self._cursor.execute(statement)
        return self._cursor.fetchmany if self._cursor.description else None


def _quote_value(value: str) -> str:
    """Quote `value` for an ODBC connection string."""
    return "{" + value.replace("}", "}}") + "}"
