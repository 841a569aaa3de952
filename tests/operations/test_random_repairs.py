"""Random source changes interleaved with maintenance operations. A consumer's replicas must equal the tables."""

import os
from collections import Counter
from contextlib import ExitStack
from datetime import timedelta

import pytest
import yaml

from tests.jobs.tables.test_random_histories import COLUMNS, JOBS, RandomWorkload
from tests.support.files import write_inbox_file
from trailhouse import RunError
from trailhouse.feed import Expired

FILE_JOBS = {
    "keyed": {"kind": "file", "files": "inbox/*", "key": ["id", "part"], "columns": {"amount": "integer"}},
    "plain": {"kind": "file", "files": "inbox/*", "columns": {"amount": "integer"}},
}
ALL_JOBS = [*JOBS, *FILE_JOBS]
KEYED_JOBS = [name for name, job in (JOBS | FILE_JOBS).items() if job.get("key")]
UNDO_REFUSAL_MESSAGES = ("same rows", "undone already", "an undo", "pruned", "erased")


class Consumer:
    """A feed consumer with a replica of each job's table, indexed by key or, without one, by `_row_id`."""

    def __init__(self, feed):
        self.feed = feed
        self.replicas = {job: {} for job in ALL_JOBS}
        feed.add_consumer("mart", ALL_JOBS)

    def pull_changes(self, job):
        replica = self.replicas[job]
        try:
            changes = self.feed.pull(job, "mart")
        except Expired:
            changes = self.feed.pull(job, "mart", snapshot=True)
            replica.clear()
        for row in changes:
            key = (row["id"], row["part"]) if job in KEYED_JOBS else row["_row_id"]
            if row["_recordmode"] in ("X", "R"):
                del replica[key]
            else:
                assert key not in replica
                replica[key] = tuple(row[name] for name in COLUMNS.split(", "))
        if changes.delta.through:
            self.feed.ack(job, "mart", through=changes.delta.through)


class MaintenanceWorkload(RandomWorkload):
    """A random workload with file jobs, a consumer and maintenance operations."""

    def __init__(self, harness, source, seed, stack):
        super().__init__(harness, source, seed, stack)
        settings = yaml.safe_load((harness.directory / "trailhouse.yml").read_text())
        settings["jobs"] |= FILE_JOBS
        harness.configure(**settings)
        self.harness = harness
        self.project = harness.project
        self.erased_ids = {job: set() for job in KEYED_JOBS}
        self.write_random_file()
        self.project.run()
        self.consumer = Consumer(harness.project.feed)

    def fetch_table(self, job):
        return Counter(self.harness.fetch_rows(f"SELECT {COLUMNS} FROM {job}"))

    def write_random_file(self):
        amounts = ["1", "2", "3", "bad"]
        row_ids = self.generator.sample(range(6), 3)
        rows = [f"{row_id},a,n{row_id},{self.generator.choice(amounts)}" for row_id in row_ids]
        file_name = self.generator.choice("abc")
        write_inbox_file(self.harness, file_name, "9,a,n9,0", *rows, header=COLUMNS.replace(" ", ""))

    def commit_open_transactions(self):
        """Commit the source's transactions. Compaction waits for them, as the warehouse is on the same server."""
        while self.open_transactions:
            self.writers[self.open_transactions.pop()].execute("COMMIT")

    def run_and_compare(self, **options):
        self.project.run(**options)
        source_rows = self.source.fetch_rows(f"SELECT {COLUMNS} FROM items")
        for job in JOBS:
            erased_ids = self.erased_ids.get(job, ())
            assert self.fetch_table(job) == Counter(row for row in source_rows if row[0] not in erased_ids), job

    def resync_and_compare(self):
        self.run_and_compare(resync=True)

    def check_dry_run(self):
        query = "SELECT * FROM dim_audit ORDER BY 1"
        original_loads = self.harness.fetch_rows(query)
        self.project.run(dry_run=True)
        assert self.harness.fetch_rows(query) == original_loads

    def undo_latest_loads(self):
        """Check that undoing a job's latest loads, newest first, restores its table."""
        job = self.generator.choice(ALL_JOBS)
        self.project.run()
        original_rows = self.fetch_table(job)
        loads = []
        for _ in range(2):
            self.write_random_file()
            self.write_random_change()
            loads += self.project.run(job).loads
        for load in reversed(loads):
            self.project.undo(load.audit_sid)
        assert self.fetch_table(job) == original_rows

    def undo_random_load(self):
        audit_sids = self.harness.fetch_column("SELECT audit_sid FROM loads WHERE updated + deleted > 0")
        try:
            self.project.undo(self.generator.choice(audit_sids or [1]))
        except RunError as error:
            assert any(message in str(error) for message in UNDO_REFUSAL_MESSAGES)

    def retry_rejects(self):
        rejects = self.project.rejects("plain")
        lines = [f'{reject["audit_sid"]},{reject["position"]},"{reject["raw"]}"' for reject in rejects]
        corrections = "\n".join(["audit_sid,position,raw", *lines]).replace("bad", "7")
        original_row_count = self.fetch_table("plain").total()
        self.project.retry(corrected=self.harness.write_file("fix.csv", corrections))
        assert self.fetch_table("plain").total() == original_row_count + len(lines)

    def erase_random_record(self):
        self.commit_open_transactions()
        job = self.generator.choice(KEYED_JOBS)
        row_id = self.generator.randrange(6)
        self.project.erase(job, row_id)
        self.erased_ids[job].add(row_id)

    def prune_history(self):
        self.commit_open_transactions()
        self.project.prune(keep=timedelta(), force=self.generator.random() < 0.5)


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRAILHOUSE_SEEDS", "1"))))
def test_replicas_equal_tables_after_random_maintenance(workspace, create_source, seed):
    with ExitStack() as stack:
        workload = MaintenanceWorkload(workspace, create_source("postgres"), f"{seed} {workspace.engine}", stack)
        generator = workload.generator
        operations = [
            workload.run_and_compare,
            workload.resync_and_compare,
            workload.check_dry_run,
            workload.undo_latest_loads,
            workload.undo_random_load,
            workload.retry_rejects,
            workload.erase_random_record,
            workload.prune_history,
        ] * 2
        for operation in generator.sample(operations, len(operations)):
            for _ in range(generator.choice([1, 10])):
                workload.write_random_change()
            workload.write_random_file()
            operation()
            workload.consumer.pull_changes(generator.choice(ALL_JOBS))
        workload.run_and_compare()
    for job, replica in workload.consumer.replicas.items():
        workload.consumer.pull_changes(job)
        assert Counter(replica.values()) == workload.fetch_table(job), job
    for job, erased_ids in workload.erased_ids.items():
        versions = workspace.fetch_rows(f"SELECT id, name, amount FROM {job}_history")
        assert [version for version in versions if version[0] in erased_ids and any(version[1:])] == []
