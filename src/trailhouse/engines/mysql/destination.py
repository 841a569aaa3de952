"""MariaDB and MySQL as destinations."""

import re
from typing import Any, override

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mysql

from trailhouse.core import column_types
from trailhouse.engines.generic.destination import SqlAlchemyDestination

# Regardless of the server's defaults, no value is truncated, and a transaction can be rolled back.
_SESSION_SQL = "SET SESSION sql_mode = 'STRICT_ALL_TABLES', time_zone = '+00:00', default_storage_engine = InnoDB"


class MysqlDestination(SqlAlchemyDestination):
    type_overrides = {
        column_types.TEXT: mysql.LONGTEXT(charset="utf8mb4", collation="utf8mb4_bin"),
        pa.binary(): mysql.LONGBLOB(),
        pa.time64("us"): mysql.TIME(fsp=6),
        column_types.TIMESTAMP: mysql.DATETIME(fsp=6),
        column_types.TIMESTAMPTZ: mysql.DATETIME(fsp=6),
    }

    @classmethod
    @override
    def create_engine(cls, url: str, **options: Any) -> sa.Engine:
        url = re.sub(r"^[\w+]+://", "mysql+pymysql://", url)
        connect_args = {"init_command": _SESSION_SQL, "charset": "utf8mb4"}
        return super().create_engine(url, connect_args=connect_args, **options)

    @override
    def alter_column_type(self, table: str, column: pa.Field) -> None:
        # The server commits DDL immediately, so the values must be kept in case the rest of the pull fails.
        self.execute(f"ALTER TABLE {self.quote_identifier(table)} MODIFY {self.build_column_definition(column)}")
