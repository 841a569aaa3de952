"""The signals that roll back a table job's load and run it again."""

from trailhouse.warehouse.load import RestartLoad


class FullScanRequired(RestartLoad):
    """An incremental read cannot make the copy equal to its source. `reason` completes "Full comparison: ..."."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason


class SnapshotRequired(RestartLoad):
    """A load needs more from the source than was prefetched, and the snapshot of the prefetch has ended."""
