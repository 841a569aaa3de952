"""Db2 through JDBC."""

from functools import partial

from trailhouse.engines.base.jdbc import JdbcMapping, build_standard_address

JDBC_MAPPING = JdbcMapping(
    driver_class="com.ibm.db2.jcc.DB2Driver",
    default_port=50000,
    build_address=partial(build_standard_address, "db2"),
    option_names={"currentschema": "currentSchema"},
)
