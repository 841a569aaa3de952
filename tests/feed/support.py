"""Helpers that load table snapshots into checksum jobs and read or serve their feed."""

import itertools
import threading
from contextlib import contextmanager

import httpx
import psycopg

from tests.support.harness import DatabaseHarness
from tests.support.postgres import PASSWORD
from trailhouse.feed import Feed
from trailhouse.web.server import Service

_unique_numbers = itertools.count(1)


def configure_feed_jobs(workspace, key=("id",), **settings):
    """Configure the checksum jobs 'stock' and 'wages', whose files are full snapshots, and return their feed."""
    jobs = {
        name: {"kind": "checksum", "files": f"{name}/*.csv", "key": list(key), "max_deletes": 10**6}
        for name in ("stock", "wages")
    }
    workspace.configure(jobs=jobs, **settings)
    return create_feed(workspace)


def create_feed(workspace):
    project = workspace.project
    return Feed(project.config, project.directory)


def load_table_snapshot(workspace, *rows, job="stock", header="id,qty"):
    """Load the CSV lines `rows` as a full snapshot of `job`, and return the load's `audit_sid`."""
    workspace.write_file(f"{job}/{next(_unique_numbers)}.csv", "".join(f"{line}\n" for line in (header, *rows)))
    [load] = workspace.run(job).loads
    return load.audit_sid


def select_columns(rows, columns=("_recordmode", "id", "qty")):
    return [tuple(row[name] for name in columns) for row in rows]


@contextmanager
def run_service(workspace, **options):
    """Run the HTTP service on a free loopback port."""
    service = Service(workspace.project, port=0, **options)
    thread = threading.Thread(target=service.run)
    thread.start()
    try:
        yield service
    finally:
        service.stop()
        thread.join()


@contextmanager
def serve_feed(workspace, **options):
    with run_service(workspace, **options) as service:
        yield service.url


def create_http_client(url, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx.Client(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)


def create_role(workspace, attributes=""):
    """Create a login role, and return its name and a harness that connects to the warehouse as that role."""
    name = f'Role "{next(_unique_numbers)}'
    quoted_name = psycopg.sql.Identifier(name).as_string()
    workspace.execute(f"CREATE ROLE {quoted_name} LOGIN PASSWORD '{PASSWORD}' {attributes}")
    return name, DatabaseHarness("postgres", psycopg.conninfo.make_conninfo(workspace.location, user=name))
