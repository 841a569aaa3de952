"""The `subscriptions` table: the jobs that each feed consumer may pull."""

from collections.abc import Iterable

from trailhouse.core.table_names import TableNames
from trailhouse.engines.base.warehouse import Warehouse


def list_subscriptions(warehouse: Warehouse) -> list[tuple[str, str]]:
    """Return all (consumer, job) pairs, sorted."""
    return warehouse.fetch_all(f"SELECT consumer, job FROM {warehouse.names.subscriptions} ORDER BY consumer, job")


def list_job_consumers(warehouse: Warehouse, job: str) -> list[str]:
    """Return the sorted names of the consumers that subscribe to `job`."""
    query = f"SELECT consumer FROM {warehouse.names.subscriptions} WHERE job = $1 ORDER BY consumer"
    return [consumer for (consumer,) in warehouse.fetch_all(query, job)]


def list_consumer_jobs(warehouse: Warehouse, consumer: str) -> list[str]:
    """Return the sorted names of the jobs to which `consumer` subscribes."""
    query = f"SELECT job FROM {warehouse.names.subscriptions} WHERE consumer = $1 ORDER BY job"
    return [job for (job,) in warehouse.fetch_all(query, consumer)]


def replace_consumer_jobs(warehouse: Warehouse, consumer: str, jobs: Iterable[str]) -> None:
    table = warehouse.names.subscriptions
    warehouse.execute(f"DELETE FROM {table} WHERE consumer = $1", consumer)
    for job in jobs:
        warehouse.insert_row(table, {"consumer": consumer, "job": job})


def build_subscriptions_subquery(names: TableNames) -> str:
    """Return a subquery with the columns `consumer` and `job`."""
    return f"(SELECT consumer, job FROM {names.subscriptions})"
