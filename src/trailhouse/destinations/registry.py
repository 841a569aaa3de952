"""The registry of destination types."""

import re
from collections.abc import Callable

from trailhouse.config.variables import expand_variables
from trailhouse.core.errors import UsageError
from trailhouse.destinations.base import Destination
from trailhouse.destinations.sql import SqlTableDestination

# Maps a regular expression for the lowercase URL scheme to a factory, which takes the URL and the table name. A URL
# that matches no entry is that of a SQL database.
DESTINATION_FACTORIES: dict[str, Callable[[str, str], Destination]] = {}


def create_destination(url: str, table: str) -> Destination:
    """Return the destination for `table` at `url`.

    ${NAME} in `url` is read from the environment, and a path in it is relative to the working directory.
    """
    url = expand_variables(url, "--into")
    scheme_match = re.match(r"([\w+]+)://", url)
    if not scheme_match:
        raise UsageError("--into needs a URL, such as postgresql://user@host/db, sqlite:///a.db or duckdb:///a.duckdb.")
    for scheme_pattern, factory in DESTINATION_FACTORIES.items():
        if re.fullmatch(scheme_pattern, scheme_match[1].lower()):
            return factory(url, table)
    return SqlTableDestination(url, table)
