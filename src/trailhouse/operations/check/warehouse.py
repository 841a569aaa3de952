"""Checks that the warehouse would accept each job's load, and reads what it stores for the job."""

import os
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path

from trailhouse.config import Config, Job
from trailhouse.core.errors import BusyError, TrailhouseError
from trailhouse.core.table_names import TableNames
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.check import Finding, StoredJobInfo
from trailhouse.jobs.registry import KINDS, get_kind, parse_job_state
from trailhouse.operations.check import load_history
from trailhouse.operations.check.directories import get_write_problem
from trailhouse.state.file_manifest import list_attempted_files
from trailhouse.warehouse import get_warehouse_file, migrations, open_warehouse
from trailhouse.warehouse.jobs import read_stored_job
from trailhouse.warehouse.table import JobTable


def check_warehouse(
    config: Config, project_directory: Path, jobs: Mapping[str, Job], lag: timedelta
) -> tuple[list[Finding], dict[str, StoredJobInfo]]:
    """Return the findings, and the stored information of each job for which it could be read."""
    findings: list[Finding] = []
    stored_jobs: dict[str, StoredJobInfo] = {}
    warehouse_file = get_warehouse_file(config, project_directory)
    try:
        if warehouse_file:
            findings += _check_file_permissions(warehouse_file)
            if not warehouse_file.exists():
                return [*findings, *_check_empty_warehouse(None, jobs)], _describe_new_jobs(jobs)
        with open_warehouse(config, project_directory, write=False) as warehouse:
            findings += _check_privileges(warehouse, jobs)
            if not migrations.is_initialized(warehouse):
                return [*findings, *_check_empty_warehouse(warehouse, jobs)], _describe_new_jobs(jobs)
            findings += load_history.check_load_history(warehouse, project_directory, jobs, lag)
            for name, job in jobs.items():
                table, state = read_stored_job(warehouse, name)
                is_generated = any(kind.is_generated_relation(warehouse, name) for kind in KINDS.values())
                findings += _check_table(name, job, None if is_generated else table)
                stored_jobs[name] = StoredJobInfo(
                    metadata=table.metadata,
                    columns=table.public_columns,
                    state=parse_job_state(job.kind, state),
                    attempted_files=list_attempted_files(warehouse, name) if job.file_patterns else [],
                )
    except BusyError as error:
        advice = "Check again: loads and consumers were not checked."
        findings.append(Finding.from_code(None, "warehouse_busy", str(error), advice))
    except (TrailhouseError, OSError) as error:
        advice = "Check warehouse in the project file, and this user's permissions there."
        findings.append(Finding.from_code(None, "warehouse_connection", str(error), advice))
    return findings, stored_jobs


def _describe_new_jobs(jobs: Mapping[str, Job]) -> dict[str, StoredJobInfo]:
    return {name: StoredJobInfo(state=parse_job_state(job.kind, {}), attempted_files=[]) for name, job in jobs.items()}


def _check_file_permissions(warehouse_file: Path) -> Iterator[Finding]:
    # The write-ahead log and the spill files are created in the same directory.
    if problem := get_write_problem(warehouse_file.parent):
        yield Finding.from_code(None, "warehouse_privilege", problem, "Correct its permissions, or change warehouse.")
    if os.access(warehouse_file, os.F_OK) and not os.access(warehouse_file, os.R_OK | os.W_OK):
        problem = f"This user may not read and write {warehouse_file}."
        yield Finding.from_code(None, "warehouse_privilege", problem, "Correct its permissions.")


def _check_privileges(warehouse: Warehouse, jobs: Mapping[str, Job]) -> Iterator[Finding]:
    names = warehouse.names
    job_tables = {name: _list_job_tables(names, name, job) for name, job in jobs.items()}
    public_tables = [names.dim_audit, names.rejects, names.feed_requests]
    metadata_tables = [names.meta, names.jobs, names.files, names.actions, names.load_details]
    for missing in warehouse.list_missing_privileges(job_tables, public_tables + metadata_tables):
        yield Finding.from_code(missing.job, "warehouse_privilege", missing.problem, missing.advice)


def _list_job_tables(names: TableNames, name: str, job: Job) -> list[str]:
    """Return the qualified names of the tables and views that the loads of `job` write or replace."""
    tables = [
        names.qualify_public(name),
        names.qualify_history_view(name),
        names.qualify_changes_view(name),
        names.qualify_job_table(name, "past"),
    ]
    for store in get_kind(job.kind).state_stores:
        tables += map(names.qualify_metadata, store.list_tables(name))
    return tables


def _check_empty_warehouse(warehouse: Warehouse | None, jobs: Mapping[str, Job]) -> Iterator[Finding]:
    for name, job in jobs.items():
        yield from load_history.check_never_loaded(name, job)
        yield from _check_table(name, job, JobTable(warehouse, name, None) if warehouse else None)


def _check_table(name: str, job: Job, table: JobTable | None) -> Iterator[Finding]:
    kind = get_kind(job.kind)
    if table is None or table.schema is None:
        if not kind.can_create_table(job):
            problem = f"The warehouse has no table {name}, and create_table is off."
            yield Finding.from_code(name, "missing_table", problem, "Create the table, or turn create_table on.")
        return
    will_adopt = kind.can_adopt_table and (job.adopt or table.has_audit_sid)
    if table.metadata is None and not will_adopt:
        adopt_advice = ", or take it over with --adopt" if kind.can_adopt_table else ""
        problem = f"The warehouse has a table {name} that is not this job's."
        yield Finding.from_code(name, "table_taken", problem, f"Rename the table or the job{adopt_advice}.")
