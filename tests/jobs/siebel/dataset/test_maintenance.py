"""Crash recovery, missing files and unsupported commands for a dataset job."""

import itertools
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial

import pytest

from tests.support import fault_injection, paired_jobs
from tests.support.trail import build_csv_export, encode_audit_log, make_audit_row
from trailhouse import UsageError
from trailhouse.jobs.siebel.dataset.read_tasks import SourceReader
from trailhouse.jobs.siebel.dataset.store import DatasetStore


def read_row_ids(workspace):
    if not paired_jobs.list_dataset_files(workspace):
        return []
    return sorted(paired_jobs.read_dataset(workspace)["audit_row_id"].to_pylist())


def list_work_file_suffixes(workspace):
    return sorted(path.suffix for path in (workspace.directory / "data/lake.trailhouse/lake").iterdir())


def take_snapshot(workspace):
    return (
        paired_jobs.list_dataset_files(workspace),
        paired_jobs.read_dataset(workspace),
        list_work_file_suffixes(workspace),
        workspace.fetch_rows("SELECT * FROM loads"),
    )


@pytest.fixture
def loaded_site(duckdb_workspace):
    paired_jobs.configure_paired_jobs(duckdb_workspace)
    duckdb_workspace.write_file(
        "exports/1.csv",
        build_csv_export(make_audit_row("a"), make_audit_row("b"), make_audit_row("bad", AUDIT_LOG="junk")),
    )
    duckdb_workspace.write_file("exports/2.csv", build_csv_export(make_audit_row("b"), make_audit_row("c")))
    duckdb_workspace.run("lake")
    return duckdb_workspace


def test_kill_at_any_step_exposes_only_committed_rows(create_workspace):
    template = create_workspace("duckdb")
    template.write_file("trailhouse.yml", "jobs: {lake: {kind: siebel, files: exports/*, output: data/lake}}")
    template.write_file("exports/1.csv", build_csv_export(make_audit_row("a")))
    template.run()
    template.write_file(
        "exports/2.csv", build_csv_export(make_audit_row("a", NODE_NAME=""), make_audit_row("b", NODE_NAME="HQ"))
    )
    template.write_file("exports/3.csv", build_csv_export(make_audit_row("b"), make_audit_row("c")))
    committed_row_counts = set()
    for step in itertools.count(1):
        workspace = create_workspace("duckdb")
        shutil.copytree(template.directory, workspace.directory, dirs_exist_ok=True)
        outcome = fault_injection.run_with_faults(workspace, partial(fault_injection.signal_at_step, step))
        row_count = workspace.fetch_value("SELECT sum(rows_loaded) FROM loads")
        committed_row_counts.add(row_count)
        assert read_row_ids(workspace) in (["a"], ["a", "b", "c"][:row_count])
        workspace.run()
        assert (read_row_ids(workspace), list_work_file_suffixes(workspace)) == (["a", "b", "c"], [".seen"] * 3)
        assert workspace.fetch_rows("SELECT sum(rows_loaded), sum(rows_unchanged) FROM loads") == [(3, 2)]
        if outcome.exit_code != -signal.SIGKILL:
            break
    assert outcome.exit_code == 0, outcome.output
    assert committed_row_counts == {1, 2, 3}


def test_next_run_completes_interrupted_publish(loaded_site, monkeypatch):
    """The publish fails after it has copied a staged file, and before it deletes that file."""

    def copy_first_file_and_fail(store, moves):
        staged, name = next(iter(moves.items()))
        shutil.copy(store.get_work_path(staged), store.get_output_path(name))
        raise OSError("Connection reset")

    loaded_site.write_file("exports/3.csv", build_csv_export(make_audit_row("d")))
    loaded_site.write_file("exports/4.csv", build_csv_export(make_audit_row("e")))
    with monkeypatch.context() as patch:
        patch.setattr(DatasetStore, "publish_files", copy_first_file_and_fail)
        assert "has committed, and the next run" in paired_jobs.run_ignoring_errors(loaded_site, "lake").loads[-1].error
    assert read_row_ids(loaded_site) == ["a", "b", "c", "d"]
    assert loaded_site.run("lake").loads == ()
    assert (read_row_ids(loaded_site), list_work_file_suffixes(loaded_site)) == (
        ["a", "b", "c", "d", "e"],
        [".seen"] * 4,
    )


def test_file_modified_after_read_fails_alone(loaded_site, monkeypatch):
    """The next file still loads the id that both files contain."""
    read_input_file = SourceReader.read_input_file

    def read_and_modify(reader, indexed_file):
        result = read_input_file(reader, indexed_file)
        _, input_file = indexed_file
        if input_file.name == "exports/3.csv":
            loaded_site.write_file("exports/3.csv", "half")
        return result

    loaded_site.write_file("exports/3.csv", build_csv_export(make_audit_row("d"), make_audit_row("e")))
    loaded_site.write_file("exports/4.csv", build_csv_export(make_audit_row("e")))
    monkeypatch.setattr(SourceReader, "read_input_file", read_and_modify)
    modified_load, next_load = paired_jobs.run_ignoring_errors(loaded_site, "lake").loads
    assert "changed while it was read" in modified_load.error
    assert next_load.counts.rows_loaded == 1
    assert read_row_ids(loaded_site) == ["a", "b", "c", "e"]


def test_concurrent_runs_load_records_once(workspace):
    paired_jobs.configure_paired_jobs(workspace)
    workspace.write_file("exports/1.csv", build_csv_export(make_audit_row("a"), make_audit_row("b")))
    with ThreadPoolExecutor(2) as pool:
        runs = list(pool.map(workspace.run, ["lake", "lake"]))
    assert (sorted(run.counts.rows_loaded for run in runs), read_row_ids(workspace)) == ([0, 2], ["a", "b"])


def test_dry_run_reports_counts_and_writes_nothing(loaded_site):
    loaded_site.write_file(
        "exports/3.csv", build_csv_export(make_audit_row("c", NODE_NAME=""), make_audit_row("d", NODE_NAME="HQ"))
    )
    loaded_site.write_file("exports/4.csv", build_csv_export(make_audit_row("d"), make_audit_row("e")))
    snapshot = take_snapshot(loaded_site)
    dry_result = loaded_site.project.run("lake", dry_run=True)
    assert take_snapshot(loaded_site) == snapshot
    assert [load.counts for load in dry_result.loads] == [load.counts for load in loaded_site.run("lake").loads]
    assert dry_result.counts.rows_loaded == 2


def test_missing_files_fail_job_until_resync(loaded_site):
    paired_jobs.list_dataset_files(loaded_site)[0].unlink()
    assert "has lost files of load 1" in paired_jobs.run_ignoring_errors(loaded_site, "lake").loads[0].error
    assert loaded_site.project.run("lake", resync=True, dry_run=True).counts.rows_loaded == 2
    assert loaded_site.project.run("lake", resync=True).counts.rows_loaded == 2
    assert read_row_ids(loaded_site) == ["a", "b", "c"]
    shutil.rmtree(loaded_site.directory / "data/lake.trailhouse")
    assert "has lost the ids" in paired_jobs.run_ignoring_errors(loaded_site, "lake", resync=True).loads[0].error
    shutil.rmtree(loaded_site.directory / "data")
    loaded_site.project.run("lake", resync=True)
    assert read_row_ids(loaded_site) == ["a", "b", "c"]


def test_resync_restores_record_split_by_filters(duckdb_workspace):
    """One record's fields were loaded under two filters, and one of the two files is missing."""
    duckdb_workspace.write_file(
        "exports/1.csv", build_csv_export(make_audit_row("a", AUDIT_LOG=encode_audit_log(A=("x", "y"), B=("x", "y"))))
    )
    for row_filter in ("field_name = 'A'", None):
        paired_jobs.configure_paired_jobs(duckdb_workspace, lake_settings={"filter": row_filter} if row_filter else {})
        duckdb_workspace.run("lake")
    paired_jobs.list_dataset_files(duckdb_workspace)[0].unlink()
    for _ in range(2):
        duckdb_workspace.project.run("lake", resync=True)
        assert paired_jobs.read_dataset(duckdb_workspace)["field_name"].to_pylist() == ["B", "A"]


def test_refuses_output_of_another_warehouse(loaded_site):
    (loaded_site.directory / "warehouse.duckdb").unlink()
    assert "has not loaded for lake" in paired_jobs.run_ignoring_errors(loaded_site, "lake").loads[0].error
    assert (read_row_ids(loaded_site), list_work_file_suffixes(loaded_site)) == (["a", "b", "c"], [".seen"] * 2)


def test_input_pattern_excludes_own_output(duckdb_workspace):
    paired_jobs.configure_paired_jobs(duckdb_workspace, files="data/**/*")
    duckdb_workspace.write_file("data/1.csv", build_csv_export(make_audit_row("a")))
    assert [len(duckdb_workspace.run("lake").loads) for _ in range(2)] == [1, 0]


def test_refuses_switch_between_table_and_output(loaded_site):
    loaded_site.run("trail")
    job = {"kind": "siebel", "files": "exports/*"}
    loaded_site.configure(jobs={"trail": job | {"output": "other"}, "lake": job})
    table_load, dataset_load = paired_jobs.run_ignoring_errors(loaded_site).loads
    assert "Remove output" in table_load.error
    assert "give the job a new name" in dataset_load.error


def test_table_commands_refuse_dataset_job(loaded_site):
    project = loaded_site.project
    for command in (
        lambda: project.undo(1),
        lambda: project.erase("lake", "R1"),
        lambda: project.history("lake", "R1"),
        lambda: project.report("stages", "lake"),
        lambda: project.prune("lake", keep=timedelta(0)),
        lambda: project.feed.pull("lake"),
        project.retry,
    ):
        with pytest.raises(UsageError, match="in the Parquet files of its output"):
            command()
    assert [reject["source_key"] for reject in project.rejects("lake")] == ["bad"]
    assert project.check("lake").findings == ()
    assert loaded_site.fetch_rows("SELECT * FROM feed_requests") == []
    project.prune(keep=timedelta(0))
    assert (loaded_site.run("lake").loads, read_row_ids(loaded_site)) == ((), ["a", "b", "c"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "Set the job's output to a directory"),
        ({"spark": "yarn"}, "spark is for a job that writes Parquet files"),
        ({"output": "o", "jdbc": "jdbc:postgresql://h/db?password=hunter2"}, "leave its password out"),
        ({"output": "o", "jdbc": "jdbc:oracle:thin:scott/hunter2@h:1521:x"}, "leave its password out"),
        ({"output": "o", "jdbc": "postgresql://h/db"}, "give a JDBC URL"),
    ],
)
def test_rejects_invalid_settings(duckdb_workspace, settings, message):
    duckdb_workspace.configure(jobs={"lake": {"kind": "siebel", "files": "*.csv", **settings}})
    with pytest.raises(UsageError, match=message) as exc_info:
        duckdb_workspace.project.run(spark="local[1]")
    assert "hunter2" not in str(exc_info.value)


@pytest.mark.parametrize(
    ("output", "message"),
    [("nowhere://a/b", "Cannot open"), ("/", "Set output to a subdirectory"), ("exports/1.csv/x", "permissions")],
)
def test_reports_unusable_output(duckdb_workspace, output, message):
    paired_jobs.configure_paired_jobs(duckdb_workspace, lake_settings={"output": output})
    duckdb_workspace.write_file("exports/1.csv", build_csv_export(make_audit_row("a")))
    assert message in paired_jobs.run_ignoring_errors(duckdb_workspace, "lake").loads[0].error
