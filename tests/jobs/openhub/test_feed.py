"""Trailhouse's change feed as the source of an `openhub` job."""

import pytest

from tests.jobs.openhub.support import run_and_count_rows, run_expecting_error
from trailhouse.feed import Feed

HEADER = "id,part,note,amount,due,code,record"
DAILY_SNAPSHOTS = [
    ['1,a,"x,\ny",1.50,2025-01-31,00000000,1', "2,,b,-2.25,,00000012,2", "3,a,c,0.00,2025-02-01,007,20250101"],
    ['1,a,"",1.50,2025-01-31,00000000,1', "2,,,7.00,,00000012,2", "4,a,d,4.00,2025-03-01,01,4"],
    ["2,,b,7.125,,00000012,2", "3,a,back,3.00,,007,3", "4,a,d,4.00,2025-03-01,01,4"],
]
MODES = ["all", "after", "latest"]
FORMATS = ["csv", "jsonl", "json", "parquet", "arrow", "xlsx"]


def configure_origin_and_copies(workspace, copies, key):
    origin = {"kind": "checksum", "files": "days/*.csv", "key": key}
    copies = {name: {"kind": "openhub", "files": f"{name}/*", "key": key or "_row_id"} for name in copies}
    workspace.configure(jobs={"origin": origin, **copies})
    for name in copies:
        (workspace.directory / name).mkdir()
    return Feed(workspace.project.config, workspace.directory)


def load_origin_day(workspace, day):
    workspace.write_file(f"days/{day}.csv", "\n".join([HEADER, *DAILY_SNAPSHOTS[day], ""]))
    return workspace.run("origin").loads[0].audit_sid


def fetch_sorted_rows(workspace, table):
    return workspace.fetch_rows(f"SELECT {HEADER} FROM {table} ORDER BY id")


@pytest.mark.parametrize("mode", MODES)
def test_copy_equals_origin_in_each_mode_and_format(workspace, mode):
    # Each mode is tested with four formats, and each format on both warehouses.
    format_offset = MODES.index(mode) + (workspace.engine == "postgres")
    formats = [FORMATS[format_offset % 3], FORMATS[format_offset % 3 + 3]]
    feed = configure_origin_and_copies(workspace, [f"as_{file_format}" for file_format in formats], ["id", "part"])
    load_ids = [load_origin_day(workspace, day) for day in range(3)]
    for file_format in formats:
        # The second pull is loaded first, and overlaps the other.
        load_ranges = {"1": {"from_": load_ids[1]}, "2": {"through": load_ids[1]}, "3": {"from_": load_ids[2] + 1}}
        for name, load_range in load_ranges.items():
            path = workspace.directory / f"as_{file_format}/{name}.{file_format}"
            feed.pull_to(path, "origin", mode=mode, signed=["amount"], **load_range)
    assert run_and_count_rows(workspace)[3] == 0
    for file_format in formats:
        assert fetch_sorted_rows(workspace, f"as_{file_format}") == fetch_sorted_rows(workspace, "origin"), file_format
        assert workspace.project.sql(f"SELECT * FROM as_{file_format}").schema.names[:8] == [
            *HEADER.split(","),
            "_row_id",
        ]


@pytest.mark.parametrize("key", [["id", "part"], []])
def test_snapshot_followed_by_changes(workspace, key):
    feed = configure_origin_and_copies(workspace, ["copied"], key)
    for day in range(3):
        load_id = load_origin_day(workspace, day)
        if day:
            options = {"snapshot": True} if day == 1 else {"from_": load_id}
            feed.pull_to(workspace.directory / "copied/pull.csv", "origin", **options)
            workspace.run("copied")
            assert fetch_sorted_rows(workspace, "copied") == fetch_sorted_rows(workspace, "origin")


def test_reads_changes_view_of_another_warehouse(duckdb_workspace, create_workspace):
    upstream = create_workspace("postgres")
    configure_origin_and_copies(upstream, [], ["id", "part"])
    job = {"kind": "openhub", "source": "other", "table": "origin_changes", "key": ["id", "part"]}
    duckdb_workspace.configure(sources={"other": upstream.url}, jobs={"copied": job})
    for day in range(3):
        load_origin_day(upstream, day)
        duckdb_workspace.run()
        assert fetch_sorted_rows(duckdb_workspace, "copied") == fetch_sorted_rows(upstream, "origin")


@pytest.mark.parametrize("extension", ["json", "arrow"])
def test_truncated_pull_loads_nothing(duckdb_workspace, extension):
    feed = configure_origin_and_copies(duckdb_workspace, ["copied"], ["id", "part"])
    load_origin_day(duckdb_workspace, 0)
    path = duckdb_workspace.directory / f"copied/pull.{extension}"
    feed.pull_to(path, "origin")
    path.write_bytes(path.read_bytes()[:-3])
    assert f"copied/pull.{extension}" in run_expecting_error(duckdb_workspace)
    assert duckdb_workspace.fetch_column("SELECT status FROM loads WHERE job = 'copied'") == ["failed"]
