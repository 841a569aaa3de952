"""The operations that the feed needs from a warehouse engine, in addition to those that loads need."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from trailhouse.engines.base.warehouse import Warehouse

# The rows that an expired request inserted remain in `T_changes`, and a SQL consumer could mistake them for all of its
# changes. The placeholders are the request's id and its job.
EXPIRED_MESSAGE = (
    "Request %s of %s has expired. Start again from a snapshot, and acknowledge with the message snapshot."
)


@dataclass
class FeedAccess(ABC):
    warehouse: Warehouse

    @abstractmethod
    def pin_view(self, view: str) -> AbstractContextManager[None]:
        """Keep the columns of `view` unchanged and its rows visible during the block, whatever loads commit."""

    @abstractmethod
    def write_parquet(self, query: str, path: Path) -> int:
        """Write the rows of `query` to `path` in order, and return their count."""

    @abstractmethod
    def grant_role(self, role: str, consumer: str, jobs: Sequence[str]) -> None:
        """Let `role` read the changes and requests of `jobs`, and write the `feed_fetches` rows of `consumer`."""

    @abstractmethod
    def revoke_role(self, consumer: str, jobs: Sequence[str]) -> None:
        """Revoke the privileges that `grant_role` granted for `consumer`."""
