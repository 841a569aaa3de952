"""Single-threaded parsing of a CSV buffer into Arrow columns."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.csv


def parse_csv_columns(
    data: pa.Buffer,
    types: Mapping[str, pa.DataType],
    syntax: pa.csv.ParseOptions,
    skip_rows: int = 0,
    null_marker: str = "",
) -> list[pa.Array]:
    """Parse `data`, which must hold complete records, into one array for every column in `types`.

    An unquoted field that equals `null_marker` is NULL. The text is not validated as UTF-8.
    """
    table = pa.csv.read_csv(
        pa.BufferReader(data),
        pa.csv.ReadOptions(use_threads=False, block_size=len(data) + 3, column_names=[*types], skip_rows=skip_rows),
        syntax,
        pa.csv.ConvertOptions(
            check_utf8=False,
            column_types=types,
            null_values=[null_marker],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
