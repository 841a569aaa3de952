"""Verifies that each job's table equals its source, value by value.

The job's kind runs a full comparison as a load, and lists what it changed. Without `repair`, the load is rolled back.
"""

from collections.abc import Iterator, Mapping

import pyarrow as pa

from trailhouse.config import Job
from trailhouse.config.values import NO_LIMIT
from trailhouse.core.errors import UsageError
from trailhouse.core.results import JobVerification
from trailhouse.core.rows import Rows
from trailhouse.core.verification import Verification
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.failures import build_failure_result
from trailhouse.jobs.registry import get_kind
from trailhouse.runtime.executor import dry_run_task, execute_task
from trailhouse.runtime.runner import Runner
from trailhouse.warehouse.jobs import read_stored_job

DIFFERENCE_SCHEMA = pa.schema(dict.fromkeys(["job", "difference", "key", "columns"], pa.string()))


def verify_copies(runner: Runner, jobs: Mapping[str, Job], repair: bool) -> Verification:
    """Verify `jobs`, whose kinds must have `can_verify`. A failed job does not stop the others."""
    verifications = []

    def collect_differences() -> Iterator[pa.RecordBatch]:
        for name, job in jobs.items():
            try:
                with runner.lock_job(name) as context:
                    verification, differences = _verify_job(context, job, repair)
            except Exception as error:
                verifications.append(JobVerification(name, failure=build_failure_result(name, error)))
                continue
            verifications.append(verification)
            for batch in differences.batches():
                yield pa.record_batch([pa.repeat(name, batch.num_rows), *batch.columns], schema=DIFFERENCE_SCHEMA)

    all_differences = Rows(DIFFERENCE_SCHEMA, collect_differences())
    return Verification(tuple(verifications), all_differences)


def _verify_job(context: JobContext, job: Job, repair: bool) -> tuple[JobVerification, Rows]:
    table, _ = read_stored_job(context.warehouse, context.name)
    if table.metadata is None or table.was_dropped:
        raise UsageError(f"Job {context.name} has no table to verify yet. Run it first.")
    if not repair:
        job = job.model_copy(update={"max_deletes": NO_LIMIT, "max_rejects": None})
    task = get_kind(job.kind).create_verify_task(context, job, repair=repair)
    result = None
    if repair:
        result = execute_task(context, job, task)
        if result.error:
            return JobVerification(context.name, failure=result), Rows(DIFFERENCE_SCHEMA, [])
    else:
        dry_run_task(context, job, task)
    verification = JobVerification(
        context.name, task.row_count, len(task.differences), task.rejected_count, repair=result
    )
    return verification, task.differences
