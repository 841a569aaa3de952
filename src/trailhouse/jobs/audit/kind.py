"""The registration of the `audit` kind."""

from collections.abc import Iterable
from typing import override

from trailhouse.config.tables import AuditJob
from trailhouse.jobs.base import TriggerSettings
from trailhouse.jobs.tables.base_kind import TableJobKind
lazy from trailhouse.jobs.audit.check import check_audit_source
lazy from trailhouse.jobs.audit.detector import AuditDetector
lazy from trailhouse.jobs.audit.state import AuditState
lazy from trailhouse.jobs.audit.trail import AuditTableTrail
lazy from trailhouse.jobs.check import Finding, SourceChecker
lazy from trailhouse.jobs.tables.table_reader import TableReader


class AuditKind(TableJobKind[AuditJob]):
    name = "audit"
    config_model = AuditJob

    @property
    @override
    def state_model(self) -> type[AuditState]:
        return AuditState

    @override
    def create_detector(self, reader: TableReader, job: AuditJob, state: AuditState) -> AuditDetector:
        return AuditDetector(reader, job, state)

    @override
    def check_source(self, checker: SourceChecker, job: AuditJob) -> Iterable[Finding]:
        return check_audit_source(checker, job)

    @override
    def get_audit_trail(self, job: AuditJob) -> AuditTableTrail:
        return AuditTableTrail(job.source, job.audit_table_name, job.recheck, job)

    @override
    def get_trigger_settings(self, job: AuditJob) -> TriggerSettings:
        return TriggerSettings(
            source=job.source,
            table=job.table,
            key=job.key,
            audit_table=job.audit_table_name,
            record_name=job.record_name,
            has_explicit_record_name=job.audit_recname is not None,
            has_explicit_audit_table=job.audit_table is not None,
        )


KIND = AuditKind()
