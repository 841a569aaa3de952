"""Opening of an xlsx workbook, and selection of the sheet to load."""

import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from trailhouse.core.errors import SourceError, suggest_choice
from trailhouse.files.formats.excel_chunks import SheetMetadata, WorkbookPackage
from trailhouse.files.formats.header import EmptyFileError, check_column_count
from trailhouse.files.source_file import SourceFile

# The decompressed size is limited because the shared strings table is loaded into memory in full.
MAX_WORKBOOK_BYTES = 512 << 20
_MAX_CACHED_CELLS = 4 << 20


class Sheet:
    """A worksheet, read from its chunks in the copy that `WorkbookPackage.write_chunked_copy` wrote.

    Every chunk is read once to find the used range. Chunks beyond `max_cached_cells` are read again when needed.
    """

    def __init__(self, workbook: CalamineWorkbook, metadata: SheetMetadata, max_cached_cells: int) -> None:
        self.metadata = metadata
        self._workbook = workbook
        self._chunks: dict[str, CalamineSheet | None] = {}  # The nonempty chunks; None if one is not cached.
        corners: list[tuple[int, int]] = []
        cell_count = 0
        for name in metadata.chunk_names:
            chunk = self._read_chunk(name)
            if chunk.start and chunk.end:
                corners += [chunk.start, chunk.end]
                cell_count += chunk.width * chunk.height
                self._chunks[name] = chunk if cell_count <= max_cached_cells else None
        self._first_column = self.column_count = self.row_count = 0
        if corners:
            row_indexes, column_indexes = zip(*corners, strict=True)
            self._first_column = min(column_indexes)
            self.column_count = max(column_indexes) - self._first_column + 1
            self.row_count = max(row_indexes) - min(row_indexes) + 1

    def iter_rows(self) -> Iterator[tuple[int, list[object]]]:
        """Yield the 1-based number and the `column_count` cells of every row that is not empty."""
        for name, cached_chunk in self._chunks.items():
            chunk = cached_chunk or self._read_chunk(name)
            first_row, first_column = chunk.start or (0, 0)
            left_padding = [None] * (first_column - self._first_column)
            right_padding = [None] * (self._first_column + self.column_count - first_column - chunk.width)
            for row_number, cells in enumerate(
                chunk.to_python(preserve_errors=True, empty_as_none=True), first_row + 1
            ):
                if cells.count(None) < len(cells):
                    yield row_number, [*left_padding, *cells, *right_padding]

    def _read_chunk(self, name: str) -> CalamineSheet:
        return self._workbook.get_sheet_by_name(name, load_merged_cells=False)


@contextmanager
def open_sheet(file: SourceFile, title: str | None) -> Iterator[tuple[Sheet, tuple[str, ...]]]:
    """Yield the sheet named `title`, or else the only one that holds a table, with a note on any skipped sheets."""
    with tempfile.TemporaryDirectory(prefix="trailhouse-") as directory:
        path = Path(directory, "chunks.xlsx")
        candidates = _copy_candidate_sheets(file, title, path)
        try:
            with CalamineWorkbook.from_path(path) as workbook:
                max_cached_cells = _MAX_CACHED_CELLS // len(candidates)
                sheet, notes = _choose_sheet(
                    file.name, [Sheet(workbook, metadata, max_cached_cells) for metadata in candidates]
                )
                if cell := sheet.metadata.uncomputed_cell:  # Calamine would read it as an empty cell.
                    raise SourceError(
                        f"{file.name}, cell {cell}: this formula has never been computed. Open the workbook in a "
                        "spreadsheet program, and save it."
                    )
                check_column_count(file.name, sheet.column_count)
                yield sheet, notes
        except CalamineError as error:
            raise SourceError(
                f"{file.name} cannot be read as a workbook ({error}). Save it again, or as CSV."
            ) from None


def _copy_candidate_sheets(file: SourceFile, title: str | None, path: Path) -> list[SheetMetadata]:
    """Write a chunked copy to `path` of the sheet named `title`, or else of all visible sheets, and return those."""
    with file.open_seekable() as content, file.translate_errors(), zipfile.ZipFile(content) as archive:
        decompressed_size = sum(member.file_size for member in archive.infolist())
        if decompressed_size > MAX_WORKBOOK_BYTES:
            raise SourceError(
                f"{file.name} decompresses to {decompressed_size >> 20:,} MiB, over the limit of "
                f"{MAX_WORKBOOK_BYTES >> 20} MiB for a workbook. Save the sheet as CSV."
            )
        if "xl/workbook.xml" not in archive.namelist():
            raise SourceError(f"{file.name} is a zip file but not an .xlsx workbook. Extract it, or save it as .xlsx.")
        package = WorkbookPackage(archive)
        if title:
            candidates = [sheet for sheet in package.sheets if sheet.title.lower() == title.lower()]
            if not candidates:
                suggestion = suggest_choice(title, [sheet.title for sheet in package.sheets])
                raise SourceError(f"{file.name} has no sheet {title}. {suggestion}")
        else:
            candidates = [sheet for sheet in package.sheets if sheet.is_visible]
            if not candidates:
                raise EmptyFileError.from_file_name(file.name)
        package.write_chunked_copy(candidates, path)
    file.decompressed_size = decompressed_size
    return candidates


def _choose_sheet(file_name: str, sheets: list[Sheet]) -> tuple[Sheet, tuple[str, ...]]:
    nonempty_sheets = [sheet for sheet in sheets if sheet.column_count]
    if not nonempty_sheets:
        raise EmptyFileError.from_file_name(file_name)
    candidates = [sheet for sheet in nonempty_sheets if sheet.column_count > 1 and sheet.row_count > 1]
    candidates = candidates or nonempty_sheets
    if len(candidates) > 1:
        titles = ", ".join(sheet.metadata.title for sheet in candidates)
        raise SourceError(f"{file_name} has data on several sheets: {titles}. Set sheet (--sheet) to the one to load.")
    [selected] = candidates
    skipped_titles = ", ".join(sheet.metadata.title for sheet in nonempty_sheets if sheet is not selected)
    if not skipped_titles:
        return selected, ()
    return selected, (f"{file_name}: read the sheet {selected.metadata.title} and skipped {skipped_titles}",)
