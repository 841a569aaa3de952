"""Db2."""

from trailhouse.engines.base.engine import Engine
lazy from trailhouse.engines.db2.destination import Db2Destination
lazy from trailhouse.engines.db2.jdbc import JDBC_MAPPING
lazy from trailhouse.engines.db2.source import create_source
lazy from trailhouse.engines.db2.triggers import Db2Triggers

ENGINE = Engine(
    name="db2",
    url_schemes=r"(db2|ibm_db_sa)(\+\w+)?",
    driver_module="ibm_db",
    create_source=lambda name, url, base_directory: create_source(name, url, base_directory),
    get_triggers_class=lambda: Db2Triggers,
    get_jdbc_mapping=lambda _backend_name: JDBC_MAPPING,
    open_destination=lambda url: Db2Destination.from_url(url),
)
