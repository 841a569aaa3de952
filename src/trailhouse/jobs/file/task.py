"""The load of one file of a `file` job."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import override

import pyarrow as pa

from trailhouse.config.jobs import FileJob
from trailhouse.conversion.record_stream import RecordStream
from trailhouse.core.identifiers import resolve_column_name
from trailhouse.engines.base.warehouse import Constraints
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.file import uploads
from trailhouse.jobs.file.records import SOURCE_AUDIT_SID_COLUMN, FileRules, read_records
from trailhouse.jobs.task import FileInput, LoadTask
from trailhouse.pipeline import ProcessedBatch, RowPipeline, build_load_settings, open_load_pipeline, record_rejects
from trailhouse.warehouse.load import Load
from trailhouse.warehouse.table_metadata import TableSpec
lazy from trailhouse.pipeline.constraints import reject_constraint_violations


class FileLoadTask(LoadTask[RecordStream]):
    """`constraints` are those that the user has defined on the job's table."""

    def __init__(self, context: JobContext, job: FileJob, constraints: Constraints, file_input: FileInput) -> None:
        self._context = context
        self._job = job
        self._constraints = constraints
        self._input = file_input

    @override
    def open_stream(self, load: Load) -> AbstractContextManager[RecordStream]:
        return read_records(self._input.file, self._job, load.table.columns)

    @override
    def apply_changes(self, load: Load, stream: RecordStream) -> None:
        load.notes += stream.notes
        settings = build_load_settings(load, self._job, stream, optional_columns=[SOURCE_AUDIT_SID_COLUMN])
        key = self._resolve_key(load, stream)
        with open_load_pipeline(load, stream, settings) as pipeline:
            writer = load.prepare_table(pipeline.schema, TableSpec(self._job.kind, key))
            if key:
                uploads.upsert_upload(load, writer, self._read_accepted_rows(load, pipeline, key), key, self._input)
            else:
                replaced_load_ids = self._list_replaced_loads()
                # The constraints must not see the rows that this file replaces.
                uploads.delete_uploads(writer, replaced_load_ids)
                writer.append_rows(self._read_accepted_rows(load, pipeline, key))
                uploads.supersede_uploads(load, replaced_load_ids)

    def _resolve_key(self, load: Load, stream: RecordStream) -> list[str]:
        key = self._job.key
        # `trailhouse load` need not repeat the key of an existing table.
        if not key and self._context.explicit_files and load.table.metadata:
            key = load.table.metadata.key
        return [resolve_column_name(name, stream.types, "key") for name in key]

    def _read_accepted_rows(self, load: Load, pipeline: RowPipeline, key: list[str]) -> Iterator[pa.RecordBatch]:
        """Return the rows to write. If the table has constraints, this reads the entire file before it returns."""

        def process_batches() -> Iterator[ProcessedBatch[None]]:
            for batch in pipeline.process_batches(
                FileRules(key), load.counts, progress=self._context.progress, job_name=load.name, stage="loading"
            ):
                record_rejects(load, batch.rejects)
                yield batch

        if self._constraints:
            return reject_constraint_violations(load, pipeline, process_batches(), self._constraints)
        return (batch.accepted_rows for batch in process_batches())

    def _list_replaced_loads(self) -> list[int]:
        """Return the ids of the loads whose rows this file replaces in a table without a key."""
        if self._input.retried_load_id:
            return []
        if self._job.reupload == "replace":
            return list(self._input.earlier_load_ids)
        if not self._input.repeated_load_id:
            return []
        # Bytes that are read again under new settings are not new data. They replace the load that read them before,
        # and the retries of its rejects.
        return [load_id for load_id in self._input.earlier_load_ids if load_id >= self._input.repeated_load_id]
