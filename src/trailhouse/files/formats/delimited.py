"""The reader of delimited and fixed-width files. All columns are read as text."""

import codecs
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from trailhouse.config import FileOptions
from trailhouse.conversion.record_stream import ParseOptions, RecordStream
from trailhouse.core import column_types
from trailhouse.core.batches import BATCH_CELLS, map_in_parallel
from trailhouse.core.csv_parser import parse_csv_columns
from trailhouse.core.identifiers import normalize_column_names
from trailhouse.core.string_arrays import Mask, get_string_buffers
from trailhouse.files.formats.dialect import CsvDialect, detect_csv_dialect
from trailhouse.files.formats.fixed_width import split_fixed_width
from trailhouse.files.formats.framing import RawRecordReader, RecordFrame, read_frames, replace_null_markers, skip_bytes
from trailhouse.files.formats.header import TOTALS_ROW_REASON, is_totals_row
from trailhouse.files.formats.quoting import escape_for_regex
from trailhouse.files.source_file import SourceFile

_MISQUOTED_REASON = (
    "a quoted field has no closing quote at its end. Double the quotes inside quoted fields, or set quote: none if "
    "this file has no quoted fields; if this is the last record, the file may be truncated"
)

# Splits the selected records of a frame into columns. It also returns a reject reason, by record index, for every
# malformed record; those are omitted from the columns.
type _FieldSplitter = Callable[[RecordFrame, Mask], tuple[dict[str, pa.Array], dict[int, str]]]


@contextmanager
def read_delimited(
    file: SourceFile, options: FileOptions, known_columns: Collection[str], *, sample: bytes
) -> Iterator[RecordStream]:
    """Yield the records of `file`. `sample` is the start of its text, from which the dialect is detected."""
    open_text = partial(file.open_text, options.encoding)
    dialect = detect_csv_dialect(file.name, sample, options, known_columns)
    names = normalize_column_names(dialect.header.source_names, known_columns)
    file.line_format = _build_line_format(dialect, options)
    split_fields: _FieldSplitter
    if options.widths:
        number_columns = normalize_column_names(options.get_columns_declared_as(column_types.is_number), names)
        split_fields = partial(split_fixed_width, names, options.widths, number_columns)
    else:
        split_fields = partial(_split_csv_fields, names, dialect)

    with open_text() as stream, RawRecordReader(open_text) as raw_reader:
        skip_bytes(stream, dialect.data_start_offset)
        frames = read_frames(stream, file.name, dialect.data_start_offset, dialect.data_start_line, dialect.quoting)
        selections = (
            selection
            for frame in frames
            for selection in frame.split_records(
                frame.select_data_records(_find_ignored_records(frame, dialect), options.footer),
                BATCH_CELLS // len(names),
            )
        )
        yield RecordStream(
            name=file.name,
            types=dict.fromkeys(names, column_types.UNKNOWN),
            source_names=dict(zip(names, dialect.header.source_names, strict=True)),
            batches=map_in_parallel(partial(_parse_records, split_fields, options), selections),
            parse_options=ParseOptions.from_file_options(options, dialect.delimiter),
            get_raw_records=raw_reader.read_raw_records,
            position_unit="line",
            notes=dialect.header.notes,
            is_utf8=True,
        )


def _build_line_format(dialect: CsvDialect, options: FileOptions) -> dict[str, str | None]:
    """Return the value of `SourceFile.line_format`."""
    if options.widths:
        return {"head": dialect.header_text.decode(), "delimiter": None}
    quote = options.quote
    separator = f"{dialect.delimiter} " if dialect.is_padded else dialect.delimiter
    fields = (quote + name.replace(quote, quote * 2) + quote if name else "" for name in dialect.header.source_names)
    return {"head": separator.join(fields), "delimiter": dialect.delimiter}


def _find_ignored_records(frame: RecordFrame, dialect: CsvDialect) -> Mask:
    """Return the mask of blank records, and of the repeated headers in concatenated exports."""
    has_multiple_columns = len(dialect.header.source_names) > 1
    quote = dialect.quoting.quote_character if dialect.quoting and has_multiple_columns else ""
    ignored_mask = frame.find_blank_records(f" \t{dialect.delimiter}", quote)
    if dialect.header_text and has_multiple_columns:
        # Compare in Python only the records whose length and first byte fit the header.
        extra_lengths = np.diff(frame.offsets) - len(dialect.header_text)
        length_mask = (extra_lengths >= 0) & (extra_lengths <= len(codecs.BOM_UTF8 + b"\r\n"))
        candidates = np.flatnonzero(length_mask & frame.match_first_byte(dialect.header_text[:1] + codecs.BOM_UTF8[:1]))
        for index, text in zip(candidates, frame.get_record_bytes().take(candidates).to_pylist(), strict=True):
            ignored_mask[index] |= text.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n") == dialect.header_text
    return ignored_mask


def _parse_records(
    split_fields: _FieldSplitter, options: FileOptions, selection: tuple[RecordFrame, Mask]
) -> pa.RecordBatch:
    frame, data_mask = selection
    valid_mask = data_mask & ~frame.misquoted_mask
    columns, errors = split_fields(frame, valid_mask)
    valid_mask[list(errors)] = False
    errors |= dict.fromkeys(np.flatnonzero(frame.misquoted_mask & data_mask).tolist(), _MISQUOTED_REASON)
    columns = replace_null_markers(columns, options.null)
    may_have_totals = frame.is_last and options.footer is None and valid_mask.any()
    if may_have_totals and is_totals_row([values[-1].as_py() for values in columns.values()]):
        last_index = int(np.flatnonzero(valid_mask)[-1])
        valid_mask[last_index] = False
        errors[last_index] = TOTALS_ROW_REASON
        columns = {name: values[:-1] for name, values in columns.items()}
    return frame.build_batch(columns, valid_mask, errors)


def _split_csv_fields(
    names: list[str], dialect: CsvDialect, frame: RecordFrame, selected_mask: Mask
) -> tuple[dict[str, pa.Array], dict[int, str]]:
    record_indexes = np.flatnonzero(selected_mask)
    errors = {}

    def reject_row(row: pa.csv.InvalidRow) -> str:
        noun = "fields" if row.actual_columns > 1 else "field"
        errors[int(record_indexes[row.number - 1])] = (
            f"the record has {row.actual_columns} {noun}, but the header has {row.expected_columns}. "
            "Fix the record, and quote any value that contains the delimiter"
        )
        return "skip"

    records = frame.get_record_texts(selected_mask)
    data, _ = get_string_buffers(_remove_padding(records, dialect) if dialect.is_padded else records)
    if not len(data):
        return dict.fromkeys(names, pa.array([], column_types.TEXT)), errors
    if data[:3].tobytes() == codecs.BOM_UTF8:  # Arrow drops a leading BOM, but here it is part of the value.
        data = np.concatenate([data[:3], data])
    syntax = pa.csv.ParseOptions(
        delimiter=dialect.delimiter,
        quote_char=dialect.quoting.quote_character if dialect.quoting else False,
        newlines_in_values=True,
        invalid_row_handler=reject_row,
    )
    columns = parse_csv_columns(pa.py_buffer(data), dict.fromkeys(names, pa.string()), syntax)
    return dict(zip(names, columns, strict=True)), errors


def _remove_padding(records: pa.StringArray, dialect: CsvDialect) -> pa.StringArray:
    """Remove the spaces before every field of `records`."""
    delimiter = escape_for_regex(dialect.delimiter)
    field = f"[^{delimiter}]*"
    if dialect.quoting:
        quoted_field = replace(dialect.quoting, is_padded=False).build_quoted_field_pattern()
        field = f"{quoted_field}{escape_for_regex(dialect.quoting.quote_character)}|{field}"
    return pc.replace_substring_regex(records, f"(^|{delimiter}) *({field})", r"\1\2")
