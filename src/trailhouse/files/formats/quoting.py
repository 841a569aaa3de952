"""Detection of record boundaries in text whose quoted fields may span lines."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from trailhouse.core.string_arrays import Mask, find_byte_offsets, split_at_offsets, to_numpy_mask

# Failed matches may scan a chunk this many times in total.
_MAX_RESCAN_FACTOR = 8


def escape_for_regex(characters: str) -> str:
    """Escape the ASCII `characters` in a form that both RE2 and Python's `re` accept."""
    return "".join(f"\\x{ord(character):02x}" for character in characters)


@dataclass(frozen=True)
class QuoteSyntax:
    """The syntax of quoted fields. If `is_padded`, spaces may precede an opening quote."""

    delimiter: str
    quote_character: str
    is_padded: bool = False

    def build_quoted_field_pattern(self, quantifier: str = "*") -> str:
        """Return a regex for a quoted field, excluding its closing quote."""
        quote = escape_for_regex(self.quote_character)
        padding = " *" if self.is_padded else ""
        content = f"[^{quote}]{quantifier}"
        return f"{padding}{quote}{content}(?:{quote}{quote}{content}){quantifier}"

    def build_record_pattern(self, quantifier: str = "*") -> str:
        """Return a regex for a well-formed record. `quantifier` is `*` for RE2, and `*+` to stop `re` backtracking."""
        delimiter = escape_for_regex(self.delimiter)
        quote = escape_for_regex(self.quote_character)
        padding = " *" if self.is_padded else ""
        first_character = rf"[^{quote}{delimiter}{' ' if self.is_padded else ''}\r\n]"
        unquoted_field = rf"{padding}(?:{first_character}[^{delimiter}\r\n]{quantifier})?"
        field = f"(?:{self.build_quoted_field_pattern(quantifier)}{quote}|{unquoted_field})"
        return f"{field}(?:{delimiter}{field}){quantifier}"

    def find_record_starts(
        self, data: memoryview, line_offsets: NDArray[np.int32], max_open_bytes: int
    ) -> tuple[Mask, Mask]:
        """Return two masks over `line_offsets`: the lines that start a record, and those that have a stray quote.

        A record whose quote is still open at the end of `data` is left for the next chunk to complete, if it is at
        most `max_open_bytes` long.
        """
        start_mask = np.ones(len(line_offsets), np.bool_)
        misquoted_mask = np.zeros(len(line_offsets), np.bool_)
        end_offset = int(line_offsets[-1])
        quote_offsets = find_byte_offsets(data[:end_offset], ord(self.quote_character))
        if not len(quote_offsets):
            return start_mask, misquoted_mask

        # Fast path: in well-formed text, a line starts a record if an even number of quotes precedes it.
        preceding_quote_counts = quote_offsets.searchsorted(line_offsets)
        even_mask = preceding_quote_counts % 2 == 0
        is_well_formed = self._are_quotes_at_field_boundaries(np.asarray(data[:end_offset]), quote_offsets)
        if is_well_formed and end_offset - line_offsets[even_mask][-1] <= max_open_bytes:
            return even_mask, misquoted_mask

        # Slow path: match a record in Python from every line that has a quote and is not a complete record.
        quoted_line_indexes = np.flatnonzero(np.diff(preceding_quote_counts))
        quoted_lines = split_at_offsets(data, line_offsets).take(quoted_line_indexes)
        is_complete_record = pc.match_substring_regex(quoted_lines, rf"\A{self.build_record_pattern()}[\r\n]*\z")
        record_pattern = re.compile(
            rf"{self.build_record_pattern('*+')}(?P<open_field>{self.build_quoted_field_pattern('*+')}\Z)?".encode()
        )
        max_failed_offset = failed_byte_count = 0
        for line_index in quoted_line_indexes[~to_numpy_mask(is_complete_record)].tolist():
            if not start_mask[line_index]:
                continue
            offset = int(line_offsets[line_index])
            # If many lines open a quote that fails far below, matching from each of them would take quadratic time.
            is_over_budget = offset < max_failed_offset and failed_byte_count > _MAX_RESCAN_FACTOR * end_offset
            match = None if is_over_budget else record_pattern.match(data, offset, end_offset)
            if match and not match["open_field"] and _is_end_or_one_of(data, match.end(), b"\r\n"):
                start_mask[line_index + 1 : line_offsets.searchsorted(np.int32(match.end() - 1), "right")] = False
            elif match and match["open_field"] and end_offset - offset <= max_open_bytes:
                start_mask[line_index + 1 :] = False
                break
            else:
                misquoted_mask[line_index] = True
                if match:
                    max_failed_offset = max(max_failed_offset, match.end())
                    failed_byte_count += match.end() - offset
        return start_mask, misquoted_mask

    def is_first_quote_closing(self, data: memoryview) -> bool | None:
        """Return whether the first unescaped quote in `data` would end an open field, or None if there is none."""
        quote = escape_for_regex(self.quote_character)
        match = re.match(rf"[^{quote}]*+(?:{quote}{quote}[^{quote}]*+)*+{quote}".encode(), data)
        return _is_end_or_one_of(data, match.end(), f"{self.delimiter}\r\n".encode()) if match else None

    def _are_quotes_at_field_boundaries(self, data: NDArray[np.uint8], quote_offsets: NDArray[np.intp]) -> bool:
        """Return whether the quotes alternately open and close fields. A doubled quote closes and reopens one."""
        is_boundary_byte = np.zeros(256, np.bool_)
        is_boundary_byte[list(f"{self.delimiter}{self.quote_character}\r\n".encode())] = True
        # At either end of `data`, clipping makes a quote its own neighbor, which counts as a boundary.
        neighbors = data.take(np.concatenate([quote_offsets[::2] - 1, quote_offsets[1::2] + 1]), mode="clip")
        return bool(is_boundary_byte[neighbors].all())


def _is_end_or_one_of(data: memoryview, offset: int, candidate_bytes: bytes) -> bool:
    """Return whether `data` ends at `offset`, or has one of `candidate_bytes` there."""
    return offset >= len(data) or data[offset] in candidate_bytes
