"""The library's facade. Each public method of Project implements the command of the same name."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from datetime import date, datetime, timedelta
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import Any

from trailhouse.config import Config, Job
from trailhouse.config.jobs import FileJob, normalize_job_name
from trailhouse.config.project_file import PROJECT_FILE, read_project, validate_settings
from trailhouse.config.values import NO_LIMIT
from trailhouse.config.variables import expand_warehouse
from trailhouse.core.errors import RunError, UsageError, WarehouseError, require_file_path
from trailhouse.core.progress import Progress, ignore_progress
from trailhouse.core.results import Run
from trailhouse.core.rows import Rows
from trailhouse.core.time_arguments import parse_time_argument
from trailhouse.core.verification import Verification
from trailhouse.engines.base.warehouse import Warehouse
from trailhouse.jobs.registry import AD_HOC_KIND, find_kind, get_config_models, get_kind
from trailhouse.jobs.selection import order_jobs, override_spark_master
from trailhouse.operations.load_queries import query_loads, query_rejects, require_known_job
from trailhouse.warehouse import connect_warehouse, get_warehouse_file, migrations, open_warehouse
lazy from trailhouse.feed import Feed
lazy from trailhouse.files.discovery import InputFile
lazy from trailhouse.jobs.inbox.explicit_files import open_explicit_files
lazy from trailhouse.operations.check import CheckReport, run_checks
lazy from trailhouse.operations.corrections import read_corrections
lazy from trailhouse.operations.erase import compact_erased_tables, erase_records
lazy from trailhouse.operations.maintenance import run_maintenance_load
lazy from trailhouse.operations.prune import prune_jobs
lazy from trailhouse.operations.retry import find_jobs_to_retry, retry_jobs
lazy from trailhouse.operations.source_audit import plan_purges
lazy from trailhouse.operations.triggers import TriggerScript, manage_triggers
lazy from trailhouse.operations.undo import get_job_of_load, undo_load
lazy from trailhouse.operations.verify import verify_copies
lazy from trailhouse.runtime.runner import Runner
lazy from trailhouse.runtime.scheduler import Scheduler
lazy from trailhouse.siebel.marts.report_parameters import ReportParameters
lazy from trailhouse.siebel.marts.reports import run_report
lazy from trailhouse.warehouse.datasets import require_warehouse_table

_MISNAMED_PROJECT_FILES = ("trailhouse.yaml", "trailhouse.yml.txt")
_POLL_SECONDS = 0.5
_MIN_INTERVAL_SECONDS = 0.05


class Project:
    """A project's settings, and the `directory` that its paths are relative to. No connection outlives a call."""

    def __init__(self, config: Config, directory: Path, *, has_file: bool = True) -> None:
        self.config = config
        self.directory = directory.resolve()
        self.has_file = has_file

    def run(
        self,
        *jobs: str,
        allow_deletes: bool = False,
        adopt: bool = False,
        resync: bool = False,
        dry_run: bool = False,
        spark: str | None = None,
        progress: Progress = ignore_progress,
    ) -> Run:
        """Run `jobs`, or all jobs. If a load fails, the others still run, and RunError is raised at the end.

        `spark` is the Spark master for the jobs that have an `output`.
        """
        selected_jobs = override_spark_master(self._select_jobs(jobs, allow_deletes, adopt), spark)
        with self._create_runner(progress, dry_run) as runner:
            loads = tuple(runner.run_jobs(selected_jobs, resync=resync))
        return _finish_run(Run(tuple(selected_jobs), loads), dry_run)

    def watch(
        self,
        *jobs: str,
        interval: timedelta = timedelta(minutes=1),
        allow_deletes: bool = False,
        adopt: bool = False,
        spark: str | None = None,
        stop: threading.Event | None = None,
        progress: Progress = ignore_progress,
    ) -> Iterator[Run]:
        """Run jobs when their files settle, and other jobs every `interval`, until `stop` is set.

        Yield each run that has a load. A failed load does not end the loop.
        """
        interval_seconds = max(interval.total_seconds(), _MIN_INTERVAL_SECONDS)
        selected_jobs = override_spark_master(self._select_jobs(jobs, allow_deletes, adopt), spark)
        scheduler = Scheduler(selected_jobs, self.directory, self._is_warehouse_file, interval_seconds)
        stop = stop or threading.Event()
        while not stop.is_set():
            if settled_paths := scheduler.get_due_jobs():
                due_jobs = {name: selected_jobs[name] for name in settled_paths}
                with self._create_runner(progress) as runner:
                    run = Run(tuple(due_jobs), tuple(runner.run_jobs(due_jobs, settled_paths=settled_paths)))
                scheduler.record_run(settled_paths, run)
                if run.loads:
                    yield run
            stop.wait(min(interval_seconds, _POLL_SECONDS))

    def load(
        self,
        *files: str | PathLike[str],
        table: str,
        allow_deletes: bool = False,
        progress: Progress = ignore_progress,
        **options: object,
    ) -> Run:
        """Load `files`, even if they were loaded before. `-` is standard input. `options` are `file` job settings."""
        # Paths in a call are relative to the working directory, not to the project.
        for setting in ("archive", "log_folder"):
            if directory := options.get(setting):
                options[setting] = Path(str(directory)).expanduser().absolute()
        if allow_deletes:
            options["max_deletes"] = NO_LIMIT
        name, job = self._build_ad_hoc_job(files, table, options)
        with self._open_explicit_files(job) as input_files, self._create_runner(progress) as runner:
            loads = tuple(runner.run_jobs({name: job}, input_files))
        return _finish_run(Run((name,), loads))

    def generate_config(self, *files: str | PathLike[str], table: str, **options: object) -> str:
        """Return the text of a project file that is equivalent to `load` with these arguments. Nothing is loaded."""
        name, job = self._build_ad_hoc_job(files, table, options)
        with self._open_explicit_files(job) as input_files:
            return AD_HOC_KIND.generate_project_file(name, job, input_files)

    def loads(self, job: str | None = None, *, limit: int | None = None) -> Rows:
        """Return the last `limit` loads, or all loads, oldest first."""
        with self._open_for_reading() as warehouse:
            require_known_job(warehouse, self.config, job)
            return query_loads(warehouse, job, limit)

    def rejects(
        self, job: str | None = None, *, load: int | None = None, closed: bool = False, limit: int | None = None
    ) -> Rows:
        """Return the open rejects of `job`, or of all jobs. With `closed` or a `load`, include the closed ones."""
        with self._open_for_reading() as warehouse:
            require_known_job(warehouse, self.config, job)
            return query_rejects(warehouse, job, load, closed, limit)

    def sql(self, query: str) -> Rows:
        """Execute the read-only `query`, and return its rows."""
        with open_warehouse(self.config, self.directory, write=False) as warehouse:
            warehouse.use_read_committed()
            return warehouse.stream_query(query)

    def verify(
        self, *jobs: str, repair: bool = False, allow_deletes: bool = False, progress: Progress = ignore_progress
    ) -> Verification:
        """Compare the tables of `jobs`, or of all table jobs, with their sources, value by value."""
        selected_jobs = self._select_jobs(jobs, allow_deletes, adopt=False)
        verifiable_jobs = {name: job for name, job in selected_jobs.items() if get_kind(job.kind).can_verify}
        problems = [
            f"{name} is of kind {job.kind}" for name, job in selected_jobs.items() if name not in verifiable_jobs
        ]
        if not verifiable_jobs or (jobs and problems):
            raise UsageError(f"Only audit, checksum and timestamp jobs keep a copy to verify; {', '.join(problems)}.")
        with self._create_runner(progress) as runner:
            return verify_copies(runner, verifiable_jobs, repair)

    def undo(self, audit_sid: int, *, dry_run: bool = False, progress: Progress = ignore_progress) -> Run:
        """Revert load `audit_sid`, unless later loads have changed the same rows."""
        with self._open_for_reading(dry_run=dry_run) as warehouse:
            name = get_job_of_load(warehouse, audit_sid)
        with self._create_runner(progress, dry_run) as runner:
            run = run_maintenance_load(runner, name, self.config.jobs.get(name), partial(undo_load, int(audit_sid)))
        return _finish_run(run, dry_run)

    def retry(
        self,
        job: str | None = None,
        *,
        corrected: str | PathLike[str] | None = None,
        progress: Progress = ignore_progress,
    ) -> Run:
        """Load the open rejects of `job`, or of all jobs, again. `corrected` is an edited export of those to retry."""
        corrections = None if corrected is None else read_corrections(Path(corrected))
        with self._open_for_reading() as warehouse:
            require_known_job(warehouse, self.config, job)
            names = find_jobs_to_retry(warehouse, job and job.lower(), corrections)
        with self._create_runner(progress) as runner:
            run = retry_jobs(runner, names, self.config.jobs, corrections)
        return _finish_run(run)

    def erase(self, job: str, *key: object, dry_run: bool = False, progress: Progress = ignore_progress) -> Run:
        """Permanently remove the record with `key`, also from the warehouse's files, and block it in later loads."""
        with self._open_for_reading(dry_run=dry_run) as warehouse:
            require_known_job(warehouse, self.config, job)
        name = job.lower()
        key_values = ["NULL" if value is None else str(value) for value in key]
        with self._create_runner(progress, dry_run) as runner:
            run = run_maintenance_load(runner, name, self.config.jobs.get(name), partial(erase_records, key_values))
        if not dry_run and not run.loads[0].error:
            try:
                compact_erased_tables(self.config, self.directory, name)
            except WarehouseError as error:
                advice = "The record is erased from every table, but not yet from the bytes: use erase again."
                raise type(error)(f"{error} {advice}") from None
        return _finish_run(run, dry_run)

    def prune(
        self, *jobs: str, keep: timedelta, force: bool = False, approve: Callable[[list[str]], None] = lambda _: None
    ) -> Run:
        """Delete history older than `keep`, and reclaim its space. `approve` receives the plan, and may raise."""
        return _finish_run(prune_jobs(self.config, self.directory, jobs, keep, force=force, approve=approve))

    def source_audit(self, *jobs: str, keep: timedelta) -> list[str]:
        """Return, for each audit table, the SQL that purges the loaded rows that are older than `keep`."""
        return [str(purge) for purge in plan_purges(self.config, self.directory, jobs, keep)]

    def check(self, *jobs: str, lag: timedelta = timedelta(days=1)) -> CheckReport:
        """Report what would stop a run or lose data. A consumer lags if a request is unacknowledged after `lag`."""
        return run_checks(self.config, self.directory, jobs, lag)

    @property
    def feed(self) -> Feed:
        return Feed(self.config, self.directory)

    def triggers(self, job: str, *, apply: bool = False, drop: bool = False) -> TriggerScript:
        """Return the script for the audit table and triggers of `job`. Only `apply` and `drop` change the source."""
        return manage_triggers(self, job, apply=apply, drop=drop)

    def history(self, job: str, *key: object, as_of: datetime | date | str | None = None) -> Rows:
        """Return the field changes of the record with `key`, or its state at `as_of`. `notes` names the clock used."""
        if not key:
            raise UsageError("Give the key of a record; for a Siebel job, its record_id.")
        as_of_time = None if as_of is None else parse_time_argument(as_of)
        with self._open_for_reading() as warehouse:
            table = require_warehouse_table(warehouse, job.lower())
            if table.metadata is None:
                raise UsageError(f"Job {self.config.resolve_job_name(job)} has loaded nothing yet. Run it first.")
            # An adopted table has no kind until its next load.
            kind = find_kind(table.metadata.kind) or AD_HOC_KIND
            return kind.query_history(warehouse, table, key, as_of_time)

    def report(self, kind: str, job: str | None = None, **parameters: Any) -> Rows:
        """Run the report `stages`, `flows`, `users`, `stalled` or `pipeline` with the fields of ReportParameters."""
        with self._open_for_reading() as warehouse:
            name = job and require_warehouse_table(warehouse, job.lower()).name
            return run_report(warehouse, kind, ReportParameters(name, **parameters))

    def _select_jobs(self, names: Sequence[str], allow_deletes: bool, adopt: bool) -> dict[str, Job]:
        if not self.has_file:
            raise UsageError(
                f"There is no {PROJECT_FILE} in {self.directory}. Go to the project's directory, or name its file with "
                "-c. To start a project, use trailhouse init or trailhouse demo."
            )
        if not self.config.jobs:
            raise UsageError("The project has no jobs. Add one under jobs in the project file.")
        overrides: dict[str, object] = {}
        if allow_deletes:
            overrides["max_deletes"] = NO_LIMIT
        if adopt:
            overrides["adopt"] = True
        resolved_names = [self.config.resolve_job_name(name) for name in names or self.config.jobs]
        selected_jobs = {name: self.config.jobs[name].model_copy(update=overrides) for name in resolved_names}
        return order_jobs(selected_jobs, self.config.jobs)

    def _build_ad_hoc_job(
        self, files: Sequence[object], table: str, options: Mapping[str, object]
    ) -> tuple[str, FileJob]:
        """Return the name and the job for a `load` call. A project job of that name supplies the omitted settings."""
        try:
            name = normalize_job_name(table)
        except ValueError as error:
            raise UsageError(f"Table {table}: {error}.") from None
        settings: dict[str, Any] = {}
        if project_job := self.config.jobs.get(name):
            if get_kind(project_job.kind) is not AD_HOC_KIND:
                raise UsageError(
                    f"{name} is the table of a job of kind {project_job.kind}. Use trailhouse run, or another table."
                )
            settings = project_job.model_dump(exclude_defaults=True, exclude={"archive", "ready"})
        settings |= {key: value for key, value in options.items() if value is not None}
        settings |= {"kind": AD_HOC_KIND.name, "files": [str(file) for file in files]}
        return name, validate_settings(AD_HOC_KIND.config_model, settings)

    def _open_explicit_files(self, job: FileJob) -> AbstractContextManager[list[InputFile]]:
        # Without a project file the working directory is arbitrary, so it must not determine a file's identity.
        base_directory = self.directory if self.has_file else self._warehouse_file and self._warehouse_file.parent
        return open_explicit_files(job.files, self.directory, base_directory, self._is_warehouse_file)

    def _create_runner(self, progress: Progress, dry_run: bool = False) -> Runner:
        return Runner(self.config, self.directory, self._is_warehouse_file, progress, dry_run)

    def _is_warehouse_file(self, path: Path) -> bool:
        warehouse_file = self._warehouse_file
        # Resolving a path is slow, and an inbox may contain many files.
        if warehouse_file is None or not (warehouse_file.name in str(path) or path.is_symlink()):
            return False
        resolved_path = path.resolve()
        return resolved_path == warehouse_file or str(resolved_path).startswith(f"{warehouse_file}.")

    @cached_property
    def _warehouse_file(self) -> Path | None:
        return get_warehouse_file(self.config, self.directory)

    @contextmanager
    def _open_for_reading(self, *, dry_run: bool = False) -> Iterator[Warehouse]:
        """Open the initialized warehouse. An older format is migrated first, except for a `dry_run`."""
        open_connection = connect_warehouse if dry_run else open_warehouse
        with open_connection(self.config, self.directory, write=False) as warehouse:
            if dry_run:
                migrations.read_format(warehouse)  # This selects the public schema, and refuses a newer format.
            migrations.require_initialized(warehouse)
            warehouse.use_read_committed()
            yield warehouse


def _finish_run(run: Run, dry_run: bool = False) -> Run:
    """Return `run`, or raise RunError if a load failed."""
    if dry_run:  # The ids were rolled back, and later loads will reuse them.
        run = replace(run, loads=tuple(replace(load, audit_sid=None) for load in run.loads))
    if any(load.error for load in run.loads):
        raise RunError(run)
    return run


def open_project(path: Path | None, warehouse: str | None) -> Project:
    """Open the project at `path`, a file or a directory. `warehouse` overrides its setting of that name."""
    project_file = Path(PROJECT_FILE)
    if path is not None:
        require_file_path(path, "The project file (-c)")
        project_file = path / PROJECT_FILE if path.is_dir() else path
    has_file = path is not None or project_file.exists()
    if has_file:
        config = read_project(project_file, get_config_models())
    else:
        _reject_misnamed_project_file()
        config = Config()
    if warehouse:
        # A path in a call is relative to the working directory, not to the project.
        config = config.model_copy(update={"warehouse": expand_warehouse(warehouse, Path(), "warehouse")})
        config = config.model_copy(update={"warehouse": str(get_warehouse_file(config, Path()) or config.warehouse)})
    return Project(config, project_file.parent, has_file=has_file)


def _reject_misnamed_project_file() -> None:
    """Raise UsageError rather than load into the default warehouse instead of the one that the file names."""
    for name in _MISNAMED_PROJECT_FILES:
        if Path(name).exists():
            raise UsageError(f"There is {name} here, but no {PROJECT_FILE}. Rename it, or name it with -c.")
