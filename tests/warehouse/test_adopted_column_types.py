"""Loads into an adopted table whose column types Trailhouse does not create itself."""

import pytest

from tests.support.files import configure_file_job, write_inbox_file
from tests.support.harness import DatabaseHarness

UUID_A = "6f9619ff-8b86-d011-b42d-00c04fc964ff"
UUID_B = "0e984725-c51c-4bf4-9960-e1c80e27aba0"
HEADER = "id,extra,mood"


@pytest.mark.parametrize("key", [[], ["id"]])
def test_rejects_invalid_uuid_json_and_enum_values(workspace, key):
    workspace.execute("CREATE TYPE mood AS ENUM ('up', 'down')", "CREATE TABLE sales (id uuid, extra json, mood mood)")
    configure_file_job(workspace, key=key, adopt=True)
    invalid_rows = ["nope,[2],up", f"{UUID_B},[3,up", f"{UUID_B},[4],sideways"]
    write_inbox_file(workspace, "a", f"{UUID_A},[1],up", *invalid_rows, header=HEADER)
    workspace.run()
    reasons = workspace.fetch_column('SELECT reason FROM rejects ORDER BY "position"')
    assert [reason.split("column ")[1].split()[0] for reason in reasons] == ["id", "extra", "mood"]
    write_inbox_file(workspace, "a", f"{UUID_A},[5],up", f"{UUID_B},,down", header=HEADER)
    workspace.run()
    rows = workspace.fetch_rows(
        "SELECT CAST(id AS text), CAST(extra AS text), CAST(mood AS text) FROM sales ORDER BY 1"
    )
    assert rows == [(UUID_B, None, "down"), (UUID_A, "[5]", "up")]


def test_rejects_domain_check_violation(create_workspace):
    harness = create_workspace("postgres")
    harness.execute("CREATE DOMAIN positive AS int CHECK (VALUE > 0)", "CREATE TABLE sales (id int, amount positive)")
    configure_file_job(harness, adopt=True)
    write_inbox_file(harness, "a", "1,10", "2,-20")
    counts = harness.run().counts
    assert (counts.rows_loaded, counts.rows_rejected) == (1, 1)


def test_table_job_supports_uuid_key_and_json_column(workspace):
    source = DatabaseHarness("sqlite", workspace.directory / "source.db")
    source.execute("CREATE TABLE t (id text PRIMARY KEY, extra text)", f"INSERT INTO t VALUES ('{UUID_A}', '[1]')")
    workspace.execute("CREATE TABLE copy (id uuid, extra json)")
    job = {"kind": "checksum", "source": "db", "table": "t", "adopt": True}
    workspace.configure(sources={"db": source.url}, jobs={"copy": job})
    workspace.run()
    source.execute("UPDATE t SET extra = '[2]'")
    assert workspace.run().counts.updated == 1
    assert workspace.project.verify().equal
