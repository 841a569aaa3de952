"""The Records pages: the search, and the history of one record."""

from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import RedirectResponse

from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.web.console.charts import build_step_charts
from trailhouse.web.console.rendering import build_url, render_page
from trailhouse.web.console.routing import PageQuery, create_router
from trailhouse.web.console.state import get_console_state
from trailhouse.web.queries import search
from trailhouse.web.queries.record_history import get_record_history

router = create_router()


class SearchQuery(PageQuery):
    job: str | None = None
    q: str = ""


class RecordQuery(PageQuery):
    key: list[str] = []
    as_of: str | None = None


@router.get("/records")
async def show_search(request: Request, query: Annotated[SearchQuery, Query()]) -> Response:
    """List the matching records, or redirect to the only match."""

    def run_search(warehouse: Warehouse) -> tuple[list[str], search.SearchResult | None]:
        jobs = search.list_keyed_jobs(warehouse)
        if not jobs:
            return jobs, None
        return jobs, search.search_records(warehouse, query.job or jobs[0], query.q, query.page)

    jobs, result = await get_console_state(request).run_query(run_search)
    if result and query.q.strip() and result.page.pagination.total_rows == 1:
        [match] = result.page.rows
        return RedirectResponse(build_url(f"/records/{result.job}", key=match.key), 303)
    return render_page(request, "records", query=query, jobs=jobs, result=result, max_matches=search.MAX_MATCHES)


@router.get("/records/{job}")
async def show_record(request: Request, job: str, query: Annotated[RecordQuery, Query()]) -> Response:
    history = await get_console_state(request).run_query(
        lambda warehouse: get_record_history(warehouse, job, query.key, query.as_of, query.page)
    )
    charts = build_step_charts(history.series, history.as_of)
    return render_page(request, "record", history=history, series_charts=list(zip(history.series, charts, strict=True)))
