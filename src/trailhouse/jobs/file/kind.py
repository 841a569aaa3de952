"""The definition of the `file` job kind."""

from collections.abc import Sequence
from functools import partial
from typing import override

from trailhouse.config.jobs import FileJob
from trailhouse.core.errors import UsageError
from trailhouse.jobs.base import JobKind, RetryStrategy
lazy from trailhouse.files.discovery import InputFile
lazy from trailhouse.jobs.context import JobContext
lazy from trailhouse.jobs.file.config_generator import generate_project_file
lazy from trailhouse.jobs.file.task import FileLoadTask
lazy from trailhouse.jobs.inbox.planner import plan_file_loads
lazy from trailhouse.jobs.task import FileTaskFactory, LoadPlan
lazy from trailhouse.state.file_manifest import FileManifestStore
lazy from trailhouse.state.row_ownership import RowOwnershipStore
lazy from trailhouse.state.store import StateStore


class FileKind(JobKind[FileJob]):
    name = "file"
    config_model = FileJob
    rereads_files_on_resync = False
    retry_strategy = RetryStrategy.REPLAY
    stores_plain_rows = True

    @property
    @override
    def state_stores(self) -> Sequence[StateStore]:
        return (RowOwnershipStore(), FileManifestStore())

    @override
    def plan_loads(self, context: JobContext, job: FileJob) -> LoadPlan:
        if not job.create_table and context.warehouse.get_schema(context.name) is None:
            raise UsageError(
                f"There is no table {context.name}, and create_table is off. Create it, or set create_table: true."
            )
        yield from plan_file_loads(context, job, self.create_file_task_factory(context, job))

    @override
    def create_file_task_factory(self, context: JobContext, job: FileJob) -> FileTaskFactory:
        return partial(FileLoadTask, context, job, context.warehouse.get_constraints(context.name))

    @override
    def can_create_table(self, job: FileJob) -> bool:
        return job.create_table

    @override
    def generate_project_file(self, name: str, job: FileJob, input_files: Sequence[InputFile]) -> str:
        return generate_project_file(name, job, input_files)


KIND = FileKind()
