"""The schema-qualified names of all tables that Trailhouse manages in a warehouse."""

from dataclasses import dataclass
from typing import Literal

from trailhouse.core.identifiers import quote_identifier

METADATA_SCHEMA = "_trailhouse"

# The internal tables that a job can have. Each is named `<job>_<suffix>`, and is in the metadata schema.
type JobTableSuffix = Literal["past", "ledger", "seen", "applied", "arrived", "claims"]


def format_job_table_name(job: str, suffix: JobTableSuffix) -> str:
    """Return the unqualified, unquoted name of an internal table of `job`."""
    return f"{job}_{suffix}"


def format_view_names(job: str) -> tuple[str, str]:
    """Return the unqualified, unquoted names of the history view and the changes view of `job`."""
    return f"{job}_history", f"{job}_changes"


class _PublicTable:
    """A descriptor for the SQL name of the public table that is named like the attribute."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._table = name

    def __get__(self, names: TableNames, owner: type | None = None) -> str:
        return names.qualify_public(self._table)


class _MetadataTable(_PublicTable):
    """A descriptor for the SQL name of the metadata table that is named like the attribute."""

    def __get__(self, names: TableNames, owner: type | None = None) -> str:
        return names.qualify_metadata(self._table)


@dataclass(frozen=True)
class TableNames:
    """A builder of SQL names. Public tables are in `schema`, and internal tables in `metadata_schema`.

    `catalog` is the database's name, for an engine in which `a.b` is ambiguous if `a` names both the database and a
    schema. It is included only in that case. This does not help a view, from whose definition DuckDB removes it.
    """

    schema: str
    metadata_schema: str = METADATA_SCHEMA
    catalog: str | None = None

    dim_audit = _PublicTable()
    loads = _PublicTable()
    rejects = _PublicTable()
    feed_requests = _PublicTable()
    feed_fetches = _PublicTable()

    meta = _MetadataTable()
    jobs = _MetadataTable()
    files = _MetadataTable()
    actions = _MetadataTable()
    restored = _MetadataTable()
    erased = _MetadataTable()
    load_details = _MetadataTable()
    consumers = _MetadataTable()
    subscriptions = _MetadataTable()
    datasets = _MetadataTable()
    chunks = _MetadataTable()
    stars = _MetadataTable()

    def is_ambiguous(self, schema: str) -> bool:
        """Return whether `schema` is also the name of the database."""
        return self.catalog is not None and self.catalog.lower() == schema.lower()

    def qualify_schema(self, schema: str) -> str:
        """Return the SQL name of `schema`, for use as the prefix of a table name."""
        if self.catalog and self.is_ambiguous(schema):
            return quote_identifier(self.catalog, schema)
        return quote_identifier(schema)

    def qualify(self, schema: str, table: str) -> str:
        """Return the SQL name of `table` in `schema`."""
        return f"{self.qualify_schema(schema)}.{quote_identifier(table)}"

    def qualify_public(self, table: str) -> str:
        """Return the SQL name of a job's table or view, or of another table that users query."""
        return self.qualify(self.schema, table)

    def qualify_metadata(self, table: str) -> str:
        """Return the SQL name of an internal table or function."""
        return self.qualify(self.metadata_schema, table)

    def qualify_job_table(self, job: str, suffix: JobTableSuffix) -> str:
        """Return the SQL name of an internal table of `job`."""
        return self.qualify_metadata(format_job_table_name(job, suffix))

    def qualify_history_view(self, job: str) -> str:
        return self.qualify_public(format_view_names(job)[0])

    def qualify_changes_view(self, job: str) -> str:
        return self.qualify_public(format_view_names(job)[1])
