"""Identifiers and literals, as compiled by SQLAlchemy."""

from contextlib import suppress
from datetime import date, datetime
from typing import override

import pyarrow as pa
import sqlalchemy as sa

from trailhouse.core import column_types
from trailhouse.engines.base.source.dialect import SourceDialect


class SqlAlchemyDialect(SourceDialect):
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    @override
    def quote_identifier(self, *parts: str) -> str:
        return ".".join(compile_sql(self._engine, sa.column(part)) for part in parts)

    @override
    def format_literal(self, text: str, type_: pa.DataType) -> str:
        value: str | date = text
        if column_types.is_date_or_timestamp(type_):
            with suppress(ValueError):
                value = date.fromisoformat(text) if len(text) == len("2000-01-01") else datetime.fromisoformat(text)
        return compile_sql(self._engine, sa.literal(value))

    def build_text_cast(self, expression: str) -> str:
        return compile_sql(self._engine, sa.cast(sa.literal_column(expression), sa.String))


def compile_sql(engine: sa.Engine, element: sa.ClauseElement) -> str:
    """Compile `element` for a statement without parameters, in which a percent sign is not escaped."""
    sql = str(element.compile(engine, compile_kwargs={"literal_binds": True}))
    escapes_percent = "%%" in engine.dialect.identifier_preparer.quote("%")
    return sql.replace("%%", "%") if escapes_percent else sql
