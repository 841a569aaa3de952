"""The Overview page: the findings of `check`, and the health of each job."""

from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import RedirectResponse

from trailhouse.core.errors import NothingLoaded
from trailhouse.web.console.rendering import render_page
from trailhouse.web.console.routing import PageQuery, create_router
from trailhouse.web.console.state import get_console_state
from trailhouse.web.queries.overview import get_overview

# How long the page, and its script's long poll, wait for a running check.
_PAGE_TIMEOUT_SECONDS = 0.15
_LONG_POLL_TIMEOUT_SECONDS = 3

router = create_router()


@router.get("/")
async def show_overview(request: Request, query: Annotated[PageQuery, Query()]) -> Response:
    console = get_console_state(request)
    jobs = console.project.config.jobs
    try:
        overview = await console.run_query(lambda warehouse: get_overview(warehouse, jobs, query.page))
    except NothingLoaded:
        overview = None
    check = None
    if jobs:
        console.checker.start_if_stale(overview.data_version if overview else 0)
        check = await console.checker.wait_for_status(_PAGE_TIMEOUT_SECONDS)
    return render_page(request, "overview", overview=overview, check=check)


@router.get("/findings")
async def poll_findings(request: Request) -> Response:
    """Return the fragment of the overview that console.js polls until the check has finished."""
    check = await get_console_state(request).checker.wait_for_status(_LONG_POLL_TIMEOUT_SECONDS)
    return render_page(request, "findings", check=check)


@router.post("/findings")
async def rerun_check(request: Request) -> Response:
    get_console_state(request).checker.discard_result()
    return RedirectResponse("/", 303)
