"""SAP HANA as a source, through SQLAlchemy."""

from pathlib import Path
from typing import override

import pyarrow as pa

from trailhouse.core import column_types, identifiers
from trailhouse.engines.base.source import SourceColumn, SourceDatabase
from trailhouse.engines.generic.catalog import SqlAlchemyCatalog
from trailhouse.engines.generic.dialect import SqlAlchemyDialect
from trailhouse.engines.generic.source import SqlAlchemyDriver

# A TIMESTAMP has seven fractional digits. The driver and the SQLAlchemy dialect would drop the last one.
_TIMESTAMP_FORMAT = "'YYYY-MM-DD HH24:MI:SS.FF7'"
_SELECT_TEMPLATES = {"TIMESTAMP": f"TO_VARCHAR({{}}, {_TIMESTAMP_FORMAT})"}


def create_source(name: str, url: str, base_directory: Path) -> SourceDatabase:
    driver = SqlAlchemyDriver(name, url, base_directory)
    dialect = HanaDialect(driver.engine)
    return SourceDatabase(driver, dialect, SqlAlchemyCatalog(lambda: driver.inspector, dialect, _SELECT_TEMPLATES))


class HanaDialect(SqlAlchemyDialect):
    @override
    def build_day_expression(self, cursor_column: SourceColumn) -> str:
        if column_types.is_date_or_timestamp(cursor_column.type.type):
            return super().build_day_expression(cursor_column)
        # A cast may raise an error instead of truncating text.
        return f"SUBSTRING({cursor_column.sql}, 1, 10)"

    @override
    def format_literal(self, text: str, type_: pa.DataType) -> str:
        if column_types.is_date_or_timestamp(type_) and "." in text:
            return f"TO_TIMESTAMP({identifiers.quote_literal(text)}, {_TIMESTAMP_FORMAT})"
        return super().format_literal(text, type_)
