"""The Pipeline pages: the reports, and the drill-down from their rows to records."""

from collections.abc import Hashable, Sequence
from typing import Annotated, Literal

from fastapi import Query, Request, Response

from trailhouse.siebel.marts.report_parameters import ReportParameters
from trailhouse.siebel.marts.reports import REPORTS, drill_down
from trailhouse.web.console import charts
from trailhouse.web.console.rendering import build_url, render_page
from trailhouse.web.console.routing import PageQuery, create_router
from trailhouse.web.console.state import get_console_state
from trailhouse.web.queries.pagination import Row, paginate_rows
from trailhouse.web.queries.report_cache import ReportFunction

type Tab = Literal["stages", "flows", "users", "stalled"]

_STAGE_STYLES = {
    "median_days": charts.SeriesStyle("Median days", "primary"),
    "p90_days": charts.SeriesStyle("Nine in ten leave within", "neutral"),
}
_USER_STYLES = {
    "changes": charts.SeriesStyle("Changes", "primary"),
    "updates": charts.SeriesStyle("Moves", "secondary"),
}

router = create_router()


class ReportQuery(PageQuery):
    """The filters that all Pipeline pages share."""

    job: str | None = None
    buscomp: str | None = None
    field: str | None = None
    since: str | None = None
    until: str | None = None

    def build_link(self, path_segment: str, **parameters: object) -> str:
        """Return the URL of another Pipeline page, with the same filters and the additional `parameters`."""
        filters = self.model_dump(include=set(ReportQuery.model_fields) - {"page"})
        return build_url(f"/pipeline/{path_segment}", **filters, **parameters)


class StagePeriodsQuery(ReportQuery):
    stage: str
    next: str | None = None
    open: bool = False


class UserRecordsQuery(ReportQuery):
    user: str | None = None


@router.get("/pipeline")
async def show_default_report(request: Request, query: Annotated[ReportQuery, Query()]) -> Response:
    return await show_report(request, "stages", query)


@router.get("/pipeline/stays")
async def show_stage_periods(request: Request, query: Annotated[StagePeriodsQuery, Query()]) -> Response:
    tab: Tab = "flows" if query.next else "stages"
    return await _render_report(
        request, "stage_periods", tab, query, drill_down.list_stage_periods, query.stage, query.next, query.open
    )


@router.get("/pipeline/work")
async def show_user_records(request: Request, query: Annotated[UserRecordsQuery, Query()]) -> Response:
    return await _render_report(request, "user_records", "users", query, drill_down.list_user_records, query.user)


@router.get("/pipeline/{tab}")
async def show_report(request: Request, tab: Tab, query: Annotated[ReportQuery, Query()]) -> Response:
    return await _render_report(request, tab, tab, query, REPORTS[tab])


async def _render_report(
    request: Request, view: str, tab: Tab, query: ReportQuery, report: ReportFunction, *arguments: Hashable
) -> Response:
    """Render the template `pipeline/<view>` with a page of the rows of `report(context, *arguments)`."""
    parameters = ReportParameters(query.job, query.buscomp, query.field, query.since, query.until)
    console = get_console_state(request)
    result = await console.run_query(
        lambda warehouse: console.report_cache.get_report(warehouse, parameters, report, *arguments)
    )
    if result is None:
        return render_page(request, "pipeline/no_trail")
    page = paginate_rows(result.rows, query.page)
    build_chart = _CHART_BUILDERS.get(view)
    chart = build_chart(page.rows, query) if build_chart and page.rows else None
    return render_page(request, f"pipeline/{view}", query=query, tab=tab, report=result, page=page, chart=chart)


def _build_stages_chart(rows: Sequence[Row], query: ReportQuery) -> charts.ChartSpec | None:
    rows_with_durations = [row for row in rows if row["median_days"] is not None]
    if not rows_with_durations:
        return None
    return charts.build_bar_chart(
        rows_with_durations[: charts.MAX_BARS],
        "stage",
        _STAGE_STYLES,
        lambda row: query.build_link("stays", stage=row["stage"]),
        horizontal=True,
    )


def _build_flows_chart(rows: Sequence[Row], query: ReportQuery) -> charts.ChartSpec | None:
    return charts.build_sankey_chart(
        rows[: charts.MAX_FLOWS], lambda row: query.build_link("stays", stage=row["stage"], next=row["next_stage"])
    )


def _build_users_chart(rows: Sequence[Row], query: ReportQuery) -> charts.ChartSpec | None:
    return charts.build_bar_chart(
        rows[: charts.MAX_BARS],
        "login",
        _USER_STYLES,
        lambda row: query.build_link("work", user=row["user_id"]),
        horizontal=True,
    )


_CHART_BUILDERS = {"stages": _build_stages_chart, "flows": _build_flows_chart, "users": _build_users_chart}
