"""The loads of an `openhub` job: one for each new file, or one for the changed requests of a table."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import override

from trailhouse.config.openhub import OpenHubJob
from trailhouse.conversion.record_stream import ParseOptions
from trailhouse.core.errors import SourceError, UsageError
from trailhouse.core.hashing import hash_settings
from trailhouse.engines.base.source import SourceTable
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.openhub.control_columns import SAP_COLUMNS, find_control_columns, find_table_control_columns
from trailhouse.jobs.openhub.loader import DeltaSource, apply_deltas
from trailhouse.jobs.openhub.record_ids import FileIdentity
from trailhouse.jobs.openhub.state import OpenHubState
from trailhouse.jobs.task import FileInput, LoadTask
from trailhouse.state import file_manifest
from trailhouse.warehouse import actions
from trailhouse.warehouse.load import Load
lazy from trailhouse.jobs.checksums import ROW_HASH_VERSION
lazy from trailhouse.jobs.openhub.files import read_delta_file
lazy from trailhouse.jobs.openhub.incremental_read import plan_request_read


class DeltaFileTask(LoadTask[DeltaSource | None]):
    """The load of one file. Its stream is None if the file is empty."""

    def __init__(self, context: JobContext, job: OpenHubJob, file_input: FileInput) -> None:
        self._context = context
        self._job = job
        self._input = file_input

    @override
    @contextmanager
    def open_stream(self, load: Load[OpenHubState]) -> Iterator[DeltaSource | None]:
        file = self._input.file
        with ExitStack() as stack:
            stream = read_delta_file(self._job, file, load.table.columns, stack)
            if stream is None:
                yield None
                return
            controls = find_control_columns(self._job, stream.source_names)
            if self._input.failed_files and controls.is_ordered_by_request:
                raise SourceError(
                    f"{file.name} must wait for {self._input.failed_files[0]}, which failed, because these files are "
                    "applied in the order in which they are loaded. Correct or remove that file."
                )
            if controls.request:
                yield DeltaSource(stream, controls, stack.close)
            else:
                yield DeltaSource(
                    stream, controls, stack.close, self._identify_file(load), self._find_previous_upload(load)
                )

    @override
    def apply_changes(self, load: Load[OpenHubState], stream: DeltaSource | None) -> None:
        if stream is not None:
            apply_deltas(load, self._job, stream, self._context.progress)

    def _identify_file(self, load: Load[OpenHubState]) -> FileIdentity:
        file = self._input.file
        if not self._input.retried_load_id:
            return FileIdentity(file.compute_digest())
        # A retried reject keeps the id that it had in its original file.
        original_file = file_manifest.find_entry(load.warehouse, load.name, self._input.retried_load_id)
        assert original_file is not None
        return FileIdentity(original_file.content_digest, file.original_positions)

    def _find_previous_upload(self, load: Load[OpenHubState]) -> int | None:
        """Return the last load that read other content under this file's name, if the job has key figures."""
        is_new_content = not (self._input.repeated_load_id or self._input.retried_load_id)
        if not (is_new_content and self._job.key_figures and self._input.earlier_load_ids):
            return None
        warehouse = load.warehouse
        rows = warehouse.fetch_all(f"""
            SELECT max(audit_sid) FROM ({file_manifest.build_reading_loads_query(warehouse, load.name)}) reading_loads
            WHERE audit_sid IN ({", ".join(map(str, self._input.earlier_load_ids))})
              AND audit_sid NOT IN ({actions.build_canceled_loads_query(warehouse)})
        """)
        audit_sid: int | None = rows[0][0]
        return audit_sid


class DeltaTableTask(LoadTask[DeltaSource]):
    """The load of the requests that are new or have changed in the job's source table."""

    def __init__(self, context: JobContext, job: OpenHubJob) -> None:
        self._context = context
        self._job = job

    @override
    @contextmanager
    def open_stream(self, load: Load[OpenHubState]) -> Iterator[DeltaSource]:
        job = self._job
        assert job.source is not None and job.table is not None
        with ExitStack() as stack:
            source = stack.enter_context(self._context.open_source(job.source))
            stack.enter_context(source.open_snapshot())
            table = source.get_table(job.table, [*load.table.columns, *SAP_COLUMNS])
            controls = find_table_control_columns(job, table)
            if not controls.request:
                raise UsageError(
                    f"{table.display_name} has no column OHREQUID, so new records cannot be distinguished from those "
                    "that were read before. Set request to the column of its request ids, or order_by to the column "
                    "of its load times."
                )
            settings_digest = _hash_read_settings(job, table)
            last_checksums = load.state.request_checksums if load.state.settings == settings_digest else []
            read = plan_request_read(source, table, controls.request, job.requests_table, last_checksums)
            load.state.settings = settings_digest
            load.state.request_checksums = read.checksums
            stream = source.read_table(table, table.columns, read.condition, ParseOptions.from_file_options(job))
            yield DeltaSource(replace(stream, row_count=read.row_count or None), controls, stack.close)

    @override
    def apply_changes(self, load: Load[OpenHubState], stream: DeltaSource) -> None:
        apply_deltas(load, self._job, stream, self._context.progress)
        # Without a true snapshot, rows can disappear between the checksum query and the read, and then come back.
        if load.counts.rows_read < (stream.records.row_count or 0):
            load.state.request_checksums = []


def _hash_read_settings(job: OpenHubJob, table: SourceTable) -> int:
    """Return a digest of everything whose change requires reading all requests again."""
    return hash_settings(
        {
            "job": job.get_result_settings(),
            "source_table": [table.catalog_name.schema, table.catalog_name.name],
            "source_columns": list(table.columns),
            "row_hash_version": ROW_HASH_VERSION,
        }
    )
