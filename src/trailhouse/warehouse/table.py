"""A job's table `T` and the table of its past versions: their creation, adoption and schema evolution."""

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa

from trailhouse.core.column_types import TEXT, TIMESTAMP, ColumnType
from trailhouse.core.errors import SourceError, UsageError, WarehouseError
from trailhouse.core.identifiers import quote_identifier, quote_identifiers
from trailhouse.core.table_names import format_job_table_name, format_view_names
from trailhouse.engines.base.warehouse import Warehouse, build_column_definitions, get_stored_type
from trailhouse.warehouse import keys, views
from trailhouse.warehouse.schema_evolution import plan_schema_changes
from trailhouse.warehouse.table_metadata import UNASSIGNED_KIND, TableMetadata, TableSpec

_MANAGED_COLUMNS = ("_row_id", "audit_sid", "_replaces")
# The columns that only past versions have.
_CLOSING_COLUMN_DEFINITIONS = (
    "_closed_sid bigint",
    "_closed_seq bigint",
    "_closed_as text",
    "_closed_at timestamp",
    "_closed_by text",
)


def is_managed_column(column: str) -> bool:
    return column.lower() in _MANAGED_COLUMNS


class JobTable:
    """A job's table. Changes to `metadata`, `column_map` and `source_identity` are stored when a load commits.

    Attributes:
        name: The name of the job, which is also the unqualified name of its table.
        current: The SQL name of the table of current rows.
        past: The SQL name of the table of past versions.
        metadata: None until the job's first load has prepared the table.
        column_map: The warehouse column for each exact source column name that the job has loaded.
        source_identity: The source that the job last loaded from, if that is known.
    """

    def __init__(
        self,
        warehouse: Warehouse,
        name: str,
        metadata: TableMetadata | None,
        column_map: Mapping[str, str] | None = None,
        source_identity: str | None = None,
    ) -> None:
        self._warehouse = warehouse
        self.name = name
        self.current = warehouse.names.qualify_public(name)
        self.past = warehouse.names.qualify_job_table(name, "past")
        self.metadata = metadata
        self.column_map = dict(column_map or {})
        self.source_identity = source_identity
        self._views = [warehouse.names.qualify_history_view(name), warehouse.names.qualify_changes_view(name)]
        self._physical_schema = warehouse.get_schema(name)

    @property
    def was_dropped(self) -> bool:
        return self.metadata is not None and self._physical_schema is None

    @property
    def schema(self) -> pa.Schema | None:
        """The columns other than the managed ones, or None if the table does not exist. Untyped ones have type null."""
        if self._physical_schema is None:
            return None
        untyped_columns = self.metadata.untyped_columns if self.metadata else []
        return pa.schema(
            {
                column.name: pa.null() if column.name in untyped_columns else column.type
                for column in self._physical_schema
                if not is_managed_column(column.name)
            }
        )

    @property
    def columns(self) -> list[str]:
        """The names in `schema`."""
        schema = self.schema
        return schema.names if schema else []

    @property
    def public_columns(self) -> list[str]:
        """The columns that came from the source."""
        return views.select_public_columns(self.columns)

    @property
    def has_audit_sid(self) -> bool:
        return self._physical_schema is not None and "audit_sid" in map(str.lower, self._physical_schema.names)

    def record_source_names(self, source_names: Mapping[str, str]) -> None:
        """Add to `column_map` the exact source name of each warehouse column in `source_names`.

        Names from earlier loads are kept. If several columns have the same source name, it maps to the first.
        """
        new_entries: dict[str, str] = {}
        for column, source_name in source_names.items():
            new_entries.setdefault(source_name, column)
        self.column_map |= new_entries

    def get_adopted_types(self) -> dict[str, ColumnType]:
        """Return the types of the adopted columns. An unconstrained numeric takes its precision from the values."""
        adopted_columns = self.metadata.adopted_columns if self.metadata else []
        return {
            column.name: ColumnType(column.type, can_widen=bool(column.metadata))
            for column in self._physical_schema or ()
            if column.name in adopted_columns
        }

    def build_comparable_value(self, name: str, value: str) -> str:
        """Return `value`, an expression of the type of column `name`, in a form that compares exactly."""
        assert self._physical_schema is not None and self.metadata is not None
        # An adopted column that is read as text can have a type with no equality (json) or a loose one (citext).
        if name in self.metadata.adopted_columns and self._physical_schema.field(name).type == TEXT:
            return f"CAST({value} AS text)"
        return value

    def build_differs_condition(self, name: str, left: str, right: str) -> str:
        """Return a condition that `left` and `right`, two values of column `name`, differ."""
        return f"{self.build_comparable_value(name, left)} IS DISTINCT FROM {self.build_comparable_value(name, right)}"

    def build_empty_select(self, table_columns: Sequence[str], extra_columns: Iterable[pa.Field]) -> str:
        """Return a query with no rows that selects `table_columns` in this table's own types, and `extra_columns`."""
        select_list = [quote_identifier(name) for name in table_columns]
        for column in extra_columns:
            select_list.append(f"CAST(NULL AS {get_stored_type(column.type)}) AS {quote_identifier(column.name)}")
        return f"SELECT {', '.join(select_list)} FROM {self.current} LIMIT 0"

    def require_unique_keys(self, rows: str, key: Sequence[str]) -> None:
        """Raise `SourceError` if a `key` repeats in `rows`: `self.current`, or a FROM item of incoming rows."""
        if not key:
            return
        if duplicate_key := keys.find_duplicate_key(self._warehouse, key, rows):
            preposition = "of" if rows == self.current else "for"
            raise SourceError(
                f"Several rows {preposition} {self.name} have the key {duplicate_key}. Remove the duplicates, or set "
                "key to columns that are unique."
            )

    def prepare_schema(self, schema: pa.Schema, spec: TableSpec) -> TableMetadata:
        """Create the table, or add and widen columns so that it can hold rows of `schema`. Return its metadata."""
        metadata = self.metadata or self._create_tables(schema, spec)
        if metadata.has_kind:
            self._require_compatible(metadata, spec)
        else:
            self.require_unique_keys(self.current, spec.key)
            metadata.key = list(spec.key)
        metadata.kind = spec.kind
        metadata.record_key = list(spec.record_key)
        self._evolve_schema(schema, metadata)
        self._add_change_attribution(spec, metadata)
        return metadata

    def adopt_rows(self, audit_sid: int) -> int:
        """Add the managed columns to a table that a user created, number its rows, and return their count."""
        warehouse = self._warehouse
        self._require_unused_names(format_view_names(self.name))
        self.metadata = TableMetadata(UNASSIGNED_KIND, adopted_columns=self.columns)
        warehouse.execute(f"CREATE TABLE {self.past} AS SELECT * FROM {self.current} LIMIT 0")
        self._add_column("_row_id bigint")
        self._add_column("_replaces bigint")
        if not self.has_audit_sid:
            self._add_column("audit_sid bigint")
        for definition in _CLOSING_COLUMN_DEFINITIONS:
            warehouse.execute(f"ALTER TABLE {self.past} ADD COLUMN {definition}")
        warehouse.execute("CREATE TEMP SEQUENCE _row_ids")
        row_count = warehouse.execute(
            f"UPDATE {self.current} SET _row_id = nextval('_row_ids'), audit_sid = coalesce(audit_sid, {audit_sid})"
        )
        warehouse.execute("DROP SEQUENCE _row_ids")
        self.metadata.next_sequence_number += row_count
        self._refresh_views()
        return row_count

    def recreate_table(self) -> None:
        """Create an empty `T` after the user has dropped it, with the columns of the past versions."""
        warehouse = self._warehouse
        past_schema = warehouse.get_schema(format_job_table_name(self.name, "past"), warehouse.names.metadata_schema)
        columns = [column.name for column in past_schema or () if not column.name.startswith("_closed_")]
        warehouse.execute(
            f"CREATE TABLE {self.current} AS SELECT {quote_identifiers(columns)} FROM {self.past} LIMIT 0"
        )
        self._refresh_views()

    def _create_tables(self, schema: pa.Schema, spec: TableSpec) -> TableMetadata:
        self._require_unused_names([self.name, *format_view_names(self.name)])
        managed_definitions = ", ".join(f"{name} bigint" for name in _MANAGED_COLUMNS)
        definitions = f"{build_column_definitions(schema)}, {managed_definitions}"
        self._warehouse.execute(f"""
            CREATE TABLE {self.current} ({definitions});
            CREATE TABLE {self.past} ({definitions}, {", ".join(_CLOSING_COLUMN_DEFINITIONS)})
        """)
        untyped_columns = [column.name for column in schema if pa.types.is_null(column.type)]
        self.metadata = TableMetadata(spec.kind, list(spec.key), untyped_columns=untyped_columns)
        self._refresh_views()
        return self.metadata

    def _require_unused_names(self, names: Iterable[str]) -> None:
        warehouse = self._warehouse
        for name in names:
            if warehouse.is_system_catalog(name):
                raise WarehouseError(
                    f"{warehouse.label} has a system catalog {name}, which would shadow a table or view of that name. "
                    f"Rename the job {self.name}."
                )
            if warehouse.get_schema(name) is not None:
                raise WarehouseError(
                    f"{warehouse.label} already has a table or view {name} that is not this job's. Rename it, or "
                    f"rename the job {self.name}."
                )

    def _require_compatible(self, metadata: TableMetadata, spec: TableSpec) -> None:
        """Raise `UsageError` unless a load with `spec` can continue the history of a table with `metadata`."""
        if set(metadata.key) != set(spec.key):
            raise UsageError(
                f"Table {self.name} has the key [{', '.join(metadata.key)}], and its history cannot continue with the "
                f"key [{', '.join(spec.key)}]. Restore the key setting, or give the job a new name."
            )
        if metadata.kind != spec.kind and metadata.kind not in spec.compatible_kinds:
            raise UsageError(
                f"Table {self.name} was loaded by a job of kind {metadata.kind}, and its history cannot continue with "
                f"kind {spec.kind}. Restore the kind setting, or give the job a new name."
            )

    def _evolve_schema(self, schema: pa.Schema, metadata: TableMetadata) -> None:
        warehouse = self._warehouse
        changes = plan_schema_changes(warehouse, self.name, metadata, self.schema or pa.schema([]), schema)
        metadata.untyped_columns = changes.untyped_columns
        if not changes.added_columns and not changes.type_changes:
            return
        warehouse.lock_for_alter(self._views, [self.current, self.past])
        for column in changes.added_columns:
            self._add_column(build_column_definitions([column]))
        if not changes.type_changes:
            self._refresh_views()
            return
        with warehouse.replace_views(self._views):
            warehouse.alter_column_types(self.current, changes.type_changes)
            warehouse.alter_column_types(self.past, changes.type_changes)
            self._refresh_views()

    def _add_change_attribution(self, spec: TableSpec, metadata: TableMetadata) -> None:
        """Make the views show when and by whom each row was changed. This persists if the job's kind changes."""
        if spec.changed_at_column is None or metadata.changed_at_column is not None:
            return
        self._warehouse.lock_for_alter(self._views, [self.current, self.past])
        for column in (pa.field(spec.changed_at_column, TIMESTAMP), pa.field(spec.changed_by_column, TEXT)):
            if column.name not in self.columns:
                self._add_column(build_column_definitions([column]))
        metadata.changed_at_column = spec.changed_at_column
        metadata.changed_by_column = spec.changed_by_column
        self._refresh_views()

    def _add_column(self, definition: str) -> None:
        self._warehouse.execute(f"""
            ALTER TABLE {self.current} ADD COLUMN {definition};
            ALTER TABLE {self.past} ADD COLUMN {definition}
        """)

    def _refresh_views(self) -> None:
        """Read the table's columns again after a change, and update the views to match."""
        self._physical_schema = self._warehouse.get_schema(self.name)
        assert self._physical_schema is not None and self.metadata is not None
        views.create_views(self._warehouse, self.name, self._physical_schema.names, self.metadata)
