"""Source conformance tests. They run on the server at TRAILHOUSE_SOURCE_URL, or on a temporary MariaDB."""

import os
import random
import re
from collections import Counter
from datetime import date, datetime, timedelta
from decimal import Decimal

import pytest
import sqlalchemy as sa

import trailhouse
from tests.engines.vendors.cases import TYPE_CASES, UNSAFE_INTEGER, fetch_loaded_values
from tests.jobs.tables.support import replay_feed
from tests.support import trail
from tests.support.scratch import create_scratch_schema
from trailhouse import SourceError, UsageError
from trailhouse.engines.sources import get_triggers_class, open_source_database

COLUMNS = "id, code, name"
JOBS = {"audit": {"full_check": "never"}, "checksum": {}, "timestamp": {"cursor": "updated", "full_check": "never"}}
START_TIME = datetime(2024, 3, 1, 10, 0, 0, 3000)  # SQL Server's datetime rounds these milliseconds.
CLIENT_INFO_STATEMENTS = {
    "postgresql": "SET application_name = 'VP1,payroll'",
    "mysql": "SET @client_info = 'VP1,payroll'",
    "oracle": "BEGIN DBMS_APPLICATION_INFO.SET_CLIENT_INFO('VP1,payroll'); END;",
    "mssql": "DECLARE @info varbinary(128) = CAST('VP1,payroll' AS varbinary(128)); SET CONTEXT_INFO @info",
    "db2": "CALL SYSPROC.WLM_SET_CLIENT_INFO('VP1', NULL, NULL, NULL, NULL)",
}


@pytest.fixture
def scratch(request):
    with create_scratch_schema(
        os.environ.get("TRAILHOUSE_SOURCE_URL") or request.getfixturevalue("mariadb").url
    ) as schema:
        yield schema


def has_triggers(scratch):
    with open_source_database("s", scratch.url, None) as source:
        try:
            return bool(get_triggers_class(source))
        except UsageError:
            return False


class ItemsHarness:
    """A source table with a nullable key, and one job of each kind that loads it."""

    def __init__(self, scratch, workspace, row_count=0):
        self.scratch = scratch
        self.workspace = workspace
        self.clock = START_TIME
        self.table = scratch.create_table(
            "ps_items",
            sa.Column("id", sa.BigInteger, nullable=False),
            sa.Column("code", sa.Unicode(9)),
            sa.Column("name", sa.Unicode(20)),
            sa.Column("updated", sa.DateTime, index=True),
            sa.Index("ps_items_key", "id", "code", unique=True),
        )
        self.c = self.table.c
        self.kinds = [kind for kind in JOBS if kind != "audit" or has_triggers(scratch)]
        scratch.configure(
            workspace, **{f"by_{kind}": {"kind": kind, "table": "ps_items", **JOBS[kind]} for kind in self.kinds}
        )
        if "audit" in self.kinds:
            workspace.project.triggers("by_audit", apply=True)
        if row_count:
            scratch.insert_rows(
                self.table, *((number, "k", "first", self.advance_clock()) for number in range(row_count))
            )

    def advance_clock(self):
        self.clock += timedelta(hours=1)
        return self.clock

    def build_update(self, condition, **values):
        return self.table.update().where(condition).values(**{"updated": self.advance_clock()} | values)

    def assert_synced(self, *statements):
        """Execute `statements`, and assert that a run syncs each table without a full comparison."""
        self.scratch.execute(*statements)
        run = self.scratch.run(self.workspace)
        assert [note for load in run.loads for note in load.notes if "back in time" not in note] == []
        expected = Counter(self.scratch.fetch_rows(self.c.id, self.c.code, self.c.name))
        for kind in self.kinds:
            assert Counter(self.workspace.fetch_rows(f"SELECT {COLUMNS} FROM by_{kind}")) == expected, kind
        return run


def test_common_types_round_trip_and_last_digit_change_is_detected(scratch, duckdb_workspace):
    values = {
        sa.BigInteger(): -UNSAFE_INTEGER,
        sa.Numeric(31, 9): Decimal("12345678901234567890.123456789"),
        sa.Numeric(18, 6): Decimal("-0.000001"),
        sa.Unicode(30): 'a,"b"\r\n\\N 東京🙂 ',
        sa.UnicodeText(): "é" * 20_000,
        sa.DateTime(): datetime(1969, 12, 31, 23, 59, 59),
        sa.LargeBinary(): b"\0\xff\\",
    }
    key = sa.Column("id", sa.Numeric(31 if scratch.engine == "db2" else 38, 0), primary_key=True, autoincrement=False)
    table = scratch.create_table("typed", key, *(sa.Column(f"c{index}", type_) for index, type_ in enumerate(values)))
    scratch.insert_rows(table, (UNSAFE_INTEGER - 1, *values.values()))
    scratch.insert_rows(table, (UNSAFE_INTEGER, *[None] * len(values)))
    job = {"kind": "checksum", "table": "typed"}
    scratch.configure(duckdb_workspace, all_columns=job, without_lobs=job | {"exclude": ["c4", "c6"]})
    scratch.run(duckdb_workspace)
    rows = duckdb_workspace.fetch_rows(f"SELECT id, {', '.join(table.columns.keys()[1:])} FROM all_columns ORDER BY id")
    assert rows == [(UNSAFE_INTEGER - 1, *values.values()), (UNSAFE_INTEGER, *[None] * len(values))]
    assert duckdb_workspace.run().counts.rows_loaded == 0
    scratch.execute(
        table.update().where(key == UNSAFE_INTEGER - 1).values(c1=Decimal("12345678901234567890.123456788"))
    )
    assert duckdb_workspace.run().counts.updated == 2


def test_engine_specific_types_round_trip(scratch, duckdb_workspace):
    cases = TYPE_CASES.get(scratch.engine)
    if not cases:
        pytest.skip("test_values.py has this engine's types")
    column_definitions = ", ".join(f"c{index} {case.declared}" for index, case in enumerate(cases))
    scratch.execute(
        f"CREATE TABLE {{}}.typed (id int, {column_definitions})",
        f"INSERT INTO {{}}.typed VALUES (1, {', '.join(case.constant for case in cases)})",
        "INSERT INTO {}.typed (id) VALUES (2)",
    )
    job = {"kind": "checksum", "table": "typed", "key": "id"}
    lob_columns = [f"c{index}" for index, case in enumerate(cases) if re.search("LOB|XML", case.declared)]
    scratch.configure(duckdb_workspace, typed=job, hashed=job | {"exclude": lob_columns})
    scratch.run(duckdb_workspace)
    assert fetch_loaded_values(duckdb_workspace, "typed", cases) == [(case.type, case.value) for case in cases]
    assert duckdb_workspace.run().counts.rows_loaded == 0


def test_handles_cursor_ties_nulls_late_commits_and_collation(scratch, duckdb_workspace):
    items = ItemsHarness(scratch, duckdb_workspace, row_count=200)
    table, c = items.table, items.c
    items.assert_synced()
    runs = [
        items.assert_synced(
            table.insert().values(id=UNSAFE_INTEGER, code="tie", updated=items.clock),
            table.insert().values(id=UNSAFE_INTEGER - 1, code=None, updated=None),
            table.insert().values(id=300, code="a\\'b", name="", updated=START_TIME - timedelta(days=400)),
        ),
        items.assert_synced(
            items.build_update(c.id == 1, code="K"),
            items.build_update(c.id == 2, code="k "),
            table.delete().where(c.id == 3),
        ),
        items.assert_synced(
            items.build_update(c.code.is_(None), name="Null"), items.build_update(c.id == 4, name="FIRST")
        ),
        items.assert_synced(
            items.build_update(c.id == 4, name="FIRST "), items.build_update(c.id.between(5, 9), id=c.id + 1000)
        ),
    ]
    assert (
        max(run.for_job(f"by_{kind}").counts.rows_read for run in runs for kind in items.kinds if kind != "checksum")
        < 100
    )
    with open_source_database("s", scratch.url, None) as source, source.open_snapshot():
        readers_may_block = scratch.engine in ("mssql", "db2") and not source.has_snapshots
    if not readers_may_block:
        with scratch.sqlalchemy_engine.begin() as slow_transaction:
            slow_transaction.execute(table.insert().values(id=301, code="slow", updated=items.advance_clock()))
            scratch.insert_rows(table, (302, "quick", None, items.advance_clock()))
            assert duckdb_workspace.run().counts.inserted == len(items.kinds)
    items.assert_synced()
    assert duckdb_workspace.run().counts.rows_loaded == 0
    assert duckdb_workspace.project.verify().equal


def test_triggers_audit_every_row_and_drop_cleanly(scratch, duckdb_workspace):
    if not has_triggers(scratch):
        pytest.skip("the generic engine has no triggers")
    items = ItemsHarness(scratch, duckdb_workspace, row_count=3)
    duckdb_workspace.project.triggers("by_audit", apply=True)
    items.assert_synced()
    assert {finding.code for finding in duckdb_workspace.project.check().findings} <= {"no_snapshot"}
    items.assert_synced(
        CLIENT_INFO_STATEMENTS[scratch.engine],
        items.build_update(items.c.id > 0, code="m"),
        items.table.delete().where(items.c.id == 0),
    )
    audit = sa.table("ps_audit_items", *map(sa.column, ["audit_actn", "id", "code"]), schema=scratch.schema)
    assert sorted(scratch.fetch_rows(*audit.c)) == [
        *(("A", id_, "k") for id_ in (0, 1, 2)),
        ("D", 0, "k"),
        *((action, id_, code) for action, code in ("Kk", "Nm") for id_ in (1, 2)),
    ]
    assert duckdb_workspace.fetch_column(
        "SELECT DISTINCT _changed_by FROM by_audit_changes WHERE _recordmode = 'R'"
    ) == ["VP1"]
    for _ in range(2):
        duckdb_workspace.project.triggers("by_audit", drop=True)
    scratch.execute(items.table.delete())
    assert sa.inspect(scratch.sqlalchemy_engine).get_table_names(scratch.schema) == ["ps_items"]


def test_loads_siebel_and_openhub_and_purges_audit_rows(scratch, duckdb_workspace):
    column_types = {"varchar": sa.Unicode(75), "timestamp": sa.DateTime(), "text": sa.UnicodeText()}
    columns = (
        sa.Column(name.lower(), column_types[type_.split("(")[0]]) for name, type_ in trail.AUDIT_ITEM_COLUMNS.items()
    )
    audit = scratch.create_table("s_audit_item", *columns)
    hub_columns = (sa.Column(name, sa.Integer) for name in ("ohrequid", "datapakid", "record", "doc"))
    hub = scratch.create_table("/BIC/OHZORDERS", *hub_columns)
    scratch.configure(
        duckdb_workspace,
        trail={"kind": "siebel", "table": "S_AUDIT_ITEM", "buscomps": ["Opportunity"]},
        orders={"kind": "openhub", "table": "/BIC/OHZORDERS", "key": "DOC"},
    )
    log = trail.encode_audit_log(NAME=("Zoë\\", "東京\r\n" * 2000))
    for request, days in enumerate([{"A": -9, "B": 0}, {"a": -30, "C": 0}], 1):
        rows = (trail.make_audit_row(id_, START_TIME + timedelta(day), AUDIT_LOG=log) for id_, day in days.items())
        scratch.insert_rows(audit, *(row.values() for row in rows))
        scratch.insert_rows(hub, (request, 1, 1, request))
        run = scratch.run(duckdb_workspace)
        assert (run.for_job("trail").counts.rows_loaded, run.for_job("orders").counts.rows_read) == (2, 1)
    assert duckdb_workspace.fetch_rows(trail.FIELD_CHANGES_QUERY)[-1] == ("a", "NAME", "Zoë\\", "東京\r\n" * 2000)
    [purge] = duckdb_workspace.project.source_audit(keep=date.today() - date(2024, 6, 1))
    scratch.execute(purge[purge.index("DELETE") : -1])
    assert (sorted(scratch.fetch_rows(audit.c.row_id)), duckdb_workspace.run().counts.rows_loaded) == (
        [("B",), ("C",)],
        0,
    )


def test_init_detects_keys_and_kinds_and_synonyms_resolve(scratch, duckdb_workspace, monkeypatch):
    items = ItemsHarness(scratch, duckdb_workspace, row_count=1)
    effdt = sa.Column("effdt", sa.DateTime)
    scratch.create_table(
        "ps_job", sa.Column("id", sa.Integer), effdt, sa.Index("job_key", "id", effdt.desc(), unique=True)
    )
    monkeypatch.setenv("SCRATCH_URL", scratch.url)
    starter = trailhouse.init("${SCRATCH_URL}", f"{scratch.schema}.*", path=duckdb_workspace.directory / "new.yml")
    assert starter.job_kinds == {"ps_items": "audit" if "audit" in items.kinds else "timestamp", "ps_job": "checksum"}
    with open_source_database("s", scratch.url, None) as source, source.open_snapshot():
        assert source.get_table(f"{scratch.schema}.PS_JOB").key == ("id", "effdt")
        with pytest.raises(SourceError, match="Did you mean ps_job"):
            source.get_table(f"{scratch.schema}.ps_jbo")
    if scratch.engine in ("oracle", "mssql", "db2"):
        scratch.execute("CREATE SYNONYM {}.things FOR {}.ps_items")
        try:
            scratch.configure(duckdb_workspace, things={"kind": "checksum", "table": "things"})
            assert scratch.run(duckdb_workspace).counts.inserted == 1
        finally:
            scratch.execute("DROP SYNONYM {}.things")


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRAILHOUSE_SEEDS", "1"))))
def test_random_histories(scratch, duckdb_workspace, seed):
    items = ItemsHarness(scratch, duckdb_workspace, row_count=100)
    generator = random.Random(seed)
    c = items.c

    def generate_cursor_value():
        now = items.advance_clock()
        is_late = generator.random() < 0.25
        return now - timedelta(days=7, minutes=1) if is_late else now

    def generate_statement():
        id_ = generator.randrange(95, 110)
        name = generator.choice([None, "", " ", "a", "A", "NULL", "é'"])
        code = generator.choice([None, "k", "K", "k "])
        if (id_,) not in scratch.fetch_rows(c.id):
            return items.table.insert().values(
                id=id_, code=code, name=name, updated=generator.choice([generate_cursor_value(), None])
            )
        choices = [
            items.table.delete().where(c.id == id_),
            items.build_update(c.id == id_, code=code, updated=generate_cursor_value()),
            items.build_update(c.id.between(id_, id_ + 3), name=name),
        ]
        return generator.choice(choices)

    for _ in range(4):
        for _ in range(generator.choice([1, 10, 30])):
            scratch.execute(generate_statement())
        items.assert_synced()
    for kind in items.kinds:
        assert replay_feed(duckdb_workspace, f"by_{kind}", COLUMNS) == Counter(scratch.fetch_rows(c.id, c.code, c.name))
