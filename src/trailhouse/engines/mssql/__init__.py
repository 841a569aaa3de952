"""SQL Server."""

from trailhouse.engines.base.engine import Engine
lazy from trailhouse.engines.mssql.destination import MssqlDestination
lazy from trailhouse.engines.mssql.jdbc import JDBC_MAPPING
lazy from trailhouse.engines.mssql.source import create_source
lazy from trailhouse.engines.mssql.triggers import MssqlTriggers

ENGINE = Engine(
    name="mssql",
    url_schemes=r"mssql(\+\w+)?",
    driver_module="mssql_python",
    create_source=lambda name, url, base_directory: create_source(name, url, base_directory),
    get_triggers_class=lambda: MssqlTriggers,
    get_jdbc_mapping=lambda _backend_name: JDBC_MAPPING,
    open_destination=lambda url: MssqlDestination.from_url(url),
)
