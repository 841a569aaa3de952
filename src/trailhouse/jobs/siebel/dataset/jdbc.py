"""The JDBC URL and properties with which Spark reads a source. The URL never contains a password."""

import os

lazy import sqlalchemy as sa

from trailhouse.core.column_types import is_date_or_timestamp
from trailhouse.core.errors import UsageError
from trailhouse.engines.base.jdbc import JdbcAddress, JdbcMapping
from trailhouse.engines.base.source import SourceColumn
from trailhouse.engines.registry import find_jdbc_mapping

_ROWS_PER_FETCH = "5000"


def build_select_expression(url: str, column: SourceColumn) -> str:
    """Return the expression for which the JDBC driver of the source `url` returns the exact text of `column`."""
    mapping = find_jdbc_mapping(url)
    if mapping and is_date_or_timestamp(column.type.type):
        return mapping.temporal_template.format(column.select_expression)
    return column.select_expression


def build_jdbc_connection(source_name: str, url: str, jdbc_url: str | None) -> tuple[str, dict[str, str]] | None:
    """Return the JDBC URL and properties for the source `url`. `jdbc_url`, the job's setting, overrides that URL.

    Return None if `jdbc_url` is not set and the engine has no JDBC mapping.
    """
    mapping = find_jdbc_mapping(url)
    parsed_url = sa.make_url(url)
    properties = _build_properties(parsed_url, mapping)
    if jdbc_url:
        return jdbc_url, properties
    if mapping is None:
        return None
    address = _derive_address(source_name, parsed_url, mapping)
    return address.url, {**properties, **address.properties}


def _build_properties(url: sa.URL, mapping: JdbcMapping | None) -> dict[str, str]:
    properties = {"fetchsize": _ROWS_PER_FETCH}
    password = url.password
    if mapping:
        properties |= {"driver": mapping.driver_class, **mapping.properties}
        if not password and mapping.password_variable:
            password = os.environ.get(mapping.password_variable)
    if url.username:
        properties["user"] = url.username
    if password:
        properties["password"] = password
    return properties


def _derive_address(source_name: str, url: sa.URL, mapping: JdbcMapping) -> JdbcAddress:
    options = {}
    for name, values in url.normalized_query.items():
        # An unknown option must not be dropped, because it might be the one that requires encryption.
        if name.lower() not in mapping.option_names:
            raise _build_derivation_error(source_name, f"the option {name}")
        options[mapping.option_names[name.lower()]] = values[-1]
    if not url.host:
        raise _build_derivation_error(source_name, "no host")
    host = f"[{url.host}]" if ":" in url.host else url.host
    return mapping.build_address(f"{host}:{url.port or mapping.default_port}", url.database or "", options)


def _build_derivation_error(source_name: str, obstacle: str) -> UsageError:
    return UsageError(
        f"Source {source_name} has {obstacle}, so its JDBC URL cannot be derived. Give that URL in the job's jdbc; "
        "the user and password still come from the source."
    )
