"""Exactly-once loading: a run that is killed and repeated gives the same state as an uninterrupted run.

`scripts/soak` also kills every job kind, at random times and after every statement.
"""

import itertools
import signal
from functools import partial

from tests.support import all_job_kinds, fault_injection


def run_until_killed(workspace, job, step, **options):
    """Run `job` with a SIGKILL at `step`. Return False if it finished before that step."""
    result = fault_injection.run_with_faults(
        workspace, partial(fault_injection.signal_at_step, step, **options), arguments=["run", job]
    )
    assert result.exit_code in (0, 3, -signal.SIGKILL), result.output
    return result.exit_code < 0


def kill_after_each_step(workspace, reference, jobs, **options):
    """Kill the initial load of each job at every step, then one incremental load per step.

    Assert that the final state equals that of `reference`, and return the number of kills by job.
    """
    kill_counts = {}
    for project in (workspace, reference):
        all_job_kinds.set_up_all_jobs(project, jobs)
        all_job_kinds.write_source_changes(project, 0)
    reference.run()
    for job in jobs:
        kill_counts[job] = (
            next(step for step in itertools.count(1) if not run_until_killed(workspace, job, step, **options)) - 1
        )
    step = 0
    while jobs:
        step += 1
        for project in (workspace, reference):
            all_job_kinds.write_source_changes(project, step)
        reference.run(*jobs)
        jobs = [job for job in jobs if run_until_killed(workspace, job, step, **options)]
        if jobs:
            workspace.run(*jobs)
        kill_counts |= {job: kill_counts[job] + 1 for job in jobs}
    assert all_job_kinds.dump_project_state(workspace) == all_job_kinds.dump_project_state(reference)
    return kill_counts


def test_recovers_from_kill_at_each_durable_step(workspace, create_workspace):
    assert (
        min(kill_after_each_step(workspace, create_workspace(workspace.engine), ["trail", "sales", "audited"]).values())
        >= 6
    )
