"""The stream of records that every source produces, with the metadata of its columns."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa

from trailhouse.conversion.casts import convert_to_text
from trailhouse.conversion.datetimes import DateParseOptions
from trailhouse.core.column_types import ColumnType

POSITION_COLUMN = "_position"  # A record's line number in a text file; otherwise its 1-based number in the stream.
ERROR_COLUMN = "_parse_error"  # In files, the reason why a record could not be split into columns.


def format_rows_as_json(rows: pa.RecordBatch) -> list[str]:
    """Format every row as a JSON object whose values are strings. Internal columns are omitted."""
    names = [name for name in rows.schema.names if not name.startswith("_")]
    return [json.dumps(dict(zip(names, row, strict=True)), ensure_ascii=False) for row in _to_text_rows(rows, names)]


def format_source_keys(rows: pa.RecordBatch, key: Iterable[str]) -> list[str]:
    """Format the `key` columns of every row as the source sent them. Return an empty list if `key` is empty."""
    return [", ".join("NULL" if value is None else value for value in row) for row in _to_text_rows(rows, key)]


def _to_text_rows(rows: pa.RecordBatch, names: Iterable[str]) -> Iterator[tuple[str | None, ...]]:
    columns = [convert_to_text(rows[name], errors="backslashreplace").to_pylist() for name in names]
    return zip(*columns, strict=True)


class LocaleSettings(Protocol):
    """The job settings that resolve ambiguous numbers and dates. `config.FileOptions` implements this protocol."""

    @property
    def decimal(self) -> str | None: ...

    @property
    def date_format(self) -> str | None: ...


@dataclass(frozen=True)
class ParseOptions:
    """The user's settings for ambiguous numbers and dates, and the hints that the file format gives.

    `string_columns` are the columns in which the file marks every value as a string, so they are never numbers.
    """

    decimal_separator: str | None = None
    date_options: DateParseOptions = field(default_factory=DateParseOptions)
    delimiter: str | None = None
    string_columns: frozenset[str] = frozenset()

    @classmethod
    def from_file_options(cls, options: LocaleSettings, delimiter: str | None = None) -> ParseOptions:
        return cls(options.decimal, DateParseOptions(options.date_format), delimiter)

    @classmethod
    def from_typed_format(cls, options: LocaleSettings, string_columns: frozenset[str] = frozenset()) -> ParseOptions:
        """Return the options for a format with native numbers. As in comma-separated text, 1,2 is ambiguous."""
        return cls(options.decimal, DateParseOptions(options.date_format), ",", string_columns)


@dataclass(frozen=True)
class RecordStream:
    """The records of one file, or of one read of a table.

    Attributes:
        name: The file or table name, for messages.
        types: The type of every column, by warehouse name.
        source_names: The source's name for every column, by warehouse name.
        batches: The columns as the source sent them, often as text, and internal columns whose names start with `_`.
        get_raw_records: A function that returns the source text of some rows. Call it in stream order.
        position_unit: What POSITION_COLUMN counts, for messages.
        is_complete: Whether the stream has all of the source's records, so that they can determine the date format.
        row_count: The number of records, if it is known in advance.
        is_utf8: Whether the text has already been validated as UTF-8.
        has_optional_columns: Whether a column that the stream lacks is NULL, as an absent key is in JSON.
    """

    name: str
    types: dict[str, ColumnType]
    source_names: dict[str, str]
    batches: Iterable[pa.RecordBatch]
    parse_options: ParseOptions = field(default_factory=ParseOptions)
    get_raw_records: Callable[[pa.RecordBatch], list[str]] = format_rows_as_json
    position_unit: str = "row"
    is_complete: bool = True
    notes: tuple[str, ...] = ()
    row_count: int | None = None
    is_utf8: bool = False
    has_optional_columns: bool = False


def add_position_column(batches: Iterable[pa.RecordBatch], names: list[str]) -> Iterator[pa.RecordBatch]:
    """Rename the columns of `batches` to `names`, and number their rows from 1 in POSITION_COLUMN."""
    first_position = 1
    for batch in batches:
        positions = pa.array(np.arange(first_position, first_position + batch.num_rows))
        yield pa.record_batch([*batch.columns, positions], names=[*names, POSITION_COLUMN])
        first_position += batch.num_rows
