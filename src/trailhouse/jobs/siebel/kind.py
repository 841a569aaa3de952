"""The `siebel` job kind."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, override

from trailhouse.config.jobs import Job, SiebelJob
from trailhouse.jobs.base import JobKind, ReplayRecord, RetryStrategy
from trailhouse.jobs.siebel.dependencies import list_lookup_jobs, resolve_label_tables
lazy from trailhouse.core.rows import Rows
lazy from trailhouse.engines.base.warehouse import Warehouse
lazy from trailhouse.jobs.check import Finding, SourceChecker
lazy from trailhouse.jobs.context import JobContext
lazy from trailhouse.jobs.inbox.planner import plan_file_loads
lazy from trailhouse.jobs.siebel.dataset.planner import plan_dataset_loads
lazy from trailhouse.jobs.siebel.history import query_trail_history
lazy from trailhouse.jobs.siebel.purge import SiebelAuditTrail
lazy from trailhouse.jobs.siebel.source_table import check_source_table
lazy from trailhouse.jobs.siebel.state import TrailState
lazy from trailhouse.jobs.siebel.tasks import ExportTask, SourceTableTask
lazy from trailhouse.jobs.task import FileTaskFactory, LoadPlan
lazy from trailhouse.siebel.marts import star
lazy from trailhouse.state.dedup_index import DedupIndexStore
lazy from trailhouse.state.file_manifest import FileManifestStore
lazy from trailhouse.state.store import StateStore
lazy from trailhouse.warehouse.datasets import require_warehouse_table
lazy from trailhouse.warehouse.table import JobTable


class SiebelKind(JobKind[SiebelJob]):
    name = "siebel"
    config_model = SiebelJob
    # A trail is deduplicated by the ids that were applied, which an existing table does not provide.
    can_adopt_table = False
    retry_strategy = RetryStrategy.REPLAY
    stores_field_changes = True

    @property
    @override
    def state_model(self) -> type[TrailState]:
        return TrailState

    @property
    @override
    def state_stores(self) -> Sequence[StateStore]:
        return FileManifestStore(), DedupIndexStore()

    @override
    def plan_loads(self, context: JobContext, job: SiebelJob) -> LoadPlan:
        if job.output:
            yield from plan_dataset_loads(context, job)
            return
        require_warehouse_table(context.warehouse, context.name)
        if job.files:
            yield from plan_file_loads(context, job, self.create_file_task_factory(context, job))
        else:
            yield SourceTableTask(context, job)
        star.refresh_star(context.warehouse, context.name, job)

    @override
    def build_replay_record(self, reject: Mapping[str, Any], text: str) -> ReplayRecord:
        is_audit_log = reject["fault_offset"] is not None
        if is_audit_log:
            text = json.dumps(json.loads(reject["record"]) | {"audit_log": text}, ensure_ascii=False)
        if reject["record"]:
            # A stored record names its id by the warehouse column, whereas the reader expects the source column.
            text = re.sub(r'(?<=[{ ])"audit_row_id":', '"row_id":', text, count=1)
        return ReplayRecord(text, is_json=is_audit_log)

    @override
    def create_file_task_factory(self, context: JobContext, job: SiebelJob) -> FileTaskFactory:
        return partial(ExportTask, context, job)

    @override
    def before_any_job(self, warehouse: Warehouse, name: str) -> None:
        star.drop_conflicting_dimension(warehouse, name)

    @override
    def after_any_job(self, warehouse: Warehouse, name: str) -> None:
        star.refresh_dependent_stars(warehouse, name)

    @override
    def resolve_job(self, job: SiebelJob, project_jobs: Mapping[str, Job]) -> SiebelJob:
        return resolve_label_tables(job, project_jobs)

    @override
    def list_dependencies(self, job: SiebelJob, selected_jobs: Mapping[str, Job]) -> Iterable[str]:
        return list_lookup_jobs(job, selected_jobs)

    @override
    def override_spark_master(self, job: SiebelJob, master: str) -> SiebelJob | None:
        return job.model_copy(update={"spark": master}) if job.output else None

    @override
    def get_output_directories(self, job: SiebelJob) -> Mapping[str, str]:
        return {"output": job.output} if job.output else {}

    @override
    def check_source(self, checker: SourceChecker, job: SiebelJob) -> Iterable[Finding]:
        return check_source_table(checker, job)

    @override
    def is_generated_relation(self, warehouse: Warehouse, name: str) -> bool:
        return star.is_managed_dimension(warehouse, name)

    @override
    def query_history(
        self, warehouse: Warehouse, table: JobTable, key: Sequence[object], as_of: datetime | None
    ) -> Rows:
        return query_trail_history(warehouse, table, key, as_of)

    @override
    def get_audit_trail(self, job: SiebelJob) -> SiebelAuditTrail | None:
        return SiebelAuditTrail(job.source, job.table, job.recheck, job) if job.source else None


KIND = SiebelKind()
