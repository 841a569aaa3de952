"""Oracle."""

from trailhouse.engines.base.engine import Engine
lazy from trailhouse.engines.oracle.destination import OracleDestination
lazy from trailhouse.engines.oracle.jdbc import JDBC_MAPPING
lazy from trailhouse.engines.oracle.source import create_source
lazy from trailhouse.engines.oracle.triggers import OracleTriggers

ENGINE = Engine(
    name="oracle",
    url_schemes=r"oracle(\+\w+)?",
    driver_module="oracledb",
    create_source=lambda name, url, base_directory: create_source(name, url, base_directory),
    get_triggers_class=lambda: OracleTriggers,
    get_jdbc_mapping=lambda _backend_name: JDBC_MAPPING,
    open_destination=lambda url: OracleDestination.from_url(url),
)
