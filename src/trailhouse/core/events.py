"""The events of a load, and their delivery to subscribers."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from trailhouse.core.errors import TrailhouseError
from trailhouse.core.results import LoadResult

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadStarted:
    """Published before a load's transaction begins."""

    job: str
    audit_sid: int
    file: str | None


@dataclass(frozen=True)
class LoadCommitted:
    """Published after a load's commit. In a dry run, the commit is rolled back later."""

    result: LoadResult


@dataclass(frozen=True)
class LoadFailed:
    """Published after a load's rollback."""

    result: LoadResult


type LoadEvent = LoadStarted | LoadCommitted | LoadFailed
type Subscriber = Callable[[LoadEvent], None]


def publish_event(subscribers: Iterable[Subscriber], event: LoadEvent) -> list[str]:
    """Deliver `event` to all `subscribers`, and return a note for each one that failed.

    A subscriber's failure affects neither the load nor the other subscribers.
    """
    notes = []
    for subscriber in subscribers:
        try:
            subscriber(event)
        except TrailhouseError as error:
            notes.append(str(error))
        except Exception as error:
            # The message of an unexpected error may contain row values.
            note = f"a subscriber to {type(event).__name__} failed with {type(error).__name__}"
            logger.warning("%s", note)
            notes.append(note)
    return notes
