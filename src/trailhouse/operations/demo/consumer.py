"""The demo's feed consumer."""

from pathlib import Path

from trailhouse.feed.local import Feed
from trailhouse.feed.model import Delta

CONSUMER_DATABASE = "reporting.duckdb"

_CONSUMER = "reporting"


def pull_into_consumer_database(feed: Feed, directory: Path, job: str) -> Delta:
    """Apply the new changes of `job` to the consumer's database in `directory`. The first call adds the consumer."""
    if all(row["consumer"] != _CONSUMER for row in feed.consumers()):
        feed.add_consumer(_CONSUMER, [job])
    return feed.pull_into(f"duckdb:///{directory.absolute() / CONSUMER_DATABASE}", job, _CONSUMER)
