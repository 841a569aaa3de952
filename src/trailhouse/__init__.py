"""Trailhouse turns the change trails of enterprise systems into a warehouse that knows its own history."""

from trailhouse.api import decode, decode_file, demo, init, open, schema
from trailhouse.core.errors import (
    BusyError,
    ConnectionLost,
    LogError,
    RunError,
    SourceError,
    TrailhouseError,
    UsageError,
    WarehouseError,
)
from trailhouse.core.progress import Step
from trailhouse.core.results import Counts, LoadResult, Run
from trailhouse.siebel.change import FieldChange
from trailhouse.version import __version__

__all__ = [
    "BusyError",
    "ConnectionLost",
    "Counts",
    "FieldChange",
    "LoadResult",
    "LogError",
    "Run",
    "RunError",
    "SourceError",
    "Step",
    "TrailhouseError",
    "UsageError",
    "WarehouseError",
    "__version__",
    "decode",
    "decode_file",
    "demo",
    "init",
    "open",
    "schema",
]
