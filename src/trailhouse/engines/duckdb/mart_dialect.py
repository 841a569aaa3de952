"""The Siebel marts' SQL for DuckDB."""

from typing import override

from trailhouse.engines.base.mart_dialect import MartDialect


class DuckDBMartDialect(MartDialect):
    view_comments_query = (
        "SELECT schema_name, view_name, comment FROM duckdb_views() WHERE database_name = current_database()"
    )

    @override
    def build_fail_function(self, name: str) -> str:
        return f"CREATE OR REPLACE MACRO {name}(message) AS CAST(error(message) AS boolean)"

    @override
    def build_low_63_bits(self, hex_digits: str) -> str:
        return f"CAST(CAST('0x' || {hex_digits} AS ubigint) & CAST({2**63 - 1} AS ubigint) AS bigint)"
