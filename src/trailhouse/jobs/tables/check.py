"""The checks of a source table that `trailhouse check` makes for every table kind."""

from collections.abc import Generator

from trailhouse.config.tables import TableJob
from trailhouse.conversion.plan import parse_declared_types
from trailhouse.jobs.check import Finding, SourceChecker
from trailhouse.jobs.tables.state import TableJobState
from trailhouse.jobs.tables.table_reader import TableReader


def check_source_table(
    checker: SourceChecker, job: TableJob, *, requires_key: bool
) -> Generator[Finding, None, TableReader]:
    """Take the steps that precede a load's first read. Yield the findings, and return the reader."""
    stored = checker.stored
    table = checker.require_table(job.table, stored.columns)
    with checker.report_missing_column():
        reader = TableReader(checker.source, job, stored.columns)
        selection = reader.selection
        parse_declared_types(job.columns, [*table.columns, *stored.columns, *selection.excluded])
    checker.require_readable(table, reader.get_columns(selection.needed))

    previous_columns = stored.state.source_columns if isinstance(stored.state, TableJobState) else []
    accounted_for = {*table.columns, *selection.excluded}
    if dropped_names := [column.name for column in previous_columns if column.name not in accounted_for]:
        yield checker.create_finding(
            "column_gone",
            f"{table.display_name} has lost the column {', '.join(dropped_names)}, which the next run sets to NULL in "
            "the copy.",
            "If that was not intended, restore it before the next run.",
        )
    if requires_key:
        with checker.report_errors_as("missing_key", "Name the columns that identify its rows in key."):
            reader.require_key(job.kind)
    if stored.metadata and stored.metadata.has_kind and set(stored.metadata.key) != set(selection.key):
        stored_key = f"[{', '.join(stored.metadata.key)}]"
        yield checker.create_finding(
            "key_changed",
            f"Its history has the key {stored_key}, and cannot continue with the key [{', '.join(selection.key)}].",
            f"Set key: {stored_key}, or give the job a new name.",
        )
    return reader
