"""A job kind that is defined outside the package works with every command after one registry entry."""

from contextlib import contextmanager
from typing import Literal

import pytest

import trailhouse
from tests.support.harness import DatabaseHarness
from trailhouse.config import Job
from trailhouse.conversion.record_stream import ParseOptions
from trailhouse.jobs import registry
from trailhouse.jobs.base import JobKind
from trailhouse.jobs.task import LoadTask
from trailhouse.pipeline import RecordRules, build_load_settings, open_load_pipeline, record_rejects
from trailhouse.warehouse import open_warehouse
from trailhouse.warehouse.job_state import JobState
from trailhouse.warehouse.jobs import read_stored_job
from trailhouse.warehouse.table_metadata import TableSpec

KEY = ["id"]


class UpsertJob(Job):
    kind: Literal["upsert"]
    source: str
    table: str


class UpsertState(JobState):
    load_count: int = 0


class UpsertTask(LoadTask):
    """Reads an entire source table, and merges it by KEY."""

    def __init__(self, context, job):
        self.context = context
        self.job = job

    @contextmanager
    def open_stream(self, load):
        with self.context.open_source(self.job.source) as source, source.open_snapshot():
            table = source.get_table(self.job.table)
            yield source.read_table(table, table.columns, None, ParseOptions.from_file_options(self.job))

    def apply_changes(self, load, stream):
        with open_load_pipeline(load, stream, build_load_settings(load, self.job, stream)) as pipeline:
            writer = load.prepare_table(pipeline.schema, TableSpec("upsert", KEY))
            with writer.stage_rows(self.read_accepted_rows(load, pipeline)) as staged_rows:
                writer.merge_rows(staged_rows)
        load.state.load_count += 1

    def read_accepted_rows(self, load, pipeline):
        for batch in pipeline.process_batches(RecordRules(KEY), load.counts):
            record_rejects(load, batch.rejects)
            yield batch.accepted_rows


class UpsertKind(JobKind[UpsertJob]):
    name = "upsert"
    config_model = UpsertJob
    state_model = UpsertState

    def plan_loads(self, context, job):
        yield UpsertTask(context, job)

    def check_source(self, checker, job):
        table = checker.require_table(job.table, checker.stored.columns)
        checker.require_readable(table, table.columns.values())
        return ()


@pytest.fixture
def source(workspace, monkeypatch):
    """The source of job `people`, which has made load 1 and, after an update of Ada's city, load 2."""
    monkeypatch.setitem(registry.KINDS, "upsert", UpsertKind())
    source = DatabaseHarness("sqlite", workspace.directory / "source.db")
    source.execute(
        "CREATE TABLE people (id int PRIMARY KEY, name text, city text)",
        "INSERT INTO people VALUES (1, 'Ada', 'London'), (2, 'Grace', 'Arlington')",
    )
    workspace.configure(
        sources={"hr": source.url}, jobs={"people": {"kind": "upsert", "source": "hr", "table": "people"}}
    )
    workspace.run()
    source.execute("UPDATE people SET city = 'Paris' WHERE id = 1")
    workspace.run()
    return source


def fetch_cities(workspace):
    return workspace.fetch_rows("SELECT id, city FROM people ORDER BY id")


def read_load_count(workspace):
    with open_warehouse(workspace.project.config, workspace.directory, write=False) as warehouse:
        return read_stored_job(warehouse, "people")[1]["load_count"]


def test_run_stores_rows_and_typed_state(workspace, source):
    assert fetch_cities(workspace) == [(1, "Paris"), (2, "Arlington")]
    assert read_load_count(workspace) == 2


def test_json_schema_includes_the_kind(workspace, source):
    assert "UpsertJob" in trailhouse.schema()["$defs"]


def test_history_lists_field_changes(workspace, source):
    updates = [change for change in workspace.project.history("people", 1) if change["operation"] == "update"]
    assert [(change["old_value"], change["new_value"]) for change in updates] == [("London", "Paris")]


def test_feed_publishes_before_and_after_images(workspace, source):
    changes = workspace.project.feed.pull("people", from_=2)
    assert [(change["_recordmode"], change["city"]) for change in changes] == [("X", "London"), ("", "Paris")]


def test_undo_restores_rows_and_preserves_state_fields(workspace, source):
    workspace.project.undo(2)
    assert fetch_cities(workspace) == [(1, "London"), (2, "Arlington")]
    assert read_load_count(workspace) == 2


def test_erase_removes_history_and_blocks_the_key(workspace, source):
    workspace.project.erase("people", 1)
    assert workspace.run().counts.rows_filtered == 1
    assert fetch_cities(workspace) == [(2, "Arlington")]
    assert workspace.fetch_value("SELECT count(*) FROM people_history WHERE name = 'Ada'") == 0


def test_check_calls_the_kind(workspace, source):
    assert workspace.project.check().findings == ()
    source.execute("DROP TABLE people")
    assert [(finding.job, finding.code) for finding in workspace.project.check().findings] == [
        ("people", "missing_table")
    ]
