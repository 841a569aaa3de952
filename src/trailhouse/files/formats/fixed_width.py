"""Splitting of the lines of a fixed-width file into text columns. Widths are in characters."""

from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.core.string_arrays import Mask, nullify_unselected, to_numpy_mask
from trailhouse.files.formats.framing import RecordFrame


def compute_column_spans(widths: Sequence[int]) -> list[tuple[int, int]]:
    """Return the start and stop character index of every column."""
    return list(pairwise(accumulate(widths, initial=0)))


def split_fixed_width(
    names: list[str], widths: Sequence[int], number_columns: Collection[str], frame: RecordFrame, selected_mask: Mask
) -> tuple[dict[str, pa.Array], dict[int, str]]:
    """Return the unpadded columns of the selected records, and a reject reason by index for any that is too long.

    A short line is valid and its last values are NULL, because editors trim trailing spaces. In `number_columns`,
    leading zeros are padding too.
    """
    lines = pc.ascii_rtrim(frame.get_record_texts(selected_mask), " \r\n")
    lengths = pc.utf8_length(lines).to_numpy()
    total_width = sum(widths)
    too_long_mask = lengths > total_width
    too_long_indexes = np.flatnonzero(selected_mask)[too_long_mask].tolist()
    errors = {
        index: f"the line has {length} characters, but widths add up to {total_width}. "
        "Fix the line, or check widths and encoding"
        for index, length in zip(too_long_indexes, lengths[too_long_mask].tolist(), strict=True)
    }
    lines = lines.filter(~too_long_mask)
    columns = {}
    for name, (start, stop) in zip(names, compute_column_spans(widths), strict=True):
        values = pc.ascii_trim(pc.utf8_slice_codeunits(lines, start, stop), " ")
        if name in number_columns:
            values = pc.replace_substring_regex(values, r"^([+-]?)0+(\d)", r"\1\2")
        columns[name] = nullify_unselected(values, to_numpy_mask(pc.not_equal(values, "")))
    return columns, errors
