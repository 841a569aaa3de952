"""The hash by which a rejected record is recognized when it is read again."""

import xxhash


def compute_reject_digest(raw_record: str, code: str | None = None) -> int:
    """Return a non-negative 63-bit hash of `raw_record` and, if it is given, the reject's `code`.

    Digests are stored, so this formula is part of the stored format and must not depend on a message's wording. The
    dedup index passes no `code`: it recognizes copies of the same bytes, whatever the error.
    """
    text = raw_record if code is None else f"{code}\n{raw_record}"
    return xxhash.xxh3_64_intdigest(text.encode(errors="replace")) >> 1
