"""The change feed: every job's changes as numbered requests, which consumers pull and acknowledge."""

from trailhouse.feed.errors import Expired, Forbidden, UnknownToken
from trailhouse.feed.local import Feed
from trailhouse.feed.model import Delta, Pulled
from trailhouse.feed.remote import Server

__all__ = ["Delta", "Expired", "Feed", "Forbidden", "Pulled", "Server", "UnknownToken"]
