"""The handling that all pages share: authentication, security headers and error pages."""

import logging
from collections.abc import Callable, Coroutine
from typing import Any, override

from fastapi import APIRouter, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, model_validator
from starlette.exceptions import HTTPException

from trailhouse.core.errors import BusyError, NothingLoaded, TrailhouseError, UsageError
from trailhouse.web.console.rendering import render_page
from trailhouse.web.console.state import get_console_state
from trailhouse.web.queries.common import NotFoundError

logger = logging.getLogger(__name__)

_SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_RETRY_HEADERS = {"Retry-After": "3", "Refresh": "3"}
_ERROR_TITLES = {400: "Invalid request", 403: "Forbidden", 404: "Not found", 503: "The warehouse is unavailable"}

type _RouteHandler = Callable[[Request], Coroutine[Any, Any, Response]]


class PageQuery(BaseModel):
    """The base class for a page's query parameters."""

    page: int = 1

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_values(cls, parameters: dict[str, object]) -> dict[str, object]:
        """Treat an empty parameter as absent, since a form also submits its empty fields."""
        return {name: value for name, value in parameters.items() if value != ""}


def get_cookie_name(request: Request) -> str:
    """Return the session cookie's name. It includes the port, since browsers share cookies between a host's ports."""
    _, port = request.scope["server"]
    return f"trailhouse-{port}"


def get_session_id(request: Request) -> str | None:
    """Return the session id from the request's cookie, or None if it is missing or invalid."""
    session_id = request.cookies.get(get_cookie_name(request), "")
    return session_id if get_console_state(request).access.sessions.is_valid(session_id) else None


class PublicRoute(APIRoute):
    """A console route that requires no session."""

    requires_session = False

    @override
    def get_route_handler(self) -> _RouteHandler:
        handler = super().get_route_handler()

        async def handle_request(request: Request) -> Response:
            request.state.is_signed_in = get_session_id(request) is not None
            if self.requires_session and not request.state.is_signed_in:
                response = render_page(request, "login", 401)
            elif request.method == "POST" and request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
                response = _render_error(request, 403, "The form was not submitted from a page of this console.")
            else:
                response = await _call_with_error_pages(handler, request)
            response.headers.update(_SECURITY_HEADERS)
            return response

        return handle_request


class AuthenticatedRoute(PublicRoute):
    """A console route that responds with the sign-in page unless the request has a valid session."""

    requires_session = True


def create_router(route_class: type[PublicRoute] = AuthenticatedRoute, max_body_size: int | None = None) -> APIRouter:
    return APIRouter(route_class=route_class, include_in_schema=False, max_body_size=max_body_size)


async def handle_not_found(request: Request, error: Exception) -> Response:
    """Respond with an error page if the client accepts HTML, and otherwise with JSON, as the feed does."""
    assert isinstance(error, HTTPException)
    if "text/html" not in request.headers.get("Accept", ""):
        return await http_exception_handler(request, error)
    request.state.is_signed_in = get_session_id(request) is not None
    response = _render_error(request, 404, "There is no such page.")
    response.headers.update(_SECURITY_HEADERS)
    return response


async def _call_with_error_pages(handler: _RouteHandler, request: Request) -> Response:
    try:
        return await handler(request)
    except NothingLoaded:
        return render_page(request, "empty_warehouse")
    except NotFoundError as error:
        return _render_error(request, 404, str(error))
    except RequestValidationError as error:
        first_error = error.errors()[0]
        return _render_error(request, 400, f"{first_error['loc'][-1]}: {first_error['msg']}.")
    except UsageError as error:
        return _render_error(request, 400, str(error))
    except BusyError:
        response = render_page(request, "busy", 503)
        response.headers.update(_RETRY_HEADERS)
        return response
    except (TrailhouseError, OSError) as error:
        logger.error("%s", error)
        return _render_error(request, 503, str(error))


def _render_error(request: Request, status_code: int, message: str) -> Response:
    return render_page(request, "error", status_code, title=_ERROR_TITLES[status_code], message=message)
