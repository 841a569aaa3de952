"""The size of a DuckDB warehouse depends on its data, not on the number of runs."""

from pathlib import Path

from tests.support.harness import DatabaseHarness

RUN_COUNT = 12
# A checkpoint writes new blocks before it frees the old ones, so the size varies between runs.
TOLERANCE_BYTES = 2 << 20


def get_file_size(harness):
    return Path(harness.location).stat().st_size


def configure_table_job(harness):
    harness.configure(sources={"s": "sqlite:///s.db"}, jobs={"t": {"kind": "checksum", "source": "s", "table": "t"}})
    DatabaseHarness("sqlite", harness.directory / "s.db").execute("CREATE TABLE t AS SELECT 1 AS n")


def test_idle_runs_do_not_grow_the_file(duckdb_workspace):
    configure_table_job(duckdb_workspace)
    for _ in range(3):
        duckdb_workspace.run()
    initial_size = get_file_size(duckdb_workspace)
    for _ in range(RUN_COUNT):
        duckdb_workspace.run()
    assert get_file_size(duckdb_workspace) <= initial_size + TOLERANCE_BYTES


def test_small_file_loads_do_not_grow_the_file(duckdb_workspace):
    duckdb_workspace.configure(jobs={"t": {"kind": "file", "files": "inbox/*.csv", "key": ["id"]}})
    sizes = []
    for index in range(RUN_COUNT):
        duckdb_workspace.write_file(f"inbox/{index:02}.csv", f"id,amount\n0,{index}\n{index + 1},1\n")
        duckdb_workspace.run()
        sizes.append(get_file_size(duckdb_workspace))
    assert duckdb_workspace.fetch_value("SELECT count(*) FROM t") == RUN_COUNT + 1
    assert sizes[-1] <= sizes[3] + TOLERANCE_BYTES


def test_run_frees_blocks_of_fragmented_file(duckdb_workspace):
    configure_table_job(duckdb_workspace)
    duckdb_workspace.run()
    duckdb_workspace.execute("CREATE TABLE fragmented (n int)")
    append_statements = ["INSERT INTO fragmented VALUES (1), (2)", "CHECKPOINT"] * 40
    duckdb_workspace.execute("SET max_vacuum_tasks = 0", *append_statements)
    block_count_query = "SELECT used_blocks FROM pragma_database_size()"
    initial_block_count = duckdb_workspace.fetch_value(block_count_query)
    duckdb_workspace.run()
    assert duckdb_workspace.fetch_value(block_count_query) < initial_block_count / 2
    assert duckdb_workspace.fetch_value("SELECT count(*) FROM fragmented") == 80
