"""SQL generated for engines that the tests cannot start is validated with dialect-aware parsers."""

import re
from datetime import timedelta
from functools import cache

import pytest
import sqlglot
from sqlfluff.core import FluffConfig, Lexer
from sqlfluff.core.errors import SQLParseError
from sqlfluff.core.parser.rust_parser import RustParser
from sqlglot import exp

import trailhouse
from tests.engines.vendors.cases import TYPE_CASES, UNSAFE_INTEGER, fetch_loaded_values
from tests.engines.vendors.recorder import SCHEMA, SPECIAL_COLUMN_NAME, StatementRecorder, build_unused_url
from trailhouse import RunError
from trailhouse.engines.base.source import TableName
from trailhouse.engines.sources import open_source_database

VENDORS = ["oracle", "mssql", "db2"]
JOBS = {
    "audited": {"kind": "audit", "table": "PS_JOB"},
    "summed": {"kind": "checksum", "table": "PS_JOB"},
    "stamped": {"kind": "timestamp", "table": "PS_JOB", "cursor": "LASTUPDDTTM"},
    "daily": {"kind": "timestamp", "table": "PS_JOB", "cursor": "LASTUPDDTTM", "recheck": "90d"},
    "trail": {"kind": "siebel", "buscomps": ["Opportunity"], "recheck": "90d"},
    "hub": {"kind": "openhub", "table": "/BIC/OHZORDERS", "key": "ID", "requests_table": "FINISHED"},
}
# The parsers accept any function name, so names are checked against each vendor's SQL reference.
COMMON_FUNCTIONS = "abs cast coalesce lower max min nullif rtrim sum upper"
FUNCTIONS = {
    "oracle": """
        count instr ltrim mod nvl raise_application_error rawtohex standard_hash substr substrb sys_context
        sys_extract_utc to_char to_date to_number trunc xmlserialize
    """,
    "mssql": """
        char charindex col_name context_info convert count_big datalength db_name hashbytes isnull left
        object_definition object_id original_login parsename quotename replace schema_id schema_name substring
        switchoffset sysdatetime sysutcdatetime type_name
    """,
    "db2": """
        bigint char count_big hash hash8 hex left locate mod regexp_replace varchar varchar_format xmlserialize
    """,
    "hana": "count to_date to_timestamp to_varchar",
}
# sqlfluff has no HANA dialect, and HANA receives only standard SQL.
SQLFLUFF_DIALECTS = {"oracle": "oracle", "mssql": "tsql", "db2": "db2", "hana": "ansi"}
# Neither parser has a rule for these, nor for the end of Db2's CREATE TABLE … WITH NO DATA.
UNPARSABLE_STATEMENTS = {"SET TRANSACTION READ ONLY", "SET CURRENT LOCK TIMEOUT = 5"}


def configure_jobs(workspace, engine, **jobs):
    workspace.configure(
        sources={"s": build_unused_url(engine)}, jobs={name: {"source": "s", **job} for name, job in jobs.items()}
    )


def extract_parsable_statements(engine, statement):
    """Return the parsable part of `statement`, and any dynamic SQL in its string literals."""
    if engine == "db2" and (trigger := re.fullmatch(r"(?s)CREATE OR REPLACE TRIGGER .* FOR EACH ROW(.*)", statement)):
        return [trigger[1]]  # Neither parser supports Db2's CREATE TRIGGER, so a test checks its header.
    embedded_statements = re.findall(r"(?:EXEC \(N?|EXECUTE IMMEDIATE )'((?:[^']|'')*)'", statement)
    if statement in UNPARSABLE_STATEMENTS:
        return []
    return [statement.removesuffix(" WITH NO DATA"), *(text.replace("''", "'") for text in embedded_statements)]


@cache
def create_parser(engine):
    config = FluffConfig(overrides={"dialect": SQLFLUFF_DIALECTS[engine]})
    return Lexer(config=config), RustParser(config=config)


@cache
def parse_function_names(engine, statement):
    """Return the names of the functions that `statement` calls. Raise `SQLParseError` if any part is unparsable."""
    lexer, parser = create_parser(engine)
    tokens, errors = lexer.lex(statement)
    tree = parser.parse(tokens)
    errors = errors or list(tree.iter_unparsables())
    if errors:
        raise SQLParseError(f"{getattr(errors[0], 'raw', errors[0])}\nin {statement}")
    return {name.raw.lower() for name in tree.recursive_crawl("function_name")}


def validate_statements(engine, statements):
    # Statements that differ only in a literal are validated once.
    for statement in {re.sub(r"'[\w /.:-]*'(, '[\w /]*')*", "''", sql): sql for sql in statements}.values():
        for part in extract_parsable_statements(engine, statement):
            assert parse_function_names(engine, part) <= set(f"{COMMON_FUNCTIONS} {FUNCTIONS[engine]}".split()), part
            if part.lstrip().startswith(("SELECT", "DELETE")):
                validate_query(engine, part)


def validate_query(engine, query):
    """Reject constructs that the parsers accept but the servers do not."""
    parsable_query = re.sub(r"XMLSERIALIZE\(.*? AS CLOB(\(1G\))?\)", "xml", query)  # Only sqlfluff parses this.
    tree = sqlglot.parse_one(parsable_query, {"oracle": "oracle", "mssql": "tsql"}.get(engine))
    assert isinstance(tree, exp.Query | exp.Delete), query
    assert not tree.find(exp.Boolean, exp.Limit, exp.Command), query
    assert all(len(node.expressions) <= 1000 and not node.this.find(exp.Tuple) for node in tree.find_all(exp.In))
    assert not any(key.is_int for group in tree.find_all(exp.Group) for key in group.expressions), query
    assert all(select.args.get("from_") or engine == "mssql" for select in tree.find_all(exp.Select)), query
    for subquery in (node.this for node in tree.find_all(exp.From, exp.Join) if isinstance(node.this, exp.Subquery)):
        assert subquery.alias and all(column.alias_or_name for column in subquery.this.selects), query
    assert engine != "oracle" or not re.search(r"\) AS \w+ *(JOIN|ON|GROUP|WHERE|$)", query), query


@pytest.mark.parametrize(
    ("engine", "statement"),
    [
        ("oracle", "SELECT a FROM t LIMIT 1"),
        ("oracle", "SELECT a FROM (SELECT a FROM t) AS b"),
        ("oracle", "CREATE TRIGGER x AFTER INSERT ON t FOR EACH ROW BEGIN INSERT INTO a VALUES (1), ; END;"),
        ("mssql", "SELECT MOD(a, 2) FROM t"),
        ("mssql", "SELECT count(*) FROM t"),
        ("mssql", "SELECT a FROM (SELECT a + 1 FROM t) b"),
        ("mssql", "EXEC ('CREATE TRIGGER x AFTER INSERT ON t AS BEGIN INSERT a (b) FROM c; END')"),
        ("db2", "SELECT a FROM t GROUP BY 1"),
        ("db2", "CREATE OR REPLACE TRIGGER x AFTER INSERT ON t FOR EACH ROW INSERT a VALUES 1,"),
        ("hana", "SELECT a FROM t WHERE true"),
    ],
)
def test_validator_rejects_invalid_sql(engine, statement):
    with pytest.raises((AssertionError, SQLParseError)):
        validate_statements(engine, [statement])


@pytest.mark.parametrize("engine", TYPE_CASES)
def test_job_statements_are_valid(engine, duckdb_workspace, monkeypatch):
    recorder = StatementRecorder(engine, monkeypatch)
    configure_jobs(duckdb_workspace, engine, **JOBS)
    duckdb_workspace.run()
    recorder.tables["PS_AUDIT_JOB"]["ID"][1].reverse()
    duckdb_workspace.run()
    recorder.has_stable_hashes = True
    duckdb_workspace.run("audited", "trail")
    purges = duckdb_workspace.project.source_audit(keep=timedelta(days=1))
    deletes = [re.search(r"(?s)^DELETE.*(?=;)", script, re.MULTILINE)[0] for script in purges]
    trailhouse.init(build_unused_url(engine), path=duckdb_workspace.directory / "new.yml")
    if engine in VENDORS:
        duckdb_workspace.project.check()
    # Every kind of read predicate was exercised.
    sent_sql = "\n".join(recorder.sent_statements)
    for pattern in ("audited JOIN .* IS NULL", r"(?i)ohrequid\W+IN \(7\)", r" IN \(.*02.?01"):
        assert re.search(pattern, sent_sql), pattern
    assert engine == "hana" or re.search(r"ABS\(.* IN \(.*0", sent_sql)
    validate_statements(engine, recorder.list_statements(*deletes))


@pytest.mark.parametrize("engine", VENDORS)
def test_trigger_statements_are_valid(engine, duckdb_workspace, monkeypatch):
    recorder = StatementRecorder(engine, monkeypatch)
    configure_jobs(duckdb_workspace, engine, job=JOBS["audited"])
    existing_table_script = duckdb_workspace.project.triggers("job", apply=True)
    drop_script = duckdb_workspace.project.triggers("job", drop=True)
    del recorder.tables["PS_AUDIT_JOB"]
    new_table_script = duckdb_workspace.project.triggers("job", apply=True)
    for script, keyword in (
        (new_table_script, "CREATE OR"),
        (existing_table_script, "CREATE OR"),
        (drop_script, "DROP TRIGGER"),
    ):
        assert sum(keyword in statement for statement in script.statements) == 3
    assert ["CREATE INDEX" in str(script) for script in (new_table_script, existing_table_script)] == [True, False]
    validate_statements(engine, recorder.list_statements())
    if engine == "db2":
        header_pattern = r'TRIGGER "SYSADM".\w+ AFTER (\w+) ON "SYSADM"."PS_JOB"\n  REFERENCING (.*) FOR EACH ROW\n'
        assert re.findall(header_pattern, str(new_table_script)) == [
            ("INSERT", "NEW AS NEW"),
            ("UPDATE", "OLD AS OLD NEW AS NEW"),
            ("DELETE", "OLD AS OLD"),
        ]
    if engine == "oracle":
        assert str(new_table_script).startswith("SET DEFINE OFF\n")
        assert (str(new_table_script).count("END;\n/"), ";;" in str(new_table_script)) == (6, False)


@pytest.mark.parametrize("engine", TYPE_CASES)
def test_vendor_type_text_loads_without_loss(engine, duckdb_workspace, monkeypatch):
    recorder = StatementRecorder(engine, monkeypatch)
    cases = TYPE_CASES[engine]
    configure_jobs(duckdb_workspace, engine, typed={"kind": "checksum", "table": "TYPED", "key": "ID"})
    duckdb_workspace.run()
    assert fetch_loaded_values(duckdb_workspace, "typed", cases) == [(case.type, case.value) for case in cases]
    assert duckdb_workspace.fetch_value("SELECT max(COLUMNS('_ns$')) FROM typed") in (700, 789)
    with open_source_database("s", build_unused_url(engine), None) as source:
        columns = source.get_table("TYPED").columns.values()
    unhashed = [column.native_type for column in columns if not recorder.source.build_row_hash([column])]
    assert engine == "hana" or unhashed == {"oracle": ["CLOB", "XMLTYPE"], "mssql": [], "db2": ["CLOB", "XML"]}[engine]
    source.build_row_hash([column for column in columns if column.native_type not in unhashed])
    validate_statements(engine, [statement for statement in recorder.list_statements() if "C1" in statement])


def test_oracle_keys_beyond_double_precision_stay_distinct(duckdb_workspace, monkeypatch):
    recorder = StatementRecorder("oracle", monkeypatch)
    recorder.tables["PS_JOB"]["ID"] = (("NUMBER", 38, 0), [str(UNSAFE_INTEGER - 1), str(UNSAFE_INTEGER)])
    configure_jobs(duckdb_workspace, "oracle", job={"kind": "checksum", "table": "PS_JOB", "key": "ID"})
    duckdb_workspace.run()
    assert recorder.sent_statements[-1].startswith("""SELECT TO_CHAR("ID", 'TM9'), """), (
        "NUMBER must be fetched as text, which the driver cannot round"
    )
    assert duckdb_workspace.fetch_column("SELECT id FROM job ORDER BY id") == [UNSAFE_INTEGER - 1, UNSAFE_INTEGER]


@pytest.mark.parametrize("engine", VENDORS)
def test_synonym_resolves_to_table(engine, duckdb_workspace, monkeypatch):
    StatementRecorder(engine, monkeypatch)
    with open_source_database("s", build_unused_url(engine), None) as source:
        table = source.get_table("jobs")
        assert (table.catalog_name, [table.columns[name].source_name for name in table.key]) == (
            (SCHEMA, "PS_JOB"),
            ["ID", SPECIAL_COLUMN_NAME],
        )
        [described_table] = source.describe_tables([TableName("PUBLIC", "JOBS")])
        assert (described_table.sql, described_table.columns) == (table.sql, table.columns)


@pytest.mark.parametrize("engine", VENDORS)
def test_unsupported_type_is_reported_and_can_be_excluded(engine, duckdb_workspace, monkeypatch):
    StatementRecorder(engine, monkeypatch).tables["PS_JOB"]["SHAPE"] = (("OWN_TYPE", 0, 0), [None] * 2)
    configure_jobs(duckdb_workspace, engine, job=JOBS["summed"])
    with pytest.raises(RunError, match=r"SHAPE has the type OWN_TYPE.*exclude"):
        duckdb_workspace.run()
    assert "missing_column" in [finding.code for finding in duckdb_workspace.project.check().findings]
    configure_jobs(duckdb_workspace, engine, job=JOBS["summed"] | {"exclude": "SHAPE"})
    assert duckdb_workspace.run().counts.inserted == 2


def test_in_lists_and_row_hashes_respect_oracle_limits(monkeypatch):
    recorder = StatementRecorder("oracle", monkeypatch)
    source = recorder.source
    validate_query("oracle", f"SELECT a FROM t WHERE {source.build_in_predicate('a', range(source.max_in_list_size))}")
    row_hash = source.build_row_hash([recorder.build_column(f"C{n}", ("VARCHAR2", None, None)) for n in range(200)])
    hash_inputs = [node.this for node in sqlglot.parse_one(row_hash, "oracle").find_all(exp.StandardHash)]
    assert max(32 * len(list(node.flatten())) for node in hash_inputs if isinstance(node, exp.DPipe)) < 3000
    assert len(set(re.findall(r'"C\d+"', row_hash))) == 200
