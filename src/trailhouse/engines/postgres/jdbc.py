"""PostgreSQL through JDBC."""

from functools import partial

from trailhouse.engines.base.jdbc import JdbcMapping, build_standard_address

JDBC_MAPPING = JdbcMapping(
    driver_class="org.postgresql.Driver",
    default_port=5432,
    build_address=partial(build_standard_address, "postgresql"),
    option_names={
        "sslmode": "sslmode",
        "sslrootcert": "sslrootcert",
        "options": "options",
        "connect_timeout": "connectTimeout",
        "application_name": "ApplicationName",
    },
    properties={
        "ApplicationName": "trailhouse",
        "readOnly": "true",
        "sessionInitStatement": "SET TimeZone = 'UTC'; SET IntervalStyle = 'iso_8601'",
    },
    password_variable="PGPASSWORD",
)
