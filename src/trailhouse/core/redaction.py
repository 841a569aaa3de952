"""Detection of connection strings, and redaction of their secrets from messages."""

import re
from urllib.parse import unquote, unquote_plus

_URL_PASSWORD = re.compile(r"://[^:/]*:(.*)@", re.DOTALL)
# A value extends to the next key=value pair, so it may contain separators.
_SECRET_PARAMETER = re.compile(
    r"(?:password|passwd|pwd|token|secret|passphrase|api_?key|credentials)\s*=\s*(.+?)(?=[&;\s]+\w+=|;?\Z)",
    re.IGNORECASE | re.DOTALL,
)

_MALFORMED_URL_PASSWORD = re.compile(r":(?![/\\])(.*)@", re.DOTALL)

_PATH_PREFIX = re.compile(r"[a-z]:[/\\]|(?:\.{1,2}|~)[/\\]|/(?!/)|\\", re.IGNORECASE)
_MALFORMED_URL = re.compile(
    r"""
      [a-z][\w+.-]+:[/\\]                       # postgresql:/host/db
    | (?:jdbc|odbc):
    | postgres(?:ql)?(?:\+\w+)?(?::|;?//)       # postgresql:host/db, postgresql//host/db
    | [^/\\]*:.*@                               # user:password@host/db
    | [\w+]*[/\\]+[^/\\]*:[^/\\]*@              # postgresql/user:password@host/db, as pathlib normalizes //
    | (?:[^/\\]*@)?[\w.-]{2,}:\d{2,5}/\w+\Z     # host:5432/db
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_KEYWORD = (
    r"(?:host|hostaddr|port|dbname|user|service|sslmode|password|passwd|pwd"
    r"|driver|dsn|server|database|uid|provider|data source|user id)\s*="
)
# libpq and ODBC: key=value pairs, of which at least one has a known keyword.
_KEYWORD_STRING = re.compile(rf"(?:\w+(?: \w+)?\s*=.*[\s;])?{_KEYWORD}", re.IGNORECASE | re.DOTALL)
_PARTITION_PATH = re.compile(r"(?!password|passwd|pwd)\w+=[\w.-]+[/\\][^\s;]*\.\w+", re.IGNORECASE)

_secrets: set[str] = set()


def is_connection_string(text: str) -> bool:
    """Return whether `text` is a URL, a mistyped URL, or a libpq, ODBC or JDBC string, as opposed to a file path."""
    text = text.strip()
    if "://" in text:
        return True
    if _PATH_PREFIX.match(text) or _PARTITION_PATH.fullmatch(text):
        return False
    return bool(_MALFORMED_URL.match(text) or _KEYWORD_STRING.match(text))


def register_secrets(text: str) -> None:
    """If `text` is a connection string, even a malformed one, register its secrets for `redact_secrets`."""
    if not is_connection_string(text):
        return
    register_url_secrets(text)
    if "://" not in text:
        for password in _MALFORMED_URL_PASSWORD.findall(text):
            register_url_secrets(f"password={password}")


def find_secrets(url: str) -> list[str]:
    """Return the password of `url` and the values of its secret parameters, both encoded and decoded."""
    return _URL_PASSWORD.findall(url) + _SECRET_PARAMETER.findall(url) + _SECRET_PARAMETER.findall(unquote_plus(url))


def register_url_secrets(url: str) -> None:
    """Register the secrets in `url` for `redact_secrets`."""
    secrets = find_secrets(url)
    # A driver may split an unescaped password at @ or /, and then quote the fragments as a host or a database name.
    fragments = [fragment for secret in secrets for fragment in re.split(r"[@/:?#&;\s]", secret)]
    _secrets.update(variant for secret in secrets + fragments for variant in (secret, unquote(secret)) if variant)


def redact_secrets(text: str) -> str:
    """Replace every registered secret in `text` with `***`, unless it is part of a longer alphanumeric token."""
    for secret in sorted(_secrets, key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text
