"""Sales reports over the trail of any audited business component."""

from trailhouse.siebel.marts.reports.registry import REPORTS, run_report

__all__ = ["REPORTS", "run_report"]
