"""SQL Server through JDBC."""

from collections.abc import Mapping

from trailhouse.engines.base.jdbc import JdbcAddress, JdbcMapping

_DEFAULT_PORT = 1433
_BOOLEAN_VALUES = {"yes": "true", "no": "false"}


def _build_address(server: str, database: str, options: Mapping[str, str]) -> JdbcAddress:
    properties = {name: _BOOLEAN_VALUES.get(value.lower(), value) for name, value in options.items()}
    properties.pop("driver", None)  # It names an ODBC driver.
    if database:
        properties["databaseName"] = database
    if "\\" in server:  # Without a port, the driver looks up the port of a named instance.
        server = server.removesuffix(f":{_DEFAULT_PORT}")
    return JdbcAddress(f"jdbc:sqlserver://{server}", properties)


JDBC_MAPPING = JdbcMapping(
    driver_class="com.microsoft.sqlserver.jdbc.SQLServerDriver",
    default_port=_DEFAULT_PORT,
    build_address=_build_address,
    option_names={
        "encrypt": "encrypt",
        "trustservercertificate": "trustServerCertificate",
        "applicationintent": "applicationIntent",
        "driver": "driver",
    },
)
