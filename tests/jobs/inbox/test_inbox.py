"""File patterns, ready markers, archiving, log files, and files that are still being written."""

import os
import tempfile
import time
from pathlib import Path

import pytest

from tests.support.files import configure_file_job, fetch_load_statuses, fetch_sales, write_inbox_file
from trailhouse import RunError


def list_file_names(workspace, directory):
    return sorted(path.name for path in (workspace.directory / directory).iterdir() if path.is_file())


def test_file_modified_during_read_loads_nothing(workspace):
    configure_file_job(workspace)
    path = write_inbox_file(workspace, "a", "1,10")

    def append_row(step):
        with path.open("a") as file:
            file.write("" if step.done else "2,20\n")

    with pytest.raises(RunError, match="changed while it was read"):
        workspace.project.run(progress=append_row)
    workspace.run()
    assert workspace.fetch_column("SELECT rows_loaded FROM loads ORDER BY audit_sid")[0] == 0
    assert fetch_sales(workspace)[:2] == [(1, 10), (2, 20)]


def test_reports_missing_file(workspace):
    configure_file_job(workspace, files="inbox/a.csv")
    with pytest.raises(RunError, match=r"Cannot read inbox/a\.csv: No such file"):
        workspace.run()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ("inbox/sale_*.csv", "No file matches inbox/sale_*.csv. Did you mean one like inbox/sales_2025_01.csv?"),
        ("inbox/**/*.cvs", "No file matches inbox/**/*.cvs. Did you mean one like inbox/sales_2025_01.csv?"),
        ("inbox/sales_2052_01.csv", "Did you mean one like inbox/sales_2025_01.csv?"),
        ("inbxo*/*.csv", "No file matches inbxo*/*.csv. Did you mean one like inbox?"),
        ("inbx/new/*.csv", "No such file or directory. Did you mean one like inbox?"),
        (
            "inbox/returns_*.csv",
            "No file matches inbox/returns_*.csv. Check files, or run again once a file has arrived.",
        ),
        ("*.duckbd", "No file matches *.duckbd. Check files, or run again once a file has arrived."),
    ],
)
def test_unmatched_pattern_suggests_similar_name(duckdb_workspace, files, message):
    configure_file_job(duckdb_workspace, files=files, archive="done")
    write_inbox_file(duckdb_workspace, "sales_2025_01", "1,10")
    with pytest.raises(RunError) as raised:
        duckdb_workspace.run()
    assert str(raised.value).endswith(message)


@pytest.mark.parametrize("files", ["inbox/*.csv", "./inbox/**/a*.csv", "inbox/a.csv", "{}/in*/[ab].csv"])
def test_emptied_inbox_succeeds_without_loads(duckdb_workspace, files):
    configure_file_job(duckdb_workspace, files=files.format(duckdb_workspace.directory), archive="done", settle="0")
    write_inbox_file(duckdb_workspace, "a", "1,10")
    duckdb_workspace.write_file("inbox/a.csv.part", "")
    assert len(duckdb_workspace.run().loads) == 1
    assert duckdb_workspace.run().loads == ()


def test_one_unmatched_pattern_among_several(duckdb_workspace):
    """It fails only if a similar name exists, and the other patterns still load."""
    configure_file_job(duckdb_workspace, files=["inbox/sales_*.csv", "inbox/sales_*.tsv", "inbox/retruns_*.csv"])
    write_inbox_file(duckdb_workspace, "sales_1", "1,10")
    duckdb_workspace.run()
    write_inbox_file(duckdb_workspace, "sales_2", "2,20")
    write_inbox_file(duckdb_workspace, "returns_1", "3,30")
    with pytest.raises(RunError, match=r"^sales: No file matches inbox/retruns_\*.csv. .* inbox/returns_1.csv\?$"):
        duckdb_workspace.run()
    assert fetch_sales(duckdb_workspace) == [(1, 10), (2, 20)]


def test_failed_load_leaks_no_state_to_next_file(workspace):
    configure_file_job(workspace, max_rejects=0)
    write_inbox_file(workspace, "a", "1,10")
    write_inbox_file(workspace, "b", "2,20.5,x", "broken", header="id,amount,note")
    write_inbox_file(workspace, "c", "3,30")
    write_inbox_file(workspace, "d", "4,40.25,y", header="id,amount,note")
    write_inbox_file(workspace, "e", "5,50")
    with pytest.raises(RunError, match="more than 0 bad records"):
        workspace.run()
    assert workspace.fetch_rows("SELECT audit_sid, _row_id, amount, note FROM sales ORDER BY id") == [
        (1, 1, 10, None),
        (3, 2, 30, None),
        (4, 3, 40.25, "y"),
        (5, 4, 50, None),
    ]
    assert workspace.fetch_column("SELECT audit_sid FROM loads ORDER BY started_at") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(("ready", "marker"), [(".done", "a.csv.done"), (".done", "a.done"), ("_SUCCESS", "_SUCCESS")])
def test_waits_for_ready_marker(duckdb_workspace, ready, marker):
    configure_file_job(duckdb_workspace, files="inbox/*", ready=ready, archive="done", settle="0")
    write_inbox_file(duckdb_workspace, "a", "1,10")
    assert duckdb_workspace.run().loads == ()
    duckdb_workspace.write_file(f"inbox/{marker}", "")
    duckdb_workspace.run()
    assert fetch_load_statuses(duckdb_workspace) == [("inbox/a.csv", "loaded")]
    assert list_file_names(duckdb_workspace, "inbox") == ([marker] if ready == marker else [])


def test_archive_never_overwrites(duckdb_workspace):
    configure_file_job(duckdb_workspace, files="inbox/**/*.csv", archive="inbox/done", settle="0")
    write_inbox_file(duckdb_workspace, "a", "1,10")
    write_inbox_file(duckdb_workspace, "b", "broken")
    for amount in (11, 12):
        with pytest.raises(RunError):
            duckdb_workspace.run()
        write_inbox_file(duckdb_workspace, "a", f"1,{amount}")
    assert fetch_sales(duckdb_workspace) == [(1, 11)]
    assert list_file_names(duckdb_workspace, "inbox") == ["a.csv", "b.csv"]
    archive_directory = duckdb_workspace.directory / "inbox/done"
    archived = {
        name: (archive_directory / name).read_text() for name in list_file_names(duckdb_workspace, "inbox/done")
    }
    assert archived == {"a.csv": "id,amount\n1,10\n", "a.3.csv": "id,amount\n1,11\n"}


def test_retries_failed_archiving_without_reloading(duckdb_workspace):
    configure_file_job(duckdb_workspace, files="inbox/a.csv", archive="done", settle="0", reupload="append")
    write_inbox_file(duckdb_workspace, "a", "1,10")
    conflicting_file = duckdb_workspace.write_file("done", "")
    with pytest.raises(RunError, match="is loaded, but cannot be moved"):
        duckdb_workspace.run()
    conflicting_file.unlink()
    assert duckdb_workspace.run().loads == duckdb_workspace.run().loads == ()
    assert (
        fetch_sales(duckdb_workspace),
        list_file_names(duckdb_workspace, "done"),
        list_file_names(duckdb_workspace, "inbox"),
    ) == (
        [(1, 10)],
        ["a.csv"],
        [],
    )


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="needs a second file system")
def test_archives_across_file_systems(duckdb_workspace):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        configure_file_job(duckdb_workspace, archive=directory, settle="0")
        write_inbox_file(duckdb_workspace, "a", "1,10")
        duckdb_workspace.run()
        assert [path.read_text() for path in Path(directory).iterdir()] == ["id,amount\n1,10\n"]
    assert list_file_names(duckdb_workspace, "inbox") == []


def test_archiving_waits_for_settle_despite_old_mtime(duckdb_workspace):
    configure_file_job(duckdb_workspace, archive="done", settle="700ms")
    write_time = time.time()
    os.utime(write_inbox_file(duckdb_workspace, "a", "1,10"), (0, 0))
    duckdb_workspace.run()
    assert (duckdb_workspace.directory / "done/a.csv").stat().st_ctime > write_time + 0.6


def test_writes_log_file_per_load(duckdb_workspace):
    configure_file_job(duckdb_workspace, log_folder="logs")
    write_inbox_file(duckdb_workspace, "a", "1,10", "2")
    write_inbox_file(duckdb_workspace, "b", "3")
    with pytest.raises(RunError):
        duckdb_workspace.run()
    success_log, failure_log = (
        (duckdb_workspace.directory / f"logs/sales_{audit_sid}.log").read_text() for audit_sid in (1, 2)
    )
    assert {"file: inbox/a.csv", "status: loaded", "rows_read: 2", "rows_rejected: 1"} < set(success_log.splitlines())
    assert "reject at 3: " in success_log
    assert "status: failed" in failure_log
    assert "error: All 1 records" in failure_log


def test_moving_project_reloads_nothing(duckdb_workspace):
    duckdb_workspace.location = "warehouse.duckdb"
    configure_file_job(duckdb_workspace)
    write_inbox_file(duckdb_workspace, "a", "1,10")
    duckdb_workspace.run()
    duckdb_workspace.directory = duckdb_workspace.directory.rename(duckdb_workspace.directory.with_suffix(".moved"))
    assert duckdb_workspace.run().loads == ()
