"""The Feed page. Its path is /consumers, because the feed's API uses /feed."""

from typing import Annotated

from fastapi import Query, Request, Response

from trailhouse.web.console.rendering import render_page
from trailhouse.web.console.routing import PageQuery, create_router
from trailhouse.web.console.state import get_console_state
from trailhouse.web.queries.consumers import get_consumer_report

router = create_router()


class ConsumersQuery(PageQuery):
    """`page` applies to the list of requests, and `standings_page` to the list of subscriptions."""

    consumer: str | None = None
    job: str | None = None
    standings_page: int = 1


@router.get("/consumers")
async def show_consumers(request: Request, query: Annotated[ConsumersQuery, Query()]) -> Response:
    report = await get_console_state(request).run_query(
        lambda warehouse: get_consumer_report(
            warehouse, query.consumer, query.job, subscriptions_page=query.standings_page, deliveries_page=query.page
        )
    )
    return render_page(request, "feed", query=query, report=report)
