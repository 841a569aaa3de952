"""The reports by name, and the options that each accepts."""

from collections.abc import Callable

from trailhouse.core.errors import UsageError, suggest_choice
from trailhouse.core.rows import Rows
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.siebel.marts.report_parameters import ReportParameters
from trailhouse.siebel.marts.reports import periods, pipeline
from trailhouse.siebel.marts.reports.context import ReportContext

REPORTS: dict[str, Callable[[ReportContext], Rows]] = {
    "stages": periods.report_stages,
    "flows": periods.report_flows,
    "users": periods.report_users,
    "stalled": periods.report_stalled,
    "pipeline": pipeline.report_pipeline,
}
# All reports accept the options that are not listed here.
_REPORTS_BY_OPTION = {
    "as_of": ("stalled", "pipeline"),
    "final": ("stalled",),
    "probability": ("pipeline",),
    "revenue": ("pipeline",),
}


def run_report(warehouse: Warehouse, name: str, parameters: ReportParameters) -> Rows:
    """Run the report `name`. The result's `notes` state what was counted and which defaults were applied."""
    report = REPORTS.get(name.lower())
    if report is None:
        raise UsageError(f"There is no report {name}. {suggest_choice(name, REPORTS)}")
    for option, report_names in _REPORTS_BY_OPTION.items():
        if getattr(parameters, option) and name.lower() not in report_names:
            flag = f"--{option.replace('_', '-')}"
            raise UsageError(f"{flag} is for {' and '.join(report_names)}, not for {name}. Omit it.")
    context = ReportContext(warehouse, parameters)
    rows = report(context)
    rows.notes = tuple(context.notes)
    return rows
