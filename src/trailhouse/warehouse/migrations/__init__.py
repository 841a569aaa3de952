"""The stored format: its version, and the migrations that lead to it."""

from trailhouse.warehouse.migrations.runner import (
    CURRENT_FORMAT,
    build_upgrade_error,
    ensure_current_format,
    is_initialized,
    read_format,
    require_initialized,
)

__all__ = [
    "CURRENT_FORMAT",
    "build_upgrade_error",
    "ensure_current_format",
    "is_initialized",
    "read_format",
    "require_initialized",
]
