"""The migration of a siebel job's stored data from format 1."""

import json

from tests.stored.make import restore_archive
from trailhouse.siebel.marts.star_settings import read_star_settings
from trailhouse.siebel.marts.view_catalog import ViewCatalog
from trailhouse.warehouse import open_warehouse


def test_keeps_views_managed_and_discards_cursor_positions(workspace):
    restore_archive(workspace, 1)
    with open_warehouse(workspace.project.config, workspace.directory, write=True) as warehouse:
        catalog = ViewCatalog(warehouse)
        states = dict(warehouse.fetch_all(f"SELECT job, state FROM {warehouse.names.jobs}"))
        jobs = list(read_star_settings(warehouse))
    assert jobs and catalog.is_managed("dim_date")
    for job in jobs:
        assert catalog.is_managed(f"{job}_fact")
        assert catalog.is_managed(f"{job}_logins", catalog.names.metadata_schema)
        assert "position" not in json.loads(states[job])
