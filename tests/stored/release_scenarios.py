"""The scenarios that run on a release fixture, through the public API only.

`make_release_fixture` runs them with the released code and stores the results in the archive. `test_release_fixture`
runs them with the current code and compares the results. A change to a scenario requires regenerating the archives
with the released code.
"""

import csv
import json
import os
import sqlite3
import subprocess
import tarfile
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import psycopg
import pyarrow.parquet as pq

import trailhouse
from tests.support import postgres

ENGINES = ("duckdb", "postgres")
DUCKDB_FILE = "warehouse.duckdb"
WAREHOUSE_DUMP = "warehouse.sql"
SOURCE_DUMP = "source.sql"
MANIFEST_FILE = "manifest.json"
EXPECTED_FILE = "expected.json"

AUDIT_ITEM_HEADER = "ROW_ID,RECORD_ID,BUSCOMP_NAME,OPERATION_CD,OPERATION_DT,USER_ID,DB_LAST_UPD,CREATED_BY,AUDIT_LOG"
ITEM_HEADER = "id,amount,region,secret,Card,Card #,Price ($),Price (€),stamp"
ORDER_HEADER = "OHREQUID,DATAPAKID,RECORD,RECORDMODE,id,amount,region"

INVALID_AMOUNT = "invalid"
INVALID_LOG = "2*C19*STATUS_CD2*N19*cut"
# Occurs only in a file whose records were all rejected, so the failed load's error message quotes it.
FAILED_FILE_VALUE = "confidential-90"

# These depend on the clock or on the order in which ids are allocated.
_VOLATILE_COLUMNS = {"audit_sid", "_row_id", "_replaces", "_seq", "_changed_at"}
# rows_read and rows_unchanged are omitted, since a migration may read a source table in full once.
_COUNT_NAMES = ("rows_loaded", "rows_rejected", "inserted", "updated", "deleted")


@dataclass(frozen=True)
class Environment:
    """A project directory, with the locations of its warehouse and its PostgreSQL source."""

    directory: Path
    warehouse: str
    source_url: str

    @property
    def variables(self):
        return {"STORED_WAREHOUSE": self.warehouse, "STORED_SOURCE_URL": self.source_url}

    def open_project(self):
        return trailhouse.open(self.directory)

    def read_manifest(self):
        return json.loads((self.directory / MANIFEST_FILE).read_text())

    def execute_on_sources(self, *statements):
        """Execute `statements` on both the SQLite source and the PostgreSQL source."""
        with (
            closing(sqlite3.connect(self.directory / "source.db")) as sqlite_connection,
            psycopg.connect(self.source_url) as postgres_connection,
        ):
            for statement in statements:
                sqlite_connection.execute(statement)
                postgres_connection.execute(statement)
            sqlite_connection.commit()

    def write_csv(self, name, header, rows, *, day, delimiter=","):
        """Write inbox/`name`.csv, with `day` of March 2024 as its modification time."""
        path = self.directory / "inbox" / f"{name}.csv"
        path.parent.mkdir(exist_ok=True)
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, delimiter=delimiter).writerows([header.split(","), *rows])
        modified_at = datetime(2024, 3, day, tzinfo=UTC).timestamp()
        os.utime(path, (modified_at, modified_at))


def get_archive_path(engine):
    return Path(__file__).with_name(f"format_1_release_{engine}.tar.xz")


@contextmanager
def create_environment(engine, directory, server):
    """Yield an environment with empty databases on `server`, and set the variables that its project file reads."""
    source_url = server.create_database()
    warehouse = server.create_database() if engine == "postgres" else DUCKDB_FILE
    environment = Environment(directory, warehouse, source_url)
    try:
        with mock.patch.dict(os.environ, environment.variables):
            yield environment
    finally:
        server.drop_database(source_url)
        if engine == "postgres":
            server.drop_database(warehouse)


@contextmanager
def restore_archive(archive_path, engine, directory, server):
    with create_environment(engine, directory, server) as environment:
        with tarfile.open(archive_path) as archive:
            archive.extractall(directory, filter="data")
        _restore_dump(directory / SOURCE_DUMP, environment.source_url)
        if engine == "postgres":
            _restore_dump(directory / WAREHOUSE_DUMP, environment.warehouse)
        yield environment


def _restore_dump(path, url):
    command = [postgres.find_postgres_bin_directory() / "psql", "-X", "-1", "-v", "ON_ERROR_STOP=1", "-f", path, url]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def format_timestamp(day):
    return f"2024-03-{day:02} 10:00:00"


def build_audit_log(old_status, new_status):
    """Encode a change of STATUS_CD, and one of NOTE, which the jobs' `filter` removes."""
    tokens = ["C2", "STATUS_CD", "NOTE", "N2", new_status, "new note", "O2", old_status, "old note"]
    return "".join(f"{len(token)}*{token}" for token in tokens)


def build_audit_item(row_id, record_id, day, *, log=None, buscomp="Opportunity"):
    timestamp = format_timestamp(day)
    log = log or build_audit_log("Open", f"Stage {row_id}")
    return (row_id, record_id, buscomp, "Modify", timestamp, "U1", timestamp, "SADMIN", log)


def build_item(item_id, amount, day, *, region="east"):
    """Each colliding column gets a value that names it, so a value in the wrong column is detectable."""
    colliding_values = [f"{prefix}-{item_id}" for prefix in ("card", "number", "usd", "eur")]
    return (item_id, amount, region, "excluded", *colliding_values, format_timestamp(day))


def build_insert(table, rows):
    return f"INSERT INTO {table} VALUES {', '.join(map(str, rows))}"


def deliver_audit_items(environment, rows, day):
    environment.execute_on_sources(build_insert("s_audit_item", rows))
    environment.write_csv(f"trail_{day}", AUDIT_ITEM_HEADER, rows, day=day)


def deliver_orders(environment, records, day):
    """Deliver (record mode, id, amount, region) `records` as the open hub request numbered `day`."""
    rows = [(str(day), "1", number, *record) for number, record in enumerate(records, 1)]
    environment.execute_on_sources(build_insert("hub", rows))
    environment.write_csv(f"orders_{day}", ORDER_HEADER, rows, day=day)


def deliver_items(environment, rows, day, *, deleted_ids=()):
    """Upsert `rows` and delete `deleted_ids` in `items`, then export the changed rows and the whole table."""
    changed_ids = [*(row[0] for row in rows), *deleted_ids]
    environment.execute_on_sources(
        f"DELETE FROM items WHERE id IN ({', '.join(map(str, changed_ids))})",
        build_insert("items", rows),
        build_insert("item_log", [(f"user{day}", format_timestamp(day), "C", item_id) for item_id in changed_ids]),
    )
    with closing(sqlite3.connect(environment.directory / "source.db")) as connection:
        all_rows = connection.execute("SELECT * FROM items ORDER BY id").fetchall()
    environment.write_csv(f"stock_{day}", ITEM_HEADER, rows, day=day)
    environment.write_csv(f"snapshot_{day}", ITEM_HEADER, all_rows, day=day)


def deliver_sales(environment, name, rows, day):
    environment.write_csv(f"sales_{name}", "id,amount,Card,Card #", rows, day=day, delimiter=";")


def _deliver_new_data(environment):
    """Deliver inserts, updates, deletes, late and repeated records, new rejects, and changes to erased keys."""
    audit_items = [
        build_audit_item("A20", "R1", 20),
        build_audit_item("LATE", "R2", 1),
        build_audit_item("A21", "R3", 20),
        build_audit_item("A22", "R2", 20, log="unparsable"),
    ]
    deliver_audit_items(environment, audit_items, 20)
    environment.write_csv("trail_21", AUDIT_ITEM_HEADER, [build_audit_item("A1", "R1", 1)], day=21)
    items = [
        build_item(1, "1.99", 20),
        build_item(3, "3.99", 20),
        build_item(6, "6.00", 20),
        build_item(20, "20.00", 20),
        build_item(21, INVALID_AMOUNT, 20),
    ]
    deliver_items(environment, items, 20, deleted_ids=[2])
    orders = [("A", 1, "0.25", "east"), ("D", 2, "0", "east"), ("N", 3, "9", "east"), ("N", 20, "20", "east")]
    deliver_orders(environment, orders, 20)
    # Request 3 precedes the stored request 5, so its image of id 1 must get that request's addition.
    deliver_orders(environment, [("", 1, "100", "east"), ("", 7, "100", "east")], 3)
    deliver_sales(environment, "1", [(1, "1.50", "card-1", "number-1"), (20, "20", "card-20", "number-20")], 20)
    environment.write_csv("accounts_20", "id,name", [(1, "renamed"), (20, "added")], day=20)


def _encode_value(value):
    if isinstance(value, datetime) and value.tzinfo:
        return str(value.astimezone(UTC))
    return str(value)


def serialize_rows(rows, *, omit=()):
    """Convert `rows` to JSON values. `rejects.digest` is always omitted, since a migration may recompute it."""
    omitted_columns = {"digest", *omit}
    selected = [{name: value for name, value in row.items() if name not in omitted_columns} for row in rows]
    return json.loads(json.dumps(selected, default=_encode_value))


def _read_dataset(environment, job, *, omit=()):
    return serialize_rows(pq.read_table(environment.directory / "lake" / job).to_pylist(), omit=omit)


def read_public_tables(environment):
    """Return the rows of each table, view and Parquet dataset that the release created, by name."""
    project, manifest = environment.open_project(), environment.read_manifest()
    tables = {name: serialize_rows(project.sql(f"SELECT * FROM {name}")) for name in manifest["public_tables"]}
    return tables | {job: _read_dataset(environment, job) for job in manifest["dataset_jobs"]}


def run_jobs(project, **options):
    """Run all jobs and return the result, even if a load failed."""
    try:
        return project.run(**options)
    except trailhouse.RunError as error:
        return error.run


def _summarize_loads(loads):
    return [
        {"job": load.job, "file": load.file, "status": load.status}
        | {name: getattr(load.counts, name) for name in _COUNT_NAMES}
        for load in loads
    ]


def _read_changes(environment, jobs):
    """Return the current rows of `jobs`, the changes published since the fixture was created, and the open rejects."""
    project, manifest = environment.open_project(), environment.read_manifest()
    result = {}
    for job in jobs:
        if job in manifest["dataset_jobs"]:
            result[job] = _read_dataset(environment, job, omit=_VOLATILE_COLUMNS)
            continue
        changes = project.sql(f"SELECT * FROM {job}_changes WHERE audit_sid > {manifest['last_audit_sid']}")
        result[f"{job}_changes"] = serialize_rows(changes, omit=_VOLATILE_COLUMNS)
        result[job] = serialize_rows(project.sql(f"SELECT * FROM {job}"), omit=_VOLATILE_COLUMNS)
    result["open_rejects"] = [{"job": row["job"], "source_key": row["source_key"]} for row in project.rejects()]
    return result


def _verify_copies(project):
    verification = project.verify()
    return [
        {"job": verdict.job, "rows": verdict.rows, "differences": verdict.differences, "rejected": verdict.rejected}
        for verdict in verification.verdicts
    ]


def _run_read_commands(environment):
    project, manifest = environment.open_project(), environment.read_manifest()
    # The lag threshold is long enough that no finding depends on the fixture's age.
    findings = project.check(lag=timedelta(days=100_000)).findings
    results = {
        "loads": project.loads(),
        "rejects": project.rejects(),
        "rejects --all": project.rejects(closed=True),
        "history trail": project.history("trail", "R1"),
        "history trail --as-of": project.history("trail_files", "R1", as_of="2024-03-02"),
        "check": [{"job": finding.job, "level": finding.level, "code": finding.code} for finding in findings],
        "feed requests": project.feed.requests(),
    }
    for job in ("stock", "items_audit", "orders"):
        results[f"history {job}"] = project.history(job, 1)
    for kind in ("stages", "flows", "users"):
        results[f"report {kind}"] = project.report(kind, "trail", field="STATUS_CD")
    results["report stalled"] = project.report("stalled", "trail", field="STATUS_CD", as_of="2024-04-01")
    for job in manifest["warehouse_jobs"]:
        results[f"feed pull {job}"] = project.feed.pull(job)
    return {name: serialize_rows(rows) for name, rows in results.items()}


def _read_consumers(environment):
    feed = environment.open_project().feed
    results = {"consumers": serialize_rows(feed.consumers())}
    for job in environment.read_manifest()["warehouse_jobs"]:
        results[job] = serialize_rows(feed.pull(job, "reports"))
    return results


def run_read_scenario(environment):
    """Read the fixture, with no load before."""
    return {
        "tables": read_public_tables(environment),
        "commands": _run_read_commands(environment),
        "consumers": _read_consumers(environment),
        "verify": _verify_copies(environment.open_project()),
    }


def run_load_scenario(environment):
    """Run twice with unchanged sources, then once with new data."""
    project = environment.open_project()
    result = {
        "first_run": _summarize_loads(run_jobs(project).loads),
        "second_run": _summarize_loads(run_jobs(project).loads),
        "tables": read_public_tables(environment),
        "consumers": _read_consumers(environment),
        "verify": _verify_copies(project),
    }
    _deliver_new_data(environment)
    result["new_data_run"] = _summarize_loads(run_jobs(project).loads)
    result["new_data_changes"] = _read_changes(environment, environment.read_manifest()["jobs"])
    return result


def run_resync_scenario(environment):
    """Run with resync=True as the first load, then run normally."""
    project = environment.open_project()
    return {
        "resync_run": _summarize_loads(run_jobs(project, resync=True).loads),
        "second_run": _summarize_loads(run_jobs(project).loads),
        "tables": read_public_tables(environment),
    }


def _retry_corrected_rejects(environment, job):
    project, path = environment.open_project(), environment.directory / f"{job}_rejects.csv"
    project.rejects(job).write(path)
    text = path.read_text(encoding="utf-8")
    text = text.replace(INVALID_AMOUNT, "7.77").replace(INVALID_LOG, build_audit_log("Open", "Corrected"))
    path.write_text(text, encoding="utf-8")
    return project.retry(job, corrected=path).loads


def run_repair_scenario(environment):
    """Undo, retry and erase what the release wrote, with no run before."""
    project, manifest = environment.open_project(), environment.read_manifest()
    result = {}

    undone_jobs = ("trail", "trail_files", "sales", "stock", "items_audit", "remote_items_checksum", "orders_files")
    loads = [load for job in undone_jobs for load in project.undo(manifest["last_requests"][job]).loads]
    result["undo"] = {"loads": _summarize_loads(loads)} | _read_changes(environment, undone_jobs)

    retried_jobs = ("trail_files", "sales", "stock", "orders", "orders_files")
    loads = [load for job in retried_jobs for load in _retry_corrected_rejects(environment, job)]
    result["retry"] = {"loads": _summarize_loads(loads)} | _read_changes(environment, retried_jobs)

    erased_keys = [("trail", "R2"), ("stock", 90), ("stock", 2), ("items_timestamp", 5), ("orders", 1)]
    loads = [load for job, key in erased_keys for load in project.erase(job, key).loads]
    result["erase"] = {"loads": _summarize_loads(loads)} | _read_changes(environment, dict(erased_keys))
    result["load_errors"] = [row["error"] for row in project.loads("stock") if row["error"]]

    run_jobs(project)
    result["run"] = _read_changes(environment, manifest["jobs"])
    return result


SCENARIOS = {
    "read": run_read_scenario,
    "load": run_load_scenario,
    "resync": run_resync_scenario,
    "repair": run_repair_scenario,
}
