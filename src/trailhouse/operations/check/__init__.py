"""`trailhouse check`: reports what would stop a run or lose data, without changing anything."""

from trailhouse.operations.check.report import CheckReport, run_checks

__all__ = ["CheckReport", "run_checks"]
