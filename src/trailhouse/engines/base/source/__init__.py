"""A source database, composed of an engine's driver, dialect and catalog."""

from trailhouse.engines.base.source.database import SourceDatabase
from trailhouse.engines.base.source.dialect import MAX_IN_LIST_ITEMS
from trailhouse.engines.base.source.table import SourceColumn, SourceTable, TableName

__all__ = ["MAX_IN_LIST_ITEMS", "SourceColumn", "SourceDatabase", "SourceTable", "TableName"]
