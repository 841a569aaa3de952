"""The `triggers` operation, which prints, installs or removes an `audit` job's audit table and triggers."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, override

from trailhouse.config import Config
from trailhouse.config.variables import expand_variables
from trailhouse.core.errors import SourceError, UsageError
from trailhouse.core.identifiers import resolve_column_name
from trailhouse.engines.base.source import SourceColumn, SourceDatabase, SourceTable, TableName
from trailhouse.engines.base.triggers import AuditSpec, AuditTriggers
from trailhouse.engines.sources import get_triggers_class, open_source_database
from trailhouse.jobs.base import TriggerSettings
from trailhouse.jobs.registry import get_kind


class ConfiguredProject(Protocol):
    """The attributes of `Project` that this operation reads."""

    @property
    def config(self) -> Config: ...

    @property
    def directory(self) -> Path: ...


@dataclass(frozen=True)
class TriggerScript:
    """The trigger statements for the source table `table`. `text` is their script for the engine's own client."""

    table: str
    audit_table: str
    statements: tuple[str, ...]
    notes: tuple[str, ...]
    text: str

    @override
    def __str__(self) -> str:
        return self.text


def manage_triggers(project: ConfiguredProject, name: str, *, apply: bool = False, drop: bool = False) -> TriggerScript:
    """Return the script that installs the triggers of the job `name`, and execute it if `apply` is set.

    With `drop`, execute and return the script that removes them.
    """
    if apply and drop:
        raise UsageError("Choose either --apply or --drop.")
    job = project.config.jobs[project.config.resolve_job_name(name)]
    settings = get_kind(job.kind).get_trigger_settings(job)
    if settings is None:
        raise UsageError(f"Job {name} is a {job.kind} job, and only audit jobs have triggers. Set kind: audit first.")
    url = expand_variables(project.config.sources[settings.source], f"Source {settings.source}")
    with open_source_database(settings.source, url, project.directory) as source:
        with source.open_snapshot(), source.translate_errors():
            builder = _create_builder(source, name, settings, needs_key=not drop)
            statements = builder.build_uninstall_script() if drop else builder.build_install_script()
        if apply or drop:
            _execute_script(source, settings, statements)
    return TriggerScript(
        table=builder.base_table.catalog_name.name,
        audit_table=builder.spec.audit_table.name,
        statements=tuple(statements),
        notes=tuple(builder.notes),
        text=builder.format_script(statements),
    )


def _create_builder(
    source: SourceDatabase, job_name: str, settings: TriggerSettings, *, needs_key: bool
) -> AuditTriggers:
    triggers_class = get_triggers_class(source)
    base_table = source.get_table(settings.table)
    audit_table = None
    if source.find_table(settings.audit_table):
        audit_table = source.get_table(settings.audit_table, base_table.columns)
    key_columns = _resolve_key_columns(job_name, settings, base_table) if needs_key else []
    audit_name = audit_table.catalog_name if audit_table else _choose_audit_table_name(source, settings, base_table)
    if audit_name == base_table.catalog_name:
        raise UsageError(f"Job {job_name}: {settings.table} cannot be its own audit table. Change audit_table.")
    spec = AuditSpec(
        base_table, key_columns, audit_name, settings.record_name, is_shared=settings.has_explicit_record_name
    )
    return triggers_class(source, spec, audit_table)


def _execute_script(source: SourceDatabase, settings: TriggerSettings, statements: Sequence[str]) -> None:
    try:
        with source.translate_errors():
            source.driver.execute_script(statements)
    except SourceError as error:
        advice = f"This needs the privileges of {settings.table}'s owner, and a brief exclusive lock on that table."
        raise SourceError(f"{error} {advice}") from None


def _resolve_key_columns(job_name: str, settings: TriggerSettings, base_table: SourceTable) -> list[SourceColumn]:
    names: Sequence[str] = base_table.key
    if settings.key is not None:
        names = [resolve_column_name(name, base_table.columns, "key") for name in settings.key]
    if not names:
        raise UsageError(
            f"Job {job_name}: {settings.table} has no primary key and no single unique index. Set its key."
        )
    return [base_table.columns[name] for name in dict.fromkeys(names)]


def _choose_audit_table_name(source: SourceDatabase, settings: TriggerSettings, base_table: SourceTable) -> TableName:
    """Return the name under which to create the audit table, so that the job will find it."""
    has_default_name = not settings.has_explicit_audit_table
    base_name = base_table.catalog_name
    schema, _, name = settings.audit_table.rpartition(".")
    # A default name takes the letter case of the base table's name.
    if has_default_name and base_name.name.isupper():
        name = name.upper()
    elif has_default_name and base_name.name.islower():
        name = name.lower()
    if base_name in source.list_tables(schema or None, base_name.name):
        return TableName(base_name.schema, name)
    # Any other table in that schema gives the schema's exact name.
    siblings = [table for table in source.list_tables(schema or None) if source.catalog.resolve_synonym(table) == table]
    # Without audit_table, the job found its table through a synonym, and the new table would have no synonym.
    if has_default_name or not (siblings or schema):
        raise UsageError(f"audit_table must be schema-qualified for this table. Set it to {base_name.schema}.{name}.")
    return TableName(siblings[0].schema if siblings else schema, name)
