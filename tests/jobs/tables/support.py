"""A harness for a source table and the job that copies it."""

from collections import Counter
from datetime import datetime, timedelta

from trailhouse.operations.triggers import manage_triggers

TABLE_JOB_KINDS = ["audit", "checksum", "timestamp"]
_SETTINGS_BY_KIND = {"audit": {}, "checksum": {}, "timestamp": {"cursor": "stamp"}}


class TableJobHarness:
    """The job `items` and its source table. `execute` replaces {now} with a strictly increasing timestamp."""

    def __init__(self, workspace, source, kind):
        self.workspace = workspace
        self.source = source
        self.kind = kind
        self.columns = "id, name"
        self.clock = datetime(2024, 3, 1, 10)

    def create(self, columns="id int PRIMARY KEY, name varchar(40)", *, rows=0, **job):
        """Create the source table with `columns` and a final cursor column `stamp`, and configure the job."""
        timestamp_type = "datetime(6)" if self.source.engine == "mariadb" else "timestamp"
        self.source.execute(f"CREATE TABLE items ({columns}, stamp {timestamp_type})")
        self.configure(**job)
        if self.kind == "audit":
            manage_triggers(self.workspace.project, "items", apply=True)
        if rows:
            self.insert(*((number, f"row {number}") for number in range(1, rows + 1)))
        return self

    def configure(self, kind=None, **job):
        self.kind = kind or self.kind
        settings = {"kind": self.kind, "source": "db", "table": "items", **_SETTINGS_BY_KIND[self.kind], **job}
        self.workspace.configure(sources={"db": self.source.url}, jobs={"items": settings})

    def now(self):
        self.clock += timedelta(hours=1)
        return f"'{self.clock}'"

    def execute(self, *statements):
        self.source.execute(*(statement.replace("{now}", self.now()) for statement in statements))

    def insert(self, *rows):
        values = ", ".join(f"({', '.join(map(format_sql_literal, row))}, {self.now()})" for row in rows)
        self.source.execute(f"INSERT INTO items VALUES {values}")

    def update(self, assignment, condition):
        self.execute(f"UPDATE items SET {assignment}, stamp = {{now}} WHERE {condition}")

    def run(self, **options):
        [self.load] = self.workspace.project.run(**options).loads
        return self.load

    def run_and_compare(self, **options):
        """Run the job, assert that its table equals the source, and return the published changes."""
        self.run(**options)
        assert Counter(self.fetch_rows()) == Counter(self.source.fetch_rows(f"SELECT {self.columns} FROM items"))
        return self.fetch_changes()

    def fetch_rows(self):
        return self.workspace.fetch_rows(f"SELECT {self.columns} FROM items ORDER BY {self.columns}")

    def fetch_changes(self, columns=None):
        return self.workspace.fetch_rows(f"""
            SELECT _recordmode, {columns or self.columns} FROM items_changes
            WHERE audit_sid = {self.load.audit_sid} ORDER BY _seq
        """)

    def list_differences(self, **options):
        result = self.workspace.project.verify(**options)
        assert [verdict.error for verdict in result.verdicts] == [None]
        return [(row["difference"], row["key"], row["columns"]) for row in result.differences]


def format_sql_literal(value):
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"


def get_load_row_counts(load):
    """Return the numbers of rows read, loaded, unchanged, filtered and rejected."""
    counts = load.counts
    return counts.rows_read, counts.rows_loaded, counts.rows_unchanged, counts.rows_filtered, counts.rows_rejected


def replay_feed(workspace, table, columns):
    """Apply the change feed of `table` in order, and return the resulting multiset of rows."""
    row_counts = Counter()
    previous_mode = None
    for mode, *row in workspace.fetch_rows(
        f"SELECT _recordmode, {columns} FROM {table}_changes ORDER BY audit_sid, _seq"
    ):
        assert (previous_mode == "X") == (mode == ""), "an after image must directly follow its before image"
        row_counts[tuple(row)] += 1 if mode in ("N", "") else -1
        assert row_counts[tuple(row)] >= 0, "the feed removes a row that it never inserted"
        previous_mode = mode
    return +row_counts
