"""The value types and the base model of settings."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

NO_LIMIT = 2**62
DURATION_PATTERN = r"(\d{1,6}(?:\.\d+)?) ?(ms|[smhdw])|0"
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_duration(value: object) -> timedelta:
    """Parse a duration such as `30d`, or raise ValueError."""
    if isinstance(value, timedelta):
        return value
    match = re.fullmatch(DURATION_PATTERN, str(value).strip().lower())
    if not match:
        raise ValueError("write a number and a unit (ms, s, m, h, d or w), such as 30d")
    return timedelta(seconds=float(match[1] or 0) * _SECONDS_PER_UNIT[match[2] or "s"])


def _expand_home_directory(value: object) -> object:
    return str(Path(value).expanduser()) if isinstance(value, str | Path) and value else value


def _wrap_in_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


# These are not `type` statements, because pydantic would give each a definition of its own in the JSON Schema.
Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
StringList = Annotated[list[str], BeforeValidator(_wrap_in_list)]
DirectoryPath = Annotated[str, BeforeValidator(_expand_home_directory), Field(min_length=1)]
Count = Annotated[int, Field(ge=0, le=NO_LIMIT)]


class Settings(BaseModel):
    """An immutable group of settings that rejects unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True, defer_build=True)


def omit_unset(**settings: object) -> dict[str, Any]:
    """Return the `settings` that are not None or an empty list or mapping.

    Stored digests are built this way, so a setting that a later release adds changes no digest until it is used.
    """
    return {name: value for name, value in settings.items() if value not in (None, [], {})}
