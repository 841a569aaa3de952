"""Creation and replacement of managed views.

A managed view's comment ends with a marker, which holds a checksum of its query. A view with another checksum than
its definition is replaced.
"""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.warehouse import get_mart_dialect

# Part of the stored format.
_MARKER_PATTERN = re.compile(r" \[trailhouse:[0-9a-f]{8}\]$")


@dataclass(frozen=True)
class ViewDefinition:
    """A managed view.

    `late_binding_columns` holds the column definitions of a view over user tables. Such a view must not prevent their
    owners from dropping or altering those tables.
    """

    schema: str
    name: str
    description: str
    query: str
    late_binding_columns: str | None = None

    @property
    def comment(self) -> str:
        return f"{self.description} [trailhouse:{zlib.crc32(self.query.encode()):08x}]"


class ViewCatalog:
    """A snapshot of the warehouse's managed views, taken at construction."""

    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse = warehouse
        self.names = warehouse.names
        self.dialect = get_mart_dialect(warehouse)
        self._comments = {
            (schema, name): comment
            for schema, name, comment in warehouse.fetch_all(self.dialect.view_comments_query)
            if _MARKER_PATTERN.search(comment or "")
        }

    def is_managed(self, name: str, schema: str | None = None) -> bool:
        return (schema or self.names.schema, name) in self._comments

    def has_name_conflict(self, name: str) -> bool:
        """Return whether a table, or a view that is not managed, is named `name`."""
        return not self.is_managed(name) and self.warehouse.get_schema(name) is not None

    def find_stale_views(self, views: Iterable[ViewDefinition]) -> list[ViewDefinition]:
        """Return those of `views` that do not exist or were created from another definition."""
        return [view for view in views if self._comments.get((view.schema, view.name)) != view.comment]

    def create_views(self, views: Iterable[ViewDefinition]) -> None:
        """Create or replace `views`. Replacing a view keeps its grants and the views that depend on it."""
        for view in views:
            sql_name = self.names.qualify(view.schema, view.name)
            if view.late_binding_columns:
                ddl = self.dialect.build_late_binding_view(sql_name, view.late_binding_columns, view.query)
            else:
                ddl = f"CREATE OR REPLACE VIEW {sql_name} AS {view.query}"
            self.warehouse.execute(ddl)
            self.warehouse.execute(f"COMMENT ON VIEW {sql_name} IS {quote_literal(view.comment)}")
