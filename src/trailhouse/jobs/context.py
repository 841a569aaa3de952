"""The resources and run options that a job receives."""

from collections.abc import Callable, Container, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from trailhouse.core.progress import Progress
lazy from trailhouse.engines.base.source import SourceDatabase
lazy from trailhouse.engines.base.warehouse import Warehouse
lazy from trailhouse.files.discovery import InputFile

type OpenSource = Callable[[str], AbstractContextManager[SourceDatabase]]


class WarehouseLease(Protocol):
    """A warehouse connection that a long job can release temporarily, so that other processes can open the file."""

    @property
    def current(self) -> Warehouse: ...

    @property
    def can_release(self) -> bool: ...

    @property
    def is_release_due(self) -> bool: ...

    def release_temporarily(self, job: str, seconds: float) -> None: ...


@dataclass(frozen=True)
class JobContext:
    """The environment of a job whose lock is held."""

    name: str
    shared_warehouse: WarehouseLease
    project_directory: Path
    open_source: OpenSource
    is_warehouse_file: Callable[[Path], bool]
    """Identifies the warehouse's own files, which no pattern may match."""
    progress: Progress
    plain_row_kinds: frozenset[str]
    """The names of the kinds that set `JobKind.stores_plain_rows`."""
    explicit_files: Sequence[InputFile] = ()
    """Files to load instead of the job's own, even if they were loaded before."""
    resync: bool = False
    """Whether the user asked for the entire source to be read."""
    settled_paths: Container[Path] | None = None
    """In watch mode, the only files that may be loaded."""
    take_prefetched: Callable[[], object | None] = lambda: None
    """Waits for the function of `JobKind.plan_prefetch` and returns its result once; otherwise None."""

    @property
    def warehouse(self) -> Warehouse:
        """The open connection. Do not keep it between loads: each temporary release replaces it."""
        return self.shared_warehouse.current
