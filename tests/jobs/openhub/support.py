"""Helpers that provide open hub data as files or as a source table."""

import pytest

from trailhouse import RunError

HEADER = "OHREQUID,DATAPAKID,RECORD,RECORDMODE,DOC,STATUS,AMOUNT"
HEADER_WITHOUT_IDS = "RECORDMODE,DOC,STATUS,AMOUNT"
DEFAULT_CONTROL_COLUMNS = "OHREQUID varchar(23), DATAPAKID varchar(6), RECORD integer, RECORDMODE varchar(1)"
HUB_TABLE = '"/BIC/OHZORDERS"'


def configure_hub_file_job(workspace, **job):
    workspace.configure(jobs={"orders": {"kind": "openhub", "files": "inbox/*", "key": "DOC", **job}})


def write_hub_file(workspace, name, *rows, header=HEADER):
    workspace.write_file(f"inbox/{name}.csv", "".join(f"{line}\n" for line in (header, *rows) if line))


def load_hub_file(workspace, name, *rows, header=HEADER):
    """Write an inbox file, run the job, and return the loaded, unchanged, filtered and rejected row counts."""
    write_hub_file(workspace, name, *rows, header=header)
    return run_and_count_rows(workspace)


def run_and_count_rows(workspace):
    counts = workspace.run().counts
    return counts.rows_loaded, counts.rows_unchanged, counts.rows_filtered, counts.rows_rejected


def configure_hub_table_job(workspace, source, control_columns=None, **job):
    """Create the source table, starting with `control_columns`, and configure the job. "" skips the creation."""
    if control_columns != "":
        control_columns = control_columns or DEFAULT_CONTROL_COLUMNS
        source.execute(f"CREATE TABLE {HUB_TABLE} ({control_columns}, DOC integer, STATUS text, AMOUNT integer)")
    settings = {"kind": "openhub", "source": "bw", "table": HUB_TABLE.strip('"'), "key": "DOC", **job}
    workspace.configure(sources={"bw": source.url}, jobs={"orders": settings})


def format_sql_literal(value):
    return "NULL" if value is None else repr(value)


def insert_hub_rows(source, *rows):
    values = ", ".join(f"({', '.join(map(format_sql_literal, row))})" for row in rows)
    source.execute(f"INSERT INTO {HUB_TABLE} VALUES {values}")


def clear_hub_table(source):
    source.execute(f"DELETE FROM {HUB_TABLE}")


def fetch_orders(workspace, columns="doc, status, amount"):
    return workspace.fetch_rows(f"SELECT {columns} FROM orders ORDER BY {columns}")


def run_expecting_error(workspace):
    with pytest.raises(RunError) as raised:
        workspace.run()
    return str(raised.value)
