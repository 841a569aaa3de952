"""The `decode` command."""

from itertools import islice
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import trailhouse
from trailhouse.cli import options
from trailhouse.cli.row_output import output_rows
from trailhouse.cli.terminal import print_message, show_progress
from trailhouse.core.errors import UsageError
from trailhouse.core.results import EXIT_FAILURE, EXIT_REJECTS
lazy from trailhouse.core.rows import Rows
lazy from trailhouse.siebel.decoder import FIELD_SCHEMA

_MAX_PRINTED_REJECTS = 20


def decode_logs(
    file: Annotated[
        Path | None, Argument(metavar="FILE", help="An export of S_AUDIT_ITEM, or a single column of logs.")
    ] = None,
    text: Annotated[str | None, Option(metavar="LOG", help="Decode this log instead of a file.")] = None,
    output_format: options.OutputFormat = "table",
    output_path: options.OutputPath = None,
    rejects_path: Annotated[
        Path | None, Option("--rejects", metavar="FILE", help="Write the rejects to this file.")
    ] = None,
    encoding: options.Encoding = None,
    delimiter: options.Delimiter = None,
    quote: options.Quote = None,
    date_format: options.DateFormat = None,
    header: options.Header = None,
    skip: options.Skip = None,
    footer: options.Footer = None,
    null: options.Null = None,
    sheet: options.Sheet = None,
) -> None:
    """Decode Siebel audit logs without a warehouse."""
    if (file is None) == (text is None):
        raise UsageError("Specify either a FILE or --text LOG.")
    if file is None:
        changes = trailhouse.decode(text)
        field_rows = [{"field_position": position, **vars(change)} for position, change in enumerate(changes, 1)]
        output_rows(Rows.from_dicts(FIELD_SCHEMA, field_rows), output_format, output_path)
        return
    with show_progress() as progress:
        decoded = trailhouse.decode_file(
            file,
            progress=progress,
            encoding=encoding,
            delimiter=delimiter,
            quote=quote,
            date_format=date_format,
            header=header,
            skip=skip,
            footer=footer,
            null=null,
            sheet=sheet,
        )
    output_rows(decoded.fields, output_format, output_path)
    _report_rejects(decoded.rejects, decoded.rows_read, rejects_path)
    if reject_count := len(decoded.rejects):
        raise Exit(EXIT_FAILURE if reject_count == decoded.rows_read else EXIT_REJECTS)


def _report_rejects(rejects: Rows, rows_read: int, rejects_path: Path | None) -> None:
    """Print the first `rejects` and the counts. If there is a `rejects_path`, write all rejects to it."""
    if rejects_path:
        rejects.write(rejects_path)
    for reject in islice(rejects, _MAX_PRINTED_REJECTS):
        print_message(f"Rejected at position {reject['position']}: {reject['reason']}.")
    reject_count = len(rejects)
    summary = f"{rows_read:,} read = {rows_read - reject_count:,} decoded + {reject_count:,} rejected."
    if reject_count > _MAX_PRINTED_REJECTS and not rejects_path:
        summary += " Use --rejects to write all rejects to a file."
    print_message(summary)
