"""Helpers for tests of the `file` kind."""


def configure_file_job(workspace, **job):
    workspace.configure(jobs={"sales": {"kind": "file", "files": "inbox/*.csv", **job}})


def write_inbox_file(workspace, name, *rows, header="id,amount"):
    return workspace.write_file(f"inbox/{name}.csv", "".join(f"{line}\n" for line in (header, *rows)))


def fetch_sales(workspace):
    return workspace.fetch_rows("SELECT id, amount FROM sales ORDER BY id, amount")


def fetch_load_statuses(workspace):
    return workspace.fetch_rows("SELECT file, status FROM loads ORDER BY audit_sid")
