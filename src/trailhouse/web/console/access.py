"""Console authentication. A single-use code is exchanged for a session, and both are stored only in memory."""

import hashlib
import secrets
import time
from collections.abc import Callable
from datetime import timedelta

CODE_LIFETIME = timedelta(hours=1)
SESSION_LIFETIME = timedelta(days=7)
# The capacity of a SecretStore.
MAX_HELD = 1000


class SecretStore:
    """A set of expiring random secrets. They are looked up by their hash, which prevents timing attacks."""

    def __init__(self, lifetime: timedelta, clock: Callable[[], float]) -> None:
        self._lifetime_seconds = lifetime.total_seconds()
        self._clock = clock
        self._expiry_by_hash: dict[bytes, float] = {}

    def issue_secret(self) -> str:
        """Return a new secret. If the store is full, revoke the oldest."""
        if len(self._expiry_by_hash) >= MAX_HELD:
            oldest_hash = next(iter(self._expiry_by_hash))
            del self._expiry_by_hash[oldest_hash]
        secret = secrets.token_hex(24)
        self._expiry_by_hash[_hash_secret(secret)] = self._clock() + self._lifetime_seconds
        return secret

    def is_valid(self, secret: str) -> bool:
        return self._expiry_by_hash.get(_hash_secret(secret), 0) > self._clock()

    def revoke_secret(self, secret: str) -> None:
        self._expiry_by_hash.pop(_hash_secret(secret), None)


class AccessControl:
    """The console's sign-in `codes` and `sessions`."""

    def __init__(self, clock: Callable[[], float] = time.time) -> None:
        self.codes = SecretStore(CODE_LIFETIME, clock)
        self.sessions = SecretStore(SESSION_LIFETIME, clock)

    def redeem_code(self, code: str) -> str | None:
        """Revoke `code` and return a new session id, or return None if `code` is invalid."""
        if not self.codes.is_valid(code):
            return None
        self.codes.revoke_secret(code)
        return self.sessions.issue_secret()


def _hash_secret(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()
