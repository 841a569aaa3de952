"""Computes the id and the key fingerprint by which the dedup index recognizes a record.

Both are computed from the source's own text, so that a change of `columns` does not alter them. They are stored, so
their formulas are part of the stored format, and use only MD5, which no library release can change.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from trailhouse.conversion.casts import convert_to_text
from trailhouse.core import arrow_sql
from trailhouse.core.string_arrays import Mask
from trailhouse.jobs.openhub.control_columns import ControlColumns
from trailhouse.jobs.openhub.sort_keys import convert_to_trimmed_text, join_strings

_FIELD_SEPARATOR = "\x1f"
# The characters with which formats pad a value differently, as in 1.50 or 10:15:00.000000.
_PADDING_CHARACTERS = "0 .:+Z"


@dataclass(frozen=True)
class FileIdentity:
    """The substitute for a request column: the `digest` of a file's content.

    If the file consists of retried rejects, `original_positions` maps its positions to those in the original file.
    """

    digest: str
    original_positions: Mapping[int, int] | None = None

    def format_positions(self, positions: pa.Int64Array) -> pa.StringArray:
        """Return each of `positions` in the original file, as text."""
        if self.original_positions is not None:
            original_positions = [self.original_positions.get(position, 0) for position in positions.to_pylist()]
            positions = pa.array(original_positions, pa.int64())
        return positions.cast(pa.string())


def compute_key_fingerprints(source_batch: pa.RecordBatch, controls: ControlColumns) -> pa.Int64Array:
    """Return a hash of each record's key, without padding. It reveals an id that is reused for another record."""
    key_parts = [
        pc.ascii_trim(pc.fill_null(convert_to_trimmed_text(source_batch[name]), ""), _PADDING_CHARACTERS)
        for name in controls.roles.key
    ]
    key_texts = join_strings(key_parts, _FIELD_SEPARATOR)
    return arrow_sql.evaluate_expression("CAST(md5_number(value) >> 65 AS bigint)", key_texts)


def compute_content_hashes(source_batch: pa.RecordBatch, controls: ControlColumns, additive_mask: Mask) -> pa.Array:
    """Return a hash of each record's values, which identifies a record that has no number.

    An additive record is hashed over fewer columns, so that it is not added again when the source gains or loses one.
    """
    columns = [name for name in source_batch.schema.names if not name.startswith("_") and name not in controls.unstored]
    columns += controls.modes
    if controls.counter:
        columns.append(controls.counter)
    texts = _serialize_records(source_batch, columns)
    if additive_mask.any():
        additive_columns = [*controls.roles.key, *controls.roles.key_figures, *controls.order_by]
        texts = pc.if_else(additive_mask, _serialize_records(source_batch, additive_columns), texts)
    return arrow_sql.evaluate_expression("md5(value)", texts)


def _serialize_records(source_batch: pa.RecordBatch, columns: Iterable[str]) -> pa.StringArray:
    """Return each record as the names and values of those of `columns` that are not NULL, sorted by name."""
    fields = []
    for name in sorted(columns):
        values = convert_to_text(source_batch[name], errors="backslashreplace")
        fields.append(pc.fill_null(join_strings([name, values, ""], _FIELD_SEPARATOR), ""))
    return join_strings(fields)
