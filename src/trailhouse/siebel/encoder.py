"""An encoder of Siebel's AUDIT_LOG format, for the demo, the benchmarks and the tests."""

from collections.abc import Callable, Sequence
from typing import Literal

from trailhouse.siebel.change import FieldChange

type LengthUnit = Literal["characters", "utf-16", "utf-8"]

_LENGTH_FUNCTIONS: dict[LengthUnit, Callable[[str], int]] = {
    "characters": len,
    "utf-16": lambda text: len(text.encode("utf-16-le")) // 2,
    "utf-8": lambda text: len(text.encode()),
}
# The section letters for field names, new values and old values.
_SECTION_LETTERS = {"column": ("C", "N", "O"), "joined": ("J", "L", "K")}


def encode_log(
    changes: Sequence[FieldChange],
    unit: LengthUnit = "characters",
    *,
    include_old_values: bool = True,
    include_new_values: bool = True,
) -> str:
    """Return the log of `changes`, grouped by field kind in order of appearance, with lengths counted in `unit`."""
    tokens: list[str | None] = []
    for kind in dict.fromkeys(change.field_kind for change in changes if change.field_kind):
        group = [change for change in changes if change.field_kind == kind]
        names_letter, new_letter, old_letter = _SECTION_LETTERS[kind]
        tokens += [f"{names_letter}{len(group)}", *(change.field_name for change in group)]
        if include_new_values:
            tokens += [f"{new_letter}{len(group)}", *(change.new_value for change in group)]
        if include_old_values:
            tokens += [f"{old_letter}{len(group)}", *(change.old_value for change in group)]
    get_length = _LENGTH_FUNCTIONS[unit]
    return "".join([f"{get_length(token)}*{token}" if token else "0*" for token in tokens])
