"""The interface to a source's system catalog."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from trailhouse.engines.base.source.table import SourceColumn, SourceTable, TableName, TriggerInfo, UniqueIndex

DEFAULT_TRIGGER_VISIBILITY_HINT = "Have the table's owner check them: Trailhouse reads no triggers through this driver."


class SourceCatalog(ABC):
    """Reflection of a source's tables, inside the caller's snapshot and `translate_errors` block."""

    # The advice that `check` gives if it cannot list triggers, and if the source provides no snapshot.
    trigger_visibility_hint: str = DEFAULT_TRIGGER_VISIBILITY_HINT
    snapshot_hint: str | None = None

    @abstractmethod
    def list_tables(self, schema: str | None, name: str | None = None) -> list[TableName]:
        """Return the tables and views in `schema` (case-insensitive), or those that need no schema if it is None.

        `name` is an optional optimization: the result may omit tables that do not match it case-insensitively.
        """

    @abstractmethod
    def reflect_columns(self, tables: Sequence[TableName]) -> Iterable[tuple[TableName, SourceColumn]]:
        """Return the columns of `tables`, each table's in their declared order."""

    @abstractmethod
    def reflect_unique_indexes(self, tables: Sequence[TableName]) -> Iterable[UniqueIndex]: ...

    def resolve_synonym(self, table: TableName) -> TableName:
        """Return the target of `table`, a result of `list_tables`, if it is a synonym, and otherwise `table`."""
        return table

    def supports_snapshots(self, tables: Sequence[TableName]) -> bool:
        """Return False if the storage of one of `tables` ignores the transaction's snapshot."""
        return True

    def lock_table(self, table: SourceTable) -> None:  # noqa: B027  Most engines need no lock.
        """Prepare to read `table`. Raise `ConnectionLost` if the current snapshot cannot see its rows."""

    def get_indexed_columns(self, table: SourceTable) -> set[str] | None:
        """Return the source name of the first column of each non-partial index, or None for a view or if unknown."""
        return None

    def list_triggers(self, table: SourceTable) -> list[TriggerInfo] | None:
        """Return the triggers on `table`, or None if this user or driver cannot see them."""
        return None
