"""Consumers converge on the table in every pull mode, despite crashes and concurrent loads."""

import sqlite3
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.feed.support import configure_feed_jobs, load_table_snapshot

TABLES = st.dictionaries(st.sampled_from(["1", "2", "3", "4", ""]), st.sampled_from(["1", "2", "2.5", ""]), max_size=5)
# (max_requests, crash_point): the request limit of one pull, and a crash before or after its changes are applied.
STEPS = st.tuples(st.sampled_from([None, 1, 2]), st.sampled_from([None, None, "before", "after"]))


class UpsertConsumer:
    """A consumer that upserts rows by key, which is idempotent."""

    def __init__(self, feed, name, mode, snapshot=False):
        self.feed = feed
        self.name = name
        self.mode = mode
        self.snapshot = snapshot
        self.rows = {}

    def run_step(self, max_requests, crash_point):
        pending = max_requests and list(self.feed.requests("stock", consumer=self.name, limit=max_requests))
        through = pending[-1]["audit_sid"] if pending else None
        result = self.pull_changes(through)
        if crash_point == "before" or result.delta.through is None:
            return
        self.apply_changes(result)
        if not crash_point:
            self.feed.ack("stock", self.name, through=result.delta.through)
            self.snapshot = False

    def pull_changes(self, through):
        return self.feed.pull("stock", self.name, mode=self.mode, snapshot=self.snapshot, through=through)

    def apply_changes(self, result):
        if self.snapshot:
            self.rows.clear()
        for row in result:
            key = tuple(row[name] for name in result.delta.key)
            if row["_recordmode"] in ("X", "R"):
                self.rows.pop(key, None)
            else:
                self.rows[key] = (row["id"], row["qty"])

    def assert_matches(self, table):
        assert Counter(self.rows.values()) == Counter(table), self.name


class SumConsumer(UpsertConsumer):
    """A consumer that sums signed values. That is not idempotent, so it stores the last `_seq` with the sum."""

    total = 0
    last_seq = 0

    def pull_changes(self, through):
        return self.feed.pull("stock", self.name, signed="qty", through=through)

    def apply_changes(self, result):
        for row in result:
            if row["_seq"] > self.last_seq:
                self.total += row["qty"] or 0
                self.last_seq = row["_seq"]

    def assert_matches(self, table):
        assert self.total == sum(qty or 0 for _, qty in table)


class ReplicaConsumer:
    def __init__(self, feed, name, path):
        self.feed = feed
        self.name = name
        self.path = path

    def run_step(self, *_):
        self.feed.pull_into(f"sqlite:///{self.path}", "stock", self.name)

    def assert_matches(self, table):
        with closing(sqlite3.connect(self.path)) as replica:
            assert Counter(replica.execute("SELECT id, CAST(qty AS real) FROM stock")) == Counter(table)


@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
@settings(max_examples=3)
@given(
    tables=st.lists(TABLES, min_size=5, max_size=7),
    schedules=st.lists(st.lists(STEPS, min_size=2, max_size=4), min_size=6, max_size=6),
    key=st.sampled_from([["id"], []]),
)
def test_concurrent_consumers_converge_on_table(create_workspace, engine, tables, schedules, key):
    workspace = create_workspace(engine)
    feed = configure_feed_jobs(workspace, key)
    consumers = [UpsertConsumer(feed, mode, mode) for mode in ("all", "after", "latest")]
    consumers += [UpsertConsumer(feed, "late", "latest", snapshot=True), SumConsumer(feed, "adder", "all")]
    consumers.append(ReplicaConsumer(feed, "copier", workspace.directory / "copy.db"))
    for consumer in consumers:
        feed.add_consumer(consumer.name, ["stock"])
    load_table_snapshot(workspace, "1,1", "2,2")
    loads_finished = threading.Event()

    def run_consumer(consumer, schedule):
        for step in cycle(schedule):
            consumer.run_step(*step)
            if loads_finished.wait(0.05 * len(schedule)):
                return

    with ThreadPoolExecutor(len(consumers)) as pool:
        results = pool.map(run_consumer, consumers, schedules)
        try:
            for table in tables:
                load_table_snapshot(workspace, "9,9", *(f"{id_},{qty}" for id_, qty in table.items()))
        finally:
            loads_finished.set()
        list(results)
    for consumer in consumers:
        consumer.run_step(None, None)
        consumer.assert_matches(workspace.fetch_rows("SELECT id, qty FROM stock"))
    assert {row["pending"] for row in feed.consumers()} == {0}
