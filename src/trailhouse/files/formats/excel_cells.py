"""Conversion of the values of spreadsheet cells to text."""

from collections.abc import Collection, Sequence
from datetime import date, timedelta
from decimal import Decimal
from types import NoneType

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import CellError

from trailhouse.core.column_types import TEXT
from trailhouse.core.string_arrays import nullify_unselected, to_numpy_mask

_EXACT_INTEGER_LIMIT = 2**53
_DISPLAYED_DIGITS = 15
_INEXACT_NUMBER_REASON = (
    "exceeds the precision of a number cell. Store it as text, or declare the column as double in columns"
)
_ERROR_CELL_REASON = "is an error value. Fix the cell, or add it to null if it means a missing value"


def format_cell(value: object, decimal_separator: str) -> str:
    if isinstance(value, date):
        return str(value)
    if isinstance(value, float):
        return _format_number(value).replace(".", decimal_separator)
    if isinstance(value, CellError):
        return value.value
    if isinstance(value, timedelta):
        minutes, seconds = divmod(abs(value), timedelta(minutes=1))
        sign = "-" if value < timedelta() else ""
        return f"{sign}{minutes // 60:02}:{minutes % 60:02}:{str(seconds).removeprefix('0:00:')}"
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def convert_cell_column(
    cells: Sequence[object], decimal_separator: str, null_markers: Collection[str], is_float_column: bool
) -> tuple[pa.StringArray, dict[int, str]]:
    """Return `cells` as text, with NULL for an empty one, and a reject reason by index for any invalid one."""
    cell_types = set(map(type, cells)) - {NoneType}
    indexes_to_check: Sequence[int]
    if cell_types == {float}:
        text, indexes_to_check = _format_float_column(cells)
        if decimal_separator != ".":
            text = pc.replace_substring(text, ".", decimal_separator)
    else:
        strings = cells if cell_types <= {str} else [format_cell(value, decimal_separator) for value in cells]
        text = pa.array(strings, TEXT)
        indexes_to_check = range(len(cells)) if cell_types & {float, CellError} else ()
    errors = {}
    for index in indexes_to_check:
        value = cells[index]
        if isinstance(value, CellError) and value.value not in null_markers:
            errors[index] = _ERROR_CELL_REASON
        elif isinstance(value, float) and abs(value) >= _EXACT_INTEGER_LIMIT and not is_float_column:
            errors[index] = _INEXACT_NUMBER_REASON
    return nullify_unselected(text, ~to_numpy_mask(pc.equal(text, ""))), errors


def _format_float_column(cells: Sequence[object]) -> tuple[pa.StringArray, list[int]]:
    """Return the float `cells` as text, and the indexes of those that are long or need an exponent.

    For all others, Arrow's shortest representation is what a spreadsheet displays, so they bypass Python.
    """
    text = pc.add(pa.array(cells, pa.float64()), 0.0).cast(TEXT)  # Adding 0.0 turns -0.0 into 0.0.
    is_long = pc.greater(pc.binary_length(text), _DISPLAYED_DIGITS)
    reformat_mask = to_numpy_mask(pc.or_(is_long, pc.match_substring(text, "e")))
    indexes = np.flatnonzero(reformat_mask).tolist()
    reformatted = pa.array([format_cell(cells[index], ".") for index in indexes], TEXT)
    return pc.replace_with_mask(text, reformat_mask, reformatted), indexes


def _format_number(value: float) -> str:
    """Format `value` with the precision that a spreadsheet displays, so that 0.1 + 0.2 is 0.3."""
    if value.is_integer():
        return str(int(value)) if abs(value) < _EXACT_INTEGER_LIMIT else repr(value)
    text = f"{value:.{_DISPLAYED_DIGITS}g}"
    return format(Decimal(text), "f") if "e" in text else text
