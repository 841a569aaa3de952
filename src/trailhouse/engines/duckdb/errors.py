"""Messages for DuckDB's errors."""

import re

from trailhouse.core.arrow_sql import format_driver_error

_ADVICE_BY_CAUSE = {
    "No space left on device|Disk quota exceeded|File too large|There is not enough space on the disk": (
        "Free some space on that disk, then try again."
    ),
    "Permission denied|Read-only file system|Access is denied": (
        "Give this user write access to the file and its directory."
    ),
}


def format_error(error: Exception) -> str:
    """Return the operating system's message with advice for a file system error, and DuckDB's message otherwise."""
    message = format_driver_error(error)
    for pattern, advice in _ADVICE_BY_CAUSE.items():
        if cause := re.search(pattern, message):
            path_match = re.search(r'(?:file|directory) "(.*?)"', message)
            location = f" ({path_match[1]})" if path_match else ""
            return f"{cause[0]}{location}. {advice}"
    return message
