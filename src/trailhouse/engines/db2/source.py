"""Db2 for Linux, UNIX and Windows as a source."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import override

import ibm_db  # type: ignore[import-untyped]

from trailhouse.core.errors import UsageError
from trailhouse.core.urls import ConnectionUrl
from trailhouse.engines.base.source import SourceDatabase
from trailhouse.engines.base.source.driver import SourceDriver
from trailhouse.engines.base.source.fetch import FetchMany
from trailhouse.engines.base.source.query_catalog import QueryCatalog
from trailhouse.engines.db2.catalog import CATALOG
from trailhouse.engines.db2.dialect import Db2Dialect

_URL_FORMAT = "db2://user:password@host:port/database"
_DEFAULT_SETTINGS = {"PORT": "50000", "PROTOCOL": "TCPIP", "CONNECTTIMEOUT": "15"}
# These override db2cli.ini and the locale: read only committed rows, and use a period as the decimal separator.
_REQUIRED_SETTINGS = {"TXNISOLATION": "2", "PATCH2": "15"}
# A lost or forced connection, a failover to a standby, or a deadlock. 08001 is excluded: it includes a wrong password.
_RETRYABLE_ERROR_PATTERN = re.compile(r"SQL(30081|30108|1224|0911)N|SQLSTATE=(08003|08S01|40003)")


def create_source(name: str, url: str, base_directory: Path) -> SourceDatabase:
    driver = Db2Driver(name, url, base_directory)
    dialect = Db2Dialect()
    return SourceDatabase(driver, dialect, QueryCatalog(driver, dialect, CATALOG))


class Db2Driver(SourceDriver):
    @override
    def connect(self) -> None:
        attributes = {ibm_db.SQL_ATTR_AUTOCOMMIT: ibm_db.SQL_AUTOCOMMIT_OFF}
        self._connection = ibm_db.connect(self.build_connection_settings(), "", "", attributes)
        if not ibm_db.server_info(self._connection).DBMS_NAME.startswith("DB2/"):
            self.close()
            raise UsageError(f"{self.error_prefix} is Db2 for z/OS or for i, which is not supported. Load its exports.")

    def build_connection_settings(self) -> str:
        """Return the connection string. Without a host, the database must be cataloged in the client."""
        url = ConnectionUrl.from_url(self.url, self.error_prefix, _URL_FORMAT)
        options = {name.upper(): value for name, value in url.options.items()}
        if url.host:
            settings = {**_DEFAULT_SETTINGS, "DATABASE": url.database, "HOSTNAME": url.host}
            if url.port:
                settings["PORT"] = str(url.port)
        else:
            settings = {"DSN": url.database}
        settings["UID"] = url.user
        settings["PWD"] = options.pop("PASSWORD", url.password)
        settings |= options | _REQUIRED_SETTINGS
        if not url.database or any(";" in name + value for name, value in settings.items()):
            raise UsageError(
                f"{self.error_prefix}: write its URL as {_URL_FORMAT}. Db2's driver accepts no semicolon in any part."
            )
        return "".join(f"{name}={value};" for name, value in settings.items() if value)

    @override
    def close(self) -> None:
        with suppress(Exception):
            ibm_db.close(self._connection)

    @override
    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # The driver raises a plain Exception, which is sometimes wrapped in a SystemError.
            driver_error = error.__cause__ if type(error) is SystemError else error
            if type(driver_error) is not Exception:
                raise
            message = re.sub(r"\[IBM\](\[[^]]*\])*", "", str(driver_error))
            cause = " ".join(message.split())
            raise self.build_error(cause, bool(_RETRYABLE_ERROR_PATTERN.search(cause))) from None

    @override
    def begin_snapshot(self) -> bool:
        # Db2 has no snapshots, and its strictest isolation level would block writers. This only tests the connection.
        self.execute_query("SELECT 1 FROM sysibm.sysdummy1")
        return False

    @override
    def rollback(self) -> None:
        ibm_db.rollback(self._connection)

    @override
    def execute(self, statement: str) -> FetchMany | None:
        result = ibm_db.exec_immediate(self._connection, statement)
        if not ibm_db.num_fields(result):
            return None
        # Rows are fetched one at a time, because the driver's multi-row calls can end silently at an error.
        rows = iter(partial(ibm_db.fetch_tuple, result), False)
        return lambda row_count: list(islice(rows, row_count))
