"""A query result that is buffered outside the warehouse, so that reading it holds no lock."""

from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa

from trailhouse.core.spool import Spool
lazy from trailhouse.core.export import export_to_file


class Rows:
    """A result set. Iterate over it for dicts, or use `batches` or `to_arrow`. A large one spills to disk."""

    def __init__(self, schema: pa.Schema, batches: Iterable[pa.RecordBatch], notes: Iterable[str] = ()) -> None:
        self.schema = schema
        self.notes = tuple(notes)
        self._spool = Spool(batches)

    @classmethod
    def from_dicts(cls, schema: pa.Schema, rows: list[dict[str, Any]], notes: Iterable[str] = ()) -> Rows:
        return cls(schema, [pa.RecordBatch.from_pylist(rows, schema)], notes)

    def __len__(self) -> int:
        return self._spool.num_rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.batches():
            yield from batch.to_pylist()

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {', '.join(self.schema.names)}>"

    def batches(self) -> Iterator[pa.RecordBatch]:
        return iter(self._spool)

    def to_arrow(self) -> pa.Table:
        return pa.Table.from_batches(self.batches(), self.schema)

    def write(self, path: str | PathLike[str]) -> None:
        """Export the rows to `path`, whose extension selects the format: csv, json, jsonl, parquet or xlsx."""
        export_to_file(self.schema, self.batches(), len(self), Path(path))
