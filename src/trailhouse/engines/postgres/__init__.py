"""PostgreSQL."""

from trailhouse.engines.base.engine import Engine
from trailhouse.engines.base.warehouse_settings import WarehouseSettings
lazy from trailhouse.engines.base.bulk_destination import BulkDestination
lazy from trailhouse.engines.postgres.feed_access import PostgresFeedAccess
lazy from trailhouse.engines.postgres.jdbc import JDBC_MAPPING
lazy from trailhouse.engines.postgres.mart_dialect import PostgresMartDialect
lazy from trailhouse.engines.postgres.source import create_source
lazy from trailhouse.engines.postgres.triggers import PostgresTriggers
lazy from trailhouse.engines.postgres.warehouse import connect

ENGINE = Engine(
    name="postgres",
    url_schemes=r"postgres(ql)?(\+psycopg2?)?",
    warehouse_url_schemes=r"postgres(ql)?(\+\w+)?",
    driver_module="psycopg",
    create_source=lambda name, url, base_directory: create_source(name, url, base_directory),
    get_triggers_class=lambda: PostgresTriggers,
    get_jdbc_mapping=lambda _backend_name: JDBC_MAPPING,
    open_destination=lambda url: BulkDestination.from_connection(connect(WarehouseSettings(url), write=True)),
    destination_uses_source_driver=False,
    connect_warehouse=lambda settings, write: connect(settings, write),
    create_feed_access=lambda warehouse: PostgresFeedAccess(warehouse),
    get_mart_dialect=lambda: PostgresMartDialect(),
)
