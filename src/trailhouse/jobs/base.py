"""The interface between a job kind and the rest of Trailhouse."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum, auto
from typing import Any

from trailhouse.config import Job
from trailhouse.warehouse.job_state import JobState
lazy from trailhouse.core.rows import Rows
lazy from trailhouse.engines.base.warehouse import Warehouse
lazy from trailhouse.files.discovery import InputFile
lazy from trailhouse.jobs.audit_trail import AuditTrail
lazy from trailhouse.jobs.check import Finding, SourceChecker
lazy from trailhouse.jobs.context import JobContext, OpenSource
lazy from trailhouse.jobs.tables.history import query_row_history
lazy from trailhouse.jobs.task import FileTaskFactory, LoadPlan, VerifyTask
lazy from trailhouse.state.store import StateStore
lazy from trailhouse.warehouse.table import JobTable


class RetryStrategy(StrEnum):
    """How `trailhouse retry` processes a job's open rejects."""

    RESYNC = auto()
    """Read the entire source again. Corrections are refused, because the table must equal its source."""

    REPLAY = auto()
    """Write the rejected records to a temporary file, and load it through `create_file_task_factory`."""


@dataclass(frozen=True)
class ReplayRecord:
    """The text of a reject to retry: a JSON object if `is_json`, and otherwise a record in the format of its source."""

    text: str
    is_json: bool = False


@dataclass(frozen=True)
class TriggerSettings:
    """The settings from which `trailhouse triggers` generates a job's audit table and triggers."""

    source: str
    table: str
    key: Sequence[str] | None
    audit_table: str
    record_name: str
    has_explicit_record_name: bool
    has_explicit_audit_table: bool = False


class JobKind[JobT: Job](ABC):
    """A kind of job. A subclass must define `name`, `config_model` and `plan_loads`; the rest has defaults.

    Every command imports the module of every kind, so that module must import its implementation lazily.
    """

    name: str
    """The value of `kind` in the project file and in the table's metadata."""

    config_model: type[JobT]

    can_adopt_table = True
    """Whether an existing table can become the job's first load."""

    rereads_files_on_resync = True
    """False for a kind that does not deduplicate records, and so would apply an unchanged file twice."""

    retry_strategy = RetryStrategy.RESYNC

    can_verify = False
    """Whether `create_verify_task` is implemented."""

    stores_plain_rows = False
    """Whether the table holds source rows as they are, so that a table job can continue its history."""

    stores_field_changes = False
    """Whether a row of the job's table is the change of one field, rather than a record."""

    @property
    def state_model(self) -> type[JobState]:
        """The type of `load.state`."""
        return JobState

    @property
    def state_stores(self) -> Sequence[StateStore]:
        """The stores of the side tables that the kind maintains."""
        return ()

    # Loading

    @abstractmethod
    def plan_loads(self, context: JobContext, job: JobT) -> LoadPlan:
        """Yield the job's loads. Each is committed or rolled back before the generator resumes with its result."""

    def create_file_task_factory(self, context: JobContext, job: JobT) -> FileTaskFactory:
        """Return the factory of the job's file tasks. RetryStrategy.REPLAY requires it."""
        raise NotImplementedError

    def build_replay_record(self, reject: Mapping[str, Any], text: str) -> ReplayRecord:
        """Return the record that retries `reject`, a row of `rejects`. `text` is its `raw` value, or a correction."""
        return ReplayRecord(text)

    def create_verify_task(self, context: JobContext, job: JobT, *, repair: bool) -> VerifyTask[Any]:
        """Return a full comparison with the source. It is rolled back unless `repair` is set."""
        raise NotImplementedError

    def plan_prefetch(
        self, warehouse: Warehouse, name: str, job: JobT, open_source: OpenSource
    ) -> Callable[[], object] | None:
        """Return a function that reads the source on another thread while earlier jobs run, or None.

        The function must not use `warehouse`, and must end its snapshot and release its connection before it returns.
        The job receives the return value from `JobContext.take_prefetched`, and must check that it is still valid.
        """
        return None

    def before_any_job(self, warehouse: Warehouse, name: str) -> None:
        """Prepare for job `name`, which may be of any kind."""
        return

    def after_any_job(self, warehouse: Warehouse, name: str) -> None:
        """Update what depends on the table of job `name`, which may be of any kind."""
        return

    # Configuration

    def resolve_job(self, job: JobT, project_jobs: Mapping[str, Job]) -> JobT:
        """Return `job` with the settings that are derived from the other jobs of the project."""
        return job

    def list_dependencies(self, job: JobT, selected_jobs: Mapping[str, Job]) -> Iterable[str]:
        """Return the names in `selected_jobs` that must run before `job`."""
        return ()

    def override_spark_master(self, job: JobT, master: str) -> JobT | None:
        """Return `job` configured to run on the Spark `master`, or None if it cannot run on Spark."""
        return None

    def get_output_directories(self, job: JobT) -> Mapping[str, str]:
        """Return the directories or URLs that `job` writes to, by setting, except `archive` and `log_folder`."""
        return {}

    def can_create_table(self, job: JobT) -> bool:
        """Return False if the job's table must exist before its first load."""
        return True

    def generate_project_file(self, name: str, job: JobT, input_files: Sequence[InputFile]) -> str:
        """Return the YAML of a project whose job `name` loads `input_files`. `AD_HOC_KIND` must implement it."""
        raise NotImplementedError

    # Other commands

    def check_source(self, checker: SourceChecker, job: JobT) -> Iterable[Finding]:
        """Report what would stop `job` from reading its source database. Called only if it has a `source_name`."""
        return ()

    def is_generated_relation(self, warehouse: Warehouse, name: str) -> bool:
        """Return whether `name` is a relation of this kind that `before_any_job` drops for a job of that name."""
        return False

    def query_history(
        self, warehouse: Warehouse, table: JobTable, key: Sequence[object], as_of: datetime | None
    ) -> Rows:
        """Return the field changes of the record with `key`, or its state at `as_of`."""
        return query_row_history(warehouse, table, key, as_of)

    def get_audit_trail(self, job: JobT) -> AuditTrail[Any] | None:
        """Return the source audit table that `trailhouse source-audit` can purge for `job`, or None."""
        return None

    def get_trigger_settings(self, job: JobT) -> TriggerSettings | None:
        """Return the settings for `trailhouse triggers`, or None if `job` uses no triggers."""
        return None
