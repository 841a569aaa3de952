"""Conversion of errors to HTTP responses. The details of an internal error are logged, and not sent to the client."""

import logging
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from trailhouse.core.errors import BusyError, wrap_unexpected_error
from trailhouse.feed import http_protocol

logger = logging.getLogger(__name__)

_STATUS_DESCRIPTIONS = {
    400: "A parameter is wrong.",
    401: "The token is missing, wrong or revoked.",
    403: "The job or the consumer is not the token's.",
    404: "There is no such path.",
    410: "A request has expired. Pull a snapshot.",
    413: "The body is too large.",
    429: "The token has too many requests open.",
    503: "The warehouse is busy or unavailable. Try again after `Retry-After` seconds.",
}
_HEADERS_BY_STATUS = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "2"}}


# The body of an error response. The class's name is published in the OpenAPI document.
class Refusal(BaseModel):
    detail: str


class UnexpectedErrorMiddleware:
    """Log an unhandled exception and respond with status 500. Otherwise uvicorn would log its unredacted traceback."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response_started = False

        async def send_message(message: Message) -> None:
            nonlocal response_started
            response_started = True
            await send(message)

        try:
            await self._app(scope, receive, send_message)
        except ClientDisconnect:
            logger.debug("The client disconnected before the response was complete.")
        except Exception as error:
            logger.error("%s", wrap_unexpected_error(error))
            if not response_started:  # Otherwise uvicorn closes the connection, as the response is incomplete.
                response = JSONResponse({"detail": "Internal server error. See the server's log."}, 500)
                await response(scope, receive, send)


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return the OpenAPI responses for the error `statuses`."""
    descriptions: dict[int | str, str] = {status: _STATUS_DESCRIPTIONS[status] for status in statuses}
    # A default response suppresses FastAPI's own entry for 422, which is never sent.
    descriptions["default"] = "Any other refusal."
    return {status: {"model": Refusal, "description": description} for status, description in descriptions.items()}


async def handle_error(_: Request, error: Exception) -> JSONResponse:
    """Return the JSON response for a TrailhouseError, a RequestValidationError or an OSError."""
    status = _get_status_code(error)
    if isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        detail = f"{location}: {first_error['msg']}. See /openapi.json."
    elif isinstance(error, BusyError):
        detail = "The warehouse is busy. Try again in a moment."
    elif status == 503:
        logger.error("%s", error)
        detail = "The warehouse is unavailable. Try again, or ask the server's operator to check its log."
    else:
        detail = str(error)
    # The message may quote a lone surrogate from the request, which UTF-8 cannot encode.
    detail = detail.encode(errors="replace").decode()
    return JSONResponse({"detail": detail}, status, _HEADERS_BY_STATUS.get(status))


def _get_status_code(error: Exception) -> int:
    if isinstance(error, RequestValidationError):
        return 400
    for status, error_type in http_protocol.ERRORS_BY_STATUS.items():
        if isinstance(error, error_type):
            return status
    return 503
