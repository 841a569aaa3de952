"""After random writes, open transactions and crashes, the table of every job kind equals the source."""

import os
import random
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from datetime import datetime, timedelta

import pytest

from tests.jobs.tables.support import format_sql_literal, replay_feed
from trailhouse.operations.triggers import manage_triggers

COLUMNS = "id, part, name, amount"
JOBS = {
    "audited": {"kind": "audit", "key": ["id", "part"], "full_check": "never"},
    "summed": {"kind": "checksum", "key": ["id", "part"]},
    "stamped": {"kind": "timestamp", "key": ["id", "part"], "cursor": "stamp", "full_check": "never"},
    "bag": {"kind": "checksum", "key": [], "exclude": "stamp"},
}
# Exits without cleanup, before or after the statement that argv[1] selects.
CRASH_SCRIPT = """
import os, sys, trailhouse
from trailhouse.engines.duckdb.warehouse import DuckDBWarehouse
from trailhouse.engines.postgres.warehouse import PostgresWarehouse

remaining_steps = int(sys.argv[1])

def inject_crash(execute):
    def execute_or_exit(*arguments):
        global remaining_steps
        remaining_steps -= 1
        if remaining_steps == 0:
            os._exit(9)
        result = execute(*arguments)
        remaining_steps -= 1
        if remaining_steps == 0:
            os._exit(9)
        return result
    return execute_or_exit

for engine in DuckDBWarehouse, PostgresWarehouse:
    engine.execute = inject_crash(engine.execute)
trailhouse.open().run()
"""


class RandomWorkload:
    """Random writes to the source. Writers use disjoint id ranges, so that open transactions do not block."""

    def __init__(self, workspace, source, seed, stack):
        self.workspace = workspace
        self.source = source
        self.generator = random.Random(seed)
        self.clock = datetime(2024, 3, 1)
        stamp = "datetime(6)" if source.engine == "mariadb" else "timestamp"
        source.execute(
            f"CREATE TABLE items (id int, part varchar(5), name varchar(9), amount int, stamp {stamp})",
            "CREATE INDEX by_key ON items (id, part)",
        )
        jobs = {job_name: {"source": "db", "table": "items", **job} for job_name, job in JOBS.items()}
        workspace.configure(sources={"db": source.url}, jobs=jobs)
        self.writers = [stack.enter_context(source.connect()) for _ in range(1 if source.engine == "sqlite" else 3)]
        self.open_transactions = set()
        if source.engine == "sqlite":
            source.execute("PRAGMA journal_mode = wal")
        if source.engine == "mariadb":
            for writer in self.writers:
                writer.execute("SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
        self.source.execute(
            "INSERT INTO items VALUES " + ", ".join(self.build_row_sql(row_id, "z") for row_id in range(1000, 1300))
        )
        manage_triggers(workspace.project, "audited", apply=True)

    def build_row_sql(self, row_id, part):
        values = (
            row_id,
            part,
            self.choose_name(),
            self.generator.choice([None, 0, 1]),
            self.choose_timestamp(is_insert=True),
        )
        return f"({', '.join(map(format_sql_literal, values))})"

    def choose_name(self):
        return self.generator.choice([None, "", " ", "a", "A", "NULL", "é'"])

    def choose_timestamp(self, is_insert=False):
        """Return a cursor value. An update always changes it, possibly backward; an insert may tie or use NULL."""
        if not is_insert or self.generator.random() < 0.7:
            self.clock += timedelta(minutes=self.generator.choice([1, 90]), seconds=1)
        backdated = self.clock - timedelta(days=self.generator.randrange(1, 9), seconds=0.5)
        return self.generator.choices([self.clock, backdated, None], [8, 2, is_insert])[0]

    def write_random_change(self):
        generator = self.generator
        writer_index = generator.randrange(len(self.writers))
        writer = self.writers[writer_index]
        if generator.random() < 0.15:
            writer.execute(
                generator.choice(["COMMIT", "COMMIT", "ROLLBACK"])
                if writer_index in self.open_transactions
                else "BEGIN"
            )
            self.open_transactions ^= {writer_index}
        keys = [(10 * writer_index + row_id, part) for row_id in range(6) for part in (None, "a")]
        existing_keys = writer.execute(
            f"SELECT id, part FROM items WHERE id BETWEEN {keys[0][0]} AND {keys[-1][0]}"
        ).fetchall()
        key = generator.choice(keys)
        unused_keys = [candidate for candidate in keys if candidate not in existing_keys]
        where = f"WHERE id = {key[0]} AND part {'IS NULL' if key[1] is None else '= ' + format_sql_literal(key[1])}"
        stamp = f"stamp = {format_sql_literal(self.choose_timestamp())}"
        if key in unused_keys:
            writer.execute(f"INSERT INTO items VALUES {self.build_row_sql(*key)}")
        elif (random_value := generator.random()) < 0.5:
            writer.execute(f"UPDATE items SET name = {format_sql_literal(self.choose_name())}, {stamp} {where}")
        elif random_value < 0.75 and unused_keys:
            row_id, part = generator.choice(unused_keys)
            writer.execute(f"UPDATE items SET id = {row_id}, part = {format_sql_literal(part)}, {stamp} {where}")
        else:
            writer.execute(f"DELETE FROM items {where}")

    def run_with_crash(self):
        command = [sys.executable, "-c", CRASH_SCRIPT, str(self.generator.randrange(1, 200))]
        assert subprocess.run(command, cwd=self.workspace.directory).returncode in (0, 9)

    def run_and_compare(self):
        run = self.workspace.run()
        # A full comparison would hide a change that the incremental detector missed.
        assert [note for load in run.loads for note in load.notes if "back in time" not in note] == []
        expected = Counter(self.source.fetch_rows(f"SELECT {COLUMNS} FROM items"))
        for job in JOBS:
            assert Counter(self.workspace.fetch_rows(f"SELECT {COLUMNS} FROM {job}")) == expected, job
            assert replay_feed(self.workspace, job, COLUMNS) == expected, job


@pytest.mark.parametrize("engine", ["sqlite", "postgres", "mariadb"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("TRAILHOUSE_SEEDS", "1"))))
def test_tables_and_replayed_feeds_equal_source(workspace, create_source, engine, seed):
    with ExitStack() as stack:
        workload = RandomWorkload(workspace, create_source(engine), f"{seed} {workspace.engine} {engine}", stack)
        for round_index in range(8):
            for _ in range(workload.generator.choice([1, 10, 40])):
                workload.write_random_change()
            if round_index % 4 == seed % 4:
                workload.run_with_crash()
                workload.write_random_change()
            workload.run_and_compare()
        for writer_index in workload.open_transactions:
            workload.writers[writer_index].execute("COMMIT")
        workload.run_and_compare()
    assert workspace.project.verify().equal
