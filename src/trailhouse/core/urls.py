"""Parsing and escaping of connection URLs."""

import re
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl, quote, unquote, unquote_to_bytes, urlsplit

from trailhouse.core.errors import UsageError

# The password extends to the last @ before the query string.
_CREDENTIALS_PATTERN = re.compile(r"(?P<scheme>[\w+]+://)(?P<user>[^:/]*):(?P<password>(?:(?!\?\w+=).)*)@", re.DOTALL)


def escape_credentials(url: str) -> str:
    """Percent-encode the user and password in `url`, so that no driver parses part of them as the host."""
    match = _CREDENTIALS_PATTERN.match(url)
    if match is None:
        return url
    user = quote(unquote_to_bytes(match["user"]), safe="")
    password = quote(unquote_to_bytes(match["password"]), safe="")
    return f"{match['scheme']}{user}:{password}@{url[match.end() :]}"


@dataclass(frozen=True)
class ConnectionUrl:
    """The decoded components of a connection URL. A missing component is empty."""

    host: str
    port: int | None
    database: str
    user: str
    password: str = field(repr=False)
    options: dict[str, str] = field(repr=False)

    @classmethod
    def from_url(cls, url: str, error_prefix: str, expected_format: str) -> Self:
        """Parse `url`, a result of `escape_credentials`. The error for an invalid one shows `expected_format`."""
        try:
            # The scheme is skipped, because urlsplit does not recognize one that contains an underscore.
            parts = urlsplit(url[url.index("//") :])
            port = parts.port
        except ValueError:
            raise UsageError(f"{error_prefix}: write its URL as {expected_format}.") from None
        return cls(
            host=_decode_component(parts.hostname),
            port=port,
            database=_decode_component(parts.path[1:]),
            user=_decode_component(parts.username),
            password=_decode_component(parts.password),
            options=dict(parse_qsl(parts.query)),
        )


def is_option_enabled(value: str) -> bool:
    """Return whether `value`, the text of a boolean URL option, means true."""
    return value.lower() not in ("false", "no", "off", "0")


def _decode_component(component: str | None) -> str:
    return unquote(component or "", errors="surrogateescape")
