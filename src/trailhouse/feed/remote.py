"""The HTTP client of the feed, for a consumer that has a token."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import IO, Any, override
from urllib.parse import SplitResult, quote, urlsplit
lazy import ssl

import pyarrow as pa
lazy import httpx

from trailhouse.core.errors import BusyError, TrailhouseError, UsageError
from trailhouse.core.rows import Rows
from trailhouse.feed import http_protocol
from trailhouse.feed.client import FeedClient
from trailhouse.feed.consumers import TOKEN_PATTERN
from trailhouse.feed.errors import UnknownToken
from trailhouse.feed.model import Delta, Pulled, PullRequest, RequestRange

# The server builds the entire response before it sends the first byte.
_TIMEOUT_SECONDS = 900
_MAX_ERROR_BODY_BYTES = 1 << 20
_ERRORS_BY_STATUS = http_protocol.ERRORS_BY_STATUS | {429: BusyError}


class Server(FeedClient):
    """A client of `trailhouse serve`. It sends `token` only to `url`: it follows no redirect, and uses no proxy."""

    def __init__(self, url: str, token: str) -> None:
        if not TOKEN_PATTERN.fullmatch(token):
            raise UnknownToken
        parts = _parse_server_url(url)
        self._base_url = f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}/feed"
        self._label = f"Server {parts.netloc}"
        self._token = token

    @override
    def _list_requests(
        self, job: str | None, consumer: str | None, request_range: RequestRange, limit: int | None
    ) -> Rows:
        parameters = {"job": job, "consumer": consumer, "limit": limit, **request_range.model_dump()}
        with self._translate_errors():
            rows, _ = self._download_rows("requests", parameters)
        return rows

    @override
    def _pull_rows(self, job: str, consumer: str | None, request: PullRequest) -> Pulled:
        parameters = {"consumer": consumer, **request.model_dump()}
        with self._translate_errors():
            rows, headers = self._download_rows(_format_job_path(job, "pull"), parameters)
            return Pulled(rows, http_protocol.parse_delta_headers(job, headers))

    @override
    def _pull_parquet(self, job: str, consumer: str | None, request: PullRequest, path: Path) -> Delta:
        parameters = {"consumer": consumer, **request.model_dump(), "format": "parquet"}
        with path.open("wb") as file, self._translate_errors():
            headers = self._download_body(_format_job_path(job, "pull"), parameters, file)
            return http_protocol.parse_delta_headers(job, headers)

    @override
    def _acknowledge_request(
        self, job: str, consumer: str | None, through: int, failed: bool, message: str | None
    ) -> int | None:
        body = json.dumps({"through": through, "failed": failed, "message": message})
        with (
            self._translate_errors(),
            self._send_request(_format_job_path(job, "ack"), {"consumer": consumer}, body) as response,
        ):
            position: int | None = json.loads(response.read())["position"]
            return position

    def _download_rows(self, path: str, parameters: Mapping[str, Any]) -> tuple[Rows, Mapping[str, str]]:
        with tempfile.TemporaryFile() as file:
            headers = self._download_body(path, {**parameters, "format": "arrow"}, file)
            reader = pa.ipc.open_file(file)
            return Rows(reader.schema, map(reader.get_batch, range(reader.num_record_batches))), headers

    def _download_body(self, path: str, parameters: Mapping[str, Any], file: IO[bytes]) -> Mapping[str, str]:
        """Write the body of the response to `file`, and return its headers."""
        with self._send_request(path, parameters) as response:
            try:
                file.writelines(response.iter_bytes())
            except httpx.RemoteProtocolError:
                raise TrailhouseError(
                    f"{self._label}: the download was incomplete, so it was discarded. Pull again."
                ) from None
            return response.headers

    @contextmanager
    def _send_request(
        self, path: str, parameters: Mapping[str, Any], json_body: str | None = None
    ) -> Iterator[httpx.Response]:
        """Yield the unread, successful response to a GET request, or to a POST request if there is a `json_body`."""
        method = "GET" if json_body is None else "POST"
        query = {name.rstrip("_"): value for name, value in parameters.items() if value is not None}
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Content-Type": "application/json",
            "Accept-Encoding": "identity",
        }
        url = f"{self._base_url}/{path}"
        client = httpx.Client(
            verify=self._ssl_context, timeout=_TIMEOUT_SECONDS, trust_env=False, follow_redirects=False
        )
        with client, client.stream(method, url, params=query, headers=headers, content=json_body) as response:
            if response.status_code != httpx.codes.OK:
                raise self._build_status_error(response)
            yield response

    @cached_property
    def _ssl_context(self) -> ssl.SSLContext:
        """A context that trusts the system's certificates and SSL_CERT_FILE. httpx's default trusts only certifi's."""
        return ssl.create_default_context()

    def _build_status_error(self, response: httpx.Response) -> TrailhouseError:
        detail = f"it responded with {response.status_code} {response.reason_phrase}. Check its URL."
        body = next(response.iter_bytes(_MAX_ERROR_BODY_BYTES), b"")
        with suppress(ValueError, KeyError, TypeError):
            detail = json.loads(body)["detail"]
        error_class = _ERRORS_BY_STATUS.get(response.status_code, TrailhouseError)
        return error_class(f"{self._label}: {detail}")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except (OSError, httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise TrailhouseError(f"{self._label}: {cause}. Check its URL and that it is up, then try again.") from None
        except ValueError, KeyError:
            raise TrailhouseError(
                f"{self._label} sent a response that is not from trailhouse serve. Check its URL."
            ) from None


def _parse_server_url(url: str) -> SplitResult:
    # `urlsplit` raises ValueError for a malformed host, and `port` does so for a malformed port.
    with suppress(ValueError):
        parts = urlsplit(url)
        has_valid_address = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if has_valid_address and "@" not in parts.netloc and not parts.query:
            return parts
    raise UsageError("Write the server's URL as https://host:port, with no user, password or query.")


def _format_job_path(job: str, operation: str) -> str:
    return f"{quote(job, safe='')}/{operation}"
