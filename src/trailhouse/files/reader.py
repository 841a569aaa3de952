"""Format detection, and the entry point through which every job reads a file."""

import re
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial

from trailhouse.config import FileOptions
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.errors import SourceError
from trailhouse.files.formats.dialect import find_offset_after_lines, read_sample
from trailhouse.files.source_file import ZIP_MAGIC, SourceFile
lazy from trailhouse.files.formats.columnar import read_arrow, read_parquet
lazy from trailhouse.files.formats.delimited import read_delimited
lazy from trailhouse.files.formats.excel import read_workbook
lazy from trailhouse.files.formats.json_records import read_json

type _FormatReader = Callable[[SourceFile, FileOptions, Collection[str]], AbstractContextManager[RecordStream]]

_PARQUET_MAGIC = b"PAR1"
_ARROW_MAGIC = b"ARROW1\0\0"
_OLE2_MAGIC = b"\xd0\xcf\x11\xe0"  # The container of .xls files and of encrypted .xlsx files.
_JSON_OBJECT_START = re.compile(rb'\s*\{\s*["}]')
_JSON_ARRAY_START = re.compile(rb"\s*\[(?=\s*(\{|\]?\s*\Z))")
_JSON_EXTENSION = re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$")


@contextmanager
def read_file(file: SourceFile, options: FileOptions, known_columns: Collection[str] = ()) -> Iterator[RecordStream]:
    """Detect the format of `file` from its content, and yield its records.

    `known_columns` are the columns of the target table. They help to find the header, and keep their names.
    """
    read_format = _choose_reader(file, options)
    with read_format(file, options, known_columns) as stream:
        yield stream


def _choose_reader(file: SourceFile, options: FileOptions) -> _FormatReader:
    magic = file.read_head(len(_ARROW_MAGIC))
    if magic.startswith(_PARQUET_MAGIC):
        return read_parquet
    if magic == _ARROW_MAGIC:
        return read_arrow
    if magic.startswith(ZIP_MAGIC):
        return read_workbook
    if magic.startswith(_OLE2_MAGIC):
        raise SourceError(f"{file.name} is an .xls workbook or has a password. Save it as .xlsx, with no password.")

    with file.open_text(options.encoding) as stream:
        sample = read_sample(stream, (options.skip or 0) + (options.header or 1) + 2)
    if options.delimiter is None and not options.widths:
        start_offset = find_offset_after_lines(sample, options.skip or 0)
        if array_start := _JSON_ARRAY_START.match(sample, start_offset):
            return partial(read_json, preamble=sample[: array_start.end()], is_array=True)
        # The extension identifies a JSON Lines file whose first line is malformed.
        if _JSON_OBJECT_START.match(sample, start_offset) or _JSON_EXTENSION.search(file.name.lower()):
            return partial(read_json, preamble=sample[:start_offset], is_array=False)
    return partial(read_delimited, sample=sample)
