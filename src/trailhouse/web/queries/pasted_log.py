"""Decoding of a Siebel log that was pasted into an HTML form."""

from dataclasses import dataclass

from trailhouse.core.errors import LogError
from trailhouse.jobs.siebel.standalone import decode_text
from trailhouse.siebel.change import FieldChange
from trailhouse.web.queries.error_highlight import ErrorHighlight, highlight_log_offset


@dataclass(frozen=True)
class DecodeFailure:
    reason: str
    highlight: ErrorHighlight


def decode_pasted_log(text: str) -> list[FieldChange] | DecodeFailure:
    """Decode the first variant of `text` that parses. If none does, report the error of the one that parsed furthest.

    A form converts line endings, and copying can add whitespace. Both invalidate the log's length prefixes, so only
    the original log parses.
    """
    errors_by_log = {}
    for log in _list_variants(text):
        try:
            return decode_text(log)
        except LogError as error:
            errors_by_log[log] = error
    best_log = max(errors_by_log, key=lambda log: _count_parsed_characters(log, errors_by_log[log]))
    best_error = errors_by_log[best_log]
    return DecodeFailure(str(best_error), highlight_log_offset(best_log, best_error.offset))


def _list_variants(text: str) -> list[str]:
    """Return `text` with each kind of line ending, with and without surrounding whitespace."""
    lf_text = text.replace("\r\n", "\n")
    converted_texts = [lf_text, lf_text.replace("\n", "\r\n")]
    variants = [
        *(converted.strip() for converted in converted_texts),
        *(converted.strip("\r\n") for converted in converted_texts),
        text,
        *converted_texts,
    ]
    return list(dict.fromkeys(variants))


def _count_parsed_characters(log: str, error: LogError) -> int:
    """Return the length of `log` before `error`, normalized so that variants are comparable."""
    return len(log[: error.offset].replace("\r\n", "\n").strip())
