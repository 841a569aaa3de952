"""A job's results do not depend on whether its name or its column names also occur in generated SQL."""

import random
from datetime import datetime

import pytest

from tests.support import trail
from tests.support.harness import DatabaseHarness
from trailhouse import RunError
from trailhouse.siebel.marts.reports import REPORTS
from trailhouse.warehouse import open_warehouse
from trailhouse.web.queries import search

SEED, COLUMN_COUNT = 1, 8
KINDS = ["file", "audit", "checksum", "timestamp", "openhub", "siebel"]
# Aliases, helper columns, metadata tables, keywords, and identifiers that an engine or its driver predefines.
COLLIDING_NAMES = """
    t s c e l n r v p m g o a k u0 k0 net existed root job place first total key columns difference found members label
    value step effect changes opening closing request copies ranked weighed pairs held incoming events batches jobs
    files meta table select order user text date max min coalesce rowid oid main temp warehouse self schema settings
""".split()  # noqa: SIM905
KNOWN_COLLISIONS = {"openhub": ["parts", "summed"], "siebel": ["updates"]}
TIMESTAMP_TEMPLATE = "2024-03-0{} 10:00:00"


def quote_names(names):
    return ", ".join(f'"{name}"' for name in names)


def list_values(rows, excluded=("changed_at", "_changed_at", "_valid_from", "_valid_to", "audit_sid")):
    """Return rows as tuples, without load times and load ids, which differ between two jobs."""
    return [tuple(value for name, value in row.items() if name not in excluded) for row in rows]


class Scenario:
    """One job and its source. `columns` are two key columns, a key figure, and any number of other columns."""

    def __init__(self, workspace, kind, name, columns):
        self.workspace = workspace
        self.kind = kind
        self.name = name
        self.columns = columns
        self.source = DatabaseHarness("sqlite", workspace.directory / f"{name}.db")
        definitions = ", ".join(f'"{column}" integer' for column in columns)
        job = {"source": "db", "table": "items", "key": columns[:2]}
        if kind == "file":
            job = {"files": f"{name}/*.csv", "key": columns[:2]}
        elif kind == "siebel":
            trail.create_audit_item_table(self.source, **{f'"{column}"': "integer" for column in columns})
            job = {"source": "db"}
        elif kind == "openhub":
            self.source.execute(
                f"CREATE TABLE items (OHREQUID text, DATAPAKID text, RECORD integer, RECORDMODE text, {definitions})"
            )
            job["key_figures"] = [columns[2]]
        else:
            self.source.execute(f"CREATE TABLE items ({definitions}, stamp timestamp)")
        if kind == "timestamp":
            job["cursor"] = "stamp"
        workspace.configure(sources={"db": self.source.url}, jobs={name: {"kind": kind, **job}})
        self.project = workspace.project
        if kind == "audit":
            self.project.triggers(name, apply=True)

    def load_amounts(self, load_number, amounts):
        """Set, or for openhub add to, the key figure of each key in `amounts`. Load 2 also deletes key 3."""
        rows = [(key, 0, amount, *range(len(self.columns) - 3)) for key, amount in amounts.items()]
        timestamp = TIMESTAMP_TEMPLATE.format(load_number)
        statements = []
        if self.kind == "file":
            lines = [",".join(map(str, row)) for row in [self.columns, *rows]]
            self.workspace.write_file(f"{self.name}/{load_number}.csv", "\n".join(lines) + "\n")
        elif self.kind == "siebel":
            for row in rows:
                audit_log = trail.encode_audit_log(STATUS_CD=(f"S{load_number - 1}", f"S{load_number}"))
                extras = {f'"{column}"': value for column, value in zip(self.columns, row, strict=True)}
                audit_row = trail.make_audit_row(
                    f"{load_number}-{row[0]}", timestamp, RECORD_ID=f"R{row[0]}", AUDIT_LOG=audit_log
                )
                statements.append(trail.build_audit_insert(audit_row | extras))
        elif self.kind == "openhub":
            records = [("N" if load_number == 1 else "A", *row) for row in rows]
            if load_number == 2:
                records += [records[-1], ("D", 3, *rows[0][1:])]
            values = ", ".join(str((str(load_number), "1", index, *record)) for index, record in enumerate(records, 1))
            statements.append(f"INSERT INTO items VALUES {values}")
        else:
            replaced_keys = ", ".join(map(str, [*amounts, 3]))
            statements.append(f'DELETE FROM items WHERE "{self.columns[0]}" IN ({replaced_keys})')
            statements.append(f"INSERT INTO items VALUES {', '.join(str((*row, timestamp)) for row in rows)}")
        self.source.execute("PRAGMA synchronous = off", *statements)
        [load] = self.project.run().loads
        return load

    def read_table(self):
        columns = quote_names(self.columns)
        return list_values(self.project.sql(f'SELECT {columns} FROM "{self.name}" ORDER BY {columns}'))

    def collect_results(self):
        project, name = self.project, self.name
        record_key = ["R1"] if self.kind == "siebel" else [1, 0]
        self.load_amounts(1, {1: 100, 2: 200, 3: 300})
        second_load = self.load_amounts(2, {1: 5, 2: 7})
        results = {"counts": second_load.counts, "table": self.read_table()}
        # The history has one row for each field, under the field's name.
        indexes = {column: index for index, column in enumerate(self.columns)}
        history = [
            row | {"field_name": indexes.get(row["field_name"], row["field_name"])}
            for row in project.history(name, *record_key)
        ]
        results["history"] = list_values(history)
        results["as of"] = list_values(project.history(name, *record_key, as_of=datetime(2999, 1, 1)))
        results["latest"] = list_values(project.feed.pull(name, from_=1, mode="latest"))
        if self.kind == "siebel":
            results |= {report: list_values(project.report(report, name)) for report in REPORTS}
            for view in (f"{name}_fact", f"{name}_durations", f"{name}_latest", "dim_user", "dim_date"):
                results[view.removeprefix(name)] = sorted(list_values(project.sql(f'SELECT * FROM "{view}"')), key=str)
        project.undo(second_load.audit_sid)
        results["after undo"] = self.read_table()
        project.erase(name, *record_key)
        results["after erase"] = self.read_table()
        results["feed"] = list_values(project.feed.pull(name, from_=1))
        return results


@pytest.mark.parametrize("kind", KINDS)
def test_colliding_names_give_same_results(workspace, kind):
    generator = random.Random(f"{SEED} {kind} {workspace.engine}")
    baseline_columns = [f"column_{index}" for index in range(COLUMN_COUNT)]
    expected = Scenario(workspace, kind, "baseline", baseline_columns).collect_results()
    if kind == "openhub":
        assert [row[:3] for row in expected["table"]] == [(1, 0, 105), (2, 0, 214)]
    for name in KNOWN_COLLISIONS.get(kind) or [generator.choice(COLLIDING_NAMES)]:
        columns = generator.sample(COLLIDING_NAMES, COLUMN_COUNT)
        assert Scenario(workspace, kind, name, columns).collect_results() == expected, (name, columns[:3])


def test_search_sorts_by_keys_named_like_sql_functions(workspace):
    workspace.configure(jobs={"sales": {"kind": "file", "files": "inbox/*.csv", "key": ["max", "coalesce"]}})
    for key in (2, 1):
        workspace.write_file(f"inbox/{key}.csv", f"max,coalesce\n{key},77\n")
        workspace.run()
    with open_warehouse(workspace.project.config, workspace.directory, write=False) as warehouse:
        assert [match.key for match in search.search_records(warehouse, "sales", "77").page.rows] == [
            ["1", "77"],
            ["2", "77"],
        ]


@pytest.mark.parametrize(("table", "column"), [("audited", "amount"), ("items", "audited_key_0")])
def test_audit_source_named_like_join_aliases(workspace, create_source, table, column):
    source = create_source("postgres")
    source.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, {column} int)", f"INSERT INTO {table} VALUES (1, 10)")
    workspace.configure(sources={"db": source.url}, jobs={"items": {"kind": "audit", "source": "db", "table": table}})
    workspace.project.triggers("items", apply=True)
    workspace.run()
    source.execute(f"UPDATE {table} SET {column} = 11")
    workspace.run()
    assert workspace.fetch_rows(f"SELECT id, {column} FROM items") == [(1, 11)]


def test_job_named_like_system_catalog(workspace):
    """DuckDB loads the job; PostgreSQL rejects the name."""
    workspace.configure(jobs={"pg_user": {"kind": "file", "files": "inbox/*.csv"}})
    workspace.write_file("inbox/1.csv", "id\n1\n")
    if workspace.engine == "duckdb":
        workspace.run()
        assert workspace.fetch_rows("SELECT id FROM pg_user") == [(1,)]
    else:
        with pytest.raises(RunError, match="system catalog"):
            workspace.run()
