"""Manages consumers: their subscriptions, tokens and database roles. Only the hash of a token is stored."""

import hashlib
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass

from trailhouse.core.errors import UsageError, suggest_choice
from trailhouse.engines.base.feed_access import FeedAccess
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.feed.errors import Forbidden, UnknownToken
from trailhouse.warehouse import consumers as consumer_table
from trailhouse.warehouse import feed_fetches, subscriptions

TOKEN_PATTERN = re.compile(r"th_[0-9a-f]{64}")
_MAX_NAME_LENGTH = 48


@dataclass(frozen=True)
class Consumer:
    name: str
    jobs: tuple[str, ...]
    role: str | None

    def require_subscription(self, job: str) -> None:
        if job not in self.jobs:
            # The message omits `job`, so that it is the same whether or not that job exists.
            raise Forbidden(f"That is not one of the jobs of {self.name}. Choose from: {', '.join(self.jobs)}.")


def get_consumer_by_name(warehouse: Warehouse, name: str) -> Consumer:
    roles = consumer_table.get_consumer_roles(warehouse)
    if name.lower() not in roles:
        raise UsageError(f"There is no consumer {name}; feed add-consumer creates one. {suggest_choice(name, roles)}")
    return _read_consumer(warehouse, name.lower(), roles[name.lower()])


def get_consumer_by_token(warehouse: Warehouse, token: str) -> Consumer:
    row = consumer_table.find_by_token_hash(warehouse, _hash_token(token))
    if row is None:
        raise UnknownToken
    name, role = row
    return _read_consumer(warehouse, name, role)


def create_consumer(warehouse: Warehouse, name: str) -> Consumer:
    name = name.lower()
    if len(name) > _MAX_NAME_LENGTH or not re.fullmatch(r"[a-z][a-z0-9_-]*", name):
        raise UsageError(
            f"A consumer's name must start with a letter, and have up to {_MAX_NAME_LENGTH} letters, digits, _ and -."
        )
    if name in consumer_table.get_consumer_roles(warehouse):
        raise UsageError(
            f"Consumer {name} already exists. Use feed set-jobs or feed new-token, or choose another name."
        )
    consumer_table.insert_consumer(warehouse, name)
    return Consumer(name, (), None)


def delete_consumer(access: FeedAccess, consumer: Consumer) -> None:
    """Delete `consumer` and its subscriptions, but keep the record of its fetches."""
    _revoke_role(access, consumer)
    subscriptions.replace_consumer_jobs(access.warehouse, consumer.name, ())
    consumer_table.delete_consumer(access.warehouse, consumer.name)
    feed_fetches.mark_consumer_removed(access.warehouse, consumer.name)


def set_consumer_jobs(access: FeedAccess, consumer: Consumer, jobs: Sequence[str]) -> None:
    """Replace the subscriptions of `consumer`, and the privileges of its role."""
    _revoke_role(access, consumer)
    subscriptions.replace_consumer_jobs(access.warehouse, consumer.name, jobs)
    if consumer.role is not None:
        _grant_role(access, consumer.name, consumer.role, jobs)


def set_consumer_role(access: FeedAccess, consumer: Consumer, role: str) -> None:
    """Replace the role of `consumer`. A consumer has at most one role, and a role at most one consumer."""
    _revoke_role(access, consumer)
    _grant_role(access, consumer.name, role, consumer.jobs)


def issue_token(warehouse: Warehouse, consumer: Consumer) -> str:
    """Return a new token for `consumer`, which replaces its previous one."""
    token = f"th_{secrets.token_hex(32)}"
    consumer_table.set_token_hash(warehouse, consumer.name, _hash_token(token))
    return token


def revoke_access(access: FeedAccess, consumer: Consumer) -> None:
    _revoke_role(access, consumer)
    consumer_table.set_token_hash(access.warehouse, consumer.name, None)


def _grant_role(access: FeedAccess, name: str, role: str, jobs: Sequence[str]) -> None:
    for other_name, other_role in consumer_table.get_consumer_roles(access.warehouse).items():
        if other_role == role:
            raise UsageError(f"Role {role} belongs to consumer {other_name}. Give each consumer its own role.")
    access.grant_role(role, name, jobs)
    consumer_table.set_role(access.warehouse, name, role)


def _revoke_role(access: FeedAccess, consumer: Consumer) -> None:
    if consumer.role is not None:
        access.revoke_role(consumer.name, consumer.jobs)
        consumer_table.set_role(access.warehouse, consumer.name, None)


def _read_consumer(warehouse: Warehouse, name: str, role: str | None) -> Consumer:
    return Consumer(name, tuple(subscriptions.list_consumer_jobs(warehouse, name)), role)


def _hash_token(token: str) -> str:
    # A token has 256 random bits, so a slow hash function would add no security.
    return hashlib.sha256(token.encode()).hexdigest()
