"""Expands references to environment variables in settings."""

import os
import re
from pathlib import Path

from trailhouse.core import redaction
from trailhouse.core.errors import UsageError

_MAX_REFERENCE_DEPTH = 20
_REFERENCE_START = re.compile(r"\$\{(\w+)(?:(:-)|(?=\}))")
_REFERENCE_DELIMITER = re.compile(r"\$\{|\}")
_URL_SCHEME = re.compile(r"[\w+]+://")
# After a third slash, libpq would take user:password@host for the database name, and quote it in its error.
_MISPLACED_CREDENTIALS = re.compile(r"postgres[\w+]*:///+[^/?]*:[^?]*@")


def expand_variables(text: str, where: str, *, strict: bool = False) -> str:
    """Substitute environment variables for ${NAME} and ${NAME:-default} in `text`. `where` prefixes error messages.

    As in the shell, the default applies if NAME is unset or empty, and may contain references itself. Any other `${`
    is literal text, or a UsageError if `strict` is set.
    """
    expanded = _substitute_variables(text, where, strict)
    if "://" in expanded:
        redaction.register_url_secrets(expanded)
    return expanded


def _substitute_variables(text: str, where: str, strict: bool) -> str:
    parts: list[str] = []
    offset = 0
    while (start := text.find("${", offset)) >= 0:
        parts.append(text[offset:start])
        reference = _REFERENCE_START.match(text, start)
        end = _find_closing_brace(text, reference.end()) if reference else None
        if reference is None or end is None:
            if strict:
                raise UsageError(f"{where}: malformed variable reference. Write ${{NAME}} or ${{NAME:-default}}.")
            parts.append("${")
            offset = start + 2
            continue
        name, has_default = reference[1], bool(reference[2])
        value = os.environ.get(name)
        if has_default and not value:
            value = _substitute_variables(text[reference.end() : end], where, strict)
        if value is None:
            raise UsageError(f"{where}: the environment variable {name} is not set. Set it, and try again.")
        parts.append(value)
        offset = end + 1
    return "".join(parts) + text[offset:]


def _find_closing_brace(text: str, offset: int) -> int | None:
    """Return the index of the `}` that closes the reference open at `offset`, or None if it is unclosed or too deep."""
    depth = 1
    for delimiter in _REFERENCE_DELIMITER.finditer(text, offset):
        depth += -1 if delimiter[0] == "}" else 1
        if depth == 0:
            return delimiter.start()
        if depth > _MAX_REFERENCE_DEPTH:
            break
    return None


def expand_warehouse(text: str, base_directory: Path, where: str) -> str:
    """Expand the variables of a `warehouse` value, and reject a connection string that would become a file name."""
    location = expand_variables(text, where, strict=True)
    if _URL_SCHEME.match(location) and not _MISPLACED_CREDENTIALS.match(location):
        return location
    if redaction.is_connection_string(location) and not (base_directory / location).is_file():
        raise UsageError(
            f"{where}: the value looks like a connection string or a mistyped URL. Write a URL such as "
            "postgresql://user@host/db, or the path of a DuckDB file. To force a path, start it with ./"
        )
    return location
