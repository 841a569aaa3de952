"""A project with one job of each kind, and rounds of changes to their sources."""

from tests.support import trail
from tests.support.files import write_inbox_file
from tests.support.harness import DatabaseHarness
from tests.support.trail import build_audit_insert, make_audit_row

ALL_JOBS = {
    "trail": {"kind": "siebel", "source": "db"},
    "sales": {"kind": "file", "files": "inbox/s*.csv", "archive": "done", "settle": "0"},
    "stock": {"kind": "file", "files": "inbox/k*.csv", "key": "id"},
    "audited": {"kind": "audit", "source": "db", "table": "items"},
    "summed": {"kind": "checksum", "source": "db", "table": "items"},
    "stamped": {"kind": "timestamp", "source": "db", "table": "items", "cursor": "stamp"},
    "orders": {"kind": "openhub", "source": "db", "table": "hub", "key": "id", "key_figures": ["amount"]},
}


def set_up_all_jobs(workspace, jobs=ALL_JOBS):
    source = DatabaseHarness("sqlite", workspace.directory / "source.db")
    trail.create_audit_item_table(source)
    source.execute(
        "CREATE TABLE items (id integer PRIMARY KEY, amount integer, stamp timestamp)",
        "CREATE TABLE hub (OHREQUID text, DATAPAKID text, RECORD integer, RECORDMODE text, id integer, amount integer)",
    )
    workspace.configure(sources={"db": "sqlite:///source.db"}, jobs={name: ALL_JOBS[name] for name in jobs})
    if "audited" in jobs:
        workspace.project.triggers("audited", apply=True)


def write_source_changes(workspace, round_index, rows=2):
    """Write new, late, updated, deleted and invalid rows, a re-upload, and non-idempotent additive images."""
    timestamp = f"2024-03-{round_index % 28 + 1:02} 10:00:00"
    new_ids = range(round_index * rows + 2, (round_index + 1) * rows + 2)
    openhub_records = [
        ("A", 1, 1),
        ("R", new_ids[0] - 1, 0),
        ("N", 0, "bad"),
        *(("N", row_id, round_index) for row_id in new_ids),
    ]
    openhub_rows = [(str(round_index + 1), "1", index, *record) for index, record in enumerate(openhub_records, 1)]
    DatabaseHarness("sqlite", workspace.directory / "source.db").execute(
        "PRAGMA synchronous = off",
        build_audit_insert(
            *(make_audit_row(f"A{row_id}", timestamp) for row_id in new_ids),
            make_audit_row(f"L{round_index}", "2024-01-01"),
            make_audit_row(f"X{round_index}", AUDIT_LOG="?"),
        ),
        f"INSERT INTO items VALUES {', '.join(str((row_id, round_index, timestamp)) for row_id in new_ids)}",
        f"UPDATE items SET amount = amount + 1, stamp = '{timestamp}' WHERE id % 2 = 0",
        f"DELETE FROM items WHERE id = {new_ids[0] - 1}",
        f"INSERT INTO hub VALUES {', '.join(map(str, openhub_rows))}",
    )
    write_inbox_file(workspace, "s1", *(f"{row_id},10" for row_id in range(rows)), f"-1,{round_index}", "bad")
    write_inbox_file(workspace, "k1", "0,10", f"1,{round_index}", *(f"{row_id},0" for row_id in new_ids))


def dump_project_state(workspace):
    """Return the user-visible state, without ids, times, and empty loads, which a retry may repeat."""
    state = {"archive": sorted(path.read_text() for path in workspace.directory.glob("done/*"))}
    state["inbox"] = sorted(path.name for path in workspace.directory.glob("inbox/*"))
    queries = {
        "rejects": "SELECT job, raw, reason FROM rejects ORDER BY 1, 2, 3",
        "requests": "SELECT job, status, inserted, updated, deleted FROM feed_requests ORDER BY job, audit_sid",
        "loads": """
            SELECT job, status, rows_loaded, rows_rejected, inserted, updated, deleted FROM loads
            WHERE rows_loaded + rows_rejected + deleted > 0 ORDER BY job, audit_sid
        """,
    }
    for name in workspace.project.config.jobs:
        columns = "audit_row_id, field_name, new_value" if name == "trail" else "id, amount"
        queries[name] = f"SELECT {columns} FROM {name} ORDER BY {columns}"
        queries[f"{name} feed"] = f"""
            SELECT dense_rank() OVER (ORDER BY audit_sid), {columns}, _recordmode FROM {name}_changes
            ORDER BY audit_sid, _seq
        """
    with workspace.connect() as connection:
        return state | {name: connection.execute(query).fetchall() for name, query in queries.items()}
