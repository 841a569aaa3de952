"""MariaDB and MySQL as sources."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, override

import pyarrow as pa
import pyarrow.compute as pc
import pymysql
from pymysql.constants import CR, ER, FIELD_TYPE

from trailhouse.core.column_types import ColumnType
from trailhouse.core.errors import SourceError, UsageError, suggest_choice
from trailhouse.core.string_arrays import nullify_unselected, to_numpy_mask
from trailhouse.core.urls import ConnectionUrl, is_option_enabled
from trailhouse.engines.base.source import SourceDatabase
from trailhouse.engines.base.source.driver import SourceDriver, build_select
from trailhouse.engines.base.source.fetch import FetchMany, find_binary_indexes
from trailhouse.engines.base.source.query_catalog import QueryCatalog
from trailhouse.engines.mysql import protocol
from trailhouse.engines.mysql.catalog import CATALOG
from trailhouse.engines.mysql.dialect import MysqlDialect

_URL_FORMAT = "mysql://user:password@host:port/database"
_PATH_OPTIONS = ("unix_socket", "ssl_ca", "ssl_cert", "ssl_key", "read_default_file")
_BOOLEAN_OPTIONS = ("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity")
# These override server defaults that could change the format of values, limit the number of rows, or time out a slow
# load.
_SESSION_SETTINGS_SQL = """
    SET SESSION sql_mode = '', time_zone = '+00:00', sql_select_limit = 18446744073709551615, sql_auto_is_null = 0,
        net_write_timeout = 86400, max_sort_length = 8192
"""
_CONNECTION_KILLED = 1927
_RETRYABLE_ERROR_CODES = {
    CR.CR_CONN_HOST_ERROR,
    CR.CR_SERVER_GONE_ERROR,
    CR.CR_SERVER_LOST,
    ER.SERVER_SHUTDOWN,
    ER.TABLE_DEF_CHANGED,
    _CONNECTION_KILLED,
}
_DATE_FIELD_TYPES = (FIELD_TYPE.DATE, FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP)


def create_source(name: str, url: str, base_directory: Path) -> SourceDatabase:
    driver = MysqlDriver(name, url, base_directory)
    dialect = MysqlDialect()
    return SourceDatabase(driver, dialect, QueryCatalog(driver, dialect, CATALOG))


class MysqlDriver(SourceDriver):
    session_statements = (_SESSION_SETTINGS_SQL, "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ")

    @override
    def connect(self) -> None:
        # Without converters or decoding, each value is the server's own text, as bytes.
        self._connection = pymysql.connect(
            **self.build_connection_settings(), conv={}, use_unicode=False, autocommit=True, connect_timeout=15
        )
        self._streaming_cursor = self._connection.cursor(pymysql.cursors.SSCursor)

    def build_connection_settings(self) -> dict[str, Any]:
        url = ConnectionUrl.from_url(self.url, self.error_prefix, _URL_FORMAT)
        settings: dict[str, Any] = {
            "host": url.host,
            "port": url.port,
            "database": url.database,
            "user": url.user,
            "password": url.password.encode(errors="surrogateescape"),
        }
        for option, value in url.options.items():
            if option in _PATH_OPTIONS:
                settings[option] = str(self.base_directory / value)
            elif option in _BOOLEAN_OPTIONS:
                settings[option] = is_option_enabled(value)
            elif option in ("user", "password"):
                settings[option] = value.encode()
            elif option != "charset":  # Text is always transferred as UTF-8.
                hint = suggest_choice(option, _PATH_OPTIONS + _BOOLEAN_OPTIONS)
                raise UsageError(f"{self.error_prefix}: its URL has the unknown option {option}. {hint}")
        return settings

    @override
    def close(self) -> None:
        protocol.discard_pending_rows(self._streaming_cursor)
        self._connection.close()

    @override
    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        try:
            yield
        except pymysql.Error as error:
            cause = error.args[-1] or "The connection is closed"
            is_connection_lost = error.args[0] in _RETRYABLE_ERROR_CODES or isinstance(error, pymysql.InterfaceError)
            raise self.build_error(cause, is_connection_lost) from None
        except OSError as error:
            raise SourceError(f"{self.error_prefix}: {error.strerror}. Check the file paths in its URL.") from None

    @override
    def begin_snapshot(self) -> bool:
        self.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        return True

    @override
    def rollback(self) -> None:
        self.execute("ROLLBACK")

    @override
    def execute(self, statement: str) -> FetchMany | None:
        cursor = self._connection.cursor()
        cursor.execute(statement)
        return cursor.fetchmany if cursor.description else None

    @override
    def fetch_batches(
        self, expressions: Sequence[str], clauses: str, expected_types: Sequence[ColumnType]
    ) -> Iterator[pa.RecordBatch]:
        cursor = self._streaming_cursor
        cursor.execute(build_select(expressions, clauses))
        date_indexes = [index for index, field in enumerate(cursor.description) if field[1] in _DATE_FIELD_TYPES]
        binary_indexes = find_binary_indexes(expected_types)
        names = [str(index) for index in range(len(expressions))]
        for packets in protocol.stream_row_packets(cursor):
            columns = protocol.decode_row_packets(packets, len(names), binary_indexes)
            for index in date_indexes:
                columns[index] = _nullify_zero_dates(columns[index])
            yield pa.record_batch(columns, names)


def _nullify_zero_dates(column: pa.Array) -> pa.Array:
    """Replace `0000-00-00`, which these servers use for a missing date, with NULL."""
    zero_mask = to_numpy_mask(pc.match_substring_regex(column, "^[-0 :.]+$"))
    return nullify_unselected(column, ~zero_mask)
