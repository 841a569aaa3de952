"""Generate the format_1_release_*.tar.xz fixtures with the released code, through its public API only.

Install the release (commit cf14460) in its own environment, then run this module from the root of this repository:

    git worktree add ../release cf14460
    python3.14 -m venv ../release/.venv
    ../release/.venv/bin/pip install "../release[postgres]"
    ../release/.venv/bin/python -m tests.stored.make_release_fixture [duckdb] [postgres]

Each archive holds a project, its sources, its warehouse, and the results of `release_scenarios` under the release.
Never generate the archives with later code: the tests would then compare that code with itself.
"""

import json
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import duckdb
import psycopg
import yaml

from tests.stored import release_scenarios as scenarios
from tests.stored.release_scenarios import INVALID_AMOUNT, INVALID_LOG, build_audit_item, build_item
from tests.support import postgres

SIEBEL = {
    "kind": "siebel",
    "buscomps": ["Opportunity"],
    "filter": "field_name <> 'NOTE'",
    "columns": {"CREATED_BY": "text"},
}
AMOUNTS = {"columns": {"id": "integer", "amount": "decimal(10,2)"}, "filter": "region <> 'test'", "key": ["id"]}
ITEMS = AMOUNTS | {"exclude": ["secret"]}
OPENHUB = AMOUNTS | {"kind": "openhub", "key_figures": ["amount"]}


def build_table_jobs(prefix, source):
    # With full_check set to never, a run does not depend on the fixture's age.
    items = ITEMS | {"source": source, "table": "items"}
    return {
        f"{prefix}trail": SIEBEL | {"source": source, "recheck": "30d"},
        f"{prefix}items_audit": items | {"kind": "audit", "audit_table": "item_log", "full_check": "never"},
        f"{prefix}items_checksum": items | {"kind": "checksum"},
        f"{prefix}items_timestamp": items | {"kind": "timestamp", "cursor": "stamp", "full_check": "never"},
        f"{prefix}orders": OPENHUB | {"source": source, "table": "hub"},
    }


JOBS = {
    **build_table_jobs("", "lite"),
    **build_table_jobs("remote_", "server"),
    "items_keyless": ITEMS | {"kind": "checksum", "source": "server", "table": "items", "key": []},
    "items_files": ITEMS | {"kind": "checksum", "files": "inbox/snapshot_*.csv"},
    "trail_files": SIEBEL | {"files": "inbox/trail_*.csv"},
    "trail_dataset": SIEBEL | {"source": "lite", "output": "lake/trail_dataset"},
    "trail_files_dataset": SIEBEL | {"files": "inbox/trail_[0-9]*.csv", "output": "lake/trail_files_dataset"},
    "orders_files": OPENHUB | {"files": "inbox/orders_*.csv"},
    "stock": AMOUNTS | {"kind": "file", "files": "inbox/stock_*.csv"},
    "sales": {
        "kind": "file",
        "files": "inbox/sales_*.csv",
        "delimiter": ";",
        "columns": {"amount": "decimal(10,2)"},
        "filter": "amount > 0",
    },
    "accounts": {"kind": "file", "files": "inbox/accounts_*.csv", "key": ["id"], "adopt": True},
}
DATASET_JOBS = [name for name, job in JOBS.items() if "output" in job]
WAREHOUSE_JOBS = [name for name in JOBS if name not in DATASET_JOBS]


def create_project(environment, engine):
    settings = {
        "warehouse": "${STORED_WAREHOUSE}",
        "sources": {"lite": "sqlite:///source.db", "server": "${STORED_SOURCE_URL}"},
        "jobs": json.loads(json.dumps(JOBS)),  # A deep copy, so that the YAML has no aliases.
    }
    (environment.directory / "trailhouse.yml").write_text(yaml.safe_dump(settings, sort_keys=False))
    environment.execute_on_sources(
        """CREATE TABLE s_audit_item (
            ROW_ID varchar(15), RECORD_ID varchar(15), BUSCOMP_NAME varchar(75), OPERATION_CD varchar(30),
            OPERATION_DT timestamp, USER_ID varchar(15), DB_LAST_UPD timestamp, CREATED_BY varchar(15), AUDIT_LOG text
        )""",
        """CREATE TABLE items (
            id integer, amount text, region varchar(10), secret text,
            "Card" text, "Card #" text, "Price ($)" text, "Price (€)" text, stamp timestamp
        )""",
        "CREATE TABLE item_log (AUDIT_OPRID text, AUDIT_STAMP timestamp, AUDIT_ACTN text, id integer)",
        """CREATE TABLE hub (
            OHREQUID text, DATAPAKID text, RECORD integer, RECORDMODE text, id integer, amount text, region text
        )""",
    )
    if engine == "duckdb":
        connection = duckdb.connect(environment.directory / scenarios.DUCKDB_FILE)
    else:
        connection = psycopg.connect(environment.warehouse, autocommit=True)
    with closing(connection):
        connection.execute("CREATE TABLE accounts (id integer NOT NULL, name varchar(20) NOT NULL)")
        connection.execute("INSERT INTO accounts VALUES (1, 'adopted'), (2, 'adopted too')")


def build_sale(sale_id, amount):
    return (sale_id, amount, f"card-{sale_id}", f"number-{sale_id}")


def deliver_initial_data(environment):
    """Deliver valid, filtered and invalid records to every job."""
    audit_items = [
        build_audit_item("A1", "R1", 1),
        build_audit_item("A2", "R2", 2),
        build_audit_item("A3", "R3", 2),
        build_audit_item("A4", "R4", 2, buscomp="Account"),
        build_audit_item("A5", "R5", 2, log=INVALID_LOG),
        build_audit_item("A6", "R2", 2, log="not a log"),
    ]
    scenarios.deliver_audit_items(environment, audit_items, 2)
    items = [
        *(build_item(item_id, f"{item_id}.50", 1) for item_id in (1, 2, 3, 7, 8)),
        build_item(4, "4.50", 1, region="test"),
        build_item(5, INVALID_AMOUNT, 2),
        build_item(6, "123456789012.50", 2),
    ]
    scenarios.deliver_items(environment, items, 2)
    orders = [
        *(("N", order_id, f"{order_id}.50", "east") for order_id in (1, 2, 3, 7, 8)),
        ("N", 4, "4.50", "test"),
        ("N", 5, INVALID_AMOUNT, "east"),
        ("Q", 6, "6.50", "east"),
    ]
    scenarios.deliver_orders(environment, orders, 2)
    sales = [build_sale(1, "1.50"), build_sale(1, "1.50"), build_sale(2, "-1"), build_sale(3, "3.50")]
    scenarios.deliver_sales(environment, "1", sales, 2)
    scenarios.deliver_sales(environment, "2", [build_sale(4, "4.50"), build_sale(5, INVALID_AMOUNT), (6,)], 2)
    environment.write_csv("accounts_2", "id,name", [(3, "loaded"), (4, "longer than the column allows")], day=2)


def load_and_undo_files(environment):
    """Load one file for each of four jobs and undo it. The files stay in the inbox."""
    environment.write_csv("trail_undone", scenarios.AUDIT_ITEM_HEADER, [build_audit_item("A99", "R99", 3)], day=3)
    environment.write_csv("stock_undone", scenarios.ITEM_HEADER, [build_item(99, "99", 3)], day=3)
    environment.write_csv("orders_undone", scenarios.ORDER_HEADER, [("4", "1", 1, "N", 99, "99", "east")], day=3)
    scenarios.deliver_sales(environment, "undone", [build_sale(99, "99")], 3)
    project = environment.open_project()
    for load in project.run("trail_files", "stock", "orders_files", "sales").loads:
        project.undo(load.audit_sid)


def deliver_changes(environment):
    """Deliver updates, deletes, a re-upload, an invalid update of a loaded row, and two files that fail."""
    audit_items = [build_audit_item("A7", "R1", 5), build_audit_item("A8", "R6", 5, log="9*short")]
    scenarios.deliver_audit_items(environment, audit_items, 5)
    items = [build_item(1, "1.75", 5), build_item(7, "7.555x", 5), build_item(9, "9.50", 5)]
    scenarios.deliver_items(environment, items, 5, deleted_ids=[8])
    orders = [("A", 1, "1", "east"), ("X", 7, "7.50", "east"), ("", 7, "7.75", "east"), ("R", 8, "0", "east")]
    scenarios.deliver_orders(environment, orders, 5)
    scenarios.deliver_sales(environment, "1", [build_sale(1, "1.50"), build_sale(3, "3.75")], 5)
    rejected_item = build_item(90, scenarios.FAILED_FILE_VALUE, 5)
    environment.write_csv("stock_failed", scenarios.ITEM_HEADER, [rejected_item], day=5)
    environment.write_csv("trail_failed", "ROW_ID,UNRELATED", [("A90", "no audit log")], day=5)


def populate_warehouse(environment):
    """Create the stored state, and return the manifest that describes it."""
    project = environment.open_project()
    feed = project.feed
    tokens = {
        "reports": feed.add_consumer("reports", WAREHOUSE_JOBS),
        "replaced": feed.add_consumer("billing", ["sales"]),
        "billing": feed.new_token("billing"),
        "revoked": feed.add_consumer("former", ["sales"]),
    }
    deliver_initial_data(environment)
    project.run()
    for job in WAREHOUSE_JOBS:
        feed.ack(job, "reports", through=feed.pull(job, "reports").delta.through)
    feed.ack("sales", "former", through=feed.pull("sales", "former").delta.through)
    feed.revoke("former")
    load_and_undo_files(environment)

    erased_keys = {}
    for name in WAREHOUSE_JOBS:
        if JOBS[name]["kind"] == "siebel":
            erased_keys[name] = "R3"
        elif JOBS[name].get("key"):
            erased_keys[name] = 3
    for name, key in erased_keys.items():
        project.erase(name, key)

    deliver_changes(environment)
    scenarios.run_jobs(project)
    feed.ack("sales", "billing", through=feed.pull("sales", "billing").delta.through, failed=True, message="disk full")

    tables = project.sql("SELECT table_name FROM information_schema.tables WHERE table_schema = current_schema()")
    requests = project.sql("SELECT job, max(audit_sid) AS audit_sid FROM feed_requests GROUP BY job")
    return {
        "jobs": list(JOBS),
        "warehouse_jobs": WAREHOUSE_JOBS,
        "dataset_jobs": DATASET_JOBS,
        "public_tables": sorted(row["table_name"] for row in tables),
        "last_audit_sid": max(row["audit_sid"] for row in project.loads()),
        "last_requests": {row["job"]: row["audit_sid"] for row in requests},
        "erased_keys": erased_keys,
        "tokens": tokens,
    }


def dump_database(url, path):
    subprocess.run([postgres.find_postgres_bin_directory() / "pg_dump", "--no-owner", "--file", path, url], check=True)


def normalize_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def write_archive(directory, archive_path):
    with tarfile.open(archive_path, "w:xz") as archive:
        for path in sorted(directory.iterdir()):
            archive.add(path, path.name, filter=normalize_owner)


def generate_fixture(engine, root, server):
    directory = root / "project"
    directory.mkdir()
    with scenarios.create_environment(engine, directory, server) as environment:
        create_project(environment, engine)
        manifest = populate_warehouse(environment)
        dump_database(environment.source_url, directory / scenarios.SOURCE_DUMP)
        if engine == "postgres":
            dump_database(environment.warehouse, directory / scenarios.WAREHOUSE_DUMP)
    (directory / scenarios.MANIFEST_FILE).write_text(json.dumps(manifest, indent=1))

    # Each scenario is recorded on a restored copy, as the tests run it.
    draft_path = root / "draft.tar.xz"
    write_archive(directory, draft_path)
    expected = {}
    for name, run_scenario in scenarios.SCENARIOS.items():
        with scenarios.restore_archive(draft_path, engine, root / name, server) as environment:
            expected[name] = run_scenario(environment)
    (directory / scenarios.EXPECTED_FILE).write_text(json.dumps(expected))
    write_archive(directory, scenarios.get_archive_path(engine))


def main():
    with postgres.run_postgres_server(fsync="off") as server:
        for engine in sys.argv[1:] or scenarios.ENGINES:
            with tempfile.TemporaryDirectory(prefix="trailhouse-fixture-") as root:
                generate_fixture(engine, Path(root), server)


if __name__ == "__main__":
    main()
