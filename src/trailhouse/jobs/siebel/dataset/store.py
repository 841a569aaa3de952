"""A dataset's output directory and the work directory beside it, on a local disk or in an object store."""

import os
import re
import uuid
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq

from trailhouse.config.jobs import WORK_DIRECTORY_SUFFIX
from trailhouse.core import redaction
from trailhouse.core.errors import UsageError, WarehouseError

_WORK_FILE_PATTERN = re.compile(r"[0-9a-f]{32}\.\w+")
# Readers of a Parquet dataset ignore files and directories whose names start with a dot or an underscore.
_HIDDEN_PATH_PATTERN = re.compile(r"(^|/)[._]")
_IPC_OPTIONS = pa.ipc.IpcWriteOptions(compression="lz4")
_MAX_CONCURRENT_REQUESTS = 16


@dataclass(frozen=True)
class DatasetStore:
    """The files of one job's dataset. A work file is identified by its name, which is never reused."""

    filesystem: pyarrow.fs.FileSystem
    output_directory: str
    work_directory: str

    @classmethod
    def from_output(cls, output: str, project_directory: Path, job: str) -> Self:
        if "://" in output:
            redaction.register_url_secrets(output)
            try:
                filesystem, path = pyarrow.fs.FileSystem.from_uri(re.sub("^s3a:", "s3:", output))
            except (OSError, pa.ArrowException) as error:
                raise UsageError(f"Cannot open the output of {job}: {error}. Check output.") from None
        else:
            filesystem = pyarrow.fs.LocalFileSystem()
            path = (project_directory / Path(output).expanduser()).resolve().as_posix()
        path = path.rstrip("/")
        if "/" not in path or os.path.ismount(path):
            raise UsageError(
                f"The output of {job} is the root of a bucket or volume, so its work directory cannot be created "
                "beside it. Set output to a subdirectory."
            )
        return cls(filesystem, path, f"{path}{WORK_DIRECTORY_SUFFIX}/{job}")

    def get_work_path(self, name: str) -> str:
        return f"{self.work_directory}/{name}"

    def get_output_path(self, name: str) -> str:
        return f"{self.output_directory}/{name}"

    @contextmanager
    def translate_errors(
        self, advice: str = "Check the free space and permissions there, then run again."
    ) -> Iterator[None]:
        """Convert an OSError in the block into a WarehouseError that ends with `advice`."""
        try:
            yield
        except OSError as error:
            raise WarehouseError(f"Output {self.output_directory}: {str(error).rstrip('.')}. {advice}") from None

    @contextmanager
    def create_work_file(self, extension: str, *, durable: bool = False) -> Iterator[tuple[str, pa.NativeFile]]:
        """Yield the name and stream of a new work file. A `durable` one survives a power loss, as the commit does."""
        name = f"{uuid.uuid4().hex}.{extension}"
        path = self.get_work_path(name)
        with self.filesystem.open_output_stream(path, compression=None) as file:
            yield name, file
        if durable and isinstance(self.filesystem, pyarrow.fs.LocalFileSystem):
            with Path(path).open("rb+") as local_file:
                os.fsync(local_file.fileno())

    @contextmanager
    def create_batch_file(
        self, extension: str, schema: pa.Schema, *, durable: bool = False
    ) -> Iterator[tuple[str, pa.ipc.RecordBatchStreamWriter]]:
        """Yield the name and writer of a new work file for `read_batch_file`."""
        with (
            self.create_work_file(extension, durable=durable) as (name, file),
            pa.ipc.new_stream(file, schema, options=_IPC_OPTIONS) as writer,
        ):
            yield name, writer

    def read_batch_file(self, name: str) -> Iterator[pa.RecordBatch]:
        with self.filesystem.open_input_stream(self.get_work_path(name), compression=None) as file:
            yield from pa.ipc.open_stream(file)

    def read_parquet_file(self, path: str, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(path, filesystem=self.filesystem, pre_buffer=False) as file:
            yield from file.iter_batches(columns=columns)

    def list_files(self, directory: str) -> set[str]:
        """Return the relative paths of the files under `directory`, except hidden ones."""
        entries = self.filesystem.get_file_info(
            pyarrow.fs.FileSelector(directory, allow_not_found=True, recursive=True)
        )
        paths = (entry.path.removeprefix(f"{directory}/") for entry in entries if entry.is_file)
        return {path for path in paths if not _HIDDEN_PATH_PATTERN.search(path)}

    def publish_files(self, data_files_by_staged_file: Mapping[str, str]) -> None:
        """Move staged files into the dataset. An object store copies and deletes, which is safe to repeat."""
        self.filesystem.create_dir(self.output_directory)
        staged_paths = map(self.get_work_path, data_files_by_staged_file.keys())
        output_paths = map(self.get_output_path, data_files_by_staged_file.values())
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
            list(pool.map(self.filesystem.move, staged_paths, output_paths))

    def delete_unreferenced_files(self, referenced_files: Collection[str]) -> None:
        """Delete the work files that are not in `referenced_files`."""
        paths = [
            self.get_work_path(name)
            for name in self.list_files(self.work_directory)
            if _WORK_FILE_PATTERN.fullmatch(name) and name not in referenced_files
        ]
        with ThreadPoolExecutor(_MAX_CONCURRENT_REQUESTS) as pool:
            list(pool.map(self.filesystem.delete_file, paths))
