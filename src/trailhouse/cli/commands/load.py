"""The `load` command."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from trailhouse.cli import options
from trailhouse.cli.run_output import run_and_exit
from trailhouse.core.errors import UsageError
lazy from trailhouse.config.project_file import read_fields


def load_files(
    files: Annotated[list[str], Argument(metavar="FILE", help="Files or patterns; - is standard input.")],
    table: Annotated[str, Option(metavar="T", help="The table to load into.")],
    key: Annotated[list[str] | None, Option(metavar="COLUMNS", help="The key columns, for updating rows.")] = None,
    column_declarations: Annotated[
        list[str] | None, Option("--column", metavar="NAME:TYPE", help="Declare a column's type. May be repeated.")
    ] = None,
    fields_path: Annotated[
        Path | None, Option("--fields", metavar="FILE", help="Read the columns from a list of !field items.")
    ] = None,
    row_filter: Annotated[
        str | None, Option("--filter", metavar="SQL", help="Load only the rows that satisfy this condition.")
    ] = None,
    reupload: Annotated[
        Literal["replace", "append"] | None,
        Option(help="How to load a file whose path was loaded before. [default: replace]"),
    ] = None,
    allow_deletes: options.AllowDeletes = False,
    max_deletes: Annotated[int | None, Option(min=0, help="Fail a re-upload that deletes more rows than this.")] = None,
    max_rejects: Annotated[int | None, Option(min=0, help="Fail a file that has more rejects than this.")] = None,
    create_table: Annotated[bool | None, Option(help="Create the table if it does not exist. [default: yes]")] = None,
    adopt: options.Adopt = False,
    audit_sid_column: Annotated[
        str | None, Option(metavar="N|NAME", help="The file's own audit_sid column, by name or 0-based index.")
    ] = None,
    process_id: Annotated[str | None, Option(help="The process_id in dim_audit. [default: the table's name]")] = None,
    archive: Annotated[Path | None, Option(metavar="DIR", help="Move loaded files to this directory.")] = None,
    settle: Annotated[
        str | None, Option(metavar="TIME", help="How long a file must be unmodified before it is moved. [default: 5s]")
    ] = None,
    log_directory: Annotated[
        Path | None, Option("--log-folder", metavar="DIR", help="Write a log of each load to this directory.")
    ] = None,
    generate_config: Annotated[
        bool, Option("--generate-config", help="Print a project file instead of loading.")
    ] = False,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    quote: options.Quote = None,
    decimal: options.Decimal = None,
    date_format: options.DateFormat = None,
    header: options.Header = None,
    skip: options.Skip = None,
    footer: options.Footer = None,
    null: options.Null = None,
    sheet: options.Sheet = None,
    widths: options.Widths = None,
    project_file: options.ProjectFile = None,
    warehouse: options.Warehouse = None,
    output_format: options.OutputFormat = "table",
) -> None:
    """Load files into a table, each with its audit row. No project file is needed.

    SmartLoader's -addAuditSid, -auditSidColumnNumber, -processId, -createTable and -generateConfigOnly are accepted.
    """
    # A setting that is None keeps the value from the project's job of this name, or the default.
    settings: dict[str, Any] = {
        "key": [name.strip() for name in ",".join(key).split(",")] if key else None,
        "columns": _resolve_columns(column_declarations, fields_path),
        "filter": row_filter,
        "reupload": reupload,
        "max_deletes": max_deletes,
        "max_rejects": max_rejects,
        "create_table": create_table,
        "adopt": adopt or None,
        "audit_sid_column": audit_sid_column,
        "process_id": process_id,
        "archive": archive,
        "settle": settle,
        "log_folder": log_directory,
        "encoding": encoding,
        "delimiter": delimiter,
        "quote": quote,
        "decimal": decimal,
        "date_format": date_format,
        "header": header,
        "skip": skip,
        "footer": footer,
        "null": null,
        "sheet": sheet,
        "widths": widths,
    }
    project = options.open_project(project_file, warehouse)
    if generate_config:
        print(project.generate_config(*files, table=table, **settings).rstrip())
        return
    run_and_exit(partial(project.load, *files, table=table, allow_deletes=allow_deletes, **settings), output_format)


def _resolve_columns(declarations: list[str] | None, fields_path: Path | None) -> object:
    """Return the `columns` setting that `--column` or `--fields` specifies, or None if neither is used."""
    if declarations and fields_path:
        raise UsageError("Specify either --fields or --column, not both.")
    if fields_path:
        return read_fields(fields_path)
    return dict(map(_parse_column_declaration, declarations)) if declarations else None


def _parse_column_declaration(declaration: str) -> tuple[str, str]:
    """Split NAME:TYPE or NAME=TYPE at the last separator, because the name may contain either character."""
    separator_index = max(declaration.rfind(":"), declaration.rfind("="))
    if separator_index < 0:
        raise UsageError(f"--column {declaration}: specify a name and a type, such as amount:decimal(18,2).")
    return declaration[:separator_index].strip(), declaration[separator_index + 1 :]
