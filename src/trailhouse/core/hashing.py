"""The digest of settings that is stored in the warehouse."""

import json

import xxhash


def hash_settings(settings: object) -> int:
    """Return a non-negative 63-bit digest of the canonical JSON of `settings`.

    The digest is part of the stored format, so build `settings` explicitly from JSON types. It must not contain a
    `repr`, a message, generated SQL or the dump of a model, any of which can change between releases.
    """
    canonical_json = json.dumps(settings, sort_keys=True, ensure_ascii=True, separators=(", ", ": "))
    return xxhash.xxh3_64_intdigest(canonical_json.encode()) >> 1
