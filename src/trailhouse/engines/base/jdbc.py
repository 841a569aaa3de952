"""The record that maps an engine's SQLAlchemy URL to a JDBC connection."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote


class JdbcAddress(NamedTuple):
    """A JDBC URL, and the options that must be passed as connection properties."""

    url: str
    properties: Mapping[str, str]


@dataclass(frozen=True, kw_only=True)
class JdbcMapping:
    driver_class: str
    default_port: int
    # The arguments are `host:port`, the database, and the URL's options under their JDBC names.
    build_address: Callable[[str, str, Mapping[str, str]], JdbcAddress]
    # The JDBC name of each URL option that has one, by its lowercase name.
    option_names: Mapping[str, str] = field(default_factory=dict)
    # These make the session format and compare values as the engine's native source does.
    properties: Mapping[str, str] = field(default_factory=dict)
    # The environment variable that supplies the password if the URL has none.
    password_variable: str | None = None
    # Wraps a date or timestamp expression, so that the driver returns its exact text.
    temporal_template: str = "{}"


def build_standard_address(subprotocol: str, server: str, database: str, options: Mapping[str, str]) -> JdbcAddress:
    return JdbcAddress(f"jdbc:{subprotocol}://{server}/{quote(database)}", options)
