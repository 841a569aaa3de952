"""The columns and rows that a `siebel` job reads from its source."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from trailhouse.config.jobs import SiebelJob
from trailhouse.conversion.plan import parse_declared_types
from trailhouse.conversion.record_stream import ParseOptions, RecordStream
from trailhouse.core.hashing import hash_settings
from trailhouse.core.identifiers import resolve_column_name
from trailhouse.engines.base.source import SourceColumn, SourceDatabase, SourceTable
from trailhouse.jobs.check import Finding, SourceChecker
from trailhouse.jobs.checksums import ROW_HASH_VERSION
from trailhouse.jobs.incremental_cursor import plan_incremental_read
from trailhouse.jobs.siebel.columns import AUDIT_LOG, SOURCE_COLUMNS, require_trail_columns, select_trail_columns
from trailhouse.jobs.siebel.state import TrailState


@dataclass(frozen=True)
class TableRead:
    """The next read of `table`: the `condition` for its rows, or None for all, and the state after they are loaded."""

    table: SourceTable
    condition: str | None
    next_state: TrailState
    notes: list[str]


def require_job_columns(job: SiebelJob, source_name: str, names: Iterable[str]) -> None:
    """Raise SourceError unless `names`, the columns of `source_name`, include all that `job` needs."""
    required = ["row_id", "record_id", "operation_dt", AUDIT_LOG]
    if job.buscomps:
        required.append("buscomp_name")
    require_trail_columns(source_name, names, *required)


def get_cursor_column(job: SiebelJob, table: SourceTable) -> SourceColumn:
    """Return the cursor column. Raise an error if `table` lacks it, or any other column that `job` needs."""
    require_job_columns(job, job.table, table.columns)
    cursor = job.cursor or ("db_last_upd" if "db_last_upd" in table.columns else "operation_dt")
    return table.columns[resolve_column_name(cursor, table.columns, "cursor")]


def hash_cursor_settings(job: SiebelJob, table: SourceTable) -> int:
    """Return the digest of everything on which the job's cursor position depends."""
    return hash_settings(
        {
            "columns": job.columns,
            "filter": job.filter,
            "buscomps": job.buscomps,
            "source_table": [table.catalog_name.schema, table.catalog_name.name],
            "source_columns": list(table.columns),
            "cursor": get_cursor_column(job, table).source_name,
            "row_hash_version": ROW_HASH_VERSION,
        }
    )


def compute_filter_scope(job: SiebelJob) -> int | None:
    """Return the digest of the job's `filter`, which the dedup index stores with each record that it admitted."""
    return hash_settings(job.filter) if job.filter else None


def select_source_columns(job: SiebelJob, table: SourceTable) -> list[str]:
    return select_trail_columns(table.columns, parse_declared_types(job.columns, [*table.columns, *SOURCE_COLUMNS]))


def plan_table_read(job: SiebelJob, source: SourceDatabase, state: TrailState) -> TableRead:
    """Return the read that follows a load that stored `state`."""
    table = source.get_table(job.table, SOURCE_COLUMNS)
    cursor_column = get_cursor_column(job, table)
    settings = hash_cursor_settings(job, table)
    position = state.position if state.settings == settings else None
    read = plan_incremental_read(source, table, [table.columns["row_id"]], cursor_column, position, job.recheck)
    return TableRead(table, read.condition, TrailState(settings=settings, position=read.position), read.notes)


def read_source_table(
    job: SiebelJob, source: SourceDatabase, table: SourceTable, condition: str | None
) -> RecordStream:
    return source.read_table(table, select_source_columns(job, table), condition, ParseOptions.from_file_options(job))


def check_source_table(checker: SourceChecker, job: SiebelJob) -> Iterator[Finding]:
    table = checker.require_table(job.table, SOURCE_COLUMNS)
    with checker.report_missing_column():
        cursor_column = get_cursor_column(job, table)
        selected_columns = [table.columns[name] for name in select_source_columns(job, table)]
    checker.require_readable(table, [cursor_column, *selected_columns])
    yield from checker.check_index(table, cursor_column)
