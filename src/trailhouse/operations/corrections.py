"""Reads an export of `rejects` whose column `raw` a user has corrected."""

from pathlib import Path

import pyarrow as pa

from trailhouse.config import FileOptions
from trailhouse.conversion.plan import plan_conversion
from trailhouse.conversion.record_stream import POSITION_COLUMN
from trailhouse.core.column_types import TEXT, ColumnType
from trailhouse.core.errors import UsageError
from trailhouse.files.reader import read_file
from trailhouse.files.source_file import SourceFile

type Corrections = dict[tuple[int, int], str]
"""The corrected text of each reject, by its `audit_sid` and `position`."""

# The name of each required column in the export, and the name that the reader gives it.
_REQUIRED_COLUMNS = {"audit_sid": "source_audit_sid", "position": "position", "raw": "raw"}


def read_corrections(path: Path) -> Corrections:
    corrections: Corrections = {}
    column_names = list(_REQUIRED_COLUMNS.values())
    with read_file(SourceFile(path, str(path)), FileOptions(), column_names) as stream:
        for exported_name, name in _REQUIRED_COLUMNS.items():
            if name not in stream.types:
                raise UsageError(f"{path} has no column {exported_name}. Start from trailhouse rejects --out FILE.")
        declared_types = dict.fromkeys(stream.types, ColumnType(TEXT))
        declared_types |= dict.fromkeys([_REQUIRED_COLUMNS["audit_sid"], "position"], ColumnType(pa.int64()))
        with plan_conversion(stream, declared_types, None) as plan:
            for batch in map(plan.convert_batch, plan.batches):
                if batch.errors:
                    index = min(batch.errors)
                    position = batch.source_batch[POSITION_COLUMN][index]
                    raise UsageError(f"{path}, {stream.position_unit} {position}: {batch.errors[index].reason}.")
                columns = batch.rows.select(column_names).to_pydict().values()
                for audit_sid, position, raw in zip(*columns, strict=True):
                    corrections[audit_sid, position] = raw or ""
    return corrections
