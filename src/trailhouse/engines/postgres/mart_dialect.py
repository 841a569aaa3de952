"""The Siebel marts' SQL for PostgreSQL."""

import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import override

from trailhouse.core.identifiers import quote_literal
from trailhouse.core.rows import Rows
from trailhouse.engines.base.mart_dialect import MartDialect, ReportExecutor
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.engines.base.warehouse_settings import WarehouseSettings
lazy from trailhouse.engines.duckdb.warehouse import connect as connect_duckdb

# Local queries run one at a time, because each uses all cores and may use all of memory_limit.
_local_query_lock = threading.Lock()


class _LocalReportExecutor(ReportExecutor):
    """Runs reports in a temporary DuckDB database.

    The server computes windows and percentiles row by row on one core, which is slower than transferring the rows.
    """

    def __init__(self, warehouse: Warehouse) -> None:
        super().__init__(warehouse)
        self._staged_rows: dict[str, Rows] = {}

    @override
    def stage_query(self, query: str) -> str:
        name = f"_staged_{len(self._staged_rows)}"
        self._staged_rows[name] = self._warehouse.stream_query(query)
        return name

    @override
    def run_query(self, query: str) -> Rows:
        with _local_query_lock, tempfile.TemporaryDirectory(prefix="trailhouse-") as directory, ExitStack() as stack:
            path = Path(directory, "report.duckdb").resolve()
            settings = WarehouseSettings(str(path), memory_limit_bytes=self._warehouse.settings.memory_limit_bytes)
            database = stack.enter_context(connect_duckdb(settings, write=True))
            for name, rows in self._staged_rows.items():
                stack.enter_context(database.stage_batches(name, rows.schema, rows.batches()))
            return database.stream_query(query)


class PostgresMartDialect(MartDialect):
    view_comments_query = """
        SELECT nspname, relname, obj_description(c.oid, 'pg_class')
        FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'v'
    """
    bytewise_order_clause = "USING ~<~"

    @override
    def build_fail_function(self, name: str) -> str:
        return f"""
            CREATE OR REPLACE FUNCTION {name}(message text) RETURNS boolean LANGUAGE plpgsql STABLE PARALLEL SAFE
            AS 'BEGIN RAISE data_exception USING MESSAGE = message; END'
        """

    @override
    def build_low_63_bits(self, hex_digits: str) -> str:
        return f"(CAST(CAST('x' || {hex_digits} AS bit(64)) AS bigint) & {2**63 - 1})"

    @override
    def build_late_binding_view(self, name: str, columns: str, query: str) -> str:
        # The server tracks the dependencies of a view, but not those of a function's body. SECURITY DEFINER makes the
        # function read with its owner's privileges, as a view does.
        return f"""
            CREATE OR REPLACE FUNCTION {name}() RETURNS TABLE ({columns})
            LANGUAGE sql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
            AS {quote_literal(query)};
            {super().build_late_binding_view(name, columns, f"SELECT * FROM {name}()")}
        """

    @override
    def create_report_executor(self, warehouse: Warehouse) -> ReportExecutor:
        return _LocalReportExecutor(warehouse)
