"""The Jinja filters that format values."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from decimal import Decimal

MAX_CHARACTERS = 2000

_NULL_PLACEHOLDER = "–"
# A browser would hide these characters, or let them reorder the surrounding text.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_JUST_NOW_SECONDS = 5
_SECONDS_PER_UNIT = {"day": 86_400, "hour": 3600, "minute": 60}


def format_text(value: object, max_length: int = MAX_CHARACTERS) -> str:
    """Escape the control characters in `value`. Truncate it to `max_length`, and state how much was omitted."""
    text = str(value)
    escaped = _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text[:max_length])
    if len(text) > max_length:
        return f"{escaped}… ({len(text) - max_length:,} more characters)"
    return escaped


def format_number(value: float | Decimal | None, precision: int = 0) -> str:
    return _NULL_PLACEHOLDER if value is None else f"{value:,.{precision}f}"


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by the singular or plural of `noun`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_timestamp(value: datetime | str | None) -> str:
    """Format `value` to the second. A timestamp outside the range of `datetime` is passed as text."""
    if isinstance(value, datetime):
        return value.isoformat(" ", "seconds")
    return value or _NULL_PLACEHOLDER


def format_duration(duration: timedelta) -> str:
    """Format `duration` in the largest unit in which it is at least 2."""
    seconds = max(duration.total_seconds(), 0)
    for unit, unit_seconds in _SECONDS_PER_UNIT.items():
        if seconds >= 2 * unit_seconds:
            return format_count(int(seconds // unit_seconds), unit)
    return format_count(int(seconds), "second")


def format_age(age: timedelta) -> str:
    return "just now" if age.total_seconds() < _JUST_NOW_SECONDS else f"{format_duration(age)} ago"


FILTERS: dict[str, Callable[..., str]] = {
    function.__name__: function
    for function in (format_text, format_number, format_count, format_timestamp, format_duration, format_age)
}
