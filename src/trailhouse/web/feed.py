"""The feed's HTTP endpoints.

The OpenAPI document publishes the endpoints' docstrings, the field descriptions and the names of the body models.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from trailhouse.config import Config
from trailhouse.config.values import NO_LIMIT
from trailhouse.core.rows import Rows
from trailhouse.feed import Feed, UnknownToken, file_output, http_protocol
from trailhouse.feed.local import TokenFeedClient
from trailhouse.feed.model import AuditSid, PullMode
from trailhouse.warehouse.feed_requests import MAX_MESSAGE_LENGTH
from trailhouse.web.downloads import MEDIA_TYPES, DownloadDependency, OutputFormat
from trailhouse.web.error_responses import describe_errors
from trailhouse.web.workers import POLL_INTERVAL_SECONDS, StatusPoller, WorkerPool

MAX_WAIT_SECONDS = 300
TOKEN_CONCURRENCY_LIMIT = 32

_PULL_HEADER_DESCRIPTIONS = {
    http_protocol.THROUGH_HEADER: "The request to acknowledge. It is absent if there was none to pull.",
    http_protocol.LOADED_AT_HEADER: "When that request was loaded, in UTC.",
    http_protocol.ROWS_HEADER: "The number of rows.",
    http_protocol.KEY_HEADER: "The columns that identify a row, as a JSON array.",
}

_bearer_scheme = HTTPBearer(description="The token that `trailhouse feed add-consumer` printed.", auto_error=False)


@dataclass
class FeedState:
    """The state that the feed's endpoints share, stored as `app.state.feed`."""

    project_directory: Path
    workers: WorkerPool
    poller: StatusPoller
    open_requests_by_token: Counter[str] = field(default_factory=Counter)


class TokenSession:
    """The feed access of one HTTP request. Its token is not verified until `run_with_client` uses it."""

    def __init__(self, state: FeedState, token: str) -> None:
        self.state = state
        self._token = token

    async def run_with_client[T](self, function: Callable[[TokenFeedClient], T]) -> T:
        """Call `function` on a worker thread, with a client that has the token's permissions."""

        def call_function(config: Config) -> T:
            return function(Feed(config, self.state.project_directory).create_token_client(self._token))

        return await self.state.workers.run_in_thread(call_function)


async def _open_token_session(
    request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer_scheme)]
) -> AsyncIterator[TokenSession]:
    if credentials is None:
        raise UnknownToken("Send the consumer's token in a header, as Authorization: Bearer TOKEN.")
    state: FeedState = request.app.state.feed
    token = credentials.credentials
    if state.open_requests_by_token[token] >= TOKEN_CONCURRENCY_LIMIT:
        detail = f"This token already has {TOKEN_CONCURRENCY_LIMIT} open requests. Wait for one to finish."
        raise HTTPException(429, detail, {"Retry-After": "1"})
    state.open_requests_by_token[token] += 1
    try:
        yield TokenSession(state, token)
    finally:
        # Counter subtraction removes a key whose count reaches zero, so invalid tokens do not accumulate.
        state.open_requests_by_token -= Counter([token])


_SessionDependency = Annotated[TokenSession, Depends(_open_token_session)]


class _StrictModel(BaseModel):
    """A model that rejects unknown fields, since ignoring a misspelled parameter would silently change the result."""

    model_config = ConfigDict(extra="forbid")


class ConsumerQuery(_StrictModel):
    consumer: str | None = Field(None, description="If given, it must be the token's own.")


class _RangeQuery(ConsumerQuery):
    from_: AuditSid | None = Field(None, alias="from", description="The first request. By default, after the position.")
    through: AuditSid | None = Field(None, description="The last request. By default, the newest.")


class RequestsQuery(_RangeQuery):
    job: str | None = Field(None, description="Only this job's.")
    limit: int | None = Field(None, ge=0, le=NO_LIMIT, description="Only the first so many.")
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS, description="If there is none, wait this many seconds for one.")
    format: OutputFormat = "json"


class PullQuery(_RangeQuery):
    mode: PullMode = Field("all", description="With before images, without, or one net row per key.")
    signed: list[str] = Field([], max_length=1600, description="Columns to negate in X and R rows.")
    snapshot: bool = Field(False, description="Give the current rows, in place of the changes.")
    by_row_id: bool = Field(False, description="Know rows by `_row_id`, as if the job had no key.")
    format: OutputFormat = "csv"


class Ack(_StrictModel):
    through: AuditSid = Field(strict=True, description="A published request of the job.")
    failed: bool = Field(False, strict=True, description="Report a failure, and leave the position.")
    message: str | None = Field(None, max_length=MAX_MESSAGE_LENGTH)


class Position(BaseModel):
    job: str
    position: int | None = Field(description="The highest request that has been acknowledged.")


class Standing(Position):
    consumer: str
    pending: int = Field(description="How many requests come after the position.")


def _describe_download(description: str, header_descriptions: Mapping[str, str]) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI response for rows in any output format."""
    headers = {name: {"description": text, "schema": {"type": "string"}} for name, text in header_descriptions.items()}
    content: dict[str, object] = {media_type: {} for media_type in MEDIA_TYPES.values()}
    return {200: {"description": description, "content": content, "headers": headers}}


router = APIRouter(prefix="/feed", tags=["feed"], responses=describe_errors(400, 401, 403, 404, 429, 503))


@router.get("/consumers", operation_id="consumers", summary="Consumers")
async def list_positions(session: _SessionDependency) -> list[Standing]:
    """The token's consumer: its jobs, and its position in each."""
    rows = await session.run_with_client(lambda client: client.consumers())
    return [Standing.model_validate(row) for row in rows]


@router.get(
    "/requests",
    operation_id="requests",
    summary="Requests",
    response_class=Response,
    responses=_describe_download(
        "Rows of `audit_sid`, `job`, `loaded_at`, `status`, `inserted`, `updated` and `deleted`.", {}
    ),
)
async def list_requests(
    query: Annotated[RequestsQuery, Query()],
    request: Request,
    session: _SessionDependency,
    download: DownloadDependency,
) -> Response:
    """The requests that the consumer has yet to acknowledge. With `wait`, this is a long poll."""

    def query_requests(client: TokenFeedClient) -> Rows:
        return client.requests(**query.model_dump(exclude={"wait", "format"}))

    deadline = time.monotonic() + query.wait
    last_version = None
    rows = await session.run_with_client(query_requests)
    while not rows:
        remaining_seconds = deadline - time.monotonic()
        if remaining_seconds <= 0 or await request.is_disconnected():
            break
        await asyncio.sleep(min(POLL_INTERVAL_SECONDS / 2, remaining_seconds))
        if request.app.state.is_stopping:
            break
        version = session.state.poller.get_feed_version(query.job)
        if version != last_version:
            last_version = version
            rows = await session.run_with_client(query_requests)
    await asyncio.to_thread(file_output.write_pull_file, rows, download.create_path(query.format))
    return download.create_response({})


@router.get(
    "/{job}/pull",
    operation_id="pull",
    summary="Pull",
    response_class=Response,
    responses=_describe_download("The changes, in order.", _PULL_HEADER_DESCRIPTIONS) | describe_errors(410),
)
async def pull_changes(
    job: str, query: Annotated[PullQuery, Query()], session: _SessionDependency, download: DownloadDependency
) -> Response:
    """The changes that the consumer has not acknowledged. The pull is recorded, and moves no position."""
    options = query.model_dump(exclude={"format"})
    options["signed"] = [name for names in query.signed for name in names.split(",") if name]
    delta = await session.run_with_client(
        lambda client: client.pull_to(download.create_path(query.format), job, **options)
    )
    return download.create_response(http_protocol.build_delta_headers(delta))


@router.post("/{job}/ack", operation_id="ack", summary="Ack", responses=describe_errors(413))
async def acknowledge_request(
    job: str, body: Ack, query: Annotated[ConsumerQuery, Query()], session: _SessionDependency
) -> Position:
    """Move the consumer's position up to a request, or report a failure."""
    position = await session.run_with_client(lambda client: client.ack(job, query.consumer, **body.model_dump()))
    return Position(job=job.lower(), position=position)
