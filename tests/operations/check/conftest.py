import pytest

from trailhouse.operations.check import run_checks


@pytest.fixture
def get_findings():
    """Return a function that runs the checks, and maps each finding's job and code to its message."""

    def collect_findings(workspace, *jobs, **options):
        report = run_checks(workspace.project.config, workspace.directory, jobs, **options)
        return {(finding.job, finding.code): f"{finding.what} {finding.what_to_do}" for finding in report.findings}

    return collect_findings
