"""Access to a file's content, decompressed and transcoded to UTF-8, and detection of changes to the file."""

import errno
import hashlib
import json
import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from lzma import LZMAError
from pathlib import Path
from typing import IO, cast

import pyarrow as pa
import xxhash

from trailhouse.core.errors import SourceError

CHUNK_BYTES = 4 << 20
ZIP_MAGIC = b"PK\x03\x04"

# The decompressed size of a file is limited to the larger of these two bounds.
_MAX_DECOMPRESSED_BYTES = 1 << 30
_MAX_COMPRESSION_RATIO = 200

_CODECS_BY_MAGIC_PATTERN = {rb"\x1f\x8b": "gzip", rb"\x28\xb5\x2f\xfd": "zstd", rb"BZh\d(1AY&SY|\x17rE8P)": "bz2"}
_READ_ERRORS = (OSError, EOFError, zlib.error, LZMAError, zipfile.BadZipFile, pa.ArrowException, NotImplementedError)


class SourceFile:
    """A file that is being loaded.

    Attributes:
        name: The file's name in messages and in the warehouse.
        signature: The size, times and inode of the file when this object was created.
        line_format: Set by the reader of a delimited or fixed-width file. It holds the header line (`head`) and the
            `delimiter` with which rejected lines can be parsed again.
        original_positions: For a file of records that were copied from another, their original positions by line.
    """

    def __init__(self, path: Path, name: str) -> None:
        self.path = path
        self.name = name
        with self.translate_errors():
            status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise SourceError(f"{name} is not a regular file. To load a directory, use a pattern such as *.csv.")
        self.size = status.st_size
        self.decompressed_size = status.st_size
        self.signature = self._read_signature()
        self.line_format: dict[str, str | None] | None = None
        self.original_positions: Mapping[int, int] | None = None
        self._head = b""
        self._is_size_checked = False

    def compute_digest(self) -> str:
        with self.translate_errors(), self.path.open("rb", buffering=0) as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()

    def check_unchanged(self) -> None:
        if self._read_signature() != self.signature:
            raise SourceError(
                f"{self.name} changed while it was read, so nothing was loaded. Run again once it is complete."
            )

    def read_head(self, size: int) -> bytes:
        """Return the first `size` bytes of the decompressed content."""
        if len(self._head) < size:
            with self.open_decompressed() as stream:
                self._head = stream.read(size)
        return self._head[:size]

    @contextmanager
    def open_decompressed(self) -> Iterator[IO[bytes]]:
        with self._open_streams() as (raw_file, content):
            stream = _CheckedStream(self, content, lambda size: self._check_decompressed_size(size, raw_file.tell()))
            yield cast(IO[bytes], stream)
            if stream.is_at_end:
                self.decompressed_size = stream.byte_count

    @contextmanager
    def open_seekable(self) -> Iterator[IO[bytes]]:
        """Open the content for random access. A compressed file is first decompressed to a temporary file."""
        with self._open_streams() as (raw_file, content):
            if content is raw_file:
                yield content
                return
        with self.open_decompressed() as stream, tempfile.TemporaryFile() as temporary_file:
            shutil.copyfileobj(stream, temporary_file, CHUNK_BYTES)
            self.decompressed_size = temporary_file.tell()
            temporary_file.seek(0)
            yield temporary_file

    @contextmanager
    def open_text(self, encoding: str | None) -> Iterator[IO[bytes]]:
        """Open the content as UTF-8 without a byte order mark. Content that is already UTF-8 is not validated here."""
        head = self.read_head(4)
        encoding = encoding or json.detect_encoding(head)
        with self.open_decompressed() as stream:
            byte_order_mark = "\ufeff".encode(encoding.removesuffix("-sig"), "ignore")
            # The utf-16 and utf-32 codecs need the mark, and consume it themselves.
            if head.startswith(byte_order_mark) and encoding not in ("utf-16", "utf-32"):
                stream.read(len(byte_order_mark))
            if encoding in ("utf-8", "utf-8-sig"):
                yield stream
            else:
                transcoded = pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")
                yield cast(IO[bytes], _CheckedStream(self, transcoded))

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Translate library exceptions for a missing, corrupt or wrongly encoded file to SourceError."""
        try:
            yield
        except UnicodeError as error:
            raise SourceError(f"{self.name} cannot be decoded: {error}. Set encoding (--encoding).") from None
        except _READ_ERRORS as error:
            if isinstance(error, OSError) and error.errno == errno.ENOSPC:
                raise  # A write to a temporary file failed; the source file is not the cause.
            if isinstance(error, OSError) and error.errno:
                message = f"Cannot read {self.name}: {error.strerror}. Check its path and permissions."
            else:
                message = f"{self.name} is truncated or corrupt ({error}). Get a complete copy of it."
            raise SourceError(message) from None

    def _read_signature(self) -> str:
        with self.translate_errors():
            status = self.path.stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"

    @contextmanager
    def _open_streams(self) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
        """Yield the raw file and its decompressed content, which are the same object if it is not compressed."""
        with ExitStack() as stack:
            with self.translate_errors():
                raw_file: IO[bytes] = stack.enter_context(self.path.open("rb"))
                content = raw_file
                magic = raw_file.read(10)
                archive = stack.enter_context(zipfile.ZipFile(raw_file)) if magic.startswith(ZIP_MAGIC) else None
                raw_file.seek(0)
                if archive and any(member.flag_bits & 1 for member in archive.infolist()):
                    raise SourceError(f"{self.name} is encrypted. Extract it first.")
                # An xlsx workbook is also a zip archive, but its reader needs the archive itself.
                if archive and "[Content_Types].xml" not in archive.namelist():
                    content = stack.enter_context(self._open_single_member(archive))
                for pattern, codec in _CODECS_BY_MAGIC_PATTERN.items():
                    if re.match(pattern, magic):
                        content = stack.enter_context(pa.CompressedInputStream(raw_file, codec))
            yield raw_file, content

    def _open_single_member(self, archive: zipfile.ZipFile) -> IO[bytes]:
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not member.filename.startswith("__MACOSX/")
        ]
        if len(members) != 1:
            raise SourceError(f"{self.name} contains {len(members)} files, but a load reads one. Extract it first.")
        return archive.open(members[0])

    def _check_decompressed_size(self, decompressed_bytes: int, compressed_bytes: int) -> None:
        """Guard against a decompression bomb.

        If the ratio so far is suspicious, decompress the file up to its limit at once, which is much faster than
        reaching the limit by parsing.
        """
        suspicious_size = max(2 * CHUNK_BYTES, _MAX_COMPRESSION_RATIO * compressed_bytes)
        if self._is_size_checked or decompressed_bytes < suspicious_size:
            return
        max_size = max(_MAX_DECOMPRESSED_BYTES, _MAX_COMPRESSION_RATIO * self.size)
        size = 0
        with self._open_streams() as (_, content), self.translate_errors():
            while size <= max_size and (chunk := content.read(1 << 20)):
                size += len(chunk)
        if size > max_size:
            raise SourceError(
                f"{self.name} decompresses to over {max_size >> 20:,} MiB, the limit for a file of its size. If that "
                "is expected, decompress it first."
            )
        self._is_size_checked = True


class _CheckedStream:
    """A stream that translates read errors, and calls `on_progress` with the total bytes read after every read."""

    def __init__(
        self, file: SourceFile, stream: IO[bytes], on_progress: Callable[[int], None] = lambda _: None
    ) -> None:
        self._file = file
        self._stream = stream
        self._on_progress = on_progress
        self.byte_count = 0
        self.is_at_end = False
        self.closed = False

    def read(self, size: int) -> bytes:
        with self._file.translate_errors():
            data = self._stream.read(size)
        self._record_read(len(data), size)
        return data

    def readinto(self, buffer: memoryview) -> int:
        with self._file.translate_errors():
            read_size: int = self._stream.readinto(buffer)  # type: ignore[attr-defined]
        self._record_read(read_size, len(buffer))
        return read_size

    def close(self) -> None:
        self.closed = True

    def _record_read(self, read_size: int, requested_size: int) -> None:
        self.byte_count += read_size
        self.is_at_end = read_size < requested_size
        self._on_progress(self.byte_count)
