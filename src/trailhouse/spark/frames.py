"""Functions for the columns of a DataFrame."""

from collections.abc import Mapping

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_type

from trailhouse.core.column_types import to_warehouse_type
from trailhouse.core.errors import UsageError


def select_columns(frame: DataFrame, source_names: Mapping[str, str]) -> DataFrame:
    """Return the columns that are the values of `source_names`, renamed to its keys. A name may contain dots."""
    return frame.select([frame[_quote_name(source_name)].alias(name) for name, source_name in source_names.items()])


def get_warehouse_schema(frame: DataFrame) -> pa.Schema:
    """Return the schema in which a warehouse would store `frame`."""
    return pa.schema(
        (column.name, to_warehouse_type(to_arrow_type(column.dataType, timezone="UTC"))) for column in frame.schema
    )


def get_column_names(frame: object) -> list[str]:
    """Return the column names of `frame`. Raise UsageError if it is not a DataFrame."""
    if not isinstance(frame, DataFrame):
        raise UsageError(f"Pass a Spark DataFrame, not a {type(frame).__name__}.")
    return frame.columns


def _quote_name(name: str) -> str:
    return f"`{name.replace('`', '``')}`"
