"""The settings that control how a file is parsed."""

import codecs
import re
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from trailhouse.config.values import Count, Settings, StringList, omit_unset
from trailhouse.core.column_types import TEXT, ColumnType, parse_type
lazy from trailhouse.conversion.datetimes import compile_date_format

_CHARACTERS_BY_NAME = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|", "space": " ", "none": ""}
_HEADER_ROW_COUNTS = {"true": 1, "yes": 1, "false": 0, "no": 0}
_SMARTLOADER_FIELD_KEYS = {"name", "type", "size", "generated"}


def _normalize_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError, ValueError:
        raise ValueError(f"{name} is not an encoding; common ones are utf-8, cp1252, latin-1 and utf-16") from None


def _parse_character(text: str) -> str:
    character = _CHARACTERS_BY_NAME.get(text.lower(), text)
    if len(character) > 1 or not character.isascii() or character in ("\r", "\n", "\0"):
        raise ValueError("give one ASCII character, or tab, or none")
    return character


def _validate_type(type_name: str) -> str:
    parse_type(type_name)
    return type_name


def _validate_date_format(date_format: str) -> str:
    compile_date_format(date_format)
    return date_format


def _parse_header_row_count(value: object) -> object:
    return _HEADER_ROW_COUNTS.get(str(value).lower(), value)


def _split_widths(value: object) -> list[object]:
    """Return `value` as a list, splitting text such as `5,10,8`."""
    widths: list[object] = []
    for item in value if isinstance(value, list) else [value]:
        widths += re.findall(r"[^,\s]+", item) if isinstance(item, str) else [item]
    return widths


def _convert_smartloader_fields(value: object) -> object:
    """Convert SmartLoader's list of `!field` items to a mapping from column name to type. Pass other values through."""
    if not isinstance(value, list):
        return value
    columns: dict[str, str] = {}
    for field in value:
        if not isinstance(field, dict) or not field.get("name") or field.keys() - _SMARTLOADER_FIELD_KEYS:
            raise ValueError("give each !field a name, and besides that only type, size and generated")
        name = str(field["name"])
        if str(field.get("generated")).lower() in ("true", "yes"):
            if name.lower() != "audit_sid":
                raise ValueError(f"only audit_sid can be generated; remove the field {name}, or its generated")
        elif name in columns:
            raise ValueError(f"two fields are named {name}; rename one")
        else:
            columns[name] = _convert_smartloader_type(field)
    return columns


def _convert_smartloader_type(field: dict[str, Any]) -> str:
    type_name = str(field.get("type") or "text").lower().replace("bigdecimal", "decimal")
    if field.get("size") and (type_name in ("decimal", "numeric") or parse_type(type_name) == ColumnType(TEXT)):
        return f"{type_name}({field['size']})"
    return type_name


_Character = Annotated[str, AfterValidator(_parse_character)]
_HeaderRowCount = Annotated[Count, BeforeValidator(_parse_header_row_count, json_schema_input_type=Count | bool)]
_TypeName = Annotated[str, AfterValidator(_validate_type)]


class FileOptions(Settings):
    """The options for parsing a file. An omitted option is detected from the file if that is unambiguous."""

    encoding: Annotated[str, AfterValidator(_normalize_encoding)] | None = None
    delimiter: _Character | None = None
    quote: _Character = '"'
    decimal: Literal[".", ","] | None = None
    date_format: Annotated[str, AfterValidator(_validate_date_format)] | None = None
    header: _HeaderRowCount | None = None
    skip: Count | None = None
    footer: Annotated[int, Field(ge=0, le=1000)] | None = None
    null: StringList = []
    widths: Annotated[list[Annotated[int, Field(gt=0, le=1 << 25)]], BeforeValidator(_split_widths)] = []
    sheet: str | None = None
    columns: Annotated[dict[str, _TypeName], BeforeValidator(_convert_smartloader_fields)] = {}

    def get_file_options(self) -> dict[str, Any]:
        """Return the options that are set. The keys and values enter stored digests, and must not change."""
        return omit_unset(
            encoding=self.encoding,
            delimiter=self.delimiter,
            quote=None if self.quote == '"' else self.quote,
            decimal=self.decimal,
            date_format=self.date_format,
            header=self.header,
            skip=self.skip,
            footer=self.footer,
            null=self.null,
            widths=self.widths,
            sheet=self.sheet,
            columns=self.columns,
        )

    def get_columns_declared_as(self, matches_type: Callable[[Any], bool]) -> list[str]:
        """Return the names in `columns` whose Arrow type satisfies `matches_type`."""
        return [name for name, type_name in self.columns.items() if matches_type(parse_type(type_name).type)]

    @model_validator(mode="after")
    def _validate_field_splitting(self) -> Self:
        if self.widths and self.delimiter is not None:
            raise ValueError("give either widths or delimiter")
        if self.quote and self.quote == self.delimiter:
            raise ValueError("give delimiter and quote different characters")
        if self.widths and self.header == 0 and len(self.columns) > len(self.widths):
            raise ValueError(f"columns names {len(self.columns)} columns, but widths has {len(self.widths)}")
        return self
