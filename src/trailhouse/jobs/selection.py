"""Prepares the jobs of one run: their derived settings, their order and their Spark master."""

from collections.abc import Mapping

from trailhouse.config import Job
from trailhouse.core.errors import UsageError
from trailhouse.jobs.registry import get_kind


def order_jobs(selected_jobs: Mapping[str, Job], project_jobs: Mapping[str, Job]) -> dict[str, Job]:
    """Resolve `selected_jobs` against `project_jobs`, and move each job's direct dependencies before it."""
    jobs = {name: get_kind(job.kind).resolve_job(job, project_jobs) for name, job in selected_jobs.items()}
    ordered_names: list[str] = []
    for name, job in jobs.items():
        ordered_names += get_kind(job.kind).list_dependencies(job, jobs)
        ordered_names.append(name)
    return {name: jobs[name] for name in ordered_names}


def override_spark_master(jobs: dict[str, Job], master: str | None) -> dict[str, Job]:
    """Return `jobs`, with `master` set in those that can run on Spark. At least one must, unless `master` is None."""
    if master is None:
        return jobs
    if not isinstance(master, str) or not master:
        raise UsageError("Give Spark's master as text, such as local[4], spark://host:7077 or yarn.")
    overridden_jobs = {name: get_kind(job.kind).override_spark_master(job, master) for name, job in jobs.items()}
    spark_jobs = {name: job for name, job in overridden_jobs.items() if job is not None}
    if not spark_jobs:
        raise UsageError(
            f"Spark runs siebel jobs that write Parquet files, and {', '.join(jobs)} does not. Set the job's output "
            "to a directory for them."
        )
    return jobs | spark_jobs
