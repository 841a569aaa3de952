"""The decoded form of one field in an audit log."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class FieldChange:
    """The change of one field in an audit log. An empty value is None."""

    field_name: str | None
    old_value: str | None
    new_value: str | None
    field_kind: Literal["column", "joined"] | None = "column"
