"""Responses that are buffered in a temporary file, so their length is known and sending them holds no connection."""

import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from fastapi import Depends
from fastapi.responses import StreamingResponse

# A `type` statement would add a named schema to the OpenAPI document.
OutputFormat = Literal["csv", "json", "jsonl", "arrow", "parquet"]

MEDIA_TYPES: dict[OutputFormat, str] = {
    "csv": "text/csv",
    "json": "application/json",
    "jsonl": "application/jsonl",
    "arrow": "application/vnd.apache.arrow.file",
    "parquet": "application/vnd.apache.parquet",
}
_XLSX_MEDIA_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_CHUNK_BYTES = 1 << 20


class Download:
    """The temporary file of one response. Write to `create_path()`, then return `create_response()`."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack

    def create_path(self, output_format: OutputFormat | Literal["xlsx"]) -> Path:
        """Return the path, in a new temporary directory, to which the response body must be written."""
        directory = self._stack.enter_context(tempfile.TemporaryDirectory(prefix="trailhouse-"))
        self._path = Path(directory, f"rows.{output_format}")
        self._media_type = _XLSX_MEDIA_TYPE if output_format == "xlsx" else MEDIA_TYPES[output_format]
        return self._path

    def create_response(self, headers: Mapping[str, str]) -> StreamingResponse:
        file = self._stack.enter_context(self._path.open("rb"))
        return StreamingResponse(
            iter(partial(file.read, _CHUNK_BYTES), b""),
            headers={"Content-Length": str(self._path.stat().st_size), "Cache-Control": "no-store", **headers},
            media_type=self._media_type,
        )


async def _provide_download() -> AsyncIterator[Download]:
    """Yield a Download, and delete its file once the response is sent or the client disconnects."""
    with ExitStack() as stack:
        yield Download(stack)


DownloadDependency = Annotated[Download, Depends(_provide_download)]
