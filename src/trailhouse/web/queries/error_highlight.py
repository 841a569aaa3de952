"""Locates the cause of an error in a record's raw text."""

import ast
import re
from dataclasses import dataclass

# The number of characters that are kept on each side of a highlight.
_CONTEXT_LENGTH = 300
_MAX_SECTION_HEADER_LENGTH = 6
_LENGTH_PREFIX = re.compile(r"([0-9]{1,9})\*")
_QUOTED_VALUE = re.compile(r"""column .*?: ('(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*") """)


@dataclass(frozen=True)
class ErrorHighlight:
    """An excerpt of a text, split around an error.

    Attributes:
        highlighted: The invalid text. None if its position is unknown, and empty if the text ends prematurely.
        omitted_before: The number of characters before the excerpt.
        omitted_after: The number of characters after the excerpt.
    """

    before: str
    highlighted: str | None
    after: str
    omitted_before: int
    omitted_after: int


def highlight_log_offset(log: str, offset: int) -> ErrorHighlight:
    """Highlight the token at `offset` of a Siebel log: all of a section header, or the prefix of a longer token."""
    prefix = _LENGTH_PREFIX.match(log, offset)
    if prefix is None:
        return _highlight_range(log, offset, offset + 1)
    end = prefix.end()
    token_length = int(prefix[1])
    if token_length <= _MAX_SECTION_HEADER_LENGTH:
        end += token_length
    return _highlight_range(log, offset, end)


def highlight_rejected_value(raw: str, reason: str) -> ErrorHighlight:
    """Highlight the value that `reason` quotes, if it occurs exactly once in `raw`."""
    quoted_value = _QUOTED_VALUE.search(reason)
    match = _find_unique_match(raw, ast.literal_eval(quoted_value[1])) if quoted_value else None
    if match:
        return _highlight_range(raw, *match.span())
    excerpt = raw[: 2 * _CONTEXT_LENGTH]
    return ErrorHighlight(excerpt, None, "", omitted_before=0, omitted_after=len(raw) - len(excerpt))


def _find_unique_match(raw: str, value: str) -> re.Match[str] | None:
    """Return the only occurrence of `value` in `raw`, or None. A `value` that ends in "..." was truncated."""
    prefix = value.removesuffix("...")
    if not prefix:
        return None
    # CSV and JSON escape the quotes in a value.
    pattern = r"(?<![\w.-])" + re.escape(prefix).replace('"', r'(?:\\"|""?)')
    if prefix == value:
        pattern += r"(?![\w.-])"
    matches = re.finditer(pattern, raw)
    first_match = next(matches, None)
    return None if next(matches, None) else first_match


def _highlight_range(text: str, start: int, end: int) -> ErrorHighlight:
    excerpt_start = max(start - _CONTEXT_LENGTH, 0)
    excerpt_end = end + _CONTEXT_LENGTH
    return ErrorHighlight(
        before=text[excerpt_start:start],
        highlighted=text[start:end],
        after=text[end:excerpt_end],
        omitted_before=excerpt_start,
        omitted_after=max(len(text) - excerpt_end, 0),
    )
