"""Sign-in, sign-out and invitations."""

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from trailhouse.web.console.access import CODE_LIFETIME, SESSION_LIFETIME
from trailhouse.web.console.rendering import render_page
from trailhouse.web.console.routing import PublicRoute, create_router, get_cookie_name, get_session_id
from trailhouse.web.console.state import get_console_state

router = create_router(PublicRoute)
_authenticated_router = create_router()


@router.get("/login")
async def sign_in(request: Request, code: str = "") -> Response:
    """Exchange `code` for a session cookie. The redirect removes the code from the address bar."""
    response = RedirectResponse("/", 303)
    session_id = get_console_state(request).access.redeem_code(code)
    if session_id:
        response.set_cookie(
            get_cookie_name(request),
            session_id,
            max_age=int(SESSION_LIFETIME.total_seconds()),
            secure=request.scope["scheme"] == "https",
            httponly=True,
            samesite="lax",  # "strict" would omit the cookie for a link that is opened from an email or a chat.
        )
    elif not request.state.is_signed_in:
        return render_page(request, "login", 401, is_code_invalid=bool(code))
    return response


@router.post("/login")
async def print_login_link(request: Request) -> Response:
    get_console_state(request).print_login_link()
    return render_page(request, "login", is_link_printed=True)


@router.get("/join")
async def show_invitation(request: Request, code: str = "") -> Response:
    """Ask for a click before `code` is redeemed, since email and chat programs fetch links to preview them."""
    return render_page(request, "join", code=code)


@_authenticated_router.get("/invite")
async def show_invite_form(request: Request) -> Response:
    return render_page(request, "invite", link=None, lifetime=CODE_LIFETIME)


@_authenticated_router.post("/invite")
async def create_invitation(request: Request) -> Response:
    code = get_console_state(request).access.codes.issue_secret()
    return render_page(request, "invite", link=f"{request.base_url}join?code={code}", lifetime=CODE_LIFETIME)


@_authenticated_router.post("/logout")
async def sign_out(request: Request) -> Response:
    get_console_state(request).access.sessions.revoke_secret(get_session_id(request) or "")
    request.state.is_signed_in = False
    response = render_page(request, "login")
    response.delete_cookie(get_cookie_name(request))
    return response


router.include_router(_authenticated_router)
