"""The parameters of a report."""

from collections.abc import Sequence
from dataclasses import dataclass

from trailhouse.core.time_arguments import TimeArgument


@dataclass(frozen=True)
class ReportParameters:
    """The options of a report. The defaults are the only siebel job, Opportunity, its stage field and no time range.

    Times are on the source's clock. A date in `until` or `as_of` means the end of that day.
    """

    job: str | None = None
    buscomp: str | None = None
    field: str | None = None
    since: TimeArgument | None = None
    until: TimeArgument | None = None
    as_of: TimeArgument | None = None
    final: Sequence[str] = ()
    probability: str | None = None
    revenue: str | None = None
