"""The FastAPI application."""

from collections.abc import Callable

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from trailhouse.core.errors import TrailhouseError
from trailhouse.project import Project
from trailhouse.version import __version__
from trailhouse.web import feed
from trailhouse.web.console.access import AccessControl
from trailhouse.web.console.installation import install_console
from trailhouse.web.error_responses import UnexpectedErrorMiddleware, handle_error
from trailhouse.web.workers import StatusPoller, WarehouseStatus, WorkerPool

MAX_BODY_BYTES = 32 << 10


class Health(BaseModel):
    status: WarehouseStatus


def create_app(project: Project, access: AccessControl, print_login_link: Callable[[], object]) -> FastAPI:
    """Create the application. `print_login_link` shows a new sign-in link to the server's operator."""
    app = FastAPI(
        title="Trailhouse",
        summary="Each job's changes, as numbered requests to pull and acknowledge.",
        version=__version__,
        # FastAPI's documentation pages would load their scripts from the internet.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys([TrailhouseError, RequestValidationError, OSError], handle_error),
    )
    poller = StatusPoller(project.config, project.directory)
    app.state.feed = feed.FeedState(project.directory, WorkerPool(project.config), poller)
    app.state.is_stopping = False
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(UnexpectedErrorMiddleware)
    app.include_router(feed.router)
    install_console(app, project, access, print_login_link)

    @app.get("/health", operation_id="health", summary="Health", responses={503: {"model": Health}})
    async def get_health(response: Response) -> Health:
        """Whether the warehouse answers. One that a load holds is `busy`, which is healthy. This needs no token."""
        status = await poller.get_status()
        response.status_code = 503 if status == "unavailable" else 200
        return Health(status=status)

    return app
