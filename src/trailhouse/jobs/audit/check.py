"""Checks that an audit table is readable, and that every insert, update and delete of its base table reaches it."""

import re
from collections.abc import Iterator

from trailhouse.config.tables import AuditJob
from trailhouse.engines.base.source import SourceTable
from trailhouse.engines.base.triggers import ACTIONS_BY_EVENT, AuditSpec
from trailhouse.engines.sources import get_triggers_class
from trailhouse.jobs.audit.table import AuditTable
from trailhouse.jobs.check import Finding, SourceChecker
from trailhouse.jobs.tables.check import check_source_table
from trailhouse.jobs.tables.table_reader import TableReader

_CONSEQUENCE = "shows only in a full comparison"


def check_audit_source(checker: SourceChecker, job: AuditJob) -> Iterator[Finding]:
    reader = yield from check_source_table(checker, job, requires_key=True)
    advice = f"Name it in audit_table, or create it with: trailhouse triggers {checker.job_name} --apply"
    table = checker.require_table(job.audit_table_name, reader.table.columns, advice)
    with checker.report_missing_column():
        audit = AuditTable(reader, job)
    checker.require_readable(table, [audit.timestamp_column, *audit.key])
    yield from checker.check_index(table, audit.timestamp_column)
    yield from _check_triggers(checker, job, reader, table)


def _check_triggers(
    checker: SourceChecker, job: AuditJob, reader: TableReader, audit_table: SourceTable
) -> Iterator[Finding]:
    source = checker.source
    base_name = reader.table.display_name
    audit_name = audit_table.display_name
    catalog = source.catalog
    invisible_triggers = checker.create_finding(
        "triggers_unknown",
        f"The triggers of {base_name} are not visible to this user, so they were not checked.",
        catalog.trigger_visibility_hint,
    )
    with source.translate_errors():
        triggers = catalog.list_triggers(reader.table)
        if triggers is None:
            yield invisible_triggers
            return
        spec = AuditSpec(reader.table, reader.key, audit_table.catalog_name, job.record_name, False)
        builder = get_triggers_class(source)(source, spec, audit_table)

    audit_name_pattern = re.compile(rf"(?<!\w){re.escape(audit_table.catalog_name.name)}(?!\w)", re.IGNORECASE)
    managed_names = {f"{builder.name_prefix}_{event}" for event in ACTIONS_BY_EVENT}
    audit_triggers = [
        trigger
        for trigger in triggers
        if trigger.name in managed_names or audit_name_pattern.search(trigger.definition)
    ]
    audited_events = {trigger.event for trigger in audit_triggers}
    missing_events = [event for event in ACTIONS_BY_EVENT if event not in audited_events]
    hidden_events = {trigger.event for trigger in triggers if not trigger.definition}
    repair_command = f"trailhouse verify {checker.job_name} --repair"
    install_commands = f"trailhouse triggers {checker.job_name} --apply, then {repair_command}"
    if missing_events and hidden_events.issuperset(missing_events):
        yield invisible_triggers
    elif not audit_triggers and not builder.is_managed:
        # PeopleTools can write to an audit table without triggers.
        yield checker.create_finding(
            "triggers_unknown",
            f"No trigger of {base_name} writes to {audit_name}. A change that nothing else audits {_CONSEQUENCE}.",
            f"Unless an application audits every change, run {install_commands}",
        )
    elif missing_events:
        events = " or ".join(missing_events)
        yield checker.create_finding(
            "missing_trigger",
            f"No trigger writes each {events} of {base_name} to {audit_name}, so that {_CONSEQUENCE}.",
            f"Run {install_commands}",
        )

    enabled_events = {trigger.event for trigger in audit_triggers if trigger.enabled}
    if disabled_names := sorted({trigger.name for trigger in audit_triggers if trigger.event not in enabled_events}):
        yield checker.create_finding(
            "disabled_trigger",
            f"The trigger {', '.join(disabled_names)} of {base_name} is disabled, so what it audits {_CONSEQUENCE}.",
            f"Enable it, then run {repair_command}",
        )
