"""Long-running crash recovery and memory tests, which `scripts/soak` runs."""

import itertools
import os
import random
import signal
import time

import pytest

from tests.support import all_job_kinds, fault_injection, trail
from tests.test_crash_recovery import kill_after_each_step
from tests.test_memory import measure_peak_memory_for_logs

SEED_COUNT = 10
KILLS_PER_SEED = 20
ROWS_PER_ROUND = 1000
FIRST_SEED = int(os.environ.get("TRAILHOUSE_SEED", "0"))
SIGNALS = [signal.SIGKILL] * 4 + [signal.SIGTERM, signal.SIGINT]


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEED_COUNT))
def test_random_kills(workspace, create_workspace, seed):
    """Each round adds data and sends up to seven signals. Only signals that interrupt a run count as kills."""
    generator = random.Random(seed)
    reference = create_workspace(workspace.engine)
    kill_count = 0
    for project in (workspace, reference):
        all_job_kinds.set_up_all_jobs(project)
    for round_index in itertools.count():
        for project in (workspace, reference):
            all_job_kinds.write_source_changes(project, round_index, ROWS_PER_ROUND)
        command = fault_injection.CommandProcess(reference, "run")
        start = time.monotonic()
        assert command.wait().exit_code == 3
        run_seconds = time.monotonic() - start
        for _ in range(min(7, KILLS_PER_SEED - kill_count)):
            # Shuffle the jobs; otherwise the first ones would be complete after the first kill.
            command = fault_injection.CommandProcess(
                workspace, "run", *generator.sample(list(all_job_kinds.ALL_JOBS), len(all_job_kinds.ALL_JOBS))
            )
            if not command.wait(generator.uniform(0, run_seconds)):
                command.send(generator.choice(SIGNALS))
            result = command.wait()
            assert result.exit_code in (0, 3, 130, -signal.SIGKILL), result.output
            assert "Unexpected" not in result.output and "Error in" not in result.output, result.output
            kill_count += result.exit_code not in (0, 3)
        workspace.run()
        assert all_job_kinds.dump_project_state(workspace) == all_job_kinds.dump_project_state(reference)
        if kill_count == KILLS_PER_SEED:
            break
    assert workspace.project.verify().differences.to_arrow().num_rows == 0


@pytest.mark.parametrize("job", all_job_kinds.ALL_JOBS)
def test_kill_after_every_statement(workspace, create_workspace, job):
    assert kill_after_each_step(workspace, create_workspace(workspace.engine), [job], every_statement=True)[job] > 20


def test_large_export_under_default_memory_limit(workspace):
    """Load 2 GB of 1 MB audit logs."""
    trail.configure_trail_export_job(workspace)
    assert measure_peak_memory_for_logs(workspace, 2000) < 1.4
