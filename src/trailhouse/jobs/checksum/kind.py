"""The registration of the `checksum` kind."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, override

from trailhouse.config.tables import ChecksumJob
from trailhouse.jobs.tables.base_kind import TableJobKind
lazy from trailhouse.jobs.check import Finding, SourceChecker
lazy from trailhouse.jobs.checksum.detector import ChecksumDetector
lazy from trailhouse.jobs.checksum.files import ExtractFileTask, create_file_verify_task
lazy from trailhouse.jobs.checksum.state import ChecksumState
lazy from trailhouse.jobs.context import JobContext
lazy from trailhouse.jobs.inbox.planner import plan_file_loads
lazy from trailhouse.jobs.tables.check import check_source_table
lazy from trailhouse.jobs.tables.table_reader import TableReader
lazy from trailhouse.jobs.task import LoadPlan, VerifyTask
lazy from trailhouse.state.file_manifest import FileManifestStore
lazy from trailhouse.state.store import StateStore


class ChecksumKind(TableJobKind[ChecksumJob]):
    name = "checksum"
    config_model = ChecksumJob

    @property
    @override
    def state_model(self) -> type[ChecksumState]:
        return ChecksumState

    @property
    @override
    def state_stores(self) -> Sequence[StateStore]:
        return (FileManifestStore(), *super().state_stores)

    @override
    def create_detector(self, reader: TableReader, job: ChecksumJob, state: ChecksumState) -> ChecksumDetector:
        return ChecksumDetector(reader, state)

    @override
    def plan_loads(self, context: JobContext, job: ChecksumJob) -> LoadPlan:
        if job.files:
            return plan_file_loads(context, job, partial(ExtractFileTask, context, job))
        return super().plan_loads(context, job)

    @override
    def create_verify_task(self, context: JobContext, job: ChecksumJob, *, repair: bool) -> VerifyTask[Any]:
        if job.files:
            return create_file_verify_task(context, job)
        return super().create_verify_task(context, job, repair=repair)

    @override
    def check_source(self, checker: SourceChecker, job: ChecksumJob) -> Iterable[Finding]:
        return check_source_table(checker, job, requires_key=False)


KIND = ChecksumKind()
