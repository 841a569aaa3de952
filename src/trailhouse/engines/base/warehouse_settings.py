"""The part of a project's configuration that a warehouse engine needs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WarehouseSettings:
    """How to connect to a warehouse. The defaults are those of a project file."""

    # A server's URL, or the absolute path of an embedded warehouse.
    location: str
    lock_timeout_seconds: float = 60
    memory_limit_bytes: int = 1 << 30
    # Set for the frequent, short connections of a server, which must not starve other processes of an embedded file.
    use_fair_lock: bool = False

    def __repr__(self) -> str:
        # `location` can contain a password.
        return f"<{type(self).__name__}>"
