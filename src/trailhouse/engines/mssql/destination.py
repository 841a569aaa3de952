"""SQL Server as a destination. DATETIME is avoided, because it rounds to 1/300 of a second."""

import re
from typing import Any, override

import pyarrow as pa
import sqlalchemy as sa
from sqlalchemy.dialects import mssql

from trailhouse.core import column_types
from trailhouse.engines.generic.destination import SqlAlchemyDestination


class MssqlDestination(SqlAlchemyDestination):
    type_overrides = {
        pa.time64("us"): mssql.TIME(),  # type: ignore[no-untyped-call]
        column_types.TIMESTAMP: mssql.DATETIME2(),  # type: ignore[no-untyped-call]
        column_types.TIMESTAMPTZ: mssql.DATETIMEOFFSET(),  # type: ignore[no-untyped-call]
    }

    @classmethod
    @override
    def create_engine(cls, url: str, **options: Any) -> sa.Engine:
        return super().create_engine(re.sub("^mssql://", "mssql+mssqlpython://", url), **options)
