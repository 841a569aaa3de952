"""Retries rejects by writing their text to a temporary file in the format of the original, and loading that file."""

import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, override

import pyarrow as pa

from trailhouse.config import Job
from trailhouse.config.project_file import validate_settings
from trailhouse.core.enums import Action
from trailhouse.core.errors import SourceError
from trailhouse.core.identifiers import quote_literal
from trailhouse.core.results import EXIT_REJECTS, LoadResult
from trailhouse.files.formats.framing import count_lines
from trailhouse.files.source_file import SourceFile
from trailhouse.jobs.base import JobKind
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.registry import get_kind
from trailhouse.jobs.task import FileInput, LoadTask, apply_task
from trailhouse.operations.corrections import Corrections
from trailhouse.runtime.executor import execute_task
from trailhouse.state import dedup_index, file_manifest
from trailhouse.warehouse import actions, rejects
from trailhouse.warehouse.load import Load

# A reject's text contains this escape in place of a byte that could not be stored, so it differs from the source.
_ESCAPED_BYTE = re.compile(r"\\x[0-9a-f]{2}")


@dataclass(frozen=True)
class _Reject:
    """A reject to retry. `text` is a JSON object if `is_json`, and otherwise a record as its file contained it."""

    audit_sid: int
    is_json: bool
    position: int
    text: str


def replay_rejects(
    context: JobContext, job: Job, corrections: Corrections | None, *, is_ad_hoc: bool
) -> Iterator[LoadResult]:
    """Run one load for each load of `job` that has rejects to retry. With `corrections`, retry only those.

    An ad hoc job has no current settings in the project file, so the stored settings of the original load apply.
    """
    warehouse = context.warehouse
    rows = warehouse.stream_query(f"""
        SELECT * FROM {warehouse.names.rejects}
        WHERE job = {quote_literal(context.name)} AND {rejects.build_open_condition(warehouse)} AND code <> 'reused_id'
        ORDER BY audit_sid, fault_offset IS NULL, "position"
    """)
    kind = get_kind(job.kind)
    retryable_rejects = filter(None, (_prepare_reject(kind, row, corrections) for row in rows))
    for (audit_sid, is_json), group in groupby(retryable_rejects, lambda reject: (reject.audit_sid, reject.is_json)):
        [(file_name,)] = warehouse.fetch_all(
            f"SELECT file FROM {warehouse.names.loads} WHERE audit_sid = $1", audit_sid
        )
        entry = file_manifest.find_entry(warehouse, context.name, audit_sid)
        retry_options = (entry and entry.retry_options) or file_manifest.RetryOptions()
        line_format = None if is_json else retry_options.line_format
        # A few records may not reveal the number and date formats, so those inferred from the original file apply.
        settings = retry_options.inferred_options | job.model_dump(exclude_defaults=True)
        if is_ad_hoc:
            settings |= retry_options.job_settings
        replay_job = validate_settings(type(job), settings | _build_format_overrides(line_format))
        task = _ReplayTask(context, replay_job, list(group), line_format, file_name)
        yield execute_task(context, replay_job, task)


def _prepare_reject(kind: JobKind[Any], row: dict[str, Any], corrections: Corrections | None) -> _Reject | None:
    """Return the reject to retry for a `row` of `rejects`, or None if it must be skipped."""
    stored_text = row["raw"] or ""
    text = stored_text if corrections is None else corrections.get((row["audit_sid"], row["position"]))
    if text is None:
        return None
    # No setting fixes a line that could not be split, and alone in a file it might be parsed as a valid record.
    if text == stored_text and (row["code"] == "shape" or _ESCAPED_BYTE.search(text)):
        return None
    record = kind.build_replay_record(row, text)
    return _Reject(row["audit_sid"], record.is_json, row["position"], record.text)


def _build_format_overrides(line_format: dict[str, Any] | None) -> dict[str, Any]:
    """Return the settings that describe the temporary file. None unsets a setting."""
    overrides = {"encoding": "utf-8", "skip": 0, "footer": 0, "sheet": None, "max_rejects": None}
    if line_format is None:
        overrides |= dict.fromkeys(["delimiter", "widths", "header", "audit_sid_column"])
    elif line_format["head"] is not None:
        overrides |= {"delimiter": line_format["delimiter"], "header": 1 if line_format["head"] else 0}
    return overrides


class _ReplayTask(LoadTask[SourceFile]):
    """The retry of one load's rejects. `line_format` describes their text file, and is None for JSON objects."""

    def __init__(
        self,
        context: JobContext,
        job: Job,
        retried_rejects: Sequence[_Reject],
        line_format: dict[str, Any] | None,
        file_name: str | None,
    ) -> None:
        self.file_name = file_name
        self._context = context
        self._job = job
        self._line_format = line_format
        self._header: str | None = line_format["head"] if line_format else None
        self._original_sid = retried_rejects[0].audit_sid
        self._records = [reject.text.encode().rstrip(b"\r\n") + b"\n" for reject in retried_rejects]
        first_lines = accumulate(map(count_lines, self._records), initial=2 if self._header else 1)
        self._positions_by_line = {
            line: reject.position for line, reject in zip(first_lines, retried_rejects, strict=False)
        }
        self._remaining_count = 0

    @override
    @contextmanager
    def open_stream(self, load: Load) -> Iterator[SourceFile]:
        if self._line_format is None and load.table.schema and pa.binary() in load.table.schema.types:
            raise SourceError(
                f"Rejects hold text, and {load.name} has a column of bytes. Load a corrected file instead."
            )
        header_line = f"{self._header}\n".encode() if self._header else b""
        suffix = ".jsonl" if self._header is None else ""
        with tempfile.TemporaryDirectory(prefix="trailhouse-") as directory:
            path = Path(directory, "rejects")
            path.write_bytes(b"".join([header_line, *self._records]))
            file = SourceFile(path, f"the rejects of load {self._original_sid}{suffix}")
            file.original_positions = self._positions_by_line
            yield file

    @override
    def apply_changes(self, load: Load, file: SourceFile) -> None:
        warehouse = load.warehouse
        first_load_ids = file_manifest.link_load_to_file(warehouse, load.name, self._original_sid, load.audit_sid)
        file_input = FileInput(file, earlier_load_ids=tuple(first_load_ids), retried_load_id=self._original_sid)
        column_map = dict(load.table.column_map)
        with dedup_index.hide_rejected_ids(warehouse, load.name):
            create_task = get_kind(self._job.kind).create_file_task_factory(self._context, self._job)
            apply_task(create_task(file_input), load)
        # A JSON reject has the warehouse's column names, which must not be recorded as the source's.
        load.table.column_map = column_map

        reasons_by_line = {
            reject["position"]: reject["reason"] for batch in load.withdraw_rejects() for reject in batch.to_pylist()
        }
        record_count = len(self._records)
        if load.counts.rows_read != record_count or not reasons_by_line.keys() <= self._positions_by_line.keys():
            raise SourceError(
                f"The {record_count:,} rejects of load {self._original_sid} make {load.counts.rows_read:,} records. "
                "Check that each corrected text is one record, with its quotes closed. To skip one, omit its row."
            )
        reasons = {position: reasons_by_line.get(line) for line, position in self._positions_by_line.items()}
        rejects.record_retry_outcomes(warehouse, self._original_sid, load.audit_sid, reasons)
        actions.record_action(load, Action.RETRY, self._original_sid)
        self._remaining_count = len(reasons_by_line)
        fixed_count = record_count - self._remaining_count
        load.notes.append(f"of {record_count:,} rejects of load {self._original_sid}, {fixed_count:,} are mended")

    @override
    def adjust_result(self, result: LoadResult) -> LoadResult:
        if self._remaining_count and not result.error:
            return replace(result, exit_code=EXIT_REJECTS)
        return result
