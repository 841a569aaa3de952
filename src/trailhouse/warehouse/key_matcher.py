"""Finds keys in rejected records. Those were never converted, so a number or date can be in any local format."""

import re
from collections.abc import Iterable
from datetime import date
from decimal import Decimal

_MONTH_ABBREVIATIONS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class KeyMatcher:
    """A matcher for `keys`, each a sequence of values. Ambiguous text such as 01/02/2025 matches both readings."""

    def __init__(self, keys: Iterable[Iterable[object]]) -> None:
        prefix_patterns = []
        occurrence_patterns = []
        for key in keys:
            value_patterns = [_build_value_pattern(value) for value in key]
            prefix_patterns.append(", ".join(value_patterns) + r"(?:, |\Z)")
            occurrence_patterns.append("".join(rf"(?=.*?(?<!\w){pattern}(?!\w))" for pattern in value_patterns))
        self._prefix_regex = re.compile("|".join(prefix_patterns))
        self._occurrence_regex = re.compile("|".join(occurrence_patterns), re.DOTALL)

    def matches_key_prefix(self, key: str) -> bool:
        """Return whether one of the keys is a prefix of `key`, whose values are joined by a comma and a space."""
        return self._prefix_regex.match(key) is not None

    def occurs_in(self, text: str) -> bool:
        """Return whether all values of one of the keys occur in `text`, in any order."""
        return self._occurrence_regex.match(text) is not None


def _build_value_pattern(value: object) -> str:
    if value is None:
        return "(?:NULL)?"
    if isinstance(value, date):
        return f" *{_build_date_pattern(value)}[^,]*"
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return f" *{_build_number_pattern(Decimal(value))} *"
    return re.escape(str(value))


def _build_date_pattern(value: date) -> str:
    year = f"(?:{value.year // 100:02})?{value.year % 100:02}"
    month = f"(?:0?{value.month}|(?i:{_MONTH_ABBREVIATIONS[value.month - 1]}[a-z]*))"
    day = f"0?{value.day}"
    field_orders = ((year, month, day), (day, month, year), (month, day, year))
    alternatives = "|".join(r"\W{0,2}".join(fields) for fields in field_orders)
    return rf"(?:{alternatives})(?!\d)"


def _build_number_pattern(value: Decimal) -> str:
    integer_part, _, fraction = format(value.copy_abs(), ",f").partition(".")
    fraction = fraction.rstrip("0")
    integer_pattern = "0*" + integer_part.replace(",", r"\W?")
    fraction_pattern = f"[.,]{fraction}0*" if fraction else "(?:[.,]0*)?"
    digits = integer_pattern + fraction_pattern
    if value < 0:
        return rf"(?:-{digits}|{digits}-|\({digits}\))"
    return rf"\+?{digits}"
