"""Rewriting of an xlsx workbook so that every chunk of a few hundred rows becomes a separate sheet.

Calamine loads a sheet as a dense matrix from its first cell to its last, which takes gigabytes if a stray cell lies far
below the data. Chunks bound that memory.
"""

import posixpath
import re
import shutil
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO
from xml.etree import ElementTree
from xml.sax.saxutils import quoteattr

from trailhouse.files.source_file import CHUNK_BYTES

_SHEET_CHUNK_ROWS = 512

# The first two patterns have an empty alternative, so that they always match.
_XML_DECLARATION = re.compile(rb"(?:\xef\xbb\xbf)?<\?xml[^>]{,200}>|")
_NAMESPACE_PREFIX = re.compile(rb"<(\w+:|)worksheet\b|\Z")
_ROW_TAG_TEMPLATE = rb"""<%srow\b(?:[^<>]*?\sr=["'](\d{1,9}))?[^<>]*+>"""
_UNCOMPUTED_FORMULA = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)
_RELATIONSHIPS_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
_SHARED_PART_TYPES = ("sharedStrings", "styles")


@dataclass
class SheetMetadata:
    """A worksheet, whose XML is the package part `part_name`.

    `write_chunked_copy` sets `chunk_names`, and `uncomputed_cell` to the first formula cell without a cached value.
    """

    title: str
    is_visible: bool
    part_name: str
    chunk_names: list[str] = field(default_factory=list)
    uncomputed_cell: str | None = None


class WorkbookPackage:
    """The zip archive of a workbook."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._member_names = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
        try:
            workbook = ElementTree.parse(self._open_part("workbook.xml"))
            parts_by_id = self._read_relationships()
            self.sheets = list(_iter_worksheets(workbook.getroot(), parts_by_id))
        except (ElementTree.ParseError, LookupError, ValueError) as error:
            raise zipfile.BadZipFile(f"its list of sheets is invalid: {error}") from None
        # Some writers omit the relationship to a shared part that has the default name.
        self._shared_parts = {
            type_: f"{type_}.xml" for type_ in _SHARED_PART_TYPES if f"xl/{type_}.xml".lower() in self._member_names
        }
        self._shared_parts |= {type_: name for type_, name in parts_by_id.values() if type_ in _SHARED_PART_TYPES}
        properties = workbook.find("{*}workbookPr")
        self._date1904 = "0" if properties is None else properties.get("date1904", "0")

    def write_chunked_copy(self, sheets: list[SheetMetadata], path: Path) -> None:
        """Write a workbook to `path` that has one sheet for every chunk of `sheets`."""
        chunk_names: list[str] = []
        with zipfile.ZipFile(path, "w") as output:
            for sheet in sheets:
                with self._open_part(sheet.part_name) as xml:
                    for chunk in _iter_sheet_chunks(xml):
                        sheet.uncomputed_cell = sheet.uncomputed_cell or _find_uncomputed_cell(chunk)
                        chunk_name = f"s{len(chunk_names)}"
                        chunk_names.append(chunk_name)
                        sheet.chunk_names.append(chunk_name)
                        output.writestr(f"xl/worksheets/{chunk_name}.xml", chunk)
            for type_, part_name in self._shared_parts.items():
                with self._open_part(part_name) as source, output.open(f"xl/{type_}.xml", "w") as target:
                    shutil.copyfileobj(source, target, CHUNK_BYTES)
            self._write_manifest(output, chunk_names)

    def _write_manifest(self, output: zipfile.ZipFile, chunk_names: list[str]) -> None:
        sheet_tags = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in chunk_names)
        output.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns:r="{_RELATIONSHIPS_NAMESPACE}"><workbookPr date1904={quoteattr(self._date1904)}/>'
            f"<sheets>{sheet_tags}</sheets></workbook>",
        )
        relationships = [(name, "worksheet", f"worksheets/{name}.xml") for name in chunk_names]
        relationships += [(type_, type_, f"{type_}.xml") for type_ in self._shared_parts]
        output.writestr("xl/_rels/workbook.xml.rels", _format_relationships(relationships))
        output.writestr("_rels/.rels", _format_relationships([("book", "officeDocument", "xl/workbook.xml")]))

    def _read_relationships(self) -> dict[str | None, tuple[str, str]]:
        """Return the type and the name of the workbook's parts, by relationship ID."""
        relationships = ElementTree.parse(self._open_part("_rels/workbook.xml.rels")).getroot()
        return {
            element.get("Id"): (element.attrib["Type"].split("/")[-1], element.attrib["Target"])
            for element in relationships
        }

    def _open_part(self, part_name: str) -> IO[bytes]:
        path = posixpath.normpath(posixpath.join("/xl", part_name)).removeprefix("/").lower()
        if path not in self._member_names:
            raise zipfile.BadZipFile(f"its part {part_name} is missing")
        return self._archive.open(self._member_names[path])


def _iter_worksheets(
    workbook: ElementTree.Element, parts_by_id: dict[str | None, tuple[str, str]]
) -> Iterator[SheetMetadata]:
    for element in workbook.iterfind("{*}sheets/{*}sheet"):
        [(type_, part_name)] = (parts_by_id[value] for name, value in element.items() if name.endswith("}id"))
        if type_ == "worksheet":
            yield SheetMetadata(element.attrib["name"], element.get("state", "visible") == "visible", part_name)


def _format_relationships(relationships: list[tuple[str, str, str]]) -> str:
    """Format `relationships`, each an ID, a type and a target, as XML."""
    tags = "".join(
        f'<Relationship Id="{id_}" Type="{_RELATIONSHIPS_NAMESPACE}/{type_}" Target="{target}"/>'
        for id_, type_, target in relationships
    )
    return f"<Relationships>{tags}</Relationships>"


def _find_uncomputed_cell(xml: bytes) -> str | None:
    match = _UNCOMPUTED_FORMULA.search(xml) if b"<f" in xml else None
    return match[1].decode() if match else None


def _iter_sheet_chunks(xml: IO[bytes]) -> Iterator[bytes]:
    """Split a sheet's `xml` into several worksheet documents, in which the rows keep their numbers."""
    data = xml.read(CHUNK_BYTES)
    opening_tags = next(_XML_DECLARATION.finditer(data))[0] + b"<worksheet><sheetData>"
    row_tag_pattern = re.compile(_ROW_TAG_TEMPLATE % next(_NAMESPACE_PREFIX.finditer(data)).groups(b""))
    chunk_prefix = b""  # The first chunk starts with the sheet's own opening tags.
    chunk_first_row = row_number = search_offset = 0
    while True:
        chunk_offset = 0
        for row_tag in row_tag_pattern.finditer(data, search_offset):
            explicit_number = row_tag[1]
            row_number = int(explicit_number or row_number + 1)
            search_offset = row_tag.end()
            if abs(row_number - chunk_first_row) >= _SHEET_CHUNK_ROWS or row_tag.start() - chunk_offset >= CHUNK_BYTES:
                yield chunk_prefix + data[chunk_offset : row_tag.start()] + b"</sheetData></worksheet>"
                chunk_prefix = opening_tags
                if not explicit_number and row_number != 1:
                    # An unnumbered row follows the previous one, so an empty numbered row sets its position.
                    chunk_prefix += b'<row r="%d"></row>' % (row_number - 1)
                chunk_first_row = row_number
                chunk_offset = row_tag.start()
        data = data[chunk_offset:]
        search_offset -= chunk_offset
        next_data = xml.read(max(CHUNK_BYTES, len(data)))
        if not next_data:
            yield chunk_prefix + data
            return
        data += next_data
