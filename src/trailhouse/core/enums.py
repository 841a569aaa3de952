"""The enumerations whose values are stored in the warehouse. Changing a value changes the stored format.

A member formats as its value, so SQL can interpolate it: `f"status = '{RequestStatus.EXPIRED}'"`.
"""

from enum import IntEnum, StrEnum


class AuditStatus(IntEnum):
    """The values of `dim_audit.status`, as SmartLoader defines them."""

    LOADED = 1
    SUPERSEDED = 0
    FAILED = -1


class LoadStatus(StrEnum):
    """The values of `loads.status`."""

    LOADED = "loaded"
    SUPERSEDED = "superseded"
    FAILED = "failed"


class Action(StrEnum):
    """What a load did other than loading records."""

    ADOPT = "adopt"
    SUPERSEDE = "supersede"
    UNDO = "undo"
    RETRY = "retry"
    PRUNE = "prune"
    ERASE = "erase"


class RecordMode(StrEnum):
    """The values of `_recordmode`, as SAP BW defines them."""

    NEW_IMAGE = "N"
    BEFORE_IMAGE = "X"
    AFTER_IMAGE = ""
    REVERSE_IMAGE = "R"
    ADDITIVE_IMAGE = "A"
    DELETE = "D"


class ChangeType(StrEnum):
    """The values of `_change_type`, as Delta Lake's change data feed defines them."""

    INSERT = "insert"
    UPDATE_PREIMAGE = "update_preimage"
    UPDATE_POSTIMAGE = "update_postimage"
    DELETE = "delete"


class RequestStatus(StrEnum):
    """The values of `feed_requests.status`."""

    PUBLISHED = "published"
    EXPIRED = "expired"


class FetchStatus(StrEnum):
    """The values of `feed_fetches.status`."""

    FETCHED = "fetched"
    ACKNOWLEDGED = "acknowledged"
    FAILED = "failed"


class FileStatus(StrEnum):
    """The status of an entry in the file manifest."""

    LOADED = "loaded"
    # The next run reads the file again, even if it is unchanged.
    REREAD = "reread"
    # The load was undone. Runs skip the file until its content changes.
    UNDONE = "undone"
    # The load did not read the file, but its rows count as rows of that file.
    LINKED = "linked"
