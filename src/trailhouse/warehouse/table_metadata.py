"""The facts about a job's table that the database catalog does not hold."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Self

# The `kind` of an adopted table until a job first loads into it.
UNASSIGNED_KIND = "adopted"


@dataclass(frozen=True)
class TableSpec:
    """What a load requires of its job's table, other than columns.

    Attributes:
        kind: The job's kind.
        key: The columns that identify a row, or none.
        record_key: The columns that identify a source record, if one record has many rows, as in an audit trail.
        changed_at_column: The column that holds the time of each change at the source.
        changed_by_column: The column that holds the user who made each change. Required with `changed_at_column`.
        compatible_kinds: The other kinds whose history a job of this `kind` can continue.
    """

    kind: str
    key: Sequence[str] = ()
    record_key: Sequence[str] = ()
    changed_at_column: str | None = None
    changed_by_column: str | None = None
    compatible_kinds: Collection[str] = ()


@dataclass
class TableMetadata:
    """The stored metadata of a job's table. See `TableSpec` for the attributes that the two share.

    Attributes:
        untyped_columns: The columns that have held only NULL. They are text until a value determines their type.
        adopted_columns: The columns of a table that a user created. Their types never change.
        has_erased_keys: Whether the job has erased keys. This saves a query per load if it has none.
        next_sequence_number: The next value of the job's change counter.
    """

    kind: str
    key: list[str] = field(default_factory=list)
    record_key: list[str] = field(default_factory=list)
    changed_at_column: str | None = None
    changed_by_column: str | None = None
    untyped_columns: list[str] = field(default_factory=list)
    adopted_columns: list[str] = field(default_factory=list)
    has_erased_keys: bool = False
    next_sequence_number: int = 1

    @property
    def has_kind(self) -> bool:
        """False for an adopted table into which no job has loaded yet. Its `key` is not known either."""
        return self.kind != UNASSIGNED_KIND

    def to_json(self) -> str:
        """Serialize the metadata. The JSON keys are part of the stored format."""
        return json.dumps(
            {
                "kind": self.kind,
                "key": self.key,
                "record_key": self.record_key,
                "changed_at_column": self.changed_at_column,
                "changed_by_column": self.changed_by_column,
                "untyped_columns": self.untyped_columns,
                "adopted_columns": self.adopted_columns,
                "has_erased_keys": self.has_erased_keys,
                "next_sequence_number": self.next_sequence_number,
            }
        )

    @classmethod
    def from_json(cls, text: str) -> Self:
        values = json.loads(text)
        return cls(
            kind=values["kind"],
            key=values["key"],
            record_key=values["record_key"],
            changed_at_column=values["changed_at_column"],
            changed_by_column=values["changed_by_column"],
            untyped_columns=values["untyped_columns"],
            adopted_columns=values["adopted_columns"],
            has_erased_keys=values["has_erased_keys"],
            next_sequence_number=values["next_sequence_number"],
        )
