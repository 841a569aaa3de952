"""The HTTP server that runs the application."""

import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import override

import uvicorn

from trailhouse.core.errors import BusyError, TrailhouseError, UsageError
from trailhouse.feed import Feed
from trailhouse.project import Project
from trailhouse.web.app import create_app
from trailhouse.web.console.access import AccessControl

MAX_CONNECTIONS = 1000
_SHUTDOWN_TIMEOUT_SECONDS = 10


class Service(uvicorn.Server):
    """A server that listens from its construction, and handles requests in `run` until `stop` or a signal.

    A `port` of 0 selects a free port. `show_link` is called with a new sign-in link when the sign-in page requests one.

    Attributes:
        url: The server's base URL.
        is_exposed: Whether the server accepts unencrypted connections from other machines.
    """

    def __init__(
        self,
        project: Project,
        host: str = "127.0.0.1",
        port: int = 8642,
        certificate: Path | None = None,
        key: Path | None = None,
        show_link: Callable[[str], object] = lambda _: None,
    ) -> None:
        if key and not certificate:
            raise UsageError("--key requires a certificate. Pass it with --certificate.")
        _check_warehouse_connection(project)
        self._access = AccessControl()
        self._app = create_app(project, self._access, lambda: show_link(self.create_login_link()))
        config = uvicorn.Config(
            self._app,
            ssl_certfile=certificate,
            ssl_keyfile=key,
            limit_concurrency=MAX_CONNECTIONS,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
            # A URL may contain a sign-in code, a record's key or a misplaced token. `feed_fetches` records pulls.
            access_log=False,
            log_config=None,
            server_header=False,
            lifespan="off",
            ws="none",
        )
        try:
            config.load()
        except OSError as error:
            raise UsageError(
                f"Cannot use the certificate {certificate} and its key: {error}. Both must be in PEM format."
            ) from None
        super().__init__(config)
        self._socket = _create_listener(host, port)
        bound_host, bound_port = self._socket.getsockname()[:2]
        bound_address = ipaddress.ip_address(bound_host)
        # A browser cannot open the wildcard address, and a certificate is issued for a host name.
        url_host = socket.gethostname() if bound_address.is_unspecified else host
        if ":" in url_host:
            url_host = f"[{url_host}]"
        scheme = "https" if certificate else "http"
        self.url = f"{scheme}://{url_host}:{bound_port}"
        self.is_exposed = not certificate and not bound_address.is_loopback

    def create_login_link(self) -> str:
        """Return a single-use link that signs a browser in to the console."""
        return f"{self.url}/login?code={self._access.codes.issue_secret()}"

    @override
    def run(self, sockets: list[socket.socket] | None = None) -> None:
        with self._socket:
            super().run([self._socket])

    def stop(self) -> None:
        self.should_exit = True

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._app.state.is_stopping = True  # Long polls then respond before the shutdown timeout aborts them.
        await super().shutdown(sockets)


def _check_warehouse_connection(project: Project) -> None:
    """Connect once, so that an invalid URL or password fails at startup rather than at a consumer's first request."""
    config = project.config.model_copy(update={"lock_timeout": timedelta()})
    with suppress(BusyError):
        Feed(config, project.directory).get_latest_request_ids()


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        family, _, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=MAX_CONNECTIONS)
    except (OSError, UnicodeError) as error:
        raise TrailhouseError(f"Cannot listen on {host}, port {port}: {error}. Change --host or --port.") from None
    # asyncio sets TCP_NODELAY only on a socket whose protocol is explicit.
    return socket.socket(family, socket.SOCK_STREAM, protocol, listener.detach())
