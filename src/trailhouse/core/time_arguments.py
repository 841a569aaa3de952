"""Parsing of the times that commands take, such as `--as-of` and `--from`."""

from contextlib import suppress
from datetime import UTC, date, datetime, time

from trailhouse.core.errors import UsageError

type TimeArgument = datetime | date | str


def parse_time_argument(argument: TimeArgument, time_of_day: time = time.max) -> datetime:
    """Return `argument` as a naive datetime. A date gets `time_of_day`, and a time with a zone is converted to UTC."""
    with suppress(ValueError):
        return datetime.combine(date.fromisoformat(str(argument)), time_of_day)
    try:
        parsed = datetime.fromisoformat(str(argument))
        return parsed.astimezone(UTC).replace(tzinfo=None) if parsed.tzinfo else parsed
    except ValueError, OverflowError:
        raise UsageError(f"Cannot read the time {argument}. Write it as 2024-03-31 or '2024-03-31 17:00:00'.") from None
