"""A consumer's operations, which are the same for a local warehouse and for a server."""

from abc import ABC, abstractmethod
from os import PathLike
from pathlib import Path
from typing import Unpack

from trailhouse.config.project_file import validate_settings
from trailhouse.core.rows import Rows
from trailhouse.feed import file_output
from trailhouse.feed.model import Delta, Pulled, PullOptions, PullRequest, RequestRange
lazy from trailhouse.feed.replication import replicate_table


class FeedClient(ABC):
    def requests(
        self,
        job: str | None = None,
        *,
        consumer: str | None = None,
        from_: int | None = None,
        through: int | None = None,
        limit: int | None = None,
    ) -> Rows:
        """Return the first `limit` requests, or all. With `consumer` and no `from_`, start after its position."""
        request_range = validate_settings(RequestRange, {"from_": from_, "through": through})
        return self._list_requests(job and job.lower(), consumer, request_range, limit)

    def pull(self, job: str, consumer: str | None = None, **options: Unpack[PullOptions]) -> Pulled:
        """Return the changes that `consumer` has not acknowledged, or those of the requests `from_` to `through`.

        The pull is recorded, but moves no position. Without a consumer, it starts at the first request and is not
        recorded.
        """
        return self._pull_rows(job.lower(), consumer, validate_settings(PullRequest, options))

    def pull_to(
        self, out: str | PathLike[str], job: str, consumer: str | None = None, **options: Unpack[PullOptions]
    ) -> Delta:
        """Pull to the file `out`, whose extension selects the format: arrow, csv, json, jsonl, parquet or xlsx."""
        request = validate_settings(PullRequest, options)
        with file_output.stage_output_file(Path(out)) as temporary_path:
            if temporary_path.suffix == file_output.PARQUET_SUFFIX:
                return self._pull_parquet(job.lower(), consumer, request, temporary_path)
            pulled = self._pull_rows(job.lower(), consumer, request)
            file_output.write_pull_file(pulled, temporary_path)
            return pulled.delta

    def pull_into(
        self,
        url: str,
        job: str,
        consumer: str | None = None,
        *,
        table: str | None = None,
        through: int | None = None,
        snapshot: bool = False,
    ) -> Delta:
        """Bring `table` at `url` up to date, then acknowledge. With `snapshot`, replace all of its rows."""
        consumer = self._resolve_ack_consumer(consumer)
        return replicate_table(self, url, job.lower(), consumer, table=table or job, through=through, snapshot=snapshot)

    def ack(
        self, job: str, consumer: str | None = None, *, through: int, failed: bool = False, message: str | None = None
    ) -> int | None:
        """Advance the position of `consumer` to `through`, or report that it `failed` there. Return the position."""
        validate_settings(RequestRange, {"through": through})
        return self._acknowledge_request(job.lower(), self._resolve_ack_consumer(consumer), through, failed, message)

    def _resolve_ack_consumer(self, consumer: str | None) -> str | None:
        """Return the consumer for a call that acknowledges. None is valid if a token identifies the consumer."""
        return consumer

    @abstractmethod
    def _list_requests(
        self, job: str | None, consumer: str | None, request_range: RequestRange, limit: int | None
    ) -> Rows: ...

    @abstractmethod
    def _pull_rows(self, job: str, consumer: str | None, request: PullRequest) -> Pulled: ...

    @abstractmethod
    def _pull_parquet(self, job: str, consumer: str | None, request: PullRequest, path: Path) -> Delta: ...

    @abstractmethod
    def _acknowledge_request(
        self, job: str, consumer: str | None, through: int, failed: bool, message: str | None
    ) -> int | None: ...
