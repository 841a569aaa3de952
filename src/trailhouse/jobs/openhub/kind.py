"""The definition of the `openhub` job kind."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import override

from trailhouse.config.openhub import OpenHubJob
from trailhouse.jobs.base import JobKind, RetryStrategy
lazy from trailhouse.jobs.check import Finding, SourceChecker
lazy from trailhouse.jobs.context import JobContext
lazy from trailhouse.jobs.inbox.planner import plan_file_loads
lazy from trailhouse.jobs.openhub.control_columns import SAP_COLUMNS, find_table_control_columns
lazy from trailhouse.jobs.openhub.state import OpenHubState
lazy from trailhouse.jobs.openhub.tasks import DeltaFileTask, DeltaTableTask
lazy from trailhouse.jobs.task import FileTaskFactory, LoadPlan
lazy from trailhouse.state.dedup_index import DedupIndexStore
lazy from trailhouse.state.delta_log import DeltaLogStore
lazy from trailhouse.state.file_manifest import FileManifestStore
lazy from trailhouse.state.store import StateStore


class OpenHubKind(JobKind[OpenHubJob]):
    name = "openhub"
    config_model = OpenHubJob
    retry_strategy = RetryStrategy.REPLAY

    @property
    @override
    def state_model(self) -> type[OpenHubState]:
        return OpenHubState

    @property
    @override
    def state_stores(self) -> Sequence[StateStore]:
        return (DeltaLogStore(), FileManifestStore(), DedupIndexStore())

    @override
    def plan_loads(self, context: JobContext, job: OpenHubJob) -> LoadPlan:
        if job.files:
            yield from plan_file_loads(context, job, self.create_file_task_factory(context, job))
        else:
            yield DeltaTableTask(context, job)

    @override
    def create_file_task_factory(self, context: JobContext, job: OpenHubJob) -> FileTaskFactory:
        return partial(DeltaFileTask, context, job)

    @override
    def check_source(self, checker: SourceChecker, job: OpenHubJob) -> Iterable[Finding]:
        assert job.table is not None
        table = checker.require_table(job.table, [*checker.stored.columns, *SAP_COLUMNS])
        with checker.report_missing_column():
            find_table_control_columns(job, table)
        checker.require_readable(table, table.columns.values())
        if job.requests_table:
            requests_table = checker.require_table(job.requests_table, ())
            checker.require_readable(requests_table, list(requests_table.columns.values())[:1])
        return ()


KIND = OpenHubKind()
