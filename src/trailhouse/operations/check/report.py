"""Runs all checks, and collects their findings."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, fields
from datetime import timedelta
from pathlib import Path

import pyarrow as pa

from trailhouse.config import Config
from trailhouse.core.errors import UsageError
from trailhouse.core.results import EXIT_FAILURE, EXIT_REJECTS
from trailhouse.core.rows import Rows
from trailhouse.jobs.check import Finding, StoredJobInfo
from trailhouse.jobs.registry import parse_job_state
from trailhouse.operations.check.directories import check_directories
from trailhouse.operations.check.source import check_source
from trailhouse.operations.check.warehouse import check_warehouse
from trailhouse.runtime.connections import SourcePool


@dataclass(frozen=True)
class CheckReport:
    """The `findings` for the `jobs` that were checked."""

    jobs: tuple[str, ...]
    findings: tuple[Finding, ...]

    @property
    def exit_code(self) -> int:
        """1 if there is an error, 3 if there are only warnings, and otherwise 0."""
        if any(finding.level == "error" for finding in self.findings):
            return EXIT_FAILURE
        return EXIT_REJECTS if self.findings else 0

    @property
    def rows(self) -> Rows:
        schema = pa.schema((field.name, pa.string()) for field in fields(Finding))
        return Rows.from_dicts(schema, [asdict(finding) for finding in self.findings])


def run_checks(
    config: Config, project_directory: Path, job_names: Sequence[str] = (), lag: timedelta = timedelta(days=1)
) -> CheckReport:
    """Check the jobs in `job_names`, or all jobs. A consumer lags if a request is unacknowledged after `lag`."""
    if not config.jobs:
        raise UsageError("There are no jobs to check. Name a project file with -c, or add one under jobs.")
    jobs = {name: config.jobs[name] for name in map(config.resolve_job_name, job_names or config.jobs)}
    # The warehouse is closed before any source is opened, so that a slow source does not block a run.
    findings, stored_jobs = check_warehouse(config, project_directory, jobs, lag)
    with closing(SourcePool(config, project_directory)) as sources:
        for name, job in jobs.items():
            stored = stored_jobs.get(name) or StoredJobInfo(state=parse_job_state(job.kind, {}))
            findings += check_directories(name, job, project_directory, stored.attempted_files)
            findings += check_source(name, job, sources, stored)
    job_indexes = {name: index for index, name in enumerate([None, *jobs])}
    findings.sort(key=lambda finding: (job_indexes[finding.job], finding.level))
    return CheckReport(tuple(jobs), tuple(findings))
