"""MariaDB and MySQL through JDBC."""

from functools import partial

from trailhouse.engines.base.jdbc import JdbcMapping, build_standard_address

_DRIVER_CLASSES = {"mysql": "com.mysql.cj.jdbc.Driver", "mariadb": "org.mariadb.jdbc.Driver"}


def build_jdbc_mapping(backend_name: str) -> JdbcMapping:
    return JdbcMapping(
        driver_class=_DRIVER_CLASSES[backend_name],
        default_port=3306,
        build_address=partial(build_standard_address, "mysql"),
        properties={
            "useCursorFetch": "true",
            "permitMysqlScheme": "true",
            "sessionInitStatement": "SET SESSION sql_mode = '', time_zone = '+00:00', net_write_timeout = 86400",
        },
        # The driver would format a timestamp through Java's own time type.
        temporal_template="CAST({} AS CHAR)",
    )
