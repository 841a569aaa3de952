"""Synchronization of each trail's star schema with its settings and with the tables that it reads."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from trailhouse.config.star import Star
from trailhouse.core import column_types
from trailhouse.core.errors import WarehouseError
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.siebel.marts.dimensions import NATURAL_KEYS, build_dimension_view
from trailhouse.siebel.marts.durations import build_durations_view
from trailhouse.siebel.marts.facts import build_fact_view, build_latest_view
from trailhouse.siebel.marts.lookup_joins import LookupJoins
from trailhouse.siebel.marts.lookups import build_lookup_views
from trailhouse.siebel.marts.star_settings import read_star_settings, save_star_settings
from trailhouse.siebel.marts.view_catalog import ViewCatalog, ViewDefinition
from trailhouse.warehouse.jobs import read_stored_job
from trailhouse.warehouse.table import JobTable

_LOCK_NAME = "the star schemas"


def refresh_star(warehouse: Warehouse, job: str, star: Star) -> None:
    """Create or update the star of `job`, if it has a table. Then raise an error if a lookup table is invalid."""
    table, _ = read_stored_job(warehouse, job)
    if table.metadata is None:
        return
    with warehouse.acquire_lock(_LOCK_NAME), warehouse.transaction():
        catalog = ViewCatalog(warehouse)
        lookups = build_lookup_views(catalog, job, star)
        job_views = [build_fact_view(catalog, table, star.dimensions), *_build_ordered_views(warehouse, table)]
        for view in job_views:
            if catalog.has_name_conflict(view.name):
                raise WarehouseError(
                    f"{warehouse.label} already has a table or view {view.name} that does not belong to job {job}, so "
                    "its star schema cannot be created. Rename that table or view."
                )
        save_star_settings(warehouse, job, star)
        stale_views = catalog.find_stale_views([*lookups.views, *job_views, *_reconcile_dimensions(catalog)])
        if stale_views:
            warehouse.execute(catalog.dialect.build_fail_function(warehouse.names.qualify_metadata("fail")))
            catalog.create_views(stale_views)
    if lookups.errors:
        raise lookups.errors[0]
    joins = LookupJoins(warehouse.names, job)
    for name, user_dimension in star.dimensions:
        if user_dimension:
            # A full scan fails on rows that overlap and on keys that are not integers.
            warehouse.fetch_all(f"SELECT max(member_key) FROM {joins.qualify_view(f'{name}_keys')}")


def refresh_dependent_stars(warehouse: Warehouse, table: str) -> None:
    """Update the lookup views of the stars that read `table`, after a job has loaded it."""
    stars = {job: star for job, star in read_star_settings(warehouse).items() if table in star.get_lookup_tables()}
    if not stars:
        return
    with warehouse.acquire_lock(_LOCK_NAME), warehouse.transaction():
        catalog = ViewCatalog(warehouse)
        for job, star in stars.items():
            catalog.create_views(catalog.find_stale_views(build_lookup_views(catalog, job, star).views))


def is_managed_dimension(warehouse: Warehouse, name: str) -> bool:
    is_dimension_name = any(name == f"dim_{dimension}" for dimension in NATURAL_KEYS)
    return is_dimension_name and ViewCatalog(warehouse).is_managed(name)


def drop_conflicting_dimension(warehouse: Warehouse, job: str) -> None:
    """Drop the generated dimension named `job`, if there is one. A job's table has precedence, as a user table has."""
    if is_managed_dimension(warehouse, job):
        with warehouse.acquire_lock(_LOCK_NAME), warehouse.transaction():
            warehouse.execute(f"DROP VIEW IF EXISTS {warehouse.names.qualify_public(job)}")


def collect_star_notes(warehouse: Warehouse, job: str, star: Star, *, is_first_load: bool) -> list[str]:
    """Return a load's notes about lookup tables that are missing and dimension names that are taken."""
    catalog = ViewCatalog(warehouse)
    notes = build_lookup_views(catalog, job, star).notes
    for name, user_dimension in star.dimensions:
        if is_first_load and not user_dimension and catalog.has_name_conflict(f"dim_{name}"):
            notes.append(
                f"the warehouse has a dim_{name} of its own, which {job}_fact.{name}_key does not refer to. To use its "
                f"keys, name it in dimensions.{name}"
            )
    return notes


@contextmanager
def recreate_views_on_widening(warehouse: Warehouse, table: JobTable, schema: pa.Schema) -> Iterator[None]:
    """Drop the views that would prevent the block from widening `table` to `schema`, and recreate them after it."""
    stored_types = {column.name: column.type for column in table.schema or ()}
    needs_widening = any(
        column_types.widen_type(stored_types[column.name], column.type) != stored_types[column.name]
        for column in schema
        if column.name in stored_types
    )
    if not needs_widening:
        yield
        return
    catalog = ViewCatalog(warehouse)
    existing = [view.name for view in _build_ordered_views(warehouse, table) if catalog.is_managed(view.name)]
    with warehouse.replace_views([warehouse.names.qualify_public(name) for name in existing]):
        yield
        catalog.create_views(view for view in _build_ordered_views(warehouse, table) if view.name in existing)


def _build_ordered_views(warehouse: Warehouse, table: JobTable) -> list[ViewDefinition]:
    """Return the views that sort changes. Only these read columns whose type can change."""
    columns = warehouse.get_schema(table.name) or pa.schema([])
    return [build_durations_view(warehouse.names, table), build_latest_view(warehouse.names, table, columns.names)]


def _reconcile_dimensions(catalog: ViewCatalog) -> list[ViewDefinition]:
    """Return the generated dimensions that trails use, and drop the others to free their names."""
    warehouse = catalog.warehouse
    stars = {job: star for job, star in read_star_settings(warehouse).items() if warehouse.get_schema(job) is not None}
    views = []
    for dimension in NATURAL_KEYS:
        view_name = f"dim_{dimension}"
        jobs = [job for job, star in stars.items() if getattr(star.dimensions, dimension) is None]
        if jobs and not catalog.has_name_conflict(view_name):
            views.append(build_dimension_view(catalog, dimension, jobs))
        elif catalog.is_managed(view_name):
            warehouse.execute(f"DROP VIEW {warehouse.names.qualify_public(view_name)}")
    return views
