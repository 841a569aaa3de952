"""DuckDB."""

from trailhouse.engines.base.engine import Engine
from trailhouse.engines.duckdb.location import resolve_database_path
lazy from trailhouse.engines.duckdb.destination import open_destination
lazy from trailhouse.engines.duckdb.feed_access import DuckDBFeedAccess
lazy from trailhouse.engines.duckdb.mart_dialect import DuckDBMartDialect
lazy from trailhouse.engines.duckdb.warehouse import connect

ENGINE = Engine(
    name="duckdb",
    url_schemes=r"duckdb",
    open_destination=lambda url: open_destination(url),
    destination_uses_source_driver=False,
    connect_warehouse=lambda settings, write: connect(settings, write),
    resolve_warehouse_file=resolve_database_path,
    create_feed_access=lambda warehouse: DuckDBFeedAccess(warehouse),
    get_mart_dialect=lambda: DuckDBMartDialect(),
)
