"""Executes load tasks, each in one transaction. The caller holds the job's lock."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from trailhouse.config import Job
from trailhouse.conversion.plan import SchemaInferenceRetry
from trailhouse.core import arrow_sql
from trailhouse.core.errors import OperationRefused, TrailhouseError
from trailhouse.core.events import LoadCommitted, LoadFailed, LoadStarted, Subscriber, publish_event
from trailhouse.core.results import EXIT_REJECTS, LoadResult
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.context import JobContext
from trailhouse.jobs.failures import build_failure_result
from trailhouse.jobs.registry import parse_job_state
from trailhouse.jobs.task import LoadPlan, LoadTask, apply_task
from trailhouse.runtime.subscribers import log_event
from trailhouse.warehouse import audit
from trailhouse.warehouse.jobs import read_stored_job
from trailhouse.warehouse.load import Load, LoadReservation, RestartLoad


def execute_task(context: JobContext, job: Job, task: LoadTask[Any]) -> LoadResult:
    """Execute the single load of a maintenance operation. `task.after_commit` is not called."""
    return LoadExecutor(context.warehouse, context.name, job).execute_task(task)


def execute_plan(
    context: JobContext,
    job: Job,
    plan: LoadPlan,
    subscribers: Sequence[Subscriber] = (),
    source_identity: str | None = None,
) -> Iterator[LoadResult]:
    """Execute the tasks of `plan` in order, and yield their results and the failures that `plan` reports."""
    executor: LoadExecutor | None = None
    with closing(plan):
        step = next(plan, None)
        while step is not None:
            if isinstance(step, LoadResult):
                result = step
                yield result
            else:
                # Other processes may have written to the warehouse while the plan had released it.
                if executor is None or executor.warehouse is not context.warehouse:
                    executor = LoadExecutor(context.warehouse, context.name, job, subscribers, source_identity)
                result = executor.execute_task(step)
                yield result
                if not result.error:
                    yield from _run_after_commit(step, result)
            try:
                step = plan.send(result)
            except StopIteration:
                return


def _run_after_commit(task: LoadTask[Any], result: LoadResult) -> Iterator[LoadResult]:
    try:
        task.after_commit(result)
    except TrailhouseError as error:
        yield replace(build_failure_result(result.job, error), file=result.file)


def dry_run_task(context: JobContext, job: Job, task: LoadTask[Any]) -> None:
    """Apply `task` to a load that has no id, and roll it back. Errors propagate."""
    warehouse = context.warehouse

    def attempt(infer_from_all_rows: bool) -> None:
        with warehouse.begin_dry_run():
            table, stored_state = read_stored_job(warehouse, context.name)
            state = parse_job_state(job.kind, stored_state)
            metadata = audit.LoadMetadata(context.name, datetime.min)
            load = Load(warehouse, job, table, state, 0, metadata, task.file_name, infer_from_all_rows)
            apply_task(task, load)

    _run_with_restarts(attempt, infer_from_all_rows=False)


class LoadExecutor:
    """Executes consecutive loads of one job, on one connection and under one lock.

    A load starts from the table and state that the previous one committed instead of reading them again, which saves a
    sixth of the time of a small file. Nothing else may change them between two loads. Each load stores
    `source_identity`, unless it is None.
    """

    def __init__(
        self,
        warehouse: Warehouse,
        name: str,
        job: Job,
        subscribers: Sequence[Subscriber] = (),
        source_identity: str | None = None,
    ) -> None:
        self.warehouse = warehouse
        self._name = name
        self._job = job
        self._subscribers = [log_event, *subscribers]
        self._source_identity = source_identity
        self._previous_load: Load[Any] | None = None

    def execute_task(self, task: LoadTask[Any]) -> LoadResult:
        """Execute `task` in one transaction. If it fails, only its failed `dim_audit` row is stored."""
        reservation = task.reservation or self._allocate_id()
        notes = publish_event(self._subscribers, LoadStarted(self._name, reservation.audit_sid, task.file_name))
        result = task.adjust_result(self._execute_transaction(task, reservation))
        notes += publish_event(self._subscribers, LoadFailed(result) if result.error else LoadCommitted(result))
        return replace(result, notes=(*result.notes, *notes))

    def _execute_transaction(self, task: LoadTask[Any], reservation: LoadReservation) -> LoadResult:
        start_time = time.monotonic() - reservation.seconds
        metadata = audit.LoadMetadata(self._job.process_id or self._name, reservation.started_at)
        result_at_commit: LoadResult | None = None

        def attempt(infer_from_all_rows: bool) -> LoadResult:
            nonlocal result_at_commit
            with self.warehouse.transaction():
                load = self._create_load(reservation.audit_sid, metadata, task.file_name, infer_from_all_rows)
                apply_task(task, load)
                load.finalize_load()
                result = _build_result(load, time.monotonic() - start_time)
                audit.record_load(self.warehouse, result, metadata)
                result_at_commit = result
            self._previous_load = load
            return result

        try:
            # In a dry run, a restart also rolls back the job's earlier loads, so the first attempt already infers from
            # all rows. Then only the incremental read of a table restarts, and no other write of its job precedes it.
            return _run_with_restarts(attempt, infer_from_all_rows=self.warehouse.is_dry_run)
        except OperationRefused as error:
            return build_failure_result(self._name, error)
        except BaseException as caught:
            self._previous_load = None
            error_to_report = KeyboardInterrupt() if arrow_sql.is_wrapped_interrupt(caught) else caught
            failure = replace(
                build_failure_result(self._name, error_to_report),
                audit_sid=reservation.audit_sid,
                file=task.file_name,
                seconds=time.monotonic() - start_time,
            )
            result = self._record_failure(failure, result_at_commit, replace(metadata, rejected_by_database=0))
            if not isinstance(error_to_report, Exception):
                raise error_to_report from None
            return result

    def _allocate_id(self) -> LoadReservation:
        if self._previous_load and self.warehouse.is_exclusive:
            return LoadReservation(self._previous_load.audit_sid + 1, datetime.now(UTC).replace(tzinfo=None))
        return LoadReservation(*audit.allocate_audit_sid(self.warehouse))

    def _create_load(
        self, audit_sid: int, metadata: audit.LoadMetadata, file_name: str | None, infer_from_all_rows: bool
    ) -> Load[Any]:
        # The previous load's table is used only once, because an attempt modifies it even if it is rolled back.
        previous_load = self._previous_load
        self._previous_load = None
        if previous_load:
            table = previous_load.table
            stored_state = previous_load.dump_state()
        else:
            table, stored_state = read_stored_job(self.warehouse, self._name)
        table.source_identity = self._source_identity or table.source_identity
        state = parse_job_state(self._job.kind, stored_state)
        return Load(self.warehouse, self._job, table, state, audit_sid, metadata, file_name, infer_from_all_rows)

    def _record_failure(
        self, failure: LoadResult, result_at_commit: LoadResult | None, metadata: audit.LoadMetadata
    ) -> LoadResult:
        """Store and return `failure`, or return `result_at_commit` if only the commit's acknowledgment was lost."""
        assert failure.audit_sid is not None
        if self.warehouse.is_dry_run and self.warehouse.is_lost:  # A new connection would commit the row.
            return failure
        may_have_committed = result_at_commit is not None
        try:
            with self.warehouse.open_recovery_connection() as connection:
                if result_at_commit and audit.is_recorded(connection, failure.audit_sid):
                    return result_at_commit
                may_have_committed = False
                with connection.transaction():
                    audit.record_load(connection, failure, metadata)
        except TrailhouseError:  # The warehouse is unavailable.
            if may_have_committed:
                advice = (
                    f"Load {failure.audit_sid} was being committed, and may have been. "
                    "If so, trailhouse loads lists it."
                )
                return replace(failure, error=f"{failure.error} {advice}")
        return failure


def _build_result(load: Load[Any], seconds: float) -> LoadResult:
    exit_code = EXIT_REJECTS if load.counts.rows_rejected else 0
    return LoadResult(load.name, load.audit_sid, load.file, seconds, load.counts, tuple(load.notes), None, exit_code)


def _run_with_restarts[T](attempt: Callable[[bool], T], *, infer_from_all_rows: bool) -> T:
    """Call `attempt(infer_from_all_rows)`, and again after the first restart signal of each class.

    After SchemaInferenceRetry, the argument is True.
    """
    handled_signals: set[type[Exception]] = set()
    while True:
        try:
            return attempt(infer_from_all_rows)
        except (SchemaInferenceRetry, RestartLoad) as signal:
            if type(signal) in handled_signals:
                raise
            handled_signals.add(type(signal))
            if isinstance(signal, SchemaInferenceRetry):
                infer_from_all_rows = True
