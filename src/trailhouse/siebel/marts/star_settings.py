"""The metadata table `stars`, which holds the `dimensions` and `labels` with which each trail last ran."""

from trailhouse.config.star import Star
from trailhouse.engines.base.warehouse import Warehouse


def read_star_settings(warehouse: Warehouse) -> dict[str, Star]:
    """Return the settings by job name."""
    rows = warehouse.fetch_all(f"SELECT job, settings FROM {warehouse.names.stars} ORDER BY job")
    return {job: Star.model_validate_json(settings) for job, settings in rows}


def save_star_settings(warehouse: Warehouse, job: str, star: Star) -> None:
    """Store `star` for `job`, under the keys of the project file. Write nothing if it is unchanged."""
    table = warehouse.names.stars
    settings = star.model_dump_json(include=set(Star.model_fields))
    if warehouse.fetch_all(f"SELECT settings FROM {table} WHERE job = $1", job) != [(settings,)]:
        warehouse.execute(f"DELETE FROM {table} WHERE job = $1", job)
        warehouse.insert_row(table, {"job": job, "settings": settings})
