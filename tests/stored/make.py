"""Writes the fixtures of the current stored format: python -m tests.stored.make

Run this when a format is released, and add the format to `RELEASED_FORMATS`. Its fixtures must never change afterward.
Each archive holds a warehouse, a project whose sources have pending changes, and the results to expect from them.
"""

import json
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import trailhouse
from tests.support import all_job_kinds, postgres
from tests.support.files import write_inbox_file
from tests.support.harness import ProjectHarness
from trailhouse.warehouse.migrations import CURRENT_FORMAT

RELEASED_FORMATS = (1,)
DUCKDB_FILE = "warehouse.duckdb"
DUMP_FILE = "dump.sql"
EXPECTED_FILE = "recorded.json"
_PUBLIC_TABLES_QUERY = "SELECT table_name FROM information_schema.tables WHERE table_schema = current_schema()"


def get_archive_path(engine, format_version):
    return Path(__file__).with_name(f"format_{format_version}_{engine}.tar.xz")


def serialize_rows(rows, columns):
    """Return the `columns` of each of `rows` as JSON, sorted."""
    return sorted(json.dumps([row[name] for name in columns], default=str) for row in rows)


def run_and_pull(project):
    """Run all jobs, and return each job's counts and pulled changes, without ids and times."""
    run = project.run()
    results = {}
    for job in all_job_kinds.ALL_JOBS:
        counts = run.for_job(job).counts
        columns = ["audit_row_id", "new_value"] if job == "trail" else ["id", "amount"]
        changes = serialize_rows(project.feed.pull(job, "reports"), [*columns, "_recordmode"])
        results[job] = [counts.inserted, counts.updated, counts.deleted, counts.rows_rejected, changes]
    return results


def populate_warehouse(harness):
    """Exercise every job kind and maintenance operation, and leave a failed load and a lagging consumer."""
    all_job_kinds.set_up_all_jobs(harness)
    project = harness.project
    project.feed.add_consumer("reports", list(all_job_kinds.ALL_JOBS))
    for round_index in range(2):
        all_job_kinds.write_source_changes(harness, round_index)
        project.run()
        for job in all_job_kinds.ALL_JOBS:
            project.feed.ack(job, "reports", through=project.feed.pull(job, "reports").delta.through)
    all_job_kinds.write_source_changes(harness, 2)
    project.run()

    write_inbox_file(harness, "k2", "0,0.5,wider and longer", header="id,amount,note")
    project.undo(project.run("stock").loads[0].audit_sid)
    invalid_file = write_inbox_file(harness, "k3", "broken")
    with suppress(trailhouse.RunError):
        project.run("stock")
    invalid_file.unlink()
    project.retry("trail")
    project.prune("sales", keep=timedelta())
    project.erase("stock", 3)
    all_job_kinds.write_source_changes(harness, 3)


def write_archive(harness):
    populate_warehouse(harness)
    project = harness.project
    tables = {}
    for name in sorted(harness.fetch_column(_PUBLIC_TABLES_QUERY)):
        rows = project.sql(f"SELECT * FROM {name}")
        tables[name] = [rows.schema.names, serialize_rows(rows, rows.schema.names)]
    if harness.engine == "postgres":
        pg_dump = postgres.find_postgres_bin_directory() / "pg_dump"
        subprocess.run([pg_dump, "--no-owner", "--file", harness.directory / DUMP_FILE, harness.location], check=True)
    # Remove the first line, which has the location of this temporary warehouse.
    project_file = harness.directory / "trailhouse.yml"
    project_file.write_text(project_file.read_text().partition("\n")[2])
    with tarfile.open(get_archive_path(harness.engine, CURRENT_FORMAT), "w:xz") as archive:
        for path in sorted(harness.directory.iterdir()):
            archive.add(path, path.name)
        expected_json = json.dumps({"tables": tables, "then": run_and_pull(project)}, indent=1)
        archive.add(harness.write_file(EXPECTED_FILE, expected_json), EXPECTED_FILE)


def restore_archive(harness, format_version):
    """Restore the fixture of `format_version` into the empty project of `harness`."""
    with tarfile.open(get_archive_path(harness.engine, format_version)) as archive:
        archive.extractall(harness.directory, filter="data")
    if harness.engine == "postgres":
        psql = postgres.find_postgres_bin_directory() / "psql"
        command = [psql, "-X", "-v", "ON_ERROR_STOP=1", "-f", harness.directory / DUMP_FILE, harness.location]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    project_file = harness.directory / "trailhouse.yml"
    project_file.write_text(f"warehouse: {harness.location}\n{project_file.read_text()}")


def main():
    with tempfile.TemporaryDirectory() as directory:
        write_archive(ProjectHarness("duckdb", Path(directory, DUCKDB_FILE), Path(directory)))
    with tempfile.TemporaryDirectory() as directory, postgres.run_postgres_server() as server:
        write_archive(ProjectHarness("postgres", server.create_database(), Path(directory)))


if __name__ == "__main__":
    main()
