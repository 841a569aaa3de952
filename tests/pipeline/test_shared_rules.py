"""The rules that the pipeline gives to every job kind, in complete loads."""

import pytest

from trailhouse import RunError


@pytest.fixture(params=["file", "openhub"])
def job(request):
    return {"kind": request.param, "files": "inbox/*", "key": "id", "columns": {"amount": "integer"}}


def test_invalid_record_of_an_erased_key_is_filtered(duckdb_workspace, job):
    duckdb_workspace.configure(jobs={"sales": job})
    duckdb_workspace.write_file("inbox/a.csv", "id,amount\n1,10\n2,20\n")
    duckdb_workspace.run()
    duckdb_workspace.project.erase("sales", "1")
    duckdb_workspace.write_file("inbox/b.csv", "id,amount\n1,secret\n")

    counts = duckdb_workspace.run().counts

    assert (counts.rows_filtered, counts.rows_rejected) == (1, 0)
    assert duckdb_workspace.fetch_column("SELECT raw FROM rejects") == []


def test_filter_on_missing_column_fails_except_for_json(duckdb_workspace, job):
    duckdb_workspace.configure(jobs={"sales": job | {"filter": "region IS DISTINCT FROM 'north'"}})
    duckdb_workspace.write_file("inbox/a.csv", "id,amount,region\n1,10,south\n")
    duckdb_workspace.write_file("inbox/b.jsonl", '{"id": 2, "amount": 20}\n')
    assert duckdb_workspace.run().counts.rows_loaded == 2

    duckdb_workspace.write_file("inbox/c.csv", "id,amount\n3,30\n")
    with pytest.raises(RunError, match=r"cannot be applied.*region"):
        duckdb_workspace.run()
