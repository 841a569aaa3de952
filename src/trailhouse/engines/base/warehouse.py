"""The interface of a warehouse engine.

Statements mark their parameters as $1, $2 and so on. A `table` argument is a SQL name, quoted and normally qualified,
unless the method says that it is unquoted.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from trailhouse.core import column_types
from trailhouse.core.errors import TrailhouseError
from trailhouse.core.identifiers import quote_identifier, quote_identifiers
from trailhouse.core.rows import Rows
from trailhouse.core.table_names import JobTableSuffix, TableNames, format_job_table_name
from trailhouse.engines.base.warehouse_settings import WarehouseSettings

NOT_A_QUERY_MESSAGE = "Expected a single read-only query, such as SELECT * FROM loads."


@dataclass(frozen=True)
class RowConstraint:
    """A NOT NULL, CHECK or FOREIGN KEY constraint. `violation_condition` is a SQL condition on a row `s`."""

    label: str
    columns: Sequence[str]
    violation_condition: str

    @classmethod
    def from_not_null(cls, column: str) -> RowConstraint:
        return cls(f"NOT NULL on {column}", [column], f"{quote_identifier(column)} IS NULL")

    @classmethod
    def from_check(cls, label: str, columns: Sequence[str], expression: str) -> RowConstraint:
        return cls(label, columns, f"NOT ({expression})")

    @classmethod
    def from_foreign_key(
        cls, label: str, columns: Sequence[str], referenced_table: str, referenced_columns: Sequence[str]
    ) -> RowConstraint:
        is_set = " AND ".join(f"s.{quote_identifier(column)} IS NOT NULL" for column in columns)
        matches = " AND ".join(
            f"s.{quote_identifier(column)} = r.{quote_identifier(referenced_column)}"
            for column, referenced_column in zip(columns, referenced_columns, strict=True)
        )
        return cls(label, columns, f"{is_set} AND NOT EXISTS (SELECT 1 FROM {referenced_table} r WHERE {matches})")


@dataclass(frozen=True)
class UniqueConstraint:
    """A constraint that no two rows that meet `condition` are equal in all `expressions`."""

    label: str
    expressions: Sequence[str]
    condition: str = "true"


@dataclass(frozen=True)
class Constraints:
    """The constraints of a table.

    `types` has the columns of a type that Trailhouse never creates, such as uuid. `defaulted` has those with a default.
    """

    rules: Sequence[RowConstraint] = ()
    uniques: Sequence[UniqueConstraint] = ()
    types: Mapping[str, str] = field(default_factory=dict)
    defaulted: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.rules or self.uniques or self.types)


@dataclass(frozen=True)
class MissingPrivilege:
    """A privilege that the loads of `job` lack. `job` is None if all loads lack it."""

    job: str | None
    problem: str
    advice: str


class Warehouse(ABC):
    """An open connection. Methods with a default that does nothing are for engines that need them."""

    # The prefix of error messages.
    label: str
    names: TableNames
    settings: WarehouseSettings
    supports_nul: bool
    # Whether an open connection prevents all other processes from writing.
    is_exclusive = False
    override_identity_clause = ""
    # Follows the type of a column that has too many distinct values to be worth compressing.
    uncompressed_clause = ""
    _dry_run_setup: Callable[[], None] | None = None

    @property
    @abstractmethod
    def is_lost(self) -> bool:
        """Whether an error has made this connection unusable."""

    @property
    def is_dry_run(self) -> bool:
        return self._dry_run_setup is not None

    # Statements and queries

    @abstractmethod
    def execute(self, statement: str, *parameters: object) -> int:
        """Execute `statement` with `parameters`, and return the number of changed rows."""

    @abstractmethod
    def fetch_all(self, query: str, *parameters: object) -> list[tuple[Any, ...]]:
        """Execute `query` with `parameters` and return all rows. Use `stream_query` for large results."""

    @abstractmethod
    def stream_query(self, query: str) -> Rows:
        """Execute `query`, a single read-only statement, and return a result of any size."""

    @abstractmethod
    def append_batches(
        self,
        table: str,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
        constants: Mapping[str, int] | None = None,
    ) -> None:
        """Bulk-insert `batches`, adding `constants` to every row. Iterating `batches` must not use this connection."""

    def insert_row(self, table: str, row: Mapping[str, object]) -> None:
        placeholders = ", ".join(f"${number}" for number in range(1, len(row) + 1))
        self.execute(f"INSERT INTO {table} ({quote_identifiers(row)}) VALUES ({placeholders})", *row.values())

    def delete_rows(self, table: str, condition: str, *parameters: object, alias: str = "", using: str = "") -> int:
        """Delete the rows of `table` that meet `condition`, and return their count.

        Use this instead of `execute` for a job's tables, which can be large: DuckDB reserves memory for the deletion.
        `condition` may refer to `table` as `alias`, and to the relations in `using`.
        """
        target = f"{table} {alias}" if alias else table
        using_clause = f" USING {using}" if using else ""
        return self.execute(f"DELETE FROM {target}{using_clause} WHERE {condition}", *parameters)

    @contextmanager
    def stage_batches(
        self, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch], like: str | None = None
    ) -> Iterator[None]:
        """Hold `batches` in the temporary table `name` during the block, with the column types of the table `like`."""
        if like:
            self.execute(f"CREATE TEMP TABLE {name} AS SELECT {quote_identifiers(schema.names)} FROM {like} LIMIT 0")
        else:
            self.execute(f"CREATE TEMP TABLE {name} ({build_column_definitions(schema)})")
        self.append_batches(name, schema, batches)
        self.analyze_table(name)
        yield
        self.execute(f"DROP TABLE {name}")

    @contextmanager
    def create_temp_table(self, name: str, query: str) -> Iterator[int]:
        """Hold the rows of `query` in the temporary table `name` during the block, and yield their count."""
        row_count = self.execute(f"CREATE TEMP TABLE {name} AS {query}")
        self.analyze_table(name)
        yield row_count
        self.execute(f"DROP TABLE {name}")

    @abstractmethod
    def build_try_cast(self, value: str, type_: str) -> str:
        """Return an expression that casts `value` to `type_`, and is NULL if the cast fails."""

    def build_null_safe_equals(self, left: str, right: str) -> str:
        """Return a join condition under which NULL matches NULL."""
        return f"{left} IS NOT DISTINCT FROM {right}"

    # Transactions and locks

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if not self.is_dry_run:
            self.execute("BEGIN")
        try:
            yield
            if not self.is_dry_run:
                self.execute("COMMIT")
        except BaseException:
            # An error of the rollback must not hide the error that caused it.
            with suppress(TrailhouseError):
                self.execute("ROLLBACK")
                if self._dry_run_setup:
                    self.execute("BEGIN")
                    self._dry_run_setup()
            raise

    @contextmanager
    def begin_dry_run(self, set_up: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Call `set_up`, run the block, and roll both back.

        A transaction that fails in the block also rolls back the earlier ones, and `set_up` is then called again.
        """
        self.execute("BEGIN")
        self._dry_run_setup = set_up
        try:
            set_up()
            yield
        finally:
            self._dry_run_setup = None
            # A lost connection commits nothing either.
            with suppress(TrailhouseError):
                self.execute("ROLLBACK")

    @abstractmethod
    def acquire_lock(self, name: str) -> AbstractContextManager[None]:
        """Hold the exclusive lock `name` during the block. Raise `BusyError` after waiting for `lock_timeout`."""

    def lock_for_alter(self, views: Sequence[str], tables: Sequence[str]) -> None:  # noqa: B027
        """Block the readers of `tables`, and of the `views` over them, until the commit."""

    def use_read_committed(self) -> None:  # noqa: B027
        """Give each later query of a read-only connection its own snapshot."""

    def open_recovery_connection(self) -> AbstractContextManager[Warehouse]:
        """Return a connection for checking whether a transaction committed: this one, or a new one if it is lost."""
        return nullcontext(self)

    # The catalog

    @abstractmethod
    def get_schema(self, table: str, schema: str | None = None) -> pa.Schema | None:
        """Return the columns of the unquoted `table` or view, or None if it does not exist.

        `schema` defaults to that of the public tables.
        """

    def get_job_table_schema(self, job: str, suffix: JobTableSuffix) -> pa.Schema | None:
        return self.get_schema(format_job_table_name(job, suffix), self.names.metadata_schema)

    @abstractmethod
    def get_constraints(self, table: str) -> Constraints:
        """Return the constraints of the unquoted public `table`. They are empty if it does not exist."""

    def is_system_catalog(self, name: str) -> bool:
        """Return whether the unqualified `name` would resolve to a system catalog even if a table had that name."""
        return False

    def list_missing_privileges(
        self, job_tables: Mapping[str, Sequence[str]], shared_tables: Sequence[str]
    ) -> list[MissingPrivilege]:
        """Return the privileges that loads would lack. Names are qualified, and tables that do not exist are skipped.

        A load must own the tables and views that `job_tables` lists for its job, and read and write `shared_tables`.
        """
        return []

    def set_default_schema(self, schema: str) -> None:  # noqa: B027
        """Make `schema` that of the public tables and of unqualified names, if the default can differ by user."""

    # Schema changes and maintenance

    def alter_column_types(self, table: str, changes: Mapping[str, tuple[str, str]]) -> None:
        """Change column types. `changes` maps a column to its new type and the expression for its new value."""
        for column, (type_, value) in changes.items():
            self.execute(f"ALTER TABLE {table} ALTER COLUMN {quote_identifier(column)} TYPE {type_} USING {value}")

    @contextmanager
    def replace_views(self, views: Sequence[str]) -> Iterator[None]:
        """Drop `views`, which the block must create again."""
        for view in views:
            self.execute(f"DROP VIEW IF EXISTS {view}")
        yield

    def create_index(self, table: str, columns: Sequence[str]) -> None:  # noqa: B027
        """Create an index for lookups by `columns`, unless it exists."""

    def create_range_index(self, table: str, columns: Sequence[str]) -> None:  # noqa: B027
        """Create an index that lets scans skip blocks by `columns`, whose values grow as rows are added."""

    @abstractmethod
    def create_expiry_guard(self) -> None:
        """Create the triggers that refuse a SQL acknowledgment past an expired request without a snapshot."""

    @abstractmethod
    def compact_tables(self, tables: Iterable[str]) -> None:
        """Rewrite at least `tables` without their deleted rows. The connection is unusable afterward."""

    # Performance hints

    def analyze_table(self, table: str) -> None:  # noqa: B027
        """Update the planner's statistics for `table`."""

    def plan_for_bulk_joins(self) -> None:  # noqa: B027
        """Plan this transaction's joins for many rows, even if the statistics predate a recent load."""

    def hint_last_commit(self) -> None:  # noqa: B027
        """Declare that the connection will close after its next commit."""

    def limit_lookup_memory(self, table: str, keys: str) -> AbstractContextManager[None]:
        """Limit memory for a statement that looks up one row of the unquoted `table` per row of the subquery `keys`."""
        return nullcontext()


def get_stored_type(type_: pa.DataType) -> str:
    """Return the SQL type that stores `type_`. A column that has only held NULL is stored as text."""
    return column_types.format_sql_type(column_types.TEXT if pa.types.is_null(type_) else type_)


def build_column_definitions(schema: Iterable[pa.Field]) -> str:
    return ", ".join(f"{quote_identifier(column.name)} {get_stored_type(column.type)}" for column in schema)


def is_managed_type(type_name: str) -> bool:
    """Return whether Trailhouse also creates the catalog type `type_name`, so that every converted value fits it."""
    type_name = type_name.lower()
    try:
        return column_types.parse_type(type_name.removesuffix(" without time zone")).max_length is None
    except ValueError:
        return type_name == "numeric"
