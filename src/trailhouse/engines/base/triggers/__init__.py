"""Scripts that install and remove audit triggers."""

from trailhouse.engines.base.triggers.audit_table import (
    ACTION_COLUMN,
    RECORD_NAME_COLUMN,
    TIMESTAMP_COLUMN,
    USER_COLUMN,
    AuditSpec,
)
from trailhouse.engines.base.triggers.builder import (
    ACTIONS_BY_EVENT,
    LOCK_TIMEOUT_SECONDS,
    MANAGED_TABLE_COMMENT,
    AuditTriggers,
)

__all__ = [
    "ACTIONS_BY_EVENT",
    "ACTION_COLUMN",
    "LOCK_TIMEOUT_SECONDS",
    "MANAGED_TABLE_COMMENT",
    "RECORD_NAME_COLUMN",
    "TIMESTAMP_COLUMN",
    "USER_COLUMN",
    "AuditSpec",
    "AuditTriggers",
]
