"""The library in a real Jupyter kernel, where DuckDB rejects progress bar settings unless ipywidgets is installed."""

import pytest
from jupyter_client.manager import KernelManager

from tests.support.harness import DatabaseHarness

TIMEOUT_SECONDS = 120


@pytest.fixture
def execute_cell(duckdb_workspace, tmp_path, monkeypatch):
    """A function that executes code in a kernel, whose working directory is the project's, and asserts success."""
    for variable in ("IPYTHONDIR", "JUPYTER_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path / variable.lower()))
    manager = KernelManager(ip="127.0.0.1")
    manager.start_kernel(cwd=duckdb_workspace.directory)
    client = manager.client()

    def execute_code(code):
        reply = client.execute_interactive(code, timeout=TIMEOUT_SECONDS)["content"]
        assert reply["status"] == "ok", f"{reply['ename']}: {reply['evalue']}"

    try:
        client.start_channels()
        client.wait_for_ready(TIMEOUT_SECONDS)
        execute_code("import sys; sys.modules['ipywidgets'] = None")  # The import fails even if it is installed.
        yield execute_code
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_runs_without_ipywidgets(duckdb_workspace, execute_cell):
    duckdb_workspace.configure(
        jobs={
            "orders": {"kind": "file", "files": "orders.csv", "key": ["id"], "filter": "id > 1"},
            "events": {"kind": "file", "files": "events.jsonl"},
        }
    )
    duckdb_workspace.write_file("orders.csv", "id,amount\n1,10\n2,20\n")
    duckdb_workspace.write_file("events.jsonl", '{"id": 7}\n')
    execute_cell("import trailhouse; project = trailhouse.open(); project.run(); project.loads()")
    assert duckdb_workspace.fetch_rows("SELECT id, amount FROM orders") == [(2, 20)]
    assert duckdb_workspace.fetch_column("SELECT id FROM events") == [7]
    execute_cell("project.feed.add_consumer('notebook', ['orders'])")
    execute_cell("project.feed.pull_into('duckdb:///target.duckdb', 'orders', 'notebook')")
    target = DatabaseHarness("duckdb", duckdb_workspace.directory / "target.duckdb")
    assert target.fetch_rows("SELECT id, amount FROM orders") == [(2, 20)]
