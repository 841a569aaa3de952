"""The Decode page, which parses one Siebel log without using the warehouse."""

from urllib.parse import parse_qs

from fastapi import Request, Response
from starlette.background import BackgroundTask

from trailhouse.core.errors import UsageError
from trailhouse.web.console.rendering import build_url, render_page
from trailhouse.web.console.routing import create_router
from trailhouse.web.console.state import get_console_state
from trailhouse.web.queries.pasted_log import DecodeFailure, decode_pasted_log

MAX_CHARACTERS = 200_000
MAX_FIELDS = 1000
_MAX_PERMALINK_LENGTH = 8000

# Form encoding takes up to 12 bytes per character.
router = create_router(max_body_size=16 * MAX_CHARACTERS)


@router.get("/decode")
async def show_decoder(request: Request, log: str = "") -> Response:
    if log.strip():
        return await _render_result(request, log)
    response = render_page(request, "decode", log="")
    # Load the decoder while the user pastes a log.
    response.background = BackgroundTask(decode_pasted_log, "")
    return response


@router.post("/decode")
async def submit_log(request: Request) -> Response:
    body = await request.body()
    form = parse_qs(body.decode(errors="replace"))
    return await show_decoder(request, form.get("log", [""])[0])


async def _render_result(request: Request, log: str) -> Response:
    if len(log) > MAX_CHARACTERS:
        raise UsageError(f"This page takes a log of up to {MAX_CHARACTERS:,} characters. Use trailhouse decode FILE.")
    result = await get_console_state(request).workers.run_in_thread(lambda _: decode_pasted_log(log))
    is_failure = isinstance(result, DecodeFailure)
    permalink = build_url("/decode", log=log)
    return render_page(
        request,
        "decode",
        log=log,
        failure=result if is_failure else None,
        fields=[] if is_failure else result,
        max_fields=MAX_FIELDS,
        permalink=permalink if len(permalink) <= _MAX_PERMALINK_LENGTH else None,
    )
