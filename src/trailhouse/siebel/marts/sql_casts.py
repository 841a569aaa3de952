"""SQL expressions that cast a trail's text to numbers and timestamps. Text that does not convert exactly gives NULL."""

_FRACTION = "[.][0-9]{1,10}0*"
# Matches the numbers that fit decimal(38,10). Digits with leading zeros are a code, not a number.
NUMBER_PATTERN = f"^[-+]?((0|[1-9][0-9]{{0,27}})({_FRACTION})?|{_FRACTION})$"
# This pattern does not count digits, so it is three times faster. Short text cannot have too many digits.
_UNBOUNDED_NUMBER_PATTERN = "^[-+]?((0|[1-9][0-9]*)([.][0-9]+)?|[.][0-9]+)$"
_MAX_SHORT_LENGTH = 11

_YEAR = "[1-9][0-9]{3}"
_LEAP_YEAR = "([1-9][0-9](0[48]|[2468][048]|[13579][26])|([2468][048]|[13579][26])00)"
_MONTH_AND_DAY = "((0[1-9]|1[0-2])/(0[1-9]|1[0-9]|2[0-8])|(0[13-9]|1[0-2])/(29|30)|(0[13578]|1[02])/31)"
_TIME_OF_DAY = "([ T]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,6})?)?"
_SIEBEL_TIMESTAMP = f"^({_MONTH_AND_DAY}/{_YEAR}|02/29/{_LEAP_YEAR}){_TIME_OF_DAY}$"
_ISO_TIMESTAMP = f"^({_YEAR}/{_MONTH_AND_DAY}|{_LEAP_YEAR}/02/29){_TIME_OF_DAY}$".replace("/", "-")


def build_number_cast(text: str) -> str:
    """Return an expression that casts the expression `text` to decimal(38,10), without rounding."""
    fits = f"(length({text}) <= {_MAX_SHORT_LENGTH} OR {text} ~ '{NUMBER_PATTERN}')"
    return f"CAST(CASE WHEN {text} ~ '{_UNBOUNDED_NUMBER_PATTERN}' AND {fits} THEN {text} END AS decimal(38,10))"


def build_timestamp_cast(text: str) -> str:
    """Return an expression that casts the expression `text` to a timestamp, from MM/DD/YYYY or ISO 8601."""
    iso = f"substr({text}, 7, 4) || '-' || substr({text}, 1, 2) || '-' || substr({text}, 4, 2) || substr({text}, 11)"
    # LIKE excludes most values at a third of the cost of a regular expression.
    return f"""CASE WHEN {text} LIKE '__/%' AND {text} ~ '{_SIEBEL_TIMESTAMP}' THEN CAST({iso} AS timestamp)
                    WHEN {text} LIKE '____-%' AND {text} ~ '{_ISO_TIMESTAMP}' THEN CAST({text} AS timestamp) END"""


def build_date_key(timestamp: str) -> str:
    """Return an expression for the date of `timestamp` as the integer YYYYMMDD."""
    year, month, day = (f"date_part('{part}', {timestamp})" for part in ("year", "month", "day"))
    return f"CAST({year} * 10000 + {month} * 100 + {day} AS int)"


def build_days_between(start: str, end: str) -> str:
    return f"date_part('epoch', {end} - {start}) / 86400"
