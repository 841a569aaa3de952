"""MySQL and MariaDB."""

from trailhouse.engines.base.engine import Engine
lazy from trailhouse.engines.mysql.destination import MysqlDestination
lazy from trailhouse.engines.mysql.jdbc import build_jdbc_mapping
lazy from trailhouse.engines.mysql.source import create_source
lazy from trailhouse.engines.mysql.triggers import MysqlTriggers

ENGINE = Engine(
    name="mysql",
    url_schemes=r"(mysql|mariadb)(\+pymysql|\+mysqldb)?",
    destination_url_schemes=r"(mysql|mariadb)(\+\w+)?",
    driver_module="pymysql",
    create_source=lambda name, url, base_directory: create_source(name, url, base_directory),
    get_triggers_class=lambda: MysqlTriggers,
    get_jdbc_mapping=lambda backend_name: build_jdbc_mapping(backend_name),
    open_destination=lambda url: MysqlDestination.from_url(url),
)
