"""The Loads pages: the list of loads, the details of one load, and the download of its rejects."""

from collections.abc import Sequence
from typing import Annotated, Literal

from fastapi import Path, Query, Request, Response

from trailhouse.config import Config
from trailhouse.config.values import NO_LIMIT
from trailhouse.core.enums import LoadStatus
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.project import Project
from trailhouse.web.console.charts import ChartSpec, SeriesStyle, build_bar_chart
from trailhouse.web.console.rendering import render_page
from trailhouse.web.console.routing import PageQuery, create_router
from trailhouse.web.console.state import get_console_state
from trailhouse.web.downloads import DownloadDependency
from trailhouse.web.queries import changes, loads, rejects
from trailhouse.web.queries.pagination import Row

# The columns of `loads` that add up to `rows_read`.
_OUTCOME_STYLES = {
    "rows_loaded": SeriesStyle("Loaded", "primary"),
    "rows_unchanged": SeriesStyle("Unchanged", "neutral"),
    "rows_filtered": SeriesStyle("Filtered", "secondary"),
    "rows_rejected": SeriesStyle("Rejected", "warning"),
}

_AuditSidPath = Annotated[int, Path(ge=-NO_LIMIT, le=NO_LIMIT)]

router = create_router()


class LoadListQuery(PageQuery):
    job: str | None = None
    status: loads.LoadStatusFilter | None = None
    file: str | None = None
    since: str | None = None
    until: str | None = None


class LoadDetailQuery(PageQuery):
    """`only` and `page` apply to the load's changes, and `cause` and `rejects_page` to its rejects."""

    only: changes.ChangeKind | None = None
    cause: str | None = None
    rejects_page: int = 1


@router.get("/loads")
async def list_loads(request: Request, query: Annotated[LoadListQuery, Query()]) -> Response:
    load_filter = loads.LoadFilter(**query.model_dump(exclude={"page"}))
    jobs, page = await get_console_state(request).run_query(
        lambda warehouse: (loads.list_loaded_jobs(warehouse), loads.find_loads(warehouse, load_filter, query.page))
    )
    # The loads of different jobs differ too much in size to share an axis.
    chart = _build_outcome_chart(page.rows) if query.job else None
    is_filtered = load_filter != loads.LoadFilter()
    return render_page(request, "loads", query=query, jobs=jobs, page=page, chart=chart, is_filtered=is_filtered)


@router.get("/loads/{audit_sid}")
async def show_load(request: Request, audit_sid: _AuditSidPath, query: Annotated[LoadDetailQuery, Query()]) -> Response:
    def query_details(warehouse: Warehouse) -> dict[str, object]:
        load = loads.get_load(warehouse, audit_sid)
        return {
            "load": load,
            "relations": loads.get_load_relations(warehouse, audit_sid),
            "rejects": rejects.get_load_rejects(warehouse, load, query.cause, query.rejects_page),
            "changes": changes.get_load_changes(warehouse, load, query.only, query.page),
        }

    details = await get_console_state(request).run_query(query_details)
    return render_page(request, "load", query=query, outcome_styles=_OUTCOME_STYLES, **details)


@router.get("/loads/{audit_sid}/rejects.{extension}")
async def download_rejects(
    request: Request, audit_sid: _AuditSidPath, extension: Literal["csv", "xlsx"], download: DownloadDependency
) -> Response:
    console = get_console_state(request)
    await console.run_query(lambda warehouse: loads.get_load(warehouse, audit_sid))  # Raises if there is no such load.

    def write_rejects(config: Config) -> None:
        rows = Project(config, console.project.directory).rejects(load=audit_sid)
        if extension == "csv":
            rows = rejects.escape_formulas(rows)
        rows.write(download.create_path(extension))

    await console.workers.run_in_thread(write_rejects)
    file_name = f"rejects-{audit_sid}.{extension}"
    return download.create_response({"Content-Disposition": f'attachment; filename="{file_name}"'})


def _build_outcome_chart(rows: Sequence[Row]) -> ChartSpec | None:
    """Return a chart of the committed loads in `rows`, oldest first, or None if there are fewer than two."""
    committed_loads = [row for row in reversed(rows) if row["status"] != LoadStatus.FAILED]
    if len(committed_loads) < 2:
        return None
    return build_bar_chart(
        committed_loads, "audit_sid", _OUTCOME_STYLES, lambda row: f"/loads/{row['audit_sid']}", stacked=True
    )
