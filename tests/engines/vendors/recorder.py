"""A stub server that records the statements that an engine sends. Its canned results prove nothing about a real one."""

import re
from importlib import import_module
from itertools import count

import sqlalchemy_hana.types

from tests.engines.vendors.cases import MICROSECOND_TIMESTAMP_TEXT, TYPE_CASES
from tests.support import trail
from trailhouse.engines.base.source.driver import build_select
from trailhouse.engines.base.source.fetch import find_binary_indexes, rows_to_batch
from trailhouse.engines.base.source.query_catalog import QueryCatalog
from trailhouse.engines.base.source.table import TableName, UniqueIndex
from trailhouse.engines.sources import create_source_database

SCHEMA = "SYSADM"
SPECIAL_COLUMN_NAME = "Größe x' %s :p ? {z} &y"
# Each catalog's (type, precision, scale) for a short text, an integer and a timestamp, and its value for "nullable".
CATALOG_TYPES = {
    "oracle": (("VARCHAR2", None, None), ("NUMBER", 38, 0), ("DATE", None, None), "Y"),
    "mssql": (("nvarchar", 0, 0), ("int", 10, 0), ("datetime", 23, 3), 1),
    "db2": (("VARCHAR", 15, 0), ("INTEGER", 4, 0), ("TIMESTAMP", 10, 6), "Y"),
    "hana": (("NVARCHAR", 15, None), ("INTEGER", 10, 0), ("TIMESTAMP", 27, 7), True),
}


def build_unused_url(engine):
    """Return a URL for `engine` to which nothing connects."""
    return f"{engine}://reader@127.0.0.1:1/db"


def build_stub_tables(engine):
    """Return the catalog type and the two values of each column, by table name and column name."""
    text, integer, timestamp, _ = CATALOG_TYPES[engine]
    timestamp_text = MICROSECOND_TIMESTAMP_TEXT[: 19 if engine == "oracle" else 23]
    cursor = (timestamp, [timestamp_text] * 2)
    key = {"ID": (integer, ["1", "2"]), SPECIAL_COLUMN_NAME: (text, ["a", None])}
    audit_fields = {"AUDIT_OPRID": (text, ["VP1"] * 2), "AUDIT_STAMP": cursor, "AUDIT_ACTN": (text, ["A"] * 2)}
    audit_item = {name: (text, [value] * 2) for name, value in trail.make_audit_row("A").items()}
    open_hub = {"OHREQUID": (integer, ["7", "8"]), "DATAPAKID": (text, ["1"] * 2), "RECORD": (integer, ["1", "2"])}
    typed_columns = {f"C{index}": (case.listed, [case.sent, None]) for index, case in enumerate(TYPE_CASES[engine])}
    return {
        "PS_JOB": key | {"LASTUPDDTTM": cursor},
        # ID has its own list here, because a test reverses it.
        "PS_AUDIT_JOB": audit_fields | {"AUDIT_RECNAME": (text, ["JOB"] * 2)} | key | {"ID": (integer, ["1", "2"])},
        "S_AUDIT_ITEM": audit_item | {"ROW_ID": (text, ["A", "B"]), "OPERATION_DT": cursor, "DB_LAST_UPD": cursor},
        "/BIC/OHZORDERS": open_hub | key,
        "FINISHED": {"OHREQUID": (integer, ["7"] * 2)},
        "TYPED": key | typed_columns,
    }


class StatementRecorder:
    """Replaces the I/O of every source of `engine`, and appends their statements to `sent_statements`.

    Unless `has_stable_hashes` is set, every hash differs from the previous one, so that jobs search for changes.
    """

    def __init__(self, engine, monkeypatch):
        self.engine = engine
        self.tables = build_stub_tables(engine)
        self.sent_statements = []
        self.has_stable_hashes = False
        self.source = create_source_database("s", build_unused_url(engine), None)
        self._hash_values = count(1)
        self._hash_expressions = set()
        self._definition = None

        driver_class = type(self.source.driver)
        for method_name in ("connect", "close", "rollback"):
            monkeypatch.setattr(driver_class, method_name, lambda _: None)
        # A bound method is not bound again, so these stubs do not receive the patched object.
        monkeypatch.setattr(driver_class, "fetch_batches", self._fetch_batches)
        self._build_real_row_hash = self.source.dialect.build_row_hash
        monkeypatch.setattr(type(self.source.dialect), "build_row_hash", self._build_row_hash)
        if isinstance(self.source.catalog, QueryCatalog):
            self._definition = import_module(f"trailhouse.engines.{engine}.catalog").CATALOG
            monkeypatch.setattr(driver_class, "execute", self._execute)
        else:
            catalog_class = type(self.source.catalog)
            monkeypatch.setattr(driver_class, "begin_snapshot", lambda _: False)
            monkeypatch.setattr(catalog_class, "list_tables", self._list_tables)
            monkeypatch.setattr(catalog_class, "reflect_columns", self._reflect_columns)
            monkeypatch.setattr(catalog_class, "reflect_unique_indexes", self._reflect_unique_indexes)

    def list_statements(self, *extra_statements):
        """Return the recorded statements. Row hashes are slow to parse, so each is moved to its own statement."""
        statements = [*self.sent_statements, *extra_statements]
        for expression in self._hash_expressions:
            statements = [statement.replace(expression, "row_hash") for statement in statements]
        return statements + [f"SELECT {expression} FROM t" for expression in sorted(self._hash_expressions)]

    def build_column(self, name, catalog_type):
        """Return the column that the engine reflects for `catalog_type`."""
        type_name, *size = catalog_type
        if self._definition:
            size_texts = [None if number is None else str(number) for number in size]
            return self._definition.build_column(self.source.dialect, name, type_name, *size_texts, "Y")
        # The HANA dialect reflects the size of a decimal, but only the class of most other types.
        type_class = getattr(sqlalchemy_hana.types, type_name)
        return self.source.catalog.build_column(name, type_class(*size) if type_name == "DECIMAL" else type_class, True)

    def _build_row_hash(self, columns):
        expression = self._build_real_row_hash(columns)
        if expression:
            self._hash_expressions.add(expression)
        return expression

    def _fetch_batches(self, expressions, clauses, expected_types):
        self.sent_statements.append(build_select(expressions, clauses))
        table_name = max(
            self.tables, key=lambda name: clauses.upper().rfind(self.source.quote_identifier(name).upper())
        )
        values_by_expression = {}
        for name, (catalog_type, values) in self.tables[table_name].items():
            column = self.build_column(name, catalog_type)
            if column.select_template:
                values_by_expression[column.select_expression] = values
        columns = [
            values_by_expression.get(expression) or self._compute_values(expression, clauses)
            for expression in expressions
        ]
        rows = list(zip(*columns, strict=True))
        is_aggregate = re.match(r"(?i).*(count|count_big|max|min)\(", " ".join(expressions))
        if is_aggregate and "OHZORDERS" not in clauses:
            rows = rows[:1]
        return iter([rows_to_batch(rows, find_binary_indexes(expected_types))])

    def _compute_values(self, expression, clauses):
        """Return the two values of an `expression` that is not a column."""
        if expression == "g0" and "OHZORDERS" in clauses:
            return ["7", "8"]
        values_by_pattern = {
            r".*max\(": self.tables["PS_JOB"]["LASTUPDDTTM"][1][0],
            r"count": "2",
            r"g1|g2|CASE": None,
            r"ABS": "0",
            r".*(hash|sum\()": "1" if self.has_stable_hashes else str(next(self._hash_values)),
            r"": "0" if "ABS(" in clauses else "2024-02-01",
        }
        pattern = next(pattern for pattern in values_by_pattern if re.match(pattern, expression, re.IGNORECASE))
        return [values_by_pattern[pattern]] * 2

    # Stubs for an engine whose catalog is read with SQL

    def _execute(self, statement):
        self.sent_statements.append(statement)
        results = iter([self._query_catalog(statement)])
        return lambda _: next(results, [])

    def _query_catalog(self, statement):
        def matches_template(query):
            return statement.startswith(query.partition("{")[0])

        if statement.startswith("SELECT listed_schema"):
            return [(SCHEMA, name, SCHEMA, name) for name in self.tables] + [("PUBLIC", "JOBS", SCHEMA, "PS_JOB")]
        if matches_template(self._definition.columns_query):
            nullable = CATALOG_TYPES[self.engine][3]
            return [
                (table_name, column_name, *catalog_type, nullable)
                for table_name, columns in self.tables.items()
                for column_name, (catalog_type, _) in columns.items()
            ]
        if matches_template(self._definition.indexes_query):
            # Oracle stores a descending column as a hidden column with an expression.
            descending = ("SYS_NC00004$", f'"{SPECIAL_COLUMN_NAME}"')
            second_column = descending if self.engine == "oracle" else (SPECIAL_COLUMN_NAME, None)
            return [("PS_JOB", "I", "unique", *column) for column in [("ID", None), second_column]]
        if matches_template(self._definition.base_table_query):
            return [(1,)]
        if "SELECT LOWER(trigname) FROM" in statement:
            return [(name,) for name in re.findall(r"trailhouse_\w+", "".join(self.sent_statements))]
        return []

    # Stubs for an engine whose catalog is read through SQLAlchemy

    def _list_tables(self, schema, name=None):
        return [TableName(None, table_name) for table_name in self.tables]

    def _reflect_columns(self, tables):
        for table in tables:
            for name, (catalog_type, _) in self.tables[table.name].items():
                yield table, self.build_column(name, catalog_type)

    def _reflect_unique_indexes(self, tables):
        return [UniqueIndex(TableName(None, "PS_JOB"), ("ID", SPECIAL_COLUMN_NAME), primary=False)]
