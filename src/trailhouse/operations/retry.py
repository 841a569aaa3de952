"""`trailhouse retry`: selects the jobs that have open rejects, and applies the retry strategy of each one's kind."""

from collections.abc import Iterator, Mapping, Sequence

from trailhouse.config import Job
from trailhouse.core.errors import UsageError
from trailhouse.core.results import LoadResult, Run
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.base import RetryStrategy
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.failures import build_failure_result
from trailhouse.jobs.registry import AD_HOC_KIND, get_kind
from trailhouse.operations.corrections import Corrections
from trailhouse.operations.reject_replay import replay_rejects
from trailhouse.runtime.runner import Runner
from trailhouse.warehouse import datasets, rejects
from trailhouse.warehouse.jobs import read_stored_job


def find_jobs_to_retry(warehouse: Warehouse, job: str | None, corrections: Corrections | None) -> list[str]:
    """Return the jobs with open rejects, restricted to `job` and to `corrections` if they are given.

    The rejects of a dataset cannot be retried. A dataset job is skipped if there are other jobs, and an error if not.
    """
    names = _list_jobs_with_rejects(warehouse) if corrections is None else _list_corrected_jobs(warehouse, corrections)
    names = [name for name in names if job in (None, name)]
    if corrections is None:
        names = [name for name in names if datasets.get_dataset_state(warehouse, name) is None] or names
    return [datasets.require_warehouse_table(warehouse, name).name for name in names]


def _list_jobs_with_rejects(warehouse: Warehouse) -> list[str]:
    rows = warehouse.fetch_all(f"""
        SELECT job FROM {warehouse.names.rejects} WHERE {rejects.build_open_condition(warehouse)}
        GROUP BY job ORDER BY min(audit_sid)
    """)
    return [name for (name,) in rows]


def _list_corrected_jobs(warehouse: Warehouse, corrections: Corrections) -> list[str]:
    """Return the jobs of the open rejects in `corrections`. Raise UsageError if one of them never existed."""
    audit_sids = ", ".join({str(audit_sid or 0) for audit_sid, _ in corrections}) or "NULL"
    rows = warehouse.stream_query(f"""
        SELECT job, audit_sid, "position", {rejects.build_open_condition(warehouse)} AS is_open
        FROM {warehouse.names.rejects} WHERE audit_sid IN ({audit_sids}) ORDER BY audit_sid
    """)
    names = []
    unknown_rejects = set(corrections)
    for row in rows:
        reject_id = (row["audit_sid"], row["position"])
        unknown_rejects.discard(reject_id)
        if row["is_open"] and reject_id in corrections:
            names.append(row["job"])
    if unknown_rejects:
        audit_sid, position = unknown_rejects.pop()
        raise UsageError(
            f"Load {audit_sid} has no reject at position {position}. In the corrected file, change only the column raw."
        )
    return list(dict.fromkeys(names))


def retry_jobs(
    runner: Runner, names: Sequence[str], project_jobs: Mapping[str, Job], corrections: Corrections | None
) -> Run:
    """Retry the rejects of the jobs in `names`. A failed job does not stop the others."""
    results: list[LoadResult] = []
    for name in names:
        try:
            results.extend(_retry_job(runner, name, project_jobs.get(name), corrections))
        except Exception as error:
            results.append(build_failure_result(name, error))
    return Run(tuple(names), tuple(results))


def _retry_job(runner: Runner, name: str, job: Job | None, corrections: Corrections | None) -> Iterator[LoadResult]:
    if job and get_kind(job.kind).retry_strategy is RetryStrategy.RESYNC:
        if corrections is not None:
            raise UsageError(f"{name} is a copy that must equal its source. Correct the rows there, and run it.")
        yield from runner.run_jobs({name: job}, resync=True)
        return
    with runner.lock_job(name) as context:
        yield from replay_rejects(context, job or _rebuild_ad_hoc_job(context), corrections, is_ad_hoc=job is None)


def _rebuild_ad_hoc_job(context: JobContext) -> Job:
    """Return a job for a table that `trailhouse load` created."""
    table, _ = read_stored_job(context.warehouse, context.name)
    if table.metadata is None or table.metadata.kind != AD_HOC_KIND.name:
        raise UsageError(f"The project has no job {context.name}, whose settings a retry needs. Put it back.")
    job: Job = AD_HOC_KIND.config_model(kind=AD_HOC_KIND.name, files=["-"], key=table.metadata.key)
    return job
