"""Normalization of source column names to warehouse names, and quoting of SQL identifiers and literals."""

import re
import unicodedata
from collections.abc import Collection, Iterable

from trailhouse.core.errors import UsageError, suggest_choice

MAX_NAME_BYTES = 63

# Trailhouse's own column, and PostgreSQL's system columns.
_RESERVED_NAMES = {"audit_sid", "tableoid", "xmin", "xmax", "cmin", "cmax", "ctid"}
# A camelCase boundary, or a run of ASCII characters other than letters, digits and the underscore.
_WORD_BOUNDARY = re.compile(r"(?<=[a-z])(?=[A-Z])|[\0-/:-@\[-^`{-\x7f]+")
_NON_ASCII_CHARACTER = re.compile(r"[^\0-\x7f]")


def to_snake_case(name: str) -> str:
    """Convert `Order Date` or `orderDate` to `order_date`. Prefix a reserved name with `source_`."""
    words = _WORD_BOUNDARY.sub(" ", unicodedata.normalize("NFC", name))
    words = _NON_ASCII_CHARACTER.sub(_replace_non_word_character, words)
    snake_name = "_".join(words.lower().split())
    is_reserved = snake_name in _RESERVED_NAMES or snake_name.startswith("_")
    return f"source_{snake_name}" if is_reserved else snake_name


def strip_word_separators(name: str) -> str:
    """Return `name` in a form that ignores word boundaries, so that `OrderID` and `orderid` compare equal."""
    snake_name = name if name.isidentifier() and name.islower() else to_snake_case(name)
    return snake_name.replace("_", "")


def normalize_column_names(source_names: Iterable[str], known_columns: Collection[str] = ()) -> list[str]:
    """Return a unique warehouse name for every name in `source_names`.

    A name that differs from one of `known_columns` only in its word boundaries maps to that column. A duplicate gets a
    numeric suffix.
    """
    base_names = [
        _truncate_name(to_snake_case(name) or f"column_{number}") for number, name in enumerate(source_names, 1)
    ]
    base_name_set = set(base_names)
    known_names = set(known_columns)
    unmatched_columns = {strip_word_separators(name): name for name in known_columns if name not in base_name_set}
    assigned_names: dict[str, None] = {}  # An ordered set.
    for name in base_names:
        candidate = name if name in known_names else unmatched_columns.pop(strip_word_separators(name), name)
        suffix = 1
        while candidate in assigned_names or (suffix > 1 and candidate in base_name_set):
            suffix += 1
            candidate = _truncate_name(name, f"_{suffix}")
        assigned_names[candidate] = None
    return list(assigned_names)


def resolve_column_name(name: str, known_columns: Collection[str], setting: str) -> str:
    """Return the one of `known_columns` that `name`, a source or warehouse name given in `setting`, refers to."""
    column = name if name in known_columns else normalize_column_names([name], known_columns)[0]
    if column not in known_columns:
        suggestion = suggest_choice(column, set(known_columns))
        raise UsageError(f"{setting} names {name}, but there is no such column. {suggestion}")
    return column


def quote_identifier(*parts: str, quotes: str = '""') -> str:
    """Quote the `parts` of a possibly qualified name. `quotes` holds the opening and the closing quote character."""
    opening, closing = quotes[0], quotes[1]
    return ".".join(opening + part.replace(closing, closing * 2) + closing for part in parts)


def quote_identifiers(names: Iterable[str], prefix: str = "") -> str:
    """Return `names` as a comma-separated SQL column list, with `prefix` before every name."""
    return ", ".join(prefix + quote_identifier(name) for name in names)


def quote_literal(text: str) -> str:
    """Return `text` as a SQL string literal."""
    if "\0" in text:
        raise UsageError(f"{text!r} holds U+0000, which is not valid in a SQL statement. Remove the character.")
    return "'" + text.replace("'", "''") + "'"


def build_limit_clause(limit: int | None) -> str:
    return "" if limit is None else f"LIMIT {max(int(limit), 0)}"


def _replace_non_word_character(match: re.Match[str]) -> str:
    """Return the matched character if it is a Unicode letter, mark or number, and otherwise a space."""
    return match[0] if unicodedata.category(match[0])[0] in "LMN" else " "


def _truncate_name(name: str, suffix: str = "") -> str:
    """Return `name` and `suffix`, with `name` truncated so that the result fits in MAX_NAME_BYTES."""
    return name.encode()[: MAX_NAME_BYTES - len(suffix)].decode(errors="ignore") + suffix
