"""The SQL of the Siebel marts that differs between warehouse engines."""

from abc import ABC, abstractmethod

from trailhouse.core.rows import Rows
from trailhouse.engines.base.warehouse import Warehouse


class ReportExecutor:
    """Runs a report's query. This default runs it in the warehouse; an engine may run it somewhere faster."""

    def __init__(self, warehouse: Warehouse) -> None:
        self._warehouse = warehouse

    def stage_query(self, query: str) -> str:
        """Return a FROM item through which `run_query` can read the rows of the warehouse query `query`."""
        return f"({query})"

    def run_query(self, query: str) -> Rows:
        """Execute `query`, which may read only the FROM items that `stage_query` returned."""
        return self._warehouse.stream_query(query)


class MartDialect(ABC):
    # A query for the schema, name and comment of every view.
    view_comments_query: str
    # Follows a text expression in ORDER BY to sort it bytewise, which is the order of its index.
    bytewise_order_clause = ""

    @abstractmethod
    def build_fail_function(self, name: str) -> str:
        """Return a statement that creates the boolean function `name(message)`, which raises `message` as an error."""

    @abstractmethod
    def build_low_63_bits(self, hex_digits: str) -> str:
        """Return a bigint expression for the low 63 bits of `hex_digits`, an expression for 16 hexadecimal digits."""

    def build_late_binding_view(self, name: str, columns: str, query: str) -> str:
        """Return statements that create or replace a view that does not prevent dropping or altering its tables."""
        return f"CREATE OR REPLACE VIEW {name} AS {query}"

    def create_report_executor(self, warehouse: Warehouse) -> ReportExecutor:
        return ReportExecutor(warehouse)
