"""Oracle through JDBC."""

from collections.abc import Mapping

from trailhouse.engines.base.jdbc import JdbcAddress, JdbcMapping


def _build_address(server: str, sid: str, options: Mapping[str, str]) -> JdbcAddress:
    properties = dict(options)
    service_name = properties.pop("service_name", None)
    if service_name:
        target = f"//{server}/{service_name}"
    elif sid:
        target = f"{server}:{sid}"
    else:
        target = server.rpartition(":")[0]  # The host is an alias in tnsnames.ora.
    return JdbcAddress(f"jdbc:oracle:thin:@{target}", properties)


JDBC_MAPPING = JdbcMapping(
    driver_class="oracle.jdbc.OracleDriver",
    default_port=1521,
    build_address=_build_address,
    option_names={"service_name": "service_name"},
)
