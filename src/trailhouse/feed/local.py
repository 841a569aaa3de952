"""The feed of a warehouse that this process can open."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import override

from trailhouse.config import Config
from trailhouse.core.errors import NothingLoaded, UsageError, require_job
from trailhouse.core.identifiers import build_limit_clause, quote_identifiers, quote_literal
from trailhouse.core.rows import Rows
from trailhouse.engines.base.feed_access import FeedAccess
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.feed import acknowledgment, consumer_status, consumers, pull_executor
from trailhouse.feed.client import FeedClient
from trailhouse.feed.consumers import Consumer
from trailhouse.feed.errors import Forbidden, UnknownToken
from trailhouse.feed.model import REQUESTS_SCHEMA, Delta, Pulled, PullRequest, RequestRange
from trailhouse.warehouse import feed_requests, get_warehouse_file, migrations
from trailhouse.warehouse.feed_access import open_feed_access
from trailhouse.warehouse.jobs import list_stored_jobs


class LocalFeedClient(FeedClient):
    """A client that opens the warehouse for each call, and holds no connection between calls."""

    def __init__(self, config: Config, project_directory: Path) -> None:
        self._config = config
        self._project_directory = project_directory

    def consumers(self, consumer: str | None = None) -> Rows:
        """Return the position and the number of pending requests, for each consumer and job."""
        with self._open_existing(write=False) as access:
            caller = self._resolve_consumer(access.warehouse, consumer)
            return consumer_status.query_positions(access.warehouse, caller.name if caller else None)

    @override
    def _list_requests(
        self, job: str | None, consumer: str | None, request_range: RequestRange, limit: int | None
    ) -> Rows:
        with self._open_existing(write=False) as access:
            warehouse = access.warehouse
            caller = self._resolve_consumer(warehouse, consumer)
            if job is None:
                jobs = self._list_accessible_jobs(warehouse, caller)
            else:
                self._require_job_access(warehouse, caller, job)
                jobs = [job]
            caller_name = caller.name if caller else None
            conditions = []
            for job_name in jobs:
                min_sid, max_sid = pull_executor.resolve_request_bounds(warehouse, job_name, caller_name, request_range)
                conditions.append(f"(job = {quote_literal(job_name)} AND audit_sid BETWEEN {min_sid} AND {max_sid})")
            return warehouse.stream_query(f"""
                SELECT {quote_identifiers(REQUESTS_SCHEMA.names)} FROM {warehouse.names.feed_requests}
                WHERE {" OR ".join(conditions) or "false"} ORDER BY audit_sid, job {build_limit_clause(limit)}
            """)

    @override
    def _pull_rows(self, job: str, consumer: str | None, request: PullRequest) -> Pulled:
        results: list[Rows] = []
        with self._open_for_pull(consumer) as access:

            def collect_rows(query: str) -> int:
                results.append(access.warehouse.stream_query(query))
                return len(results[0])

            caller_name = self._authorize_caller(access.warehouse, consumer, job)
            delta = pull_executor.execute_pull(access, job, caller_name, request, collect_rows)
        return Pulled(results[0], delta)

    @override
    def _pull_parquet(self, job: str, consumer: str | None, request: PullRequest, path: Path) -> Delta:
        with self._open_for_pull(consumer) as access:
            caller_name = self._authorize_caller(access.warehouse, consumer, job)
            write_rows = partial(access.write_parquet, path=path)
            return pull_executor.execute_pull(access, job, caller_name, request, write_rows)

    @override
    def _acknowledge_request(
        self, job: str, consumer: str | None, through: int, failed: bool, message: str | None
    ) -> int | None:
        with self._open_existing(write=True) as access:
            caller_name = self._authorize_caller(access.warehouse, consumer, job)
            assert caller_name is not None
            return acknowledgment.acknowledge_request(access.warehouse, caller_name, job, through, failed, message)

    def _resolve_consumer(self, warehouse: Warehouse, name: str | None) -> Consumer | None:
        """Return the consumer on whose behalf a call is made, or None for the operator."""
        return None if name is None else consumers.get_consumer_by_name(warehouse, name)

    def _authorize_caller(self, warehouse: Warehouse, name: str | None, job: str) -> str | None:
        """Check that the consumer `name` may access `job`, and return its stored name, or None for the operator."""
        caller = self._resolve_consumer(warehouse, name)
        self._require_job_access(warehouse, caller, job)
        return caller.name if caller else None

    def _require_job_access(self, warehouse: Warehouse, caller: Consumer | None, job: str) -> None:
        if caller:
            caller.require_subscription(job)
        else:
            require_job(job, self._list_accessible_jobs(warehouse, None))

    def _list_accessible_jobs(self, warehouse: Warehouse, caller: Consumer | None) -> Collection[str]:
        return caller.jobs if caller else list_stored_jobs(warehouse) | set(self._config.jobs)

    def _open_for_pull(self, consumer: str | None) -> AbstractContextManager[FeedAccess]:
        # A pull without a consumer is not recorded, so it needs no write access.
        return self._open_existing(write=consumer is not None)

    @contextmanager
    def _open_existing(self, *, write: bool) -> Iterator[FeedAccess]:
        """Open an existing warehouse. A mistyped path must not create an empty one."""
        path = get_warehouse_file(self._config, self._project_directory)
        if path and not path.exists():
            raise self._build_no_warehouse_error()
        with open_feed_access(self._config, self._project_directory, write=write) as access:
            if not migrations.is_initialized(access.warehouse):
                raise self._build_no_warehouse_error()
            if not write:
                access.warehouse.use_read_committed()
            yield access

    def _build_no_warehouse_error(self) -> UsageError:
        return NothingLoaded()


class TokenFeedClient(LocalFeedClient):
    """A client for the holder of one token. Every call looks the token up, so revoking it takes effect immediately."""

    def __init__(self, config: Config, project_directory: Path, token: str) -> None:
        if not consumers.TOKEN_PATTERN.fullmatch(token):
            raise UnknownToken
        super().__init__(config, project_directory)
        self._token = token

    @override
    def _resolve_consumer(self, warehouse: Warehouse, name: str | None) -> Consumer:
        consumer = consumers.get_consumer_by_token(warehouse, self._token)
        if name is not None and name.lower() != consumer.name:
            raise Forbidden(f"This token belongs to {consumer.name}, and is not valid for another consumer.")
        return consumer

    @override
    def _open_for_pull(self, consumer: str | None) -> AbstractContextManager[FeedAccess]:
        return self._open_existing(write=True)

    @override
    def _build_no_warehouse_error(self) -> UsageError:
        return UnknownToken()


class Feed(LocalFeedClient):
    """The operator's client, which also manages consumers. Its methods match the commands of the same names."""

    def add_consumer(self, name: str, jobs: Sequence[str]) -> str:
        """Register a consumer of `jobs`, which need not have run yet. Return its token, which cannot be read again."""
        with open_feed_access(self._config, self._project_directory, write=True) as access:
            job_names = self._prepare_jobs(access.warehouse, jobs)
            with _lock_consumers(access.warehouse):
                consumer = consumers.create_consumer(access.warehouse, name)
                consumers.set_consumer_jobs(access, consumer, job_names)
                return consumers.issue_token(access.warehouse, consumer)

    def set_jobs(self, name: str, jobs: Sequence[str]) -> None:
        """Replace the jobs of the consumer `name`, and update the privileges of its role."""
        with self._open_existing(write=True) as access:
            job_names = self._prepare_jobs(access.warehouse, jobs)
        with self._edit_consumer(name) as (access, consumer):
            consumers.set_consumer_jobs(access, consumer, job_names)

    def new_token(self, name: str) -> str:
        """Return a new token for the consumer `name`, which replaces its previous one."""
        with self._edit_consumer(name) as (access, consumer):
            return consumers.issue_token(access.warehouse, consumer)

    def grant(self, name: str, role: str | None = None) -> None:
        """Let the database role `role`, by default `name`, act as the consumer `name` in SQL."""
        with self._edit_consumer(name) as (access, consumer):
            consumers.set_consumer_role(access, consumer, role or consumer.name)

    def revoke(self, name: str) -> None:
        """Revoke the token of the consumer `name` and the privileges of its role. Its positions are kept."""
        with self._edit_consumer(name) as (access, consumer):
            consumers.revoke_access(access, consumer)

    def remove_consumer(self, name: str) -> None:
        with self._edit_consumer(name) as (access, consumer):
            consumers.delete_consumer(access, consumer)

    def get_latest_request_ids(self) -> dict[str, int]:
        """Return the id of each job's latest request."""
        try:
            with self._open_existing(write=False) as access:
                query = f"SELECT job, max(audit_sid) FROM {access.warehouse.names.feed_requests} GROUP BY job"
                return dict(access.warehouse.fetch_all(query))
        except NothingLoaded:
            return {}

    def create_token_client(self, token: str) -> TokenFeedClient:
        return TokenFeedClient(self._config, self._project_directory, token)

    @override
    def _resolve_ack_consumer(self, consumer: str | None) -> str:
        if consumer is None:
            raise UsageError("Specify the consumer whose position to advance, with --consumer.")
        return consumer

    def _prepare_jobs(self, warehouse: Warehouse, jobs: Sequence[str]) -> list[str]:
        """Validate `jobs`, index their tables for pulls, and return their normalized names."""
        if isinstance(jobs, str):
            jobs = [jobs]
        job_names = sorted({job.lower() for job in jobs})
        if not job_names:
            raise UsageError("Specify at least one job, with --jobs.")
        for job in job_names:
            self._require_job_access(warehouse, None, job)
            with warehouse.acquire_lock(f"job {job}"):
                if warehouse.get_job_table_schema(job, "past") is not None and warehouse.get_schema(job) is not None:
                    feed_requests.index_changes(warehouse, job)
        return job_names

    @contextmanager
    def _edit_consumer(self, name: str) -> Iterator[tuple[FeedAccess, Consumer]]:
        with self._open_existing(write=True) as access, _lock_consumers(access.warehouse):
            yield access, consumers.get_consumer_by_name(access.warehouse, name)


@contextmanager
def _lock_consumers(warehouse: Warehouse) -> Iterator[None]:
    """Run the block in a transaction that excludes all other changes to consumers."""
    with warehouse.acquire_lock("the feed's consumers"), warehouse.transaction():
        yield
