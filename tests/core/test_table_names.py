import pytest

from tests.support.files import configure_file_job, write_inbox_file
from tests.support.harness import ProjectHarness
from trailhouse import TrailhouseError
from trailhouse.core.table_names import TableNames


def test_names_use_the_configured_schemas():
    names = TableNames("hr", "_trailhouse_hr")
    assert names.loads == '"hr"."loads"'
    assert names.jobs == '"_trailhouse_hr"."jobs"'
    assert names.qualify_changes_view("people") == '"hr"."people_changes"'
    assert names.qualify_job_table("people", "past") == '"_trailhouse_hr"."people_past"'


def test_catalog_is_included_only_if_it_is_named_like_the_schema():
    names = TableNames("hr", catalog="HR")
    assert names.loads == '"HR"."hr"."loads"'
    assert names.jobs == '"_trailhouse"."jobs"'


def test_duckdb_file_named_like_the_metadata_schema_is_refused(tmp_path):
    harness = ProjectHarness("duckdb", tmp_path / "_trailhouse.duckdb", tmp_path)
    configure_file_job(harness)
    write_inbox_file(harness, "a", "1,10")
    with pytest.raises(TrailhouseError, match=r"same name as the schema _trailhouse.*another file name"):
        harness.run()


def test_duckdb_file_can_be_named_like_the_default_schema(tmp_path):
    harness = ProjectHarness("duckdb", tmp_path / "main.duckdb", tmp_path)
    configure_file_job(harness, key="id")
    write_inbox_file(harness, "a", "1,10", "2,20")
    harness.run()
    write_inbox_file(harness, "b", "1,11")
    harness.project.undo(harness.run().loads[0].audit_sid)
    harness.project.erase("sales", 2)
    assert harness.fetch_rows("SELECT id, amount FROM sales_history WHERE _valid_to IS NULL") == [(1, 10)]
