"""Writes a pull to a file."""

from contextlib import AbstractContextManager
from pathlib import Path

import pyarrow as pa

from trailhouse.core.rows import Rows
lazy from trailhouse.core.export import get_export_format, write_atomically

ARROW_SUFFIX = ".arrow"
PARQUET_SUFFIX = ".parquet"


def stage_output_file(path: Path) -> AbstractContextManager[Path]:
    """Validate the extension of `path`, and yield a temporary path that replaces it if the block succeeds."""
    if path.suffix.lower() != ARROW_SUFFIX:
        get_export_format(path)
    return write_atomically(path)


def write_pull_file(rows: Rows, path: Path) -> None:
    if path.suffix != ARROW_SUFFIX:
        rows.write(path)
        return
    # Unlike Arrow's stream format, its file format ends in a footer, so a truncated file cannot pass as complete.
    with pa.ipc.new_file(str(path), rows.schema) as writer:
        for batch in rows.batches():
            writer.write_batch(batch)
