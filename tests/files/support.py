"""Helpers that build files, and read them as a load does but without a warehouse."""

import io
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

from trailhouse.config import FileOptions
from trailhouse.conversion import plan
from trailhouse.conversion.record_stream import POSITION_COLUMN
from trailhouse.core import column_types
from trailhouse.files.formats import framing, json_syntax
from trailhouse.files.reader import read_file
from trailhouse.files.source_file import SourceFile


@dataclass
class ReadResult:
    """The result of a read. Every item of `rejects` is a position, a reason and the raw text."""

    types: dict
    rows: list
    rejects: list
    notes: tuple

    @property
    def names(self):
        return list(self.types)

    @property
    def rejected_records(self):
        """The position and raw text of every reject."""
        return [(position, raw) for position, _, raw in self.rejects]


def read_content(content, *, name="data", stored_types=None, infer_from_all_rows=True, **settings):
    options = FileOptions(**settings)
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, name)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        schema = stored_types and pa.schema(
            {column: column_types.parse_type(type_).type for column, type_ in stored_types.items()}
        )
        with read_file(SourceFile(path, name), options, list(stored_types or ())) as stream:
            declared = plan.parse_declared_types(options.columns, stream.types)
            with plan.plan_conversion(stream, declared, schema, infer_from_all_rows=infer_from_all_rows) as conversion:
                rows, rejects = [], []
                for converted in map(conversion.convert_batch, conversion.batches):
                    rows += [tuple(row.values()) for row in converted.rows.filter(converted.valid_mask).to_pylist()]
                    rejected_rows = converted.source_batch.filter(~converted.valid_mask)
                    reasons = [error.reason for _, error in sorted(converted.errors.items())]
                    rejects += zip(
                        rejected_rows[POSITION_COLUMN].to_pylist(),
                        reasons,
                        stream.get_raw_records(rejected_rows),
                        strict=True,
                    )
                types = {
                    field.name: None if field.type == pa.null() else column_types.format_sql_type(field.type)
                    for field in conversion.schema
                }
                return ReadResult(types, rows, rejects, stream.notes)


def read_column(values, *, delimiter="|", **settings):
    """Read the texts `values` as one column. Return its type, its converted values and the rejected texts."""
    result = read_content(
        "".join(f"{line}\n" for line in [f"n{delimiter}v", *(f"1{delimiter}{value}" for value in values)]), **settings
    )
    return result.types["v"], [value for _, value in result.rows], [raw[2:] for _, raw in result.rejected_records]


@contextmanager
def patch_chunk_size(size):
    """Read in chunks of `size` bytes and infer from the first batch, so that a small file behaves as a large one."""
    with (
        patch.object(framing, "CHUNK_BYTES", size),
        patch.object(json_syntax, "CHUNK_BYTES", size),
        patch.object(plan, "INFERENCE_SAMPLE_BYTES", 1),
    ):
        yield


def build_parquet(columns):
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content)
    return content.getvalue()


def build_workbook(rows=None, *, start_cell=(0, 0), options=None, **sheets):
    """Build an xlsx file. A text that starts with # is an error cell; one with = is a formula with that result."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, options) as workbook:
        formats = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss", timedelta: "[h]:mm:ss"}
        styles = {type_: workbook.add_format({"num_format": number_format}) for type_, number_format in formats.items()}
        for title, cells in (sheets or {"Data": rows}).items():
            sheet = workbook.add_worksheet(title)
            for row, values in enumerate(cells, start_cell[0]):
                for column_index, value in enumerate(values, start_cell[1]):
                    if isinstance(value, str) and value.startswith(("#", "=")):
                        sheet.write_formula(row, column_index, "=1/0", None, value.removeprefix("="))
                    else:
                        sheet.write(row, column_index, value, styles.get(type(value)))
    return content.getvalue()
