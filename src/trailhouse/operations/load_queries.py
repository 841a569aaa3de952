"""The queries of `trailhouse loads` and `trailhouse rejects`."""

from trailhouse.config import Config
from trailhouse.core.errors import require_job
from trailhouse.core.identifiers import build_limit_clause, quote_literal
from trailhouse.core.rows import Rows
from trailhouse.engines.base.warehouse import Warehouse
lazy from trailhouse.warehouse.rejects import build_open_condition


def require_known_job(warehouse: Warehouse, config: Config, job: str | None) -> None:
    """Raise UsageError unless `job` is None, is in the project, or has loads in the warehouse."""
    if job is None:
        return
    rows = warehouse.fetch_all(f"SELECT DISTINCT job FROM {warehouse.names.loads} WHERE job IS NOT NULL")
    require_job(job.lower(), {name for (name,) in rows} | set(config.jobs))


def query_loads(warehouse: Warehouse, job: str | None, limit: int | None) -> Rows:
    """Return the last `limit` loads of `job`, oldest first. None means no restriction."""
    return warehouse.stream_query(f"""
        SELECT * FROM (
            SELECT * FROM {warehouse.names.loads} WHERE {_build_job_condition(job)}
            ORDER BY audit_sid DESC {build_limit_clause(limit)}
        ) latest_loads
        ORDER BY audit_sid
    """)


def query_rejects(
    warehouse: Warehouse, job: str | None, audit_sid: int | None, include_closed: bool, limit: int | None
) -> Rows:
    """Return the open rejects of `job`. With `include_closed` or an `audit_sid`, include the closed ones."""
    conditions = [_build_job_condition(job)]
    if audit_sid is not None:
        conditions.append(f"audit_sid = {int(audit_sid)}")
    elif not include_closed:
        conditions.append(build_open_condition(warehouse))
    return warehouse.stream_query(f"""
        SELECT * FROM {warehouse.names.rejects} WHERE {" AND ".join(conditions)}
        ORDER BY audit_sid, "position" {build_limit_clause(limit)}
    """)


def _build_job_condition(job: str | None) -> str:
    return "true" if job is None else f"job = {quote_literal(job.lower())}"
