"""The business components and fields that occur in a trail."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from trailhouse.core.identifiers import quote_literal
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.siebel.marts.lookup_joins import LookupJoins


@dataclass(frozen=True)
class AuditedField:
    """A field of a business component. `table` is set only if several of its tables have a field of this name."""

    name: str
    label: str
    table: str | None

    @property
    def qualified_name(self) -> str:
        return f"{self.table}.{self.name}" if self.table else self.name

    @property
    def condition(self) -> str:
        """The SQL condition for the field's changes. With a `table`, it reads the column `_field_table`."""
        name_condition = f"field_name = {quote_literal(self.name)}"
        return f"({name_condition} AND _field_table = {quote_literal(self.table)})" if self.table else name_condition


class _FieldOccurrence(NamedTuple):
    buscomp: str | None
    table: str | None
    name: str
    label: str


@dataclass(frozen=True)
class TrailProfile:
    """The distinct fields of a trail, and the time of its newest row."""

    occurrences: list[_FieldOccurrence]
    latest_operation_time: datetime

    @property
    def buscomps(self) -> set[str | None]:
        """The business components. None stands for rows without BUSCOMP_NAME."""
        return {occurrence.buscomp for occurrence in self.occurrences}

    def list_fields(self, buscomp: str | None) -> list[AuditedField]:
        """Return the fields of `buscomp`, sorted by label. Changes without TBL_NAME are not a separate field."""
        labels: dict[str, dict[str | None, str]] = defaultdict(dict)
        for occurrence in self.occurrences:
            if occurrence.buscomp == buscomp:
                labels[occurrence.name][occurrence.table] = occurrence.label
        fields = []
        for name, labels_by_table in labels.items():
            tables = [table for table in labels_by_table if table or len(labels_by_table) == 1]
            for table in tables:
                fields.append(AuditedField(name, labels_by_table[table], table if len(tables) > 1 else None))
        return sorted(fields, key=lambda field: (field.label.casefold(), field.qualified_name))


def profile_trail(warehouse: Warehouse, job: str) -> TrailProfile:
    """Scan the entire table of `job` and return its profile."""
    rows = warehouse.fetch_all(f"""
        SELECT buscomp_name, nullif(tbl_name, ''), field_name, coalesce(field_labels.label, field_name), latest_time
        FROM (
            SELECT buscomp_name, tbl_name, field_name, max(operation_dt) AS latest_time
            FROM {warehouse.names.qualify_public(job)} GROUP BY 1, 2, 3
        ) t
        {LookupJoins(warehouse.names, job).build_field_label_join("t")}
    """)
    occurrences = [
        _FieldOccurrence(buscomp, table, name, label) for buscomp, table, name, label, _ in rows if name is not None
    ]
    latest_time = max((time for *_, time in rows if time), default=datetime.min)
    return TrailProfile(occurrences, latest_time)
